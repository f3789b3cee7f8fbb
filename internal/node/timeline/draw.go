package timeline

import (
	"bytes"
	"fmt"
	"html"
	"io"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

const criticalColour = "#e8710a"

// place returns where a bar starts and how long it is, on a scale of some width.
func (t Timeline) place(b *bar, width int) (start, length int) {
	scale := float64(width) / float64(t.whole)
	start = min(int(float64(b.start.Sub(t.origin))*scale), width-1)
	return start, min(max(int(float64(b.took)*scale+0.5), 1), width-start)
}

// WriteText draws the bars with characters, within the terminal's width.
func (t Timeline) WriteText(w io.Writer) error {
	const markWidth, gap = 2, 2
	barWidth, labelWidth := 40, 0
	if columns := console.Width(w); columns > 0 {
		barWidth = min(barWidth, max(columns*2/5, 1))
		labelWidth = max(columns-markWidth-gap-barWidth, 1)
	}
	var rows [][]string
	for _, b := range t.bars {
		rows = append(rows, []string{b.label, printable.Duration(b.took)})
	}
	labels := console.Table(rows, labelWidth)
	widest := 0
	for _, label := range labels {
		widest = max(widest, printable.Width(label))
	}
	var text bytes.Buffer
	fmt.Fprintf(&text, "%s\n\n", t.title)
	for i, b := range t.bars {
		mark := " "
		if b.critical {
			mark = "*"
		}
		start, length := t.place(b, barWidth)
		space := strings.Repeat(" ", widest-printable.Width(labels[i])+gap+start)
		fmt.Fprintf(&text, "%s %s%s%s\n", mark, labels[i], space, strings.Repeat(b.glyph, length))
	}
	fmt.Fprintf(&text, "\n%s\n", strings.TrimSpace("* is the critical path. "+t.advice))
	_, err := w.Write(text.Bytes())
	return err
}

// WriteSVG draws the bars as a picture.
func (t Timeline) WriteSVG(w io.Writer) error {
	const left, width, top, row = 340, 580, 60, 22
	bottom := top + row*len(t.bars)
	height := bottom + 36
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="1000" height="%d" `, height)
	svg.WriteString(`font-family="sans-serif" font-size="12">` + "\n")
	fmt.Fprintf(&svg, `<rect width="1000" height="%d" fill="white"/>`, height)
	fmt.Fprintf(&svg, `<text x="12" y="22" font-size="14" font-weight="bold">%s</text>`+"\n",
		html.EscapeString(t.title))
	for i := range 5 {
		x := left + i*width/4
		tick := printable.Duration(t.whole * time.Duration(i) / 4)
		fmt.Fprintf(&svg, `<path d="M%d %dV%d" stroke="#e0e0e0"/>`, x, top-6, bottom+4)
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="middle" fill="#666">%s</text>`+"\n", x, top-12, tick)
	}
	for i, b := range t.bars {
		start, length := t.place(b, width)
		x := left + start
		y := top + i*row
		weight, colour := "normal", b.colour
		if b.critical {
			weight = "bold"
		}
		if b.critical && b.kind != failed {
			colour = criticalColour
		}
		fmt.Fprintf(&svg, `<text x="12" y="%d" font-weight="%s">%s</text>`, y+12, weight, html.EscapeString(b.label))
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%d" height="16" rx="2" fill="%s"/>`, x, y, length, colour)
		fmt.Fprintf(&svg, `<text x="%d" y="%d" fill="#666">%s</text>`+"\n",
			x+length+6, y+12, printable.Duration(b.took))
	}
	fmt.Fprintf(&svg, `<rect x="12" y="%d" width="12" height="12" rx="2" fill="%s"/>`, bottom+13, criticalColour)
	fmt.Fprintf(&svg, `<text x="30" y="%d">The critical path. %s</text>`+"\n", bottom+23, html.EscapeString(t.advice))
	svg.WriteString("</svg>\n")
	_, err := w.Write(svg.Bytes())
	return err
}
