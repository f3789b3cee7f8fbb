package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	readers = 32
	// quietAfter is several heartbeats, or a slow reboot.
	quietAfter = 3 * time.Minute
)

// Summary is a fleet at a glance. Its texts come from nodes, and may hold anything.
type Summary struct {
	Nodes    int                     `json:"nodes"`
	States   map[bootstrap.State]int `json:"states"`
	Failures []Failure               `json:"failures"`
	Quiet    []Quiet                 `json:"quiet"`
	Steps    []StepTimes             `json:"steps"`
	// Warnings name the objects that could not be read.
	Warnings []string `json:"warnings"`
}

// Failure is the nodes that failed for one reason at one step, be it of their bootstrap or of an update.
type Failure struct {
	Reason  bootstrap.Reason `json:"reason"`
	Step    string           `json:"step"`
	Count   int              `json:"count"`
	Example bootstrap.Event  `json:"example"`
}

// Quiet is a node that should be reporting and is not.
type Quiet struct {
	InstanceID string         `json:"instance-id"`
	Step       string         `json:"step"`
	Updated    bootstrap.Time `json:"updated"`
}

// StepTimes is how long one step takes across the nodes that have finished it.
type StepTimes struct {
	Step     string `json:"step"`
	Count    int    `json:"count"`
	MedianMS int64  `json:"median-ms"`
	P95MS    int64  `json:"p95-ms"`
}

// tally keeps a few numbers for each node, and no Status.
type tally struct {
	Summary
	now      time.Time
	failures map[string]Failure
	times    map[string][]int64
	order    map[string]int
}

// Summarize reads every Status under the prefix.
func (s Store) Summarize(ctx context.Context) (Summary, error) {
	t := tally{
		Summary: Summary{States: map[bootstrap.State]int{}, Failures: []Failure{}, Quiet: []Quiet{}, Steps: []StepTimes{}, Warnings: []string{}},
		now:     time.Now(), failures: map[string]Failure{}, times: map[string][]int64{}, order: map[string]int{},
	}
	var (
		mu      sync.Mutex
		workers errgroup.Group
	)
	workers.SetLimit(readers)
	err := s.Client.List(ctx, bucket.Join(s.Prefix, ""), func(location string) {
		if !strings.HasSuffix(location, ".json") {
			return
		}
		workers.Go(func() error {
			status, err := retry.Value(ctx, 10*time.Second, func() (bootstrap.Status, error) { return s.read(ctx, location) })
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				t.Warnings = append(t.Warnings, fmt.Sprintf("%s: %v", location, err))
			} else {
				t.add(status)
			}
			return nil
		})
	})
	_ = workers.Wait()
	return t.finish(), cmp.Or(err, context.Cause(ctx))
}

func (t *tally) add(status bootstrap.Status) {
	t.Nodes++
	t.States[status.State]++
	where := status.Phase
	if step, ok := status.Current(); ok {
		where = step.ID + " " + step.Name
	}
	if event := cmp.Or(status.Error, cmp.Or(status.Update, new(bootstrap.Update)).Error); event != nil {
		if status.Error == nil {
			where = "update: " + cmp.Or(event.Detail.StepID, event.Detail.Phase)
		}
		key := string(event.Detail.Reason) + " " + where
		group := t.failures[key]
		if group.Count == 0 || event.Datetime.After(group.Example.Datetime.Time) {
			group.Reason, group.Step, group.Example = event.Detail.Reason, where, *event
		}
		group.Count++
		t.failures[key] = group
	}
	if (status.State == bootstrap.Running || status.State == bootstrap.Rebooting) && t.now.Sub(status.Updated.Time) > quietAfter {
		t.Quiet = append(t.Quiet, Quiet{status.InstanceID, where, status.Updated})
	}
	for i, step := range status.Steps {
		if key := step.ID + " " + step.Name; step.State == bootstrap.StepDone {
			t.times[key], t.order[key] = append(t.times[key], step.DurationMS), max(t.order[key], i)
		}
	}
}

func (t *tally) finish() Summary {
	t.Failures = slices.AppendSeq(t.Failures, maps.Values(t.failures))
	slices.SortFunc(t.Failures, func(a, b Failure) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Step, b.Step))
	})
	slices.SortFunc(t.Quiet, func(a, b Quiet) int {
		return cmp.Or(b.Updated.Compare(a.Updated.Time), cmp.Compare(a.InstanceID, b.InstanceID))
	})
	for step, times := range t.times {
		slices.Sort(times)
		rank := func(percent int) int64 { return times[(len(times)*percent+99)/100-1] }
		t.Steps = append(t.Steps, StepTimes{step, len(times), rank(50), rank(95)})
	}
	slices.SortFunc(t.Steps, func(a, b StepTimes) int { return cmp.Or(t.order[a.Step]-t.order[b.Step], cmp.Compare(a.Step, b.Step)) })
	slices.Sort(t.Warnings)
	return t.Summary
}
