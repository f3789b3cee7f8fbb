//go:build e2e

// Package e2e_test tests the built packages on real boots. Run it with make e2e.
package e2e_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

func TestMain(m *testing.M) { lab.Main(m) }

const header = "apiVersion: nodeboot/v1\n"

// controller receives the webhooks of one test.
type controller struct {
	world.Controller
	t    *testing.T
	url  string
	down atomic.Bool
}

// newController starts a parallel test.
func newController(t *testing.T) *controller {
	t.Parallel()
	return startController(t)
}

// onEachRelease runs a parallel test on each system.
func onEachRelease(t *testing.T, test func(*testing.T, lab.Release)) {
	t.Parallel()
	for _, release := range lab.Releases {
		t.Run(string(release), func(t *testing.T) { test(t, release) })
	}
}

func startController(t *testing.T) *controller {
	c := &controller{t: t}
	c.url = lab.HTTPS(t, lab.Address(), lab.Trusted, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.down.Load() {
			panic(http.ErrAbortHandler)
		}
		c.ServeHTTP(w, r)
	}))
	return c
}

// config returns user data with these keys that reports to the controller.
func (c *controller) config(keys string) string {
	report := "report: [{webhook: {url: '" + c.url + "', secret: " + world.WebhookSecret + "}}]\n"
	return header + report + "---\n" + header + keys + "\n"
}

// outcome waits for the report with which a boot ends, and checks its state.
func (c *controller) outcome(want bootstrap.State) world.Report {
	c.t.Helper()
	return c.outcomeAfter(world.Report{}, want)
}

func (c *controller) outcomeAfter(earlier world.Report, want bootstrap.State) (latest world.Report) {
	c.t.Helper()
	lab.Eventually(c.t, "an outcome", func() bool {
		latest = c.Latest("")
		final := latest.State == bootstrap.Ready || latest.State == bootstrap.Failed
		return final && latest.Sequence > earlier.Sequence
	})
	if latest.State != want {
		c.t.Fatalf("want %s, got %s", want, latest.Body)
	}
	return latest
}

// failure waits for a failure, and checks its reason and some of its words.
func (c *controller) failure(reason bootstrap.Reason, words ...string) world.Report {
	c.t.Helper()
	return c.failureAfter(world.Report{}, reason, words...)
}

func (c *controller) failureAfter(earlier world.Report, reason bootstrap.Reason, words ...string) world.Report {
	c.t.Helper()
	report := c.outcomeAfter(earlier, bootstrap.Failed)
	contains(c.t, string(report.Error.Line()), append(words, `"reason":"`+string(reason)+`"`)...)
	return report
}

func mime(parts ...string) string {
	text := "Content-Type: multipart/mixed; boundary=B\nMIME-Version: 1.0\n"
	for _, part := range parts {
		kind := "application/vnd.nodeboot.config+yaml"
		if strings.HasPrefix(part, "#cloud-config") {
			kind = "text/cloud-config"
		}
		if strings.HasPrefix(part, "apiVersion: node.eks.aws") {
			kind = "application/node.eks.aws"
		}
		text += "\n--B\nContent-Type: " + kind + "\n\n" + part
	}
	return text + "\n--B--\n"
}

func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

// singleSpaced returns the words of a text with one space between them.
func singleSpaced(text string) string { return strings.Join(strings.Fields(text), " ") }

// equal compares texts word by word.
func equal(t *testing.T, got, want string) {
	t.Helper()
	if got := singleSpaced(got); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// prints runs a script in a node, and compares its output word by word.
func prints(t *testing.T, n *lab.Node, script, want string) {
	t.Helper()
	if got := singleSpaced(n.Run(script)); got != want {
		t.Errorf("%s: got %q, want %q", script, got, want)
	}
}

const cloudInitDone = "test -e /run/cloud-init/result.json"

// quickTimer returns the files of an image whose timer ticks every second.
func quickTimer() map[string]string {
	const dropIn = "[Timer]\nOnActiveSec=1\nOnUnitInactiveSec=1\nRandomizedDelaySec=0\n"
	return map[string]string{"etc/systemd/system/nodeboot-update.timer.d/quick.conf": dropIn}
}
