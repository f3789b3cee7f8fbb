package console

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// View is a Status, and what it is worth now.
type View struct {
	bootstrap.Status
	// Live is set if a process is at work on the node, or may be.
	Live bool
	// EarlierBoot is set if the machine has booted since.
	EarlierBoot bool
}

// WriteJSON writes a value as indented JSON, with no character that a terminal would act on.
func WriteJSON[T any](w io.Writer, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s\n", printable.JSON(text))
	return err
}

func stateText(style Style, view View) string {
	state := printable.Line(string(view.State))
	phase := printable.Line(view.Phase)
	switch {
	case view.EarlierBoot:
		return style.Notice(state + " on an earlier boot")
	case view.State == bootstrap.Ready:
		return style.Good(state)
	case view.State == bootstrap.Failed:
		return style.Bad(state + " in " + phase)
	case view.State == bootstrap.Running && !view.Live:
		return style.Notice("interrupted in " + phase)
	case view.State == bootstrap.Running:
		return state + " in " + phase
	}
	return state
}

func timeText(t bootstrap.Time) string { return printable.Time(t.Time) }

// WriteStatus writes all that an operator wants to know of one node.
func WriteStatus(w io.Writer, view View) {
	node := view.NodeName
	if view.InstanceID != node {
		node += " (" + view.InstanceID + ")"
	}
	if view.ClusterName != "" {
		node += " in cluster " + view.ClusterName
	}
	took := printable.Duration(view.Updated.Sub(view.Started.Time))
	fmt.Fprintf(w, "State    %s\n", stateText(StyleFor(w), view))
	fmt.Fprintf(w, "Node     %s\n", printable.Line(node))
	fmt.Fprintf(w, "Started  %s, last change %s later\n", timeText(view.Started), took)
	writeTrust(w, view.Documents)
	if len(view.Steps) > 0 {
		fmt.Fprintln(w)
		WriteSteps(w, view.Steps, view.Live && !view.EarlierBoot)
	}
	writeWarnings(w, view)
	if view.Termination != nil {
		writeTermination(w, *view.Termination)
	}
	if view.Error != nil {
		fmt.Fprintln(w)
		WriteFailure(w, *view.Error)
		fmt.Fprintln(w, "  Then go on with: nodeboot run --retry")
	}
	if view.Update != nil {
		writeUpdate(w, *view.Update, view)
	}
	if note := view.Explanation(); note != "" {
		fmt.Fprintf(w, "\n%s\n", note)
	}
}

// writeTrust says why each document counts. Without a policy with signers it writes nothing.
func writeTrust(w io.Writer, docs []bootstrap.Document) {
	label := "Config  "
	for _, doc := range docs {
		if doc.Trust != "" {
			fmt.Fprintf(w, "%s %s\n", label, printable.Line(doc.Source+": "+groundOf(doc)))
			label = "        "
		}
	}
}

func groundOf(doc bootstrap.Document) string {
	switch doc.Trust {
	case bootstrap.InImage:
		return "in the image"
	case bootstrap.Signed:
		ground := "signed by " + doc.Signature.Signer() + ", " + timeText(doc.Signature.Signed)
		if doc.Signature.Expires.IsZero() {
			return ground
		}
		return ground + "; " + Expiry(doc.Signature.Expires)
	default:
		return string(doc.Trust)
	}
}

// Expiry says when a signature stops counting on a new node.
func Expiry(at bootstrap.Time) string {
	if time.Now().Before(at.Time) {
		return "expires " + timeText(at)
	}
	return "has expired " + timeText(at) + ", so new nodes refuse it"
}

func writeWarnings(w io.Writer, view View) {
	var lines string
	for _, step := range view.Steps {
		if step.State == bootstrap.StepWarned {
			lines += "  " + printable.Line(string(step.Reason)+": "+step.Message) + "\n"
		}
	}
	if lines == "" {
		return
	}
	fmt.Fprintf(w, "\nWarnings\n%s", lines)
	if view.Termination == nil {
		fmt.Fprintln(w, "  Run those steps again with: nodeboot run --retry")
	}
}

func writeTermination(w io.Writer, termination bootstrap.Termination) {
	fmt.Fprintf(w, "\nTeardown %s, begun %s; the node was %s\n",
		printable.Line(string(termination.Reason)), timeText(termination.Started), printable.Line(string(termination.Was)))
	for _, event := range []*bootstrap.Event{termination.Failure, termination.Error} {
		if event != nil {
			fmt.Fprintln(w)
			WriteFailure(w, *event)
		}
	}
}

func writeUpdate(w io.Writer, update bootstrap.Update, view View) {
	state := printable.Line(string(update.State))
	isUnderWay := update.State == bootstrap.UpdateRunning || update.State == bootstrap.UpdateRollingBack
	if isUnderWay && !view.Live {
		state = "interrupted"
	}
	fmt.Fprintf(w, "\nUpdate   %s, begun %s\n", state, timeText(update.Started))
	if len(update.NotApplied) > 0 {
		keys := printable.Line(strings.Join(update.NotApplied, ", "))
		fmt.Fprintf(w, "         not applied: %s\n", keys)
		fmt.Fprintln(w, "         nodeboot run --retry applies most keys; the others need a new instance")
	}
	if update.Error != nil {
		fmt.Fprintln(w)
		WriteFailure(w, *update.Error)
	}
	switch {
	case update.Error == nil || view.State != bootstrap.Ready:
	case update.Error.Detail.Reason == bootstrap.Untrusted && update.Attempts == 0: // its hint says what to do
	case update.State == bootstrap.UpdateFailed:
		fmt.Fprintln(w, "  Then go on with: nodeboot update --force")
	default:
		fmt.Fprintln(w, "  Then publish a config that is fixed. The node does not try this one again.")
	}
	if update.RollbackError != nil {
		fmt.Fprintln(w, "\nThe rollback has failed too")
		WriteFailure(w, *update.RollbackError)
	}
}

// Explanation says what an unusual state means, and what to do about it. It is empty for the others.
func (view View) Explanation() string {
	switch {
	case view.EarlierBoot:
		return "nodeboot has not run since this machine booted. Start it with: nodeboot run"
	case view.State == bootstrap.Running && !view.Live:
		return "The run was interrupted, and none is at work. Go on with: nodeboot run"
	case view.State == bootstrap.Terminating && !view.Live:
		return "The teardown was interrupted. Go on with: nodeboot teardown"
	case view.State == bootstrap.Terminated:
		return "If the machine stays, bring the node back with: nodeboot run --retry"
	case view.WillRetry():
		return "The timer tries again after " + timeText(view.RetryAt) + "."
	case view.State == bootstrap.Rebooting:
		return "A reboot is due. The bootstrap goes on afterwards."
	case view.State == bootstrap.Warm:
		return "This instance is in a warm pool. It joins when it is put in service."
	case view.State == bootstrap.Unconfigured:
		return "No document with apiVersion: nodeboot/v1 was found. See what there is with: nodeboot run --dry-run"
	}
	return ""
}
