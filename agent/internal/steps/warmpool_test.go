package steps

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
)

// lateTarget is a metadata service that has a target lifecycle state from some time on.
type lateTarget struct {
	loader.Metadata
	from time.Time
}

func (m lateTarget) LifecycleTarget(context.Context) (string, error) {
	if time.Now().Before(m.from) {
		return "", nil
	}
	return "Warmed:Stopped", nil
}

func TestTheWaitForATargetLifecycleStateHasAnEnd(t *testing.T) {
	for delay, want := range map[time.Duration]string{
		0: "Warmed:Stopped", 29 * time.Second: "Warmed:Stopped", time.Hour: "",
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			node := loader.Node{Cloud: cloud.AWS, Metadata: lateTarget{from: began.Add(delay)}}
			got, err := awaitLifecycleTarget(t.Context(), &Env{Snapshot: &loader.Snapshot{Node: node}})
			if took := time.Since(began); got != want || err != nil || took > min(delay, targetTimeout)+targetPause {
				t.Errorf("with a state after %v: got %q (error %v) after %v, want %q", delay, got, err, took, want)
			}
		})
	}
}
