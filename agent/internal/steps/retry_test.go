package steps

import (
	"fmt"
	"testing"
	"time"
)

func TestThePauseBetweenAttempts(t *testing.T) {
	pauses := func(retry retryFunc) (all []time.Duration) {
		for failures := 1; ; failures++ {
			pause, again := retry(failures)
			if !again {
				return all
			}
			all = append(all, pause)
		}
	}
	if got, want := fmt.Sprint(pauses(retrying(6, nil))), "[2s 4s 8s 16s 30s 30s]"; got != want {
		t.Errorf("by default: got %s, want %s", got, want)
	}
	if got, want := fmt.Sprint(pauses(retrying(2, new(time.Minute)))), "[1m0s 1m0s]"; got != want {
		t.Errorf("with retryDelay: got %s, want %s", got, want)
	}
}
