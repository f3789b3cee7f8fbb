//go:build e2e

package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/e2e/lab"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/controller/rollout"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// agents is a fleet of real nodeboot processes, each under a root, that follow one channel in MinIO.
type agents struct {
	tb   testing.TB
	dir  string
	name string
	ids  []string
	// key, if set, is the path of the only key that the nodes take.
	key string
}

// appConfig gives each node's application a version. Its check fails with the version bad.
func appConfig(version string) string {
	return header + "host: {files: [{path: /app, content: " + version + "}]}\n"
}

func newAgents(tb testing.TB, name string, size int) *agents {
	return newSignedAgents(tb, name, size, "")
}

func newSignedAgents(tb testing.TB, name string, size int, key string) *agents {
	a := &agents{tb: tb, dir: tb.TempDir(), name: name, key: key}
	// A real node syncs its own disk. Here each would sync that of the whole lab.
	lab.Shell(tb, "mount -t tmpfs tmpfs $1", a.dir)
	tb.Cleanup(func() { lab.Shell(tb, "umount -l $1", a.dir) })
	lab.Put(tb, name+"/live.yaml", a.signed(a.channel(), appConfig("one")))
	lab.WriteFile(tb, a.dir+"/user-data.yaml", a.signed(a.dir+"/user-data.yaml", header+`include: [`+a.channel()+`]
update: {rollback: true}
report: [{s3: `+a.prefix()+`}]
actions: {postupdate: [{run: 'cat $NODEBOOT_ROOT/app >>$NODEBOOT_ROOT/seen'}]}
ready: {timeout: 10s, checks: [{run: '! grep -q bad $NODEBOOT_ROOT/app'}]}`))
	for i := range size {
		a.launch(i * 100 / size)
	}
	return a
}

func (a *agents) signed(source, text string) string {
	if a.key == "" {
		return text
	}
	return ctlPrints(a.tb, text, "sign", "--key", a.key, "--for", source, "-")
}

func (a *agents) channel() string { return "s3://boot/" + a.name + "/live.yaml" }
func (a *agents) prefix() string  { return "s3://boot/" + a.name + "/status" }

func (a *agents) nodeboot(id string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(context.Background(), lab.Binary("nodeboot"), args...)
	cmd.Env = append(lab.Env(), "NODEBOOT_ROOT="+filepath.Join(a.dir, id))
	return cmd.CombinedOutput()
}

// launch boots a node of a cohort.
func (a *agents) launch(cohort int) (id string) {
	for try := 0; id == "" || config.CohortOf(id) != cohort; try++ {
		id = fmt.Sprintf("i-%04d-%d", len(a.ids), try)
	}
	lab.WriteFile(a.tb, filepath.Join(a.dir, id, "var/lib/cloud/data/instance-id"), id)
	if a.key != "" {
		lab.WriteFile(a.tb, filepath.Join(a.dir, id, layout.Policy), ctlPrints(a.tb, "", "policy", "--key", a.key))
	}
	if out, err := a.nodeboot(id, "run", "--config", a.dir+"/user-data.yaml"); err != nil {
		a.tb.Fatalf("%s: %v\n%s", id, err, out)
	}
	a.ids = append(a.ids, id)
	return id
}

// tick is one round of all timers.
func (a *agents) tick() {
	var all errgroup.Group
	all.SetLimit(4)
	for _, id := range a.ids {
		all.Go(func() error {
			_, _ = a.nodeboot(id, "update") // its Status says how that went
			return nil
		})
	}
	_ = all.Wait()
}

func (a *agents) read(id, file string) string {
	content, _ := os.ReadFile(filepath.Join(a.dir, id, file))
	return string(content)
}

// having returns the highest cohort and the number of the nodes in which a file has a text.
func (a *agents) having(file, text string) (highest, count int) {
	for _, id := range a.ids {
		if strings.Contains(a.read(id, file), text) {
			highest = max(highest, config.CohortOf(id))
			count++
		}
	}
	return highest, count
}

// rolling is a nodebootctl rollout start that has been started.
type rolling struct {
	*exec.Cmd
	output *strings.Builder
	ended  chan struct{}
}

func (a *agents) start(version string, more ...string) rolling {
	path := lab.WriteFile(a.tb, a.dir+"/"+version+".yaml", appConfig(version))
	args := append([]string{"rollout", "start", a.channel(), path, "--status", a.prefix(), "--soak", "0s"}, more...)
	cmd := exec.CommandContext(a.tb.Context(), lab.Binary("nodebootctl"), args...)
	r := rolling{cmd, new(strings.Builder), make(chan struct{})}
	r.Env = lab.Env()
	r.Stdout, r.Stderr = r.output, r.output
	lab.Must(a.tb, r.Start())
	go func() {
		_ = r.Wait()
		close(r.ended)
	}()
	return r
}

// finish has the timers tick until a rollout has ended, and checks how.
func (a *agents) finish(r rolling, want int) string {
	a.tb.Helper()
	for range 60 {
		select {
		case <-r.ended:
			if r.ProcessState.ExitCode() != want {
				a.tb.Fatalf("the rollout: %v, want %d\n%s", r.ProcessState, want, r.output)
			}
			return r.output.String()
		case <-time.After(3 * time.Second):
			a.tick()
		}
	}
	a.tb.Fatalf("the rollout does not end: %+v", a.report())
	return ""
}

func ctlJSON[T rollout.Report | fleet.Summary](tb testing.TB, args ...string) (value T) {
	out, _ := lab.Ctl(tb, append(args, "--json")...).Output() // without output, the value says nothing either
	_ = json.Unmarshal(out, &value)
	return value
}

func (a *agents) report() rollout.Report {
	return ctlJSON[rollout.Report](a.tb, "rollout", "status", a.channel())
}

// checkAllOn wants every node ready, on one config, with a version.
func (a *agents) checkAllOn(version string) {
	a.tb.Helper()
	summary := ctlJSON[fleet.Summary](a.tb, "status", a.prefix())
	_, count := a.having("app", version)
	if count != len(a.ids) || summary.States["ready"] != count || len(summary.Digests) != 1 || len(summary.Failures) > 0 {
		a.tb.Fatalf("%d of %d nodes have the version %s, and the fleet is %+v", count, len(a.ids), version, summary)
	}
}

func (a *agents) rollOutGood() {
	a.finish(a.start("two"), 0)
	a.checkAllOn("two")
}

func (a *agents) rollOutBad() (harmed int) {
	output := a.finish(a.start("bad"), 1)
	highest, harmed := a.having("seen", "bad")
	if highest > 4 || harmed == 0 || !strings.Contains(output, "CheckFailed at update: ready/1") {
		a.tb.Fatalf("the bad config reached %d nodes up to cohort %d, want only some of 0-4:\n%s", harmed, highest, output)
	}
	a.tick()
	a.checkAllOn("two")
	return harmed
}

// rollOutInterrupted kills a rollout while its first wave soaks, and launches a node on each side of that.
func (a *agents) rollOutInterrupted() {
	killed := a.start("three", "--waves", "25", "--soak", "1h")
	lab.Eventually(a.tb, "the first wave", func() bool { return a.report().State == rollout.Running })
	a.tick()
	lab.Must(a.tb, killed.Process.Kill())
	<-killed.ended
	for cohort, want := range map[int]string{24: "three", 25: "two"} {
		if got := a.read(a.launch(cohort), "app"); got != want {
			a.tb.Errorf("a new node of the cohort %d has the version %s, want %s", cohort, got, want)
		}
	}
	if output := a.finish(a.start("four"), 1); !strings.Contains(output, "has been running since") {
		a.tb.Errorf("got %s, want another rollout to be refused", output)
	}
	a.finish(a.start("three"), 0)
	a.checkAllOn("three")
}

func TestRolloutsToAFleet(t *testing.T) {
	t.Parallel()
	a := newAgents(t, "fleet", 50)
	a.rollOutGood()
	a.rollOutBad()
	a.rollOutInterrupted()
	lab.Must(t, lab.Ctl(t, "rollout", "undo", a.channel()).Run())
	a.tick()
	a.checkAllOn("two")
}

func BenchmarkRollout(b *testing.B) {
	a := newAgents(b, "thousand", 1000)
	m := medians{}
	timed := func(name string, work func()) {
		began := time.Now()
		work()
		m[name+"-s"] = []float64{time.Since(began).Seconds()}
	}
	timed("tick", a.tick)
	timed("good", a.rollOutGood)
	timed("bad", func() { m["harmed-nodes"] = []float64{float64(a.rollOutBad())} })
	timed("interrupted", a.rollOutInterrupted)
	for b.Loop() { // the fleet is made once, whatever the count
	}
	m.report(b)
}
