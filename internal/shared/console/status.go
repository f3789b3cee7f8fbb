package console

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// WriteSteps writes a table of steps with their times. Where live is false, a running step was cut off.
func WriteSteps(w io.Writer, steps []bootstrap.Step, live bool) {
	style := StyleFor(w)
	// The marks stay out of the table, which would count their colours as width.
	var marks []string
	var rows strings.Builder
	table := tabwriter.NewWriter(&rows, 0, 0, 2, ' ', 0)
	for _, step := range steps {
		mark := style.Faint("·")
		state := printable.Line(string(step.State))
		took := ""
		switch {
		case step.State == bootstrap.StepDone:
			mark = style.Good("✓")
		case step.State == bootstrap.StepFailed:
			mark = style.Bad("✗")
		case step.State == bootstrap.StepWarned:
			mark = style.Notice("!")
		case step.State == bootstrap.StepSkipped:
			mark = style.Faint("-")
		case step.State == bootstrap.StepRunning && live:
			mark = style.Notice("▸")
		case step.Attempts > 0:
			state = "unfinished"
		}
		if step.Attempts > 0 {
			took = printable.Millis(step.DurationMS)
		}
		if step.Attempts > 1 {
			took += fmt.Sprintf(", %d attempts", step.Attempts)
		}
		marks = append(marks, mark)
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", printable.Line(step.ID), printable.Line(step.Name), state, took)
	}
	_ = table.Flush()
	for i, row := range slices.Collect(strings.Lines(rows.String())) {
		fmt.Fprintf(w, "  %s %s", marks[i], row)
	}
}

// WriteFailure writes what failed, the evidence, and what to do.
func WriteFailure(w io.Writer, event bootstrap.Event) {
	const shownLines = 20
	detail := event.Detail
	reason := StyleFor(w).Bad(printable.Line(string(detail.Reason)))
	fmt.Fprintf(w, "%s\n%s\n", reason, printable.Indent(event.Message, "  "))
	if output := strings.TrimSpace(printable.Text(detail.Error.Output())); output != "" {
		lines := strings.Split(output, "\n")
		lines = lines[max(0, len(lines)-shownLines):]
		fmt.Fprintf(w, "\nThe end of its output\n%s\n", printable.Indent(strings.Join(lines, "\n"), "  │ "))
	}
	fmt.Fprintf(w, "\nWhat to do\n%s\n", printable.Indent(detail.Hint, "  "))
}
