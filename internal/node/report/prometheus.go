package report

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

// metricsFile is a file in Prometheus' text format. The client library would take the agent past its size limit.
type metricsFile struct{ path string }

func (m metricsFile) Send(_ context.Context, status bootstrap.Status) error {
	return atomicfile.WriteUnsynced(m.path, metricsOf(status, time.Now()), 0o644)
}

// Reach looks at the nearest directory that exists, since Send makes the others.
func (m metricsFile) Reach(context.Context) error {
	dir := filepath.Dir(m.path)
	err := unix.Access(dir, unix.W_OK)
	for errors.Is(err, fs.ErrNotExist) {
		dir = filepath.Dir(dir)
		err = unix.Access(dir, unix.W_OK)
	}
	if err != nil {
		return bootstrap.Failf(bootstrap.HostSetupFailed, "cannot write in %s: %w", dir, err).
			WithHint("Choose a path in the directory that the node exporter reads.")
	}
	return nil
}

// IsMetrics reports whether a file's content is what the prometheus reporter writes.
func IsMetrics(content []byte) bool { return bytes.HasPrefix(content, []byte("# HELP nodeboot_info ")) }

// Every state has a sample, so that a rule can tell 0 from a node that is not scraped.
var (
	nodeStates = []bootstrap.State{
		bootstrap.Running, bootstrap.Rebooting, bootstrap.Warm, bootstrap.Ready, bootstrap.Failed,
		bootstrap.Terminating, bootstrap.Terminated,
	}
	updateStates = []bootstrap.UpdateState{
		bootstrap.UpdateWaiting, bootstrap.UpdateRunning, bootstrap.UpdateDone, bootstrap.UpdateFailed,
		bootstrap.UpdateRollingBack, bootstrap.UpdateRolledBack,
	}
)

func metricsOf(status bootstrap.Status, now time.Time) []byte {
	var m metrics
	m.gauge("info", "The agent and the config in force.")
	m.sample(1, "version", status.AgentVersion, "config_digest", status.ConfigDigest, "pool", status.Pool)
	m.gauge("state", "1 for the state that the node is in.")
	for _, state := range nodeStates {
		m.sample(oneIf(status.State == state), "state", string(state))
	}
	m.gauge("last_tick_timestamp_seconds", "When a tick or a run last wrote this file.")
	m.sample(seconds(now.UnixMilli()))
	m.addBoot(status)
	m.addSteps(status.Steps)
	if status.Error != nil {
		m.gauge("failure", "Why the node has failed.")
		m.addFailure(*status.Error)
	}
	if status.WillRetry() {
		m.gauge("retry_timestamp_seconds", "When it tries again.")
		m.sample(seconds(status.RetryAt.UnixMilli()))
	}
	m.addUpdate(status.Update)
	return m.text
}

func (m *metrics) addBoot(status bootstrap.Status) {
	m.gauge("boot_start_timestamp_seconds", "When the last run began.")
	m.sample(seconds(status.Started.UnixMilli()))
	if !status.Finished.IsZero() {
		m.gauge("boot_duration_seconds", "How long it took to its outcome, reboots included.")
		m.sample(seconds(status.Finished.Sub(status.Started.Time).Milliseconds()))
	}
}

func (m *metrics) addSteps(steps []bootstrap.Step) {
	m.gauge("step_duration_seconds", "How long each step took, or has been running.")
	warned := 0
	for _, step := range steps {
		if step.Attempts > 0 {
			m.sample(seconds(step.DurationMS), "step", step.ID, "name", step.Name)
		}
		if step.State == bootstrap.StepWarned {
			warned++
		}
	}
	m.gauge("warned_steps", "How many steps have failed with onFailure: warn.")
	m.sample(float64(warned))
}

func (m *metrics) addUpdate(last *bootstrap.Update) {
	var update bootstrap.Update
	if last != nil {
		update = *last
	}
	m.gauge("update_state", "1 for the state of the last update. All are 0 before the first.")
	for _, state := range updateStates {
		m.sample(oneIf(update.State == state), "state", string(state))
	}
	m.gauge("update_not_applied_keys", "How many keys of the config the node does not have.")
	m.sample(float64(len(update.NotApplied)))
	if update.Error != nil {
		m.gauge("update_failure", "Why the last update has failed.")
		m.addFailure(*update.Error)
	}
}

func (m *metrics) addFailure(event bootstrap.Event) {
	m.sample(1, "reason", string(event.Detail.Reason), "phase", event.Detail.Phase, "step", event.Detail.StepID)
}

func seconds(millis int64) float64 { return float64(millis) / 1000 }

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// metrics is the text so far, and the name of the metric that further samples belong to.
type metrics struct {
	text []byte
	name string
}

func (m *metrics) gauge(name, help string) {
	m.name = "nodeboot_" + name
	m.text = fmt.Appendf(m.text, "# HELP %s %s\n# TYPE %s gauge\n", m.name, help, m.name)
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// sample takes its labels as names and values in turn.
func (m *metrics) sample(value float64, labels ...string) {
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+`="`+labelEscapes.Replace(strings.ToValidUTF8(pair[1], "?"))+`"`)
	}
	series := m.name
	if len(pairs) > 0 {
		series += "{" + strings.Join(pairs, ",") + "}"
	}
	m.text = fmt.Appendln(m.text, series, strconv.FormatFloat(value, 'f', -1, 64))
}
