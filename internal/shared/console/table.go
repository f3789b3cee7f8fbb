package console

import (
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/term"

	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

const (
	columnGap = 2
	// narrowest is the width below which no column is cut, however narrow the terminal.
	narrowest = 8
)

// Width returns the columns of the terminal that w is, or else those of $COLUMNS. It is 0 if there is no limit.
func Width(w io.Writer) int {
	if file, ok := w.(*os.File); ok {
		if columns, _, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 {
			return columns
		}
	}
	columns, _ := strconv.Atoi(os.Getenv("COLUMNS"))
	return max(columns, 0)
}

// Table lines up rows of cells, which may hold anything. It cuts the widest columns until
// each line fits the width, unless that is 0.
func Table(rows [][]string, width int) []string {
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], printable.Width(printable.Line(cell)))
		}
	}
	shrink(widths, width)
	lines := make([]string, len(rows))
	for r, row := range rows {
		for i, cell := range row {
			cell = printable.Cut(printable.Line(cell), widths[i])
			lines[r] += cell + strings.Repeat(" ", widths[i]-printable.Width(cell)+columnGap)
		}
		lines[r] = strings.TrimRight(lines[r], " ")
	}
	return lines
}

func shrink(widths []int, limit int) {
	total := -columnGap
	for _, width := range widths {
		total += width + columnGap
	}
	for ; limit > 0 && total > limit && slices.Max(widths) > narrowest; total-- {
		widths[slices.Index(widths, slices.Max(widths))]--
	}
}

// WriteTable writes a Table that fits the terminal, with an indent.
func WriteTable(w io.Writer, indent string, rows [][]string) {
	for _, line := range Table(rows, max(Width(w)-len(indent), 0)) {
		_, _ = io.WriteString(w, indent+line+"\n")
	}
}
