package launch

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
)

func TestDecideTermination(t *testing.T) {
	var (
		failed  = fleet.ErrFailed
		gone    = fmt.Errorf("%w: i-1 is stopped", ErrGone)
		timeout = fmt.Errorf("%w within 1s", fleet.ErrTimeout)
		refused = errors.New("HTTP 401 Unauthorized")
	)
	for name, tc := range map[string]struct {
		result WaitResult
		want   Decision
	}{
		"ready":                        {WaitResult{State: bootstrap.Ready}, KeepReady},
		"ready, then interrupted":      {WaitResult{State: bootstrap.Ready, Interrupted: true}, KeepReady},
		"failed":                       {WaitResult{Err: failed, State: bootstrap.Failed}, Terminate},
		"failed, with --keep":          {WaitResult{Err: failed, Keep: true}, KeepRequested},
		"failed, then interrupted":     {WaitResult{Err: failed, Interrupted: true}, KeepInterrupted},
		"interrupted, with --keep":     {WaitResult{Err: failed, Interrupted: true, Keep: true}, KeepInterrupted},
		"gone":                         {WaitResult{Err: gone}, Terminate},
		"gone after ready":             {WaitResult{Err: gone, State: bootstrap.Ready}, Terminate},
		"gone, with --keep":            {WaitResult{Err: gone, Keep: true}, KeepRequested},
		"timeout without a report":     {WaitResult{Err: timeout}, Terminate},
		"timeout while running":        {WaitResult{Err: timeout, State: bootstrap.Running}, Terminate},
		"timeout after ready":          {WaitResult{Err: timeout, State: bootstrap.Ready}, KeepNotFailed},
		"timeout, with --keep":         {WaitResult{Err: timeout, Keep: true}, KeepRequested},
		"controller error":             {WaitResult{Err: refused, State: bootstrap.Running}, KeepNotFailed},
		"controller error after ready": {WaitResult{Err: refused, State: bootstrap.Ready}, KeepNotFailed},
	} {
		if got := DecideTermination(tc.result); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestChooseInstance(t *testing.T) {
	instance := func(id string, launched int64, cluster string) types.Instance {
		i := types.Instance{InstanceId: &id, LaunchTime: new(time.Unix(launched, 0))}
		if cluster != "" {
			i.Tags = []types.Tag{{Key: new(clusterTag), Value: &cluster}}
		}
		return i
	}
	for name, tc := range map[string]struct {
		found          []types.Instance
		cluster        string
		wantKeep       string
		wantDuplicates []string
	}{
		"none": {},
		"one":  {found: []types.Instance{instance("i-1", 1, "")}, wantKeep: "i-1"},
		"the oldest is kept": {
			found:          []types.Instance{instance("i-1", 2, ""), instance("i-2", 3, ""), instance("i-3", 1, "")},
			wantKeep:       "i-3",
			wantDuplicates: []string{"i-1", "i-2"},
		},
		"the lowest id breaks a tie": {
			found:          []types.Instance{instance("i-2", 1, ""), instance("i-1", 1, "")},
			wantKeep:       "i-1",
			wantDuplicates: []string{"i-2"},
		},
		"other clusters are ignored": {
			found:    []types.Instance{instance("i-1", 1, "b"), instance("i-2", 2, "a"), instance("i-3", 3, "")},
			cluster:  "a",
			wantKeep: "i-2",
		},
		"only another cluster has one": {found: []types.Instance{instance("i-1", 1, "b")}},
	} {
		keep, duplicates := chooseInstance(tc.found, tc.cluster)
		if keep.ID != tc.wantKeep || !slices.Equal(duplicates, tc.wantDuplicates) {
			t.Errorf("%s: got %q and duplicates %q, want %q and %q",
				name, keep.ID, duplicates, tc.wantKeep, tc.wantDuplicates)
		}
	}
}
