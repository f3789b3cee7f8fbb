package queue

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/node/report"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

var (
	errUnavailable = &transport.StatusError{Status: http.StatusServiceUnavailable}
	errForbidden   = &transport.StatusError{Status: http.StatusForbidden}
	errHangs       = errors.New("this receiver never answers")
)

// receiver answers every report with err, and keeps the states of those that it takes.
type receiver struct {
	mu       sync.Mutex
	err      error
	attempts int
	took     []bootstrap.State
	tookAt   time.Time
}

func (r *receiver) Send(ctx context.Context, status bootstrap.Status) error {
	r.mu.Lock()
	r.attempts++
	err := r.err
	if err == nil {
		r.took = append(r.took, status.State)
		r.tookAt = time.Now()
	}
	r.mu.Unlock()
	if errors.Is(err, errHangs) {
		<-ctx.Done()
		return ctx.Err()
	}
	return err
}

func (*receiver) Reach(context.Context) error { return nil }

func (r *receiver) answer(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = err
}

func (r *receiver) want(t *testing.T, states ...bootstrap.State) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.took, states) {
		t.Errorf("the receiver took %q, want %q", r.took, states)
	}
}

// node has a journal, and a queue as one process has it.
type node struct {
	*Queue
	logged []string
	logMu  sync.Mutex
}

func newNode(t *testing.T, targets ...report.Target) *node {
	n := new(node)
	log := slog.New(console.Func(func(record slog.Record) {
		n.logMu.Lock()
		defer n.logMu.Unlock()
		n.logged = append(n.logged, record.Message)
	}))
	for i := range targets {
		targets[i].Name = "receiver"
		targets[i].Identity = strings.Repeat("x", i+1)
	}
	root := layout.Root(t.TempDir())
	store := state.New(disk.OS{Root: root}, root, "i-1")
	store.AllowWrites()
	n.Queue = New(store.Journal, log)
	n.SetReporters(targets)
	return n
}

func (n *node) finish(ctx context.Context, reached bootstrap.State, first bool) {
	status := bootstrap.Status{State: reached, Updated: bootstrap.Now()}
	_ = n.journal.Append(state.Change{Status: &status, Outbox: n.Enqueue(status, first)})
	n.Flush(ctx, FlushOptions{})
}

func (n *node) tick(t *testing.T) {
	time.Sleep(time.Minute)
	n.Flush(t.Context(), FlushOptions{Quiet: true, Reoffer: true, Repeat: true})
}

func TestWhatBecomesOfAReport(t *testing.T) {
	for name, tc := range map[string]struct {
		answer     error
		wantLog    string
		wantQueued int
	}{
		"taken":           {nil, "reported ready to receiver", 0},
		"nothing to send": {report.ErrNotSent, "", 0},
		"refused":         {errForbidden, "receiver refused the report", 0},
		"not found":       {&transport.StatusError{Status: http.StatusNotFound}, "cannot report", 1},
		"unavailable":     {errUnavailable, "cannot report", 1},
		"no answer":       {errHangs, "cannot report", 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := newNode(t, report.Target{Reporter: &receiver{err: tc.answer}})
			n.finish(t.Context(), bootstrap.Ready, true)
			logged := strings.Join(n.logged, "\n")
			if !strings.HasPrefix(logged, tc.wantLog) || tc.wantLog == "" && logged != "" {
				t.Errorf("%s: logged %q, want %q", name, logged, tc.wantLog)
			}
			if queued := len(n.journal.Outbox().Queued); queued != tc.wantQueued {
				t.Errorf("%s: %d reports are queued, want %d", name, queued, tc.wantQueued)
			}
		})
	}
}

func TestANewerResultReplacesAQueuedOneButNotASignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		webhook := &receiver{err: errUnavailable}
		signal := &receiver{err: errUnavailable}
		n := newNode(t, report.Target{Reporter: webhook}, report.Target{Reporter: signal, FirstOutcome: true})
		n.finish(t.Context(), bootstrap.Ready, true)
		n.finish(t.Context(), bootstrap.Failed, false)
		webhook.answer(nil)
		signal.answer(nil)
		n.tick(t)
		n.tick(t)
		webhook.want(t, bootstrap.Failed)
		signal.want(t, bootstrap.Ready)
	})
}

func TestAReceiverGetsOneAnswerToEachDedupKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hook := new(receiver)
		key := "launch"
		dedupKey := func(context.Context, bootstrap.Status) (string, error) { return key, nil }
		n := newNode(t, report.Target{Reporter: hook, DedupKey: dedupKey})
		n.finish(t.Context(), bootstrap.Ready, true)
		n.finish(t.Context(), bootstrap.Ready, false)
		n.tick(t)
		hook.want(t, bootstrap.Ready)
		key = "launch from the warm pool"
		n.tick(t)
		hook.want(t, bootstrap.Ready, bootstrap.Ready)
	})
}

func TestOnlyTheLastReceiverWaitsForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quick := new(receiver)
		last := new(receiver)
		hanging := report.Target{Reporter: &receiver{err: errHangs}}
		n := newNode(t, report.Target{Reporter: last, Last: true}, hanging, report.Target{Reporter: quick})
		began := time.Now()
		n.finish(t.Context(), bootstrap.Failed, true)
		if quick.tookAt != began || last.tookAt.Sub(began) < sendTimeout {
			t.Errorf("they heard after %v and %v, want at once and after the hanging one",
				quick.tookAt.Sub(began), last.tookAt.Sub(began))
		}
	})
}

func TestAProcessThatIsToldToStopMakesOneShortAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := new(receiver)
		down := &receiver{err: errUnavailable}
		hanging := report.Target{Reporter: &receiver{err: errHangs}}
		n := newNode(t, report.Target{Reporter: up}, report.Target{Reporter: down}, hanging)
		stopped, stop := context.WithCancel(t.Context())
		stop()
		began := time.Now()
		n.finish(stopped, bootstrap.Running, true)
		up.want(t, bootstrap.Running)
		if took := time.Since(began); took != stopTimeout || down.attempts != 1 {
			t.Errorf("it took %v and %d attempts, want %v and 1", took, down.attempts, stopTimeout)
		}
	})
}

func TestAResultIsSentAgainWhileProgressMayOverwriteIt(t *testing.T) {
	for overwrites, wantSends := range map[bool]int{true: 3, false: 1} {
		synctest.Test(t, func(t *testing.T) {
			store := &receiver{err: errHangs}
			n := newNode(t, report.Target{Reporter: store, Overwrites: overwrites, ProgressWait: time.Second})
			n.Progress(t.Context(), bootstrap.Status{State: bootstrap.Running})
			synctest.Wait()
			store.answer(nil)
			n.finish(t.Context(), bootstrap.Ready, true)
			for range 5 {
				n.tick(t)
			}
			store.want(t, slices.Repeat([]bootstrap.State{bootstrap.Ready}, wantSends)...)
			if len(n.logged) != 1 {
				t.Errorf("logged %q, want one line", n.logged)
			}
		})
	}
}

func TestProgressIsSentAtMostOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		webhook := new(receiver)
		n := newNode(t, report.Target{Reporter: webhook, ProgressWait: time.Second})
		for range 25 {
			n.Progress(t.Context(), bootstrap.Status{State: bootstrap.Running})
			time.Sleep(100 * time.Millisecond)
		}
		n.finish(t.Context(), bootstrap.Ready, true)
		webhook.want(t, bootstrap.Running, bootstrap.Running, bootstrap.Running, bootstrap.Ready)
	})
}

func TestAReportToARemovedReporterIsNotSaidToBeQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, report.Target{Reporter: &receiver{err: errUnavailable}, Removed: true})
		n.finish(t.Context(), bootstrap.Ready, false)
		if len(n.logged) != 1 || !strings.Contains(n.logged[0], "cannot be kept") || len(n.journal.Outbox().Queued) > 0 {
			t.Errorf("logged %q with %+v queued, want one warning and an empty queue", n.logged, n.journal.Outbox())
		}
	})
}

func TestTicksRepeatAStatusOnceAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(receiver)
		n := newNode(t, report.Target{Reporter: store, RepeatAfter: time.Hour})
		n.finish(t.Context(), bootstrap.Ready, true)
		for range 59 {
			n.tick(t)
		}
		store.want(t, bootstrap.Ready)

		store.answer(errUnavailable)
		n.tick(t)
		store.answer(nil)
		for range 60 {
			n.tick(t)
		}
		store.want(t, bootstrap.Ready, bootstrap.Ready)
		n.tick(t)
		store.want(t, bootstrap.Ready, bootstrap.Ready, bootstrap.Ready)
	})
}
