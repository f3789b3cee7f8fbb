package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// This file has what a node tells a fleet's tools about itself.

func includeOf(n *trial) bootstrap.Document {
	return bootstrap.Document{Source: "s3://boot/v.yaml", Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(n.Get("v.yaml")))}
}

func TestTheStatusPlacesANodeInItsFleet(t *testing.T) {
	n := newTrial(t, "node: {pool: gpu}\nupdate: {enabled: false}")
	n.exits(0, "run")
	status := n.reported(bootstrap.Ready)
	checkEqual(t, "pool", status.Pool, "gpu")
	checkEqual(t, "type", status.Type, "c5.xlarge")
	checkEqual(t, "zone", status.Zone, "us-east-1d")
	checkEqual(t, "cohort", *status.Cohort, config.CohortOf(world.InstanceID))
	checkEqual(t, "updates-off", status.UpdatesOff, true)
}

func TestTheStatusHasTheDocumentsThatAreInForce(t *testing.T) {
	n := newReady(t)
	checkEqual(t, "the include", n.status().Documents[0], includeOf(n))
	checkEqual(t, "the top layer", n.status().Documents[1].Source, "user-data")

	n.publish("# only a comment is new\nenv: {V: one}")
	n.exits(0, "update")
	n.ran("")
	commented := includeOf(n)
	checkEqual(t, "the include with a comment", n.reported(bootstrap.Ready).Documents[0], commented)
	n.idles(0)

	n.publish("env: {V: two}")
	n.exits(0, "update")
	inForce := n.reported(bootstrap.Ready).Documents
	checkEqual(t, "the include after an update", inForce[0], includeOf(n))

	for _, keys := range []string{"env: {V: bad}", "noSuchKey: 1"} {
		n.publish(keys)
		n.exits(1, "update")
		checkEqual(t, "the include of a failed update", n.updated(bootstrap.UpdateFailed).Documents[0], includeOf(n))
		if diff := cmp.Diff(inForce, n.status().Documents); diff != "" {
			t.Errorf("%s has changed the documents in force (-want +got):\n%s", keys, diff)
		}
	}
}

const metricsPath = "/var/lib/node_exporter/nodeboot.prom"

func TestMetricsFollowTheNode(t *testing.T) {
	n := newTrial(t, `include: [s3://boot/v.yaml]
actions:
  preinstall: [{name: 'say "hi" \ now', run: test -e $DIR/go}]
  postupdate: [{run: exit 1}]`)
	withReporter(n, "prometheus: "+metricsPath)
	n.publish("env: {V: one}")
	n.exits(1, "run")
	contains(t, n.read(metricsPath),
		`nodeboot_state{state="failed"} 1`,
		`nodeboot_state{state="ready"} 0`,
		`nodeboot_failure{reason="ScriptFailed",phase="preinstall",step="preinstall/1"} 1`,
		`nodeboot_step_duration_seconds{step="preinstall/1",name="say \"hi\" \\ now"} `)

	n.write("go", "")
	n.exits(0, "run", "--retry")
	contains(t, n.read(metricsPath), `nodeboot_state{state="ready"} 1`, "\nnodeboot_boot_duration_seconds ")
	omits(t, n.read(metricsPath), "nodeboot_failure")

	n.publish("env: {V: two}")
	n.exits(1, "update")
	contains(t, n.read(metricsPath),
		`nodeboot_update_state{state="failed"} 1`,
		`nodeboot_update_failure{reason="ScriptFailed",phase="postupdate",step="postupdate/1"} 1`)
}

func TestAnIdleTickWritesTheMetricsAndNothingElse(t *testing.T) {
	n := newTrial(t, "")
	withReporter(n, "prometheus: "+metricsPath)
	n.exits(0, "run")
	must(t, os.Remove(n.root.Path(metricsPath)))
	n.idles(0)
	contains(t, n.read(metricsPath), "\nnodeboot_last_tick_timestamp_seconds 1")
}

func TestMetricsThatNothingRewritesAreRemoved(t *testing.T) {
	const moved = "/var/lib/node_exporter/moved.prom"
	const others = "# HELP backup_age_seconds Another program's.\n"
	tests := map[string]struct {
		// next is the config of an update, and content what another program then writes at metricsPath.
		next, content string
		command       string
		left          []string
	}{
		"a tick keeps the file in use": {command: "update", left: []string{"nodeboot.prom"}},
		"the reporter has gone":        {next: "env: {}", command: "update"},
		"its path has changed": {
			next: "report: [{prometheus: " + moved + "}]", command: "update", left: []string{"moved.prom"},
		},
		"another program has the path": {
			next: "env: {}", content: others, command: "update", left: []string{"nodeboot.prom"},
		},
		"clean":                        {command: "clean"},
		"clean after a change of path": {next: "report: [{prometheus: " + moved + "}]", command: "clean"},
		"clean keeps another's file":   {content: others, command: "clean", left: []string{"nodeboot.prom"}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			n := newTrial(t, "include: [s3://boot/v.yaml]")
			n.publish("report: [{prometheus: " + metricsPath + "}]")
			n.exits(0, "run")
			if test.next != "" {
				n.publish(test.next)
				n.exits(0, "update")
			}
			if test.content != "" {
				n.write(metricsPath, test.content)
			}
			n.exits(0, test.command)
			entries, err := os.ReadDir(n.root.Path("/var/lib/node_exporter"))
			must(t, err)
			var left []string
			for _, entry := range entries {
				left = append(left, entry.Name())
			}
			if !slices.Equal(left, test.left) {
				t.Errorf("got %v, want %v", left, test.left)
			}
		})
	}
}

func TestATickKeepsTheMetricsOfAConfigThatDoesNotLoad(t *testing.T) {
	for _, keys := range []string{"include: [s3://boot/missing.yaml]", "noSuchKey: 1"} {
		t.Run(keys, func(t *testing.T) {
			n := newTrial(t, keys)
			withReporter(n, "prometheus: "+metricsPath)
			n.exits(1, "run")
			n.exits(0, "update")
			contains(t, n.read(metricsPath), `nodeboot_state{state="failed"} 1`)
		})
	}
}

func TestALaterBootDoesNotLookLikeALaunch(t *testing.T) {
	n := newTrial(t, "")
	n.exits(0, "run")
	launch := n.status().Started
	n.reboot("second")
	n.exits(0, "run")
	if later := n.status(); !later.ConfigLoaded.Equal(launch.Time) || !later.Started.After(launch.Time) {
		t.Errorf("got config-loaded %v and started %v after a launch at %v", later.ConfigLoaded, later.Started, launch)
	}
}
