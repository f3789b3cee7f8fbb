package rollout

import (
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
)

const channelURL = "s3://boot/live.yaml"

var (
	began   = time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)
	running = Record{
		State:        Running,
		New:          Pinned{SHA256: "new"},
		Old:          Pinned{SHA256: "old"},
		Settings:     Settings{Waves: []int{5, 25, 100}, Soak: time.Minute},
		Started:      at(0),
		Exposed:      5,
		WaveStarted:  at(0),
		NeedsNewNode: []string{"join"},
	}
)

func at(d time.Duration) bootstrap.Time { return bootstrap.Time{Time: began.Add(d)} }

func docs(config string) []bootstrap.Document {
	return []bootstrap.Document{{Digest: "sha256:" + config}, {Source: channelURL, Digest: "sha256:some channel"}}
}

func because(reason bootstrap.Reason) *bootstrap.Event {
	return &bootstrap.Event{Detail: bootstrap.Detail{Reason: reason}}
}

// on returns a node of cohort 0 that is ready on a config, with some changes.
func on(config string, changes ...func(*node)) node {
	n := node{written: began.Add(time.Second)}
	n.Status = bootstrap.Status{State: bootstrap.Ready, Cohort: new(0), Documents: docs(config), Started: at(-time.Hour)}
	for _, change := range changes {
		change(&n)
	}
	return n
}

func updating(state bootstrap.UpdateState, failure *bootstrap.Event, notApplied ...string) func(*node) {
	return func(n *node) {
		n.Update = &bootstrap.Update{State: state, Started: at(0), Attempts: 1, Error: failure, NotApplied: notApplied}
		n.Update.Documents = docs("new")
	}
}

func refusing(reason bootstrap.Reason) func(*node) {
	return func(n *node) {
		channel := []bootstrap.Document{{Source: channelURL}}
		n.Update = &bootstrap.Update{State: bootstrap.UpdateFailed, Error: because(reason), Documents: channel}
		n.Update.Started = at(time.Second)
	}
}

// distrusting is a node that has refused a document, which is then not among its documents.
func distrusting(source string) func(*node) {
	return func(n *node) {
		refusing(bootstrap.Untrusted)(n)
		n.Update.Documents = nil
		n.Update.Error.Message = source + " is not signed"
	}
}

func launched(state bootstrap.State, after time.Duration) func(*node) {
	return func(n *node) {
		n.State = state
		n.Started = at(after)
		n.ConfigLoaded = n.Started
		n.written = n.Started.Time
		if state == bootstrap.Failed {
			n.Error = because(bootstrap.ScriptFailed)
		}
	}
}

func inCohort(cohort int) func(*node) { return func(n *node) { n.Cohort = &cohort } }
func inPool(n *node)                  { n.Pool = "gpu" }
func excused(n *node)                 { n.InstanceID = "excused" }
func frozen(n *node)                  { n.UpdatesOff = true }
func dead(n *node)                    { n.written = began.Add(-2 * time.Hour) }

func rebooted(n *node) { n.Started = at(time.Second) }
func earlier(n *node)  { n.written = began.Add(-10 * time.Minute) }
func spot(n *node)     { n.Termination.Reason = bootstrap.Spot }

func tornDown(n *node) {
	n.Termination = &bootstrap.Termination{Was: n.State, Failure: n.Error}
	n.State = bootstrap.Terminated
	n.Error = nil
}

var (
	done       = updating(bootstrap.UpdateDone, nil)
	spreading  = updating(bootstrap.UpdateWaiting, nil)
	underWay   = updating(bootstrap.UpdateRunning, nil)
	rolledBack = updating(bootstrap.UpdateRolledBack, because(bootstrap.CheckFailed))
	cutOff     = updating(bootstrap.UpdateFailed, because(bootstrap.UpdateInterrupted))
	unapplied  = updating(bootstrap.UpdateDone, nil, "join.kubelet")
	failedBoot = launched(bootstrap.Failed, time.Second)
	newAndWell = launched(bootstrap.Ready, time.Second)
)

func judgeAt(record Record, d time.Duration) judge {
	return judge{record, channelURL, map[string]bool{"excused": true}, at(d).Time}
}

func TestWhatANodeIsEvidenceOf(t *testing.T) {
	for name, tc := range map[string]struct {
		node  node
		after time.Duration
		want  Outcome
	}{
		"it has not begun":                  {on("old"), time.Minute, NotBegun},
		"it is silent, and has not begun":   {on("old"), time.Hour, NotBegun},
		"it is updating":                    {on("old", underWay), time.Minute, AtWork},
		"it has begun, and is silent":       {on("old", underWay), 10 * time.Minute, Failed},
		"it stays silent":                   {on("old", underWay), 5 * time.Hour, Failed},
		"it waits for its share of spread":  {on("old", spreading), time.Hour, AtWork},
		"it has updated":                    {on("new", done), time.Minute, Passed},
		"it has rolled back":                {on("old", rolledBack), time.Minute, Failed},
		"it could not apply the change":     {on("new", unapplied), time.Minute, Unproven},
		"it lacks only an earlier change":   {on("new", updating(bootstrap.UpdateDone, nil, "node.pool")), 0, Passed},
		"it may not read the config":        {on("old", refusing(bootstrap.DownloadDenied)), time.Minute, Failed},
		"it refuses the channel":            {on("old", distrusting(channelURL)), time.Minute, Failed},
		"it refuses another document":       {on("old", distrusting(channelURL+".bak")), time.Minute, NotBegun},
		"it has met an outage":              {on("old", refusing(bootstrap.DownloadFailed)), time.Minute, NotBegun},
		"it is being launched":              {on("new", launched(bootstrap.Running, 0)), time.Minute, AtWork},
		"its launch has failed":             {on("new", failedBoot), time.Minute, Failed},
		"that launch has been abandoned":    {on("new", failedBoot, tornDown), time.Minute, Failed},
		"it has failed with the old config": {on("old", failedBoot), time.Minute, NotCounted},
		"it had failed before":              {on("new", failedBoot, excused), time.Minute, Excused},
		"it had failed, and is well now":    {on("new", newAndWell, excused), time.Minute, Passed},
		"it is terminated":                  {on("new", done, tornDown), time.Minute, Lost},
		"the cloud has taken it back":       {on("new", done, tornDown, spot), time.Minute, NotCounted},
		"nothing has changed for it":        {on("new"), time.Minute, Unchanged},
		"it is unchanged, and has rebooted": {on("new", rebooted), time.Minute, Unchanged},
		"it is unchanged, and scaled in":    {on("new", tornDown), time.Minute, NotCounted},
		"it has ended while it waited":      {on("old", spreading, tornDown), time.Minute, NotCounted},
		"it has ended after its launch":     {on("new", newAndWell, tornDown), time.Minute, Lost},
		"it has rebooted in its update":     {on("old", cutOff), time.Minute, AtWork},
		"it never tries again":              {on("old", cutOff), 10 * time.Minute, Failed},
		"it fell silent in an earlier try":  {on("old", underWay, earlier), time.Minute, NotCounted},
		"it ended in an earlier try":        {on("old", rolledBack, tornDown, earlier), time.Minute, NotCounted},
		"it was terminated in its update":   {on("old", cutOff, tornDown), time.Minute, Lost},
		"it takes no updates":               {on("old", frozen), time.Minute, NotCounted},
		"it is long dead":                   {on("old", rolledBack, dead), time.Minute, NotCounted},
	} {
		if got := judgeAt(running, tc.after).outcomeOf(tc.node); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestTheNextMove(t *testing.T) {
	second := running.widened(at(0))
	tolerant := running
	tolerant.MaxFailed = 1
	passed := on("new", done)
	later := on("old", inCohort(9))
	unwell := on("old", rolledBack, excused)
	lateUpdate := on("old", underWay)
	lateUpdate.Update.Started = at(9 * time.Minute)
	lateUpdate.written = lateUpdate.Update.Started.Time
	late := on("new", launched(bootstrap.Running, 9*time.Minute))
	for name, tc := range map[string]struct {
		record Record
		nodes  []node
		after  time.Duration
		want   move
		words  string
	}{
		"all have passed":           {running, []node{passed, on("old", inCohort(5))}, 0, soak, ""},
		"one has failed":            {running, []node{passed, on("old", rolledBack)}, 0, stop, "1 node failed"},
		"one may fail":              {tolerant, []node{passed, on("old", rolledBack)}, 0, soak, ""},
		"one is at work":            {running, []node{passed, on("old", underWay)}, 0, wait, "at work"},
		"one was launched late":     {running, []node{passed, late}, 10 * time.Minute, soak, ""},
		"one may still begin":       {running, []node{passed, on("old")}, time.Minute, wait, "to begin"},
		"one never begins":          {running, []node{passed, on("old")}, time.Hour, soak, ""},
		"none ever begins":          {running, []node{on("old"), on("old", inCohort(9))}, time.Hour, wait, "timers"},
		"an empty wave":             {running, []node{on("old", inCohort(40))}, time.Hour, extend, ""},
		"an empty fleet":            {running, []node{on("old", frozen)}, time.Hour, wait, "proves nothing"},
		"an empty later wave":       {second, []node{passed}, 0, skip, ""},
		"a later wave that is idle": {second, []node{passed, on("old", inCohort(9))}, time.Hour, wait, "this wave"},
		"a failure in an old wave":  {second, []node{on("new", failedBoot)}, 0, stop, ""},
		"only those that had failed": {
			running, []node{on("old", rolledBack, excused), on("old", inCohort(9))}, 0, wait, "failed before",
		},
		"it has ended its only node": {running, []node{on("new", done, tornDown), later}, time.Hour, wait, "have ended"},
		"most had failed before":     {running, []node{passed, unwell, unwell}, 0, wait, "failed before"},
		"it changes nothing here":    {running, []node{on("new"), later}, 0, extend, ""},
		"it changes nothing at all":  {running, []node{on("new")}, 0, skip, ""},
		"it may be for another node": {running, []node{on("new"), on("old", frozen, inCohort(9))}, 0, wait, "a new node"},
		"a dead one among unchanged": {running, []node{on("new"), on("old"), later}, time.Hour, extend, ""},
		"an unchanged one has ended": {running, []node{on("new"), on("new", tornDown), later}, 0, extend, ""},
		"an update that begins late": {running, []node{passed, lateUpdate}, 10 * time.Minute, wait, "at work"},
		"a change for new nodes":     {running, []node{on("new", unapplied), passed}, 0, wait, "the change to join"},
		"a new node has it":          {running, []node{on("new", unapplied), on("new", newAndWell)}, 0, soak, ""},
		"one of another pool":        {running, []node{on("new", unapplied, inPool), on("new", newAndWell)}, 0, wait, "gpu"},
	} {
		j := judgeAt(tc.record, tc.after)
		got, why := decide(tc.record, j.report(tc.nodes).evidence, j.now)
		if got != tc.want || !strings.Contains(why, tc.words) {
			t.Errorf("%s: got %s (%s), want %s (%s)", name, got, why, tc.want, tc.words)
		}
	}
}

func TestAWaveSoaksBeforeTheNextBegins(t *testing.T) {
	var timer soakTimer
	for _, step := range []struct {
		after time.Duration
		want  int
	}{{10 * time.Second, 5}, {69 * time.Second, 5}, {70 * time.Second, 25}} {
		report := judgeAt(running, step.after).report([]node{on("new", done)})
		if next, _ := timer.advance(&report, at(step.after)); next.Exposed != step.want {
			t.Errorf("after %v, %d cohorts have the config, want %d", step.after, next.Exposed, step.want)
		}
	}
}

func TestAnEmptyWaveGrowsOnlyToTheNextNode(t *testing.T) {
	report := judgeAt(running, 0).report([]node{on("old", inCohort(70)), on("old", inCohort(40))})
	next, _ := new(soakTimer).advance(&report, at(0))
	if next.Passed != 0 || next.Exposed != 41 {
		t.Errorf("got the wave %d-%d, want 0-40", next.Passed, next.Exposed-1)
	}
}
