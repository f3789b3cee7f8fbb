package lifecycle

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
)

const thisBoot = "this boot"

var noTime bootstrap.Time

// row is a line of the table in the manual. Each condition is a list of words, or "any".
type row struct {
	conditions []string
	decision   Decision
	used       bool
}

// groups are the manual's words that stand for several others.
var groups = map[string][]string{
	"any tick": {"tick", "tick in service", "tick to retry"},
	"loading":  {"loading in a tick"},
	"failed":   {"failed with a reboot due", "recovering", "recovering with a reboot due", "failed for good"},
}

func (r *row) matches(words ...string) bool {
	for i, word := range words {
		means := func(condition string) bool { return condition == word || slices.Contains(groups[condition], word) }
		if r.conditions[i] != "any" && !slices.ContainsFunc(strings.Split(r.conditions[i], " or "), means) {
			return false
		}
	}
	return true
}

func readTable(t *testing.T) []*row {
	page, err := os.ReadFile("../../../docs/lifecycle.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| Command | Last state | Has been ready | Boot | Decision |\n")
	table, _, _ = strings.Cut(table, "\n\n")
	var rows []*row
	for _, line := range strings.Split(table, "\n")[1:] {
		cells := strings.Split(strings.Trim(line, "| "), " | ")
		rows = append(rows, &row{conditions: cells[:4], decision: Decision(cells[4])})
	}
	return rows
}

// situation is a record that the transitions can lead to.
type situation struct {
	lastState string
	beenReady string
	record    state.Record
}

func finished(record state.Record, reached bootstrap.State) state.Record {
	return Finish(record, Resume, Outcome{State: reached})
}

// endings returns all ways in which a run can end once it has its config.
func endings(running state.Record, beenReady string) []situation {
	return []situation{
		{"running", beenReady, running},
		{"running", beenReady, finished(running, bootstrap.Running)},
		{"rebooting", beenReady, AskReboot(running, false)},
		{"rebooting", beenReady, finished(AskReboot(running, false), bootstrap.Rebooting)},
		{"warm", beenReady, finished(running, bootstrap.Warm)},
		{"failed", beenReady, finished(running, bootstrap.Failed)},
		{"failed with a reboot due", beenReady, finished(AskReboot(running, false), bootstrap.Failed)},
		{"ready", "yes", finished(running, bootstrap.Ready)},
	}
}

func terminating(record state.Record) state.Record {
	return BeginTeardown(record, bootstrap.Termination{Reason: bootstrap.Spot}, record.Boot)
}

func terminated(record state.Record) state.Record {
	return Finish(terminating(record), TearDown, Outcome{State: bootstrap.Terminated})
}

func situations() []situation {
	loading := Begin(state.Record{}, Fresh, thisBoot, noTime)
	firstBoot := Load(loading, "first")
	ready := finished(firstBoot, bootstrap.Ready)
	byTick := firstBoot
	byTick.ByTick = true
	loadingByTick := loading
	loadingByTick.ByTick = true
	fromFormat1 := finished(loading, bootstrap.Failed)
	fromFormat1.EverReady = true
	recovers := Outcome{State: bootstrap.Failed, At: noon, Recovery: policy}
	givesUp := Outcome{State: bootstrap.Failed, At: after(policy.For), Recovery: policy}
	recovering := func(record state.Record) state.Record { return Finish(record, Resume, recovers) }
	laterBoot := Begin(ready, LaterBoot, thisBoot, noTime)
	retried := Load(Begin(ready, Fresh, thisBoot, noTime), "second")
	updating := BeginUpdate(ready, Found{Digest: "next"}, noTime)
	return slices.Concat(
		[]situation{
			{"none", "no", state.Record{}},
			{"loading", "no", loading},
			{"failed to load", "no", finished(loading, bootstrap.Failed)},
			{"unconfigured", "no", finished(loading, bootstrap.Unconfigured)},
			{"failed to load", "with an earlier config", fromFormat1},
			{"loading in a tick", "no", loadingByTick},
			{"running in a tick", "no", byTick},
			{"rebooting in a tick", "no", AskReboot(byTick, false)},
			{"recovering", "no", recovering(firstBoot)},
			{"recovering", "no", recovering(loading)},
			{"recovering", "yes", recovering(laterBoot)},
			{"recovering", "with an earlier config", recovering(retried)},
			{"recovering with a reboot due", "no", recovering(AskReboot(firstBoot, false))},
			{"recovering with a reboot due", "with an earlier config", recovering(AskReboot(retried, false))},
			{"failed for good", "no", Finish(recovering(firstBoot), Resume, givesUp)},
			{"failed", "yes", Finish(recovering(laterBoot), Resume, givesUp)},
			{"terminating", "yes", terminating(ready)},
			{"terminating", "no", terminating(AskReboot(byTick, false))},
			{"terminated", "yes", terminated(ready)},
			{"terminated", "no", terminated(firstBoot)},
			{"ready", "yes", updating},
			{"ready", "yes", Finish(updating, Update, Outcome{State: bootstrap.Failed})},
		},
		endings(firstBoot, "no"),
		endings(laterBoot, "yes"),
		endings(retried, "with an earlier config"),
	)
}

// bootsFor leaves one case to TestANewBootGoesByTheStateBeforeATeardown.
func bootsFor(s situation) map[string]string {
	if s.record.State.IsTornDown() {
		return map[string]string{"same": thisBoot}
	}
	return map[string]string{"same": thisBoot, "new": "another boot"}
}

func TestTheTableInTheManual(t *testing.T) {
	rows := readTable(t)
	requests := map[string]Request{
		"run":             Run,
		"retry":           Retry,
		"tick":            Tick,
		"tick in service": TickInService,
		"tick to retry":   TickToRetry,
		"teardown":        Teardown,
	}
	for _, s := range situations() {
		for command, request := range requests {
			for boot, id := range bootsFor(s) {
				words := []string{command, s.lastState, s.beenReady, boot}
				first := slices.IndexFunc(rows, func(r *row) bool { return r.matches(words...) })
				if first < 0 {
					t.Errorf("no row matches %q", words)
					continue
				}
				rows[first].used = true
				if got := Decide(s.record, request, id); got != rows[first].decision {
					t.Errorf("%q: got %q, and the manual says %q", words, got, rows[first].decision)
				}
			}
		}
	}
	for _, r := range rows {
		if !r.used {
			t.Errorf("the row %q decides nothing", r.conditions)
		}
	}
}

func TestNoTransitionForgetsThatTheNodeWasReady(t *testing.T) {
	for _, s := range situations() {
		if got, want := s.record.EverReady, s.beenReady != "no"; got != want {
			t.Errorf("%s, %s: EverReady is %v, want %v", s.lastState, s.beenReady, got, want)
		}
	}
}

func TestAPretendedRebootStartsANewBoot(t *testing.T) {
	running := Load(Begin(state.Record{}, Fresh, "id", noTime), "config")
	asked := AskReboot(AskReboot(running, true), true) // by two steps at once
	if got := fmt.Sprint(Boot(asked, "id"), " ", Decide(asked, Run, Boot(asked, "id"))); got != "id+1 resume" {
		t.Errorf("got %q, want a resume on the boot id+1", got)
	}
}

func TestBeginSteps(t *testing.T) {
	unsynced := state.Step{Done: true, Unsynced: true, Boot: thisBoot, Starts: 2}
	final := state.Step{Done: true, Boot: thisBoot, Starts: 2}
	cutOff := state.Step{Boot: thisBoot, Starts: 2}
	redo := state.Step{Redo: true, Boot: thisBoot}
	redoWithinCap := state.Step{Redo: true, Boot: thisBoot, Starts: 2}
	for name, tc := range map[string]struct {
		step      state.Step
		rebootDue bool
		decision  Decision
		boot      string
		want      state.Step
	}{
		"not final, on the same boot":     {unsynced, false, Resume, thisBoot, unsynced},
		"not final, on a new boot":        {unsynced, false, Resume, "new", redo},
		"not final, after our own reboot": {unsynced, true, Resume, "new", redoWithinCap},
		"final, on a new boot":            {final, false, LaterBoot, "new", final},
		"cut off, and resumed":            {cutOff, false, Resume, "new", cutOff},
		"cut off, and retried":            {cutOff, false, Fresh, thisBoot, state.Step{Boot: thisBoot}},
	} {
		got := BeginSteps(state.Steps{"key": tc.step}, state.Record{RebootDue: tc.rebootDue}, tc.decision, tc.boot)["key"]
		if fmt.Sprint(got) != fmt.Sprint(tc.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, tc.want)
		}
	}
}

func TestOnlyANodeThatWasNeverReadySignalsAFailure(t *testing.T) {
	for _, s := range situations() {
		if got, want := IsFirstOutcome(s.record, Resume, bootstrap.Failed), s.beenReady == "no"; got != want {
			t.Errorf("%s, %s: got %v, want %v", s.lastState, s.beenReady, got, want)
		}
	}
}

func TestOnlyAResumeOnTheSameBootStandsInForItsRetry(t *testing.T) {
	cutOff := Load(Begin(state.Record{EverReady: true}, Fresh, thisBoot, noTime), "config")
	onNextBoot := Begin(cutOff, LaterBoot, "next", noTime)
	for name, tc := range map[string]struct {
		before   state.Record
		decision Decision
		boot     string
		want     bool
	}{
		"another retry":            {cutOff, Fresh, "next", true},
		"a resume":                 {cutOff, Resume, thisBoot, true},
		"a resume after a reboot":  {cutOff, Resume, "next", false},
		"a later boot":             {cutOff, LaterBoot, "next", false},
		"a resume of a later boot": {onNextBoot, Resume, "next", false},
		"an update":                {cutOff, Update, thisBoot, false},
	} {
		if got := JustLoaded(Begin(tc.before, tc.decision, tc.boot, noTime), tc.decision); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}

func TestANewBootGoesByTheStateBeforeATeardown(t *testing.T) {
	for _, s := range situations() {
		if s.record.State == "" || s.record.State.IsTornDown() {
			continue
		}
		twice := BeginTeardown(terminated(s.record), bootstrap.Termination{}, "a boot without a run")
		want := Decide(s.record, Run, "next")
		for _, record := range []state.Record{terminating(s.record), terminated(s.record), twice} {
			if got := Decide(record, Run, "next"); got != want && !s.record.RebootDue {
				t.Errorf("%s, %s: got %q after a teardown, and %q without", s.lastState, s.beenReady, got, want)
			}
		}
	}
}
