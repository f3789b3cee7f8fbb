package join

// evidence is what the machine shows of an earlier join.
type evidence struct {
	// marked is set if nodeboot began that join. thisInstance and finished are what its mark says.
	marked       bool
	thisInstance bool
	finished     bool
	// credentials is set if the kubelet has a kubeconfig.
	credentials bool
	// kubeletFilesLost is set if it has neither its config nor its certificate, as on blank instance store.
	kubeletFilesLost bool
	// answer is what the API server said to those credentials.
	answer answer
}

type answer int

const (
	notAsked answer = iota
	accepted
	refused // or the credentials cannot be read
	noAnswer
)

// action is what to do about an earlier join.
type action int

const (
	joinNow         action = iota // there is none
	useOurs                       // it is ours and complete
	useForeign                    // somebody else made it: check the cluster, and never touch it
	askAPIServer                  // it was cut off: try its credentials, then decide again
	finishOurs                    // the kubelet completed what kubeadm began
	keepAndFail                   // its credentials may be good, and the token may have expired
	tryTokenFirst                 // its disk is blank or away: discard it only if a new join can work
	discardThenJoin               // it is of no use
)

// planJoin decides what to do about an earlier join. It discards only one that
// nodeboot began, and that belongs to another instance or is known not to work.
func planJoin(e evidence) action {
	switch {
	case !e.marked && !e.credentials:
		return joinNow
	case !e.marked:
		return useForeign
	case !e.thisInstance || !e.credentials:
		return discardThenJoin
	case e.finished && e.kubeletFilesLost:
		return tryTokenFirst
	case e.finished:
		return useOurs
	}
	switch e.answer {
	case notAsked:
		return askAPIServer
	case accepted:
		return finishOurs
	case refused:
		return discardThenJoin
	default:
		return keepAndFail
	}
}
