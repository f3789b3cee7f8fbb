package cluster

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

func ignore(string) {}

func TestAChangeThatTheCloudNeverShowsIsMadeOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		change := func(context.Context) (provider.Operation, error) {
			calls++
			return nil, nil
		}
		err := converge(t.Context(), ignore, func(context.Context) (*move, error) {
			return &move{doing: "deleting the pool", change: change, seen: provider.Condition{Status: "DELETE_FAILED"}}, nil
		})
		if calls != 1 || !strings.Contains(fmt.Sprint(err), "has not done it; the status is DELETE_FAILED") {
			t.Errorf("got %d calls and the error %v, want 1 and the status", calls, err)
		}
	})
}

func TestAChangeIsAskedForAgainWhileTheCloudIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		freeAt := time.Now().Add(20 * time.Minute)
		isMade := false
		change := func(context.Context) (provider.Operation, error) {
			if time.Now().Before(freeAt) {
				return nil, provider.Pendingf(bootstrap.CloudRefused, "busy")
			}
			isMade = true
			return nil, nil
		}
		err := converge(t.Context(), ignore, func(context.Context) (*move, error) {
			if isMade {
				return nil, nil
			}
			return &move{doing: "creating the pool", change: change}, nil
		})
		if err != nil || !isMade {
			t.Errorf("got the error %v and made=%t, want none and true", err, isMade)
		}
	})
}

func TestATimeoutSaysWhatWasAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := within(t.Context(), time.Hour, cloudTimeout, func(ctx context.Context) error {
			return converge(ctx, ignore, func(context.Context) (*move, error) {
				return nil, provider.Pendingf(bootstrap.PoolFailed, "the pool is still CREATING")
			})
		})
		event := Describe(err)
		const want = "PoolFailed: the pool is still CREATING; then timeouts.cloud of 1h0m0s ran out"
		if got := fmt.Sprintf("%s: %s", event.Detail.Reason, event.Message); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestAConflictThatDoesNotPassIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		change := func(context.Context) (provider.Operation, error) {
			return nil, provider.Pending{Err: &transport.StatusError{Status: http.StatusPreconditionFailed}}
		}
		began := time.Now()
		err := converge(t.Context(), ignore, func(context.Context) (*move, error) { return &move{change: change}, nil })
		if took := time.Since(began).Truncate(time.Minute); outcome(err) != "CloudRefused" || took != showLag {
			t.Errorf("got %v after %v, want CloudRefused after %v", err, took, showLag)
		}
	})
}
