package rollout

import (
	"maps"
	"slices"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
)

// OtherDigest stands in Digests for any config but the new and the old.
const OtherDigest = "other"

// Counts holds how many nodes have each Outcome.
type Counts map[Outcome]int

// Wave is a range of cohorts.
type Wave struct {
	First int `json:"first-cohort"`
	Last  int `json:"last-cohort"`
	// State is passed, current or later.
	State string `json:"state"`
	Nodes Counts `json:"nodes"`
}

// Report is a rollout, with what the nodes say of it.
type Report struct {
	Channel string `json:"channel"`
	Record
	Progress []Wave `json:"progress"`
	// Digests counts the living nodes by the config that they have from the channel.
	Digests  map[string]int  `json:"digests"`
	Failures []fleet.Failure `json:"failures"`
	// Expires is what the channel's signature says, unverified.
	Expires bootstrap.Time `json:"expires,omitzero"`
	// Waiting says what a rollout that is running waits for.
	Waiting string `json:"waiting,omitempty"`

	evidence evidence
}

// evidence is what the decision goes by.
type evidence struct {
	// all are the nodes of the exposed cohorts, and wave those of the present wave.
	all, wave Counts
	// unread, if set, says why a Status could not be read.
	unread error
	// holding counts the nodes at work that the wave waits for.
	holding int
	// unseen counts the living nodes of all cohorts that do not have the new config.
	unseen int
	// unprovenPools have nodes that could not apply the change, and no new one that has passed.
	unprovenPools []string
	// lacking are the keys that they could not apply.
	lacking []string
	// nextCohort is the first one past the wave with a node that would take the config. It is 0 if there is none.
	nextCohort int
}

func (j judge) report(nodes []node) Report {
	r := Report{Channel: j.channel, Record: j.Record, Progress: j.waves(), Digests: map[string]int{}}
	e := evidence{all: Counts{}, wave: Counts{}}
	causes := fleet.Causes{}
	unproven, proven := map[string]bool{}, map[string]bool{}
	for _, n := range nodes {
		if !n.follows(j.channel) {
			continue
		}
		outcome := j.outcomeOf(n)
		r.count(n, outcome, j)
		e.count(n, outcome, j)
		switch {
		case outcome == Failed:
			causes.Add(j.causeOf(n))
		case outcome == Unproven:
			unproven[n.Pool] = true
			e.lacking = slices.Compact(slices.Sorted(slices.Values(append(e.lacking, j.lacking(n)...))))
		case outcome == Passed && j.isNew(n):
			proven[n.Pool] = true
		}
	}
	e.unprovenPools = slices.DeleteFunc(slices.Sorted(maps.Keys(unproven)), func(pool string) bool { return proven[pool] })
	r.Failures = causes.Sorted()
	r.evidence = e
	return r
}

// waves has the present one as wide as it has become.
func (j judge) waves() []Wave {
	var ends []int
	for _, end := range slices.Concat(j.Waves, []int{j.Passed, j.Exposed}) {
		if end > 0 && (end <= j.Passed || end >= j.Exposed) {
			ends = append(ends, end)
		}
	}
	slices.Sort(ends)
	var waves []Wave
	first := 0
	for _, end := range slices.Compact(ends) {
		wave := Wave{First: first, Last: end - 1, State: "later", Nodes: Counts{}}
		if end <= j.Passed {
			wave.State = "passed"
		} else if end <= j.Exposed {
			wave.State = "current"
		}
		waves = append(waves, wave)
		first = end
	}
	return waves
}

func (r *Report) count(n node, outcome Outcome, j judge) {
	for _, wave := range r.Progress {
		if wave.First <= *n.Cohort && *n.Cohort <= wave.Last {
			wave.Nodes[outcome]++
		}
	}
	switch {
	case !n.isLiving(j.now):
	case has(n.Documents, j.New.Digest()):
		r.Digests[j.New.Digest()]++
	case has(n.Documents, j.Old.Digest()):
		r.Digests[j.Old.Digest()]++
	default:
		r.Digests[OtherDigest]++
	}
}

func (e *evidence) count(n node, outcome Outcome, j judge) {
	if n.isLiving(j.now) && !has(n.Documents, j.New.Digest()) {
		e.unseen++
	}
	cohort := *n.Cohort
	if cohort >= j.Exposed {
		if outcome == NotBegun && (e.nextCohort == 0 || cohort < e.nextCohort) {
			e.nextCohort = cohort
		}
		return
	}
	e.all[outcome]++
	if cohort >= j.Passed {
		e.wave[outcome]++
	}
	if outcome == AtWork && j.holdsWave(n) {
		e.holding++
	}
}
