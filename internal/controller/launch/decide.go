package launch

import (
	"cmp"
	"errors"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
)

// This file decides which instances are terminated. It does no I/O.

// WaitResult is how the wait for a launched instance ended.
type WaitResult struct {
	// Err is the wait's error, and nil for a node that is ready.
	Err error
	// State is the last state that the node reported, if any.
	State bootstrap.State
	// Interrupted is set if the command was cancelled, for example by Ctrl-C.
	Interrupted bool
	// Keep is the --keep flag.
	Keep bool
}

// Decision is what happens to an instance after the wait, and why.
type Decision string

// Every decision but Terminate leaves the instance as it is.
const (
	KeepReady       Decision = "keep: the node is ready"
	KeepInterrupted Decision = "keep: the command was interrupted"
	KeepRequested   Decision = "keep: --keep is set"
	KeepNotFailed   Decision = "keep: the error is not the node's"
	Terminate       Decision = "terminate"
)

// DecideTermination terminates an instance only for the node's own failure. An error of
// the controller, such as a refused token, must not terminate a node that may be running jobs.
func DecideTermination(r WaitResult) Decision {
	switch {
	case r.Err == nil:
		return KeepReady
	case r.Interrupted:
		return KeepInterrupted
	case r.Keep:
		return KeepRequested
	case errors.Is(r.Err, fleet.ErrFailed), errors.Is(r.Err, ErrGone):
		return Terminate
	case errors.Is(r.Err, fleet.ErrTimeout) && r.State != bootstrap.Ready:
		return Terminate
	default:
		return KeepNotFailed
	}
}

// chooseInstance picks the instance to keep among those with one run id, and the ids of the duplicates to terminate.
// Every caller must pick the same one: the oldest, and of those the lowest id. Other clusters' instances are ignored.
func chooseInstance(found []types.Instance, cluster string) (keep Instance, duplicates []string) {
	ours := slices.DeleteFunc(slices.Clone(found), func(i types.Instance) bool {
		return tagOf(i, clusterTag) != cluster
	})
	if len(ours) == 0 {
		return Instance{}, nil
	}
	slices.SortFunc(ours, func(a, b types.Instance) int {
		return cmp.Or(
			aws.ToTime(a.LaunchTime).Compare(aws.ToTime(b.LaunchTime)),
			cmp.Compare(*a.InstanceId, *b.InstanceId),
		)
	})
	for _, duplicate := range ours[1:] {
		duplicates = append(duplicates, *duplicate.InstanceId)
	}
	return instanceOf(ours[0]), duplicates
}
