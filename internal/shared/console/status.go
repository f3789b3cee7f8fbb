package console

import (
	"fmt"
	"io"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// WriteSteps writes a table of steps with their times. Where live is false, a running step was cut off.
func WriteSteps(w io.Writer, steps []bootstrap.Step, live bool) {
	style := StyleFor(w)
	// The marks stay out of the table, which would count their colours as width.
	var marks []string
	var rows [][]string
	for _, step := range steps {
		mark := style.Faint("·")
		state := string(step.State)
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
		rows = append(rows, []string{step.ID, step.Name, state, took})
	}
	const markWidth = 4
	for i, line := range Table(rows, max(Width(w)-markWidth, 0)) {
		fmt.Fprintf(w, "  %s %s\n", marks[i], line)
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
