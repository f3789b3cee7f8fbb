package console

import (
	"strings"
	"testing"
)

func TestTable(t *testing.T) {
	rows := [][]string{{"host/1", "/a/very/long/path/to/a/file", "done"}, {"preinstall/1", "日本語\x1b[2J", ""}}
	for width, want := range map[int]string{
		0:  "host/1        /a/very/long/path/to/a/file  done|preinstall/1  日本語",
		34: "host/1        /a/very/long/…  done|preinstall/1  日本語",
		10: "host/1    /a/very…  done|preinst…  日本語",
	} {
		if got := strings.Join(Table(rows, width), "|"); got != want {
			t.Errorf("in %d columns:\n got %s\nwant %s", width, got, want)
		}
	}
}
