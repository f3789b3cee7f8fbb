package host

import (
	"strings"
	"testing"
)

func TestPlanCopy(t *testing.T) {
	for names, want := range map[string]copyStage{
		"":                             copyAll,
		"lost+found":                   copyAll,
		"lost+found .nodeboot-copying": copyAll,
		".nodeboot-copied":             moveCopy,
		".nodeboot-copied moved":       moveCopy,
		"lost+found in-use":            copyNothing,
		".nodeboot-copying in-use":     copyNothing,
	} {
		if got := planCopy(strings.Fields(names)); got != want {
			t.Errorf("with %q: got %q, want %q", names, got, want)
		}
	}
}
