// Package indent takes off the indent that a template has put before every line of a text.
package indent

import "strings"

// Remove takes off the spaces and tabs that all lines start with, and returns how many bytes that is for each.
// Blank lines do not count.
func Remove(text string) (_ string, width int) {
	var common string
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		if common == "" {
			common = line[:len(line)-len(strings.TrimLeft(line, " \t"))]
		}
		for !strings.HasPrefix(line, common) {
			common = common[:len(common)-1]
		}
		if common == "" {
			break
		}
	}
	if common == "" {
		return text, 0
	}
	var out strings.Builder
	for line := range strings.Lines(text) {
		rest, isIndented := strings.CutPrefix(line, common)
		if !isIndented {
			rest = strings.TrimLeft(line, " \t") // it is blank
		}
		out.WriteString(rest)
	}
	return out.String(), len(common)
}
