package kube

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"k8s.io/client-go/rest"
)

func TestALogThatBreaksOffGoesOnWithoutRepeats(t *testing.T) {
	const log = "2026-01-01T00:00:01.1Z a\n2026-01-01T00:00:01.2Z b\n2026-01-01T00:00:01.2Z b\n2026-01-01T00:00:01.2Z \n" +
		"2026-01-01T00:00:02Z  last"
	for cut := range len(log) {
		var (
			position logPosition
			lines    []string
		)
		show := func(line string) { lines = append(lines, line) }
		broken := io.MultiReader(strings.NewReader(log[:cut]), iotest.ErrReader(io.ErrUnexpectedEOF))
		first := readNewLines(broken, &position, show)
		second := readNewLines(strings.NewReader(log), &position, show)
		if got := strings.Join(lines, "|"); got != "a|b|b|| last" || first == nil || second != nil {
			t.Errorf("cut at %d: got %q, with the errors %v and %v", cut, got, first, second)
		}
	}
}

func TestALogIsReadToItsEndAlthoughItsStreamsEndEarly(t *testing.T) {
	var passes atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for i := range min(passes.Add(1), 3) {
			fmt.Fprintf(w, "2026-01-01T00:00:0%dZ line %[1]d\n", i)
		}
	}))
	defer server.Close()
	client, err := Connect(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	logs := newPodLogs(t.Context(), PodRun{
		Client: client,
		Line:   func(_, line string) { lines = append(lines, line) },
		Note:   func(message string) { t.Error(message) },
	})
	logs.follow(parse[pod](t, `{"status": {"phase": "Succeeded",
		"containerStatuses": [{"name": "main", "state": {"terminated": {"reason": "Completed"}}}]}}`)[0])
	logs.finish()
	if got, want := strings.Join(lines, ", "), "line 0, line 1, line 2"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
