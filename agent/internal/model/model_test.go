package model

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/nodeboot/nodeboot/agent/config"
)

var (
	histories = flag.Uint64("histories", 40, "how many histories to play")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
)

func playInBubble(t *testing.T, seed uint64, injected fault) (h *history) {
	synctest.Test(t, func(*testing.T) { h = play(seed, injected) })
	return h
}

// tally counts the events of all histories.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

// playEvery plays every nth history, from an offset.
func playEvery(t *testing.T, nth, offset uint64, events *tally) {
	for seed := *firstSeed + offset; seed < *firstSeed+*histories; seed += nth {
		h := playInBubble(t, seed, fault{})
		if v := h.rules.violation; v != nil {
			t.Fatalf("seed %d breaks rule %s: %s\n%s", seed, v.rule, v.message, strings.Join(h.log, "\n"))
		}
		events.mu.Lock()
		for event, count := range h.counts {
			events.counts[event] += count
		}
		events.mu.Unlock()
	}
}

func TestTheRulesHoldInEveryHistory(t *testing.T) {
	counts := map[string]int{}
	events := &tally{counts: counts}
	workers := uint64(runtime.GOMAXPROCS(0))
	t.Run("histories", func(t *testing.T) {
		for worker := range workers {
			t.Run(fmt.Sprint(worker), func(t *testing.T) {
				t.Parallel()
				playEvery(t, workers, worker, events)
			})
		}
	})
	for _, event := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%6d %s", counts[event], event)
	}
	// Histories in which nothing happens would pass too.
	wantOneIn := func(n int, events ...string) {
		for _, event := range events {
			if !t.Failed() && *histories >= 40 && counts[event] < int(*histories)/n {
				t.Errorf("%q came only %d times in %d histories", event, counts[event], *histories)
			}
		}
	}
	wantOneIn(2, "SIGKILL", "power cut", "rollback", "update done", "update failed", "converged", "side by side", "pruned")
	wantOneIn(10, "compared after a rollback", "tried again", "torn down")
}

// fault is a mistake that is put in on purpose, where the driver meets the machine.
type fault struct {
	// skipsSync makes steps final without a sync.
	skipsSync bool
	// dropsField is a field of the state that is never read back.
	dropsField string
	// filesRunOnce treats a file like a script: an entry that was ever applied is not applied again.
	filesRunOnce bool
	// endsEarly has a script count as finished while it is still at work.
	endsEarly bool
	// emptiesKeptScripts loses the content of the scripts that are kept for a teardown.
	emptiesKeptScripts bool
	// removesNothing leaves the files that a prune or a rollback removes.
	removesNothing bool
	written        *sync.Map
}

func (f fault) fresh() fault {
	f.written = new(sync.Map)
	return f
}

func (f fault) tamper(data []byte) []byte {
	if f.dropsField == "" {
		return bytes.Clone(data)
	}
	unknown := strings.Repeat("x", len(f.dropsField))
	return bytes.ReplaceAll(data, []byte(`"`+f.dropsField+`":`), []byte(`"`+unknown+`":`))
}

func (f fault) writesFile(file config.File) bool {
	_, seen := f.written.LoadOrStore(file.Identity(), true)
	return !f.filesRunOnce || !seen
}

func TestTheModelCatchesFaults(t *testing.T) {
	for name, tc := range map[string]struct {
		fault fault
		want  rule
	}{
		"a file is applied only once":            {fault{filesRunOnce: true}, convergence},
		"a step is final without a sync":         {fault{skipsSync: true}, durability},
		"a step does not wait for a script":      {fault{endsEarly: true}, order},
		"the node forgets that it was ready":     {fault{dropsField: "ever-ready"}, memory},
		"the last update is forgotten":           {fault{dropsField: "applied"}, failedUpdate},
		"a prune removes nothing":                {fault{removesNothing: true}, convergence},
		"a rollback removes nothing":             {fault{removesNothing: true}, rollback},
		"the next try is forgotten":              {fault{dropsField: "recovery"}, recovery},
		"a kept script is lost":                  {fault{emptiesKeptScripts: true}, tearsDown},
		"queued reports are forgotten":           {fault{dropsField: "queued"}, oneTruth},
		"earlier configs' secrets are forgotten": {fault{dropsField: "secrets"}, secretsHidden},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(1000) {
				if v := playInBubble(t, seed, tc.fault).rules.violation; v != nil && v.rule == tc.want {
					t.Logf("seed %d: %s", seed, v.message)
					return
				}
			}
			t.Errorf("no history broke rule %s", tc.want)
		})
	}
}
