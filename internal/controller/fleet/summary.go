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

// Failure is the nodes that failed for one reason at one step of their bootstrap or of an update.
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
		// Empty and not nil, so that the JSON has [] and not null.
		Summary: Summary{
			States:   map[bootstrap.State]int{},
			Failures: []Failure{},
			Quiet:    []Quiet{},
			Steps:    []StepTimes{},
			Warnings: []string{},
		},
		now:      time.Now(),
		failures: map[string]Failure{},
		times:    map[string][]int64{},
		order:    map[string]int{},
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
			status, err := retry.Value(ctx, 10*time.Second, func() (bootstrap.Status, error) {
				return s.read(ctx, location)
			})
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
	if err == nil {
		err = context.Cause(ctx)
	}
	return t.finish(), err
}

func (t *tally) add(status bootstrap.Status) {
	t.Nodes++
	t.States[status.State]++
	where := status.Phase
	if step, ok := status.Current(); ok {
		where = step.ID + " " + step.Name
	}
	switch {
	case status.Error != nil:
		t.addFailure(*status.Error, where)
	case status.Update != nil && status.Update.Error != nil:
		event := *status.Update.Error
		where = "update: " + cmp.Or(event.Detail.StepID, event.Detail.Phase)
		t.addFailure(event, where)
	}
	inProgress := status.State == bootstrap.Running || status.State == bootstrap.Rebooting
	if inProgress && t.now.Sub(status.Updated.Time) > quietAfter {
		t.Quiet = append(t.Quiet, Quiet{InstanceID: status.InstanceID, Step: where, Updated: status.Updated})
	}
	for i, step := range status.Steps {
		if step.State == bootstrap.StepDone {
			key := step.ID + " " + step.Name
			t.times[key] = append(t.times[key], step.DurationMS)
			t.order[key] = max(t.order[key], i)
		}
	}
}

// addFailure counts a failure in its group, and keeps the latest as the example.
func (t *tally) addFailure(event bootstrap.Event, step string) {
	key := string(event.Detail.Reason) + " " + step
	group := t.failures[key]
	if group.Count == 0 || event.Datetime.After(group.Example.Datetime.Time) {
		group.Reason = event.Detail.Reason
		group.Step = step
		group.Example = event
	}
	group.Count++
	t.failures[key] = group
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
		t.Steps = append(t.Steps, StepTimes{Step: step, Count: len(times), MedianMS: rank(50), P95MS: rank(95)})
	}
	slices.SortFunc(t.Steps, func(a, b StepTimes) int {
		return cmp.Or(t.order[a.Step]-t.order[b.Step], cmp.Compare(a.Step, b.Step))
	})
	slices.Sort(t.Warnings)
	return t.Summary
}
