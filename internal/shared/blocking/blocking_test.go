package blocking

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestCall(t *testing.T) {
	errOwn := errors.New("the call's own error")
	for name, tc := range map[string]struct {
		takes time.Duration
		want  error
	}{
		"in time":          {time.Second, errOwn},
		"within the grace": {time.Minute + Moment/2, errOwn},
		"stuck":            {time.Hour, context.DeadlineExceeded},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			got := Do(ctx, Moment, func() error {
				time.Sleep(tc.takes)
				return errOwn
			})
			if !errors.Is(got, tc.want) {
				t.Errorf("%s: got %v, want %v", name, got, tc.want)
			}
			time.Sleep(tc.takes)
		})
	}
}

func TestASlowReaderLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue()
		next := 0
		for i := range 3 * queueSize {
			q.Add(func() {
				time.Sleep(time.Millisecond)
				if i == next {
					next++
				}
			})
		}
		q.Close()
		if next != 3*queueSize {
			t.Errorf("%d calls were made in order, want %d", next, 3*queueSize)
		}
	})
}

func TestAStalledReaderIsWaitedForOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue()
		reader := make(chan struct{})
		began := time.Now()
		for range 3 * queueSize {
			q.Add(func() { <-reader })
		}
		q.Close()
		if took := time.Since(began); took != stallTime {
			t.Errorf("the writer was held up for %v, want %v", took, stallTime)
		}
		close(reader)
		synctest.Wait()
		q.Close()
	})
}
