package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
)

// quietAfter is several heartbeats, or a slow reboot.
const quietAfter = 3 * time.Minute

// Summary is a fleet at a glance. Its texts come from nodes, and may hold anything.
type Summary struct {
	Nodes  int                     `json:"nodes"`
	States map[bootstrap.State]int `json:"states"`
	// Recovering counts the failed nodes that will try again.
	Recovering int `json:"recovering"`
	// Updates, Digests and Versions count the nodes by their last update, their config in force and their agent.
	Updates  map[bootstrap.UpdateState]int `json:"updates"`
	Digests  map[string]int                `json:"config-digests"`
	Versions map[string]int                `json:"agent-versions"`
	// Signers counts the nodes by each key that has signed a document in force. It is left out if there is none.
	Signers map[string]int `json:"signers,omitempty"`
	// Unverified counts the nodes without any such document, where others have one.
	Unverified int `json:"unverified,omitempty"`
	// Expiries holds when each source's signature expires, by the newest that a node has of it.
	Expiries map[string]bootstrap.Time `json:"expiries,omitempty"`
	Failures []Failure                 `json:"failures"`
	Quiet    []Quiet                   `json:"quiet"`
	Steps    []StepTimes               `json:"steps"`
	// List has every node, if the Query asks for that.
	List []Row `json:"list,omitzero"`
	// Warnings name the objects that could not be read.
	Warnings []string `json:"warnings"`
	// Objects counts all that are under the prefix, whether or not they match the Query.
	Objects int `json:"objects"`
	// Failing counts the nodes that have a failure and are not torn down, and AtWork those that are on their way.
	Failing int `json:"-"`
	AtWork  int `json:"-"`
}

// Query says which nodes a Summary is of.
type Query struct {
	// States and Updates, if there are any, are those of which a node must have one.
	States  []bootstrap.State
	Updates []bootstrap.UpdateState
	// Since, if set, leaves out the nodes whose Status is older.
	Since time.Duration
	List  bool
}

// Row is one node in a list.
type Row struct {
	InstanceID   string                `json:"instance-id"`
	NodeName     string                `json:"node-name"`
	State        bootstrap.State       `json:"state"`
	Update       bootstrap.UpdateState `json:"update,omitempty"`
	Reason       bootstrap.Reason      `json:"reason,omitempty"`
	Pool         string                `json:"pool,omitempty"`
	Type         string                `json:"type,omitempty"`
	Zone         string                `json:"zone,omitempty"`
	Cohort       *int                  `json:"cohort,omitempty"`
	ConfigDigest string                `json:"config-digest,omitempty"`
	Signers      []string              `json:"signers,omitempty"`
	AgentVersion string                `json:"agent-version"`
	Updated      bootstrap.Time        `json:"updated"`
	RetryAt      bootstrap.Time        `json:"retry-at,omitzero"`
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
	query  Query
	now    time.Time
	causes Causes
	times  map[string][]int64
	order  map[string]int
	// signatures holds the newest of each source.
	signatures map[string]bootstrap.Signature
}

// Summarize reads every Status under the prefix.
func (s Store) Summarize(ctx context.Context, query Query) (Summary, error) {
	t := tally{
		// Empty and not nil, so that the JSON has [] and not null.
		Summary: Summary{
			States:   map[bootstrap.State]int{},
			Updates:  map[bootstrap.UpdateState]int{},
			Digests:  map[string]int{},
			Versions: map[string]int{},
			Signers:  map[string]int{},
			Quiet:    []Quiet{},
			Steps:    []StepTimes{},
			Warnings: []string{},
		},
		query:  query,
		now:    time.Now(),
		causes: Causes{},
		times:  map[string][]int64{},
		order:  map[string]int{},

		signatures: map[string]bootstrap.Signature{},
	}
	if query.List {
		t.List = []Row{}
	}
	wanted := func(object bucket.Object) bool {
		t.Objects++
		return t.isRecent(object.Modified)
	}
	err := s.Scan(ctx, wanted, func(read Reading) {
		if read.Err != nil {
			t.Warnings = append(t.Warnings, fmt.Sprintf("%s: %v", read.Location, read.Err))
		} else if t.matches(read.Status) {
			t.add(read.Status)
		}
	})
	return t.finish(), err
}

func (t *tally) isRecent(at time.Time) bool {
	return t.query.Since == 0 || t.now.Sub(at) <= t.query.Since
}

func (t *tally) matches(status bootstrap.Status) bool {
	q := t.query
	hasState := slices.Contains(q.States, status.State) || slices.Contains(q.Updates, rowOf(status).Update)
	return t.isRecent(status.Updated.Time) && (len(q.States)+len(q.Updates) == 0 || hasState)
}

func (t *tally) add(status bootstrap.Status) {
	row := rowOf(status)
	t.Nodes++
	t.States[status.State]++
	count(t.Updates, row.Update)
	count(t.Digests, status.ConfigDigest)
	count(t.Versions, status.AgentVersion)
	t.addSignatures(row.Signers, status.Documents)
	if cause := CauseOf(status); cause != nil {
		t.causes.Add(*cause)
		row.Reason = cause.Event.Detail.Reason
		if !status.State.IsTornDown() {
			t.Failing++
		}
	}
	if status.WillRetry() {
		t.Recovering++
	}
	if t.query.List {
		t.List = append(t.List, row)
	}
	if IsAtWork(status) {
		t.addAtWork(status)
	}
	for i, step := range status.Steps {
		if step.State == bootstrap.StepDone {
			key := step.ID + " " + step.Name
			t.times[key] = append(t.times[key], step.DurationMS)
			t.order[key] = max(t.order[key], i)
		}
	}
}

func count[K ~string](counts map[K]int, key K) {
	if key != "" {
		counts[key]++
	}
}

// IsAtWork reports whether a node's next report should come within seconds, or after a reboot.
func IsAtWork(status bootstrap.Status) bool {
	if status.State == bootstrap.Ready && status.Update != nil {
		return status.Update.State == bootstrap.UpdateRunning || status.Update.State == bootstrap.UpdateRollingBack
	}
	return status.State == bootstrap.Running || status.State == bootstrap.Rebooting
}

func (t *tally) addAtWork(status bootstrap.Status) {
	t.AtWork++
	if t.now.Sub(status.Updated.Time) <= quietAfter {
		return
	}
	where := status.Phase
	if step, ok := status.Current(); ok {
		where = step.ID + " " + step.Name
	}
	t.Quiet = append(t.Quiet, Quiet{InstanceID: status.InstanceID, Step: where, Updated: status.Updated})
}

func rowOf(status bootstrap.Status) Row {
	row := Row{
		InstanceID:   status.InstanceID,
		NodeName:     status.NodeName,
		State:        status.State,
		Pool:         status.Pool,
		Type:         status.Type,
		Zone:         status.Zone,
		Cohort:       status.Cohort,
		ConfigDigest: status.ConfigDigest,
		Signers:      signersOf(status),
		AgentVersion: status.AgentVersion,
		Updated:      status.Updated,
		RetryAt:      status.RetryAt,
	}
	if status.Update != nil {
		row.Update = status.Update.State
	}
	return row
}

func (t *tally) finish() Summary {
	t.Failures = t.causes.Sorted()
	t.finishSignatures()
	slices.SortFunc(t.List, func(a, b Row) int { return cmp.Compare(a.InstanceID, b.InstanceID) })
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
