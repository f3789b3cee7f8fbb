//go:build e2e

package e2e_test

import (
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
)

func TestABootBesideCloudInit(t *testing.T) { onEachRelease(t, aBootBesideCloudInit) }

func aBootBesideCloudInit(t *testing.T, release lab.Release) {
	c := newController(t)
	script := lab.Put(t, "first.sh", "#!/bin/sh\necho \"$1 $(cat /etc/pool) [$NOTIFY_SOCKET]\" >>/trace\n")
	const cloudConfig = `#cloud-config
write_files: [{path: /etc/pool, content: gpu}]
runcmd: ['nodeboot status --wait && echo runcmd >>/trace']`
	n := lab.Boot(t, lab.Spec{
		Release: release,
		UserData: mime(cloudConfig,
			c.config(`actions:
  preinstall: [{script: "`+script+`", args: [$(instance.type)]}]
  postinstall:
    - run: systemctl start late.service
    - run: (while echo tick && echo tock >&2; do echo >>/ticks; sleep 0.1; done) &
    - {run: echo boot >>/trace, every: boot}`)),
		Files: map[string]string{
			"etc/systemd/system/late.service": `[Unit]
After=multi-user.target
[Service]
Type=oneshot
ExecStart=sh -c 'echo late >>/trace'`,
			"etc/systemd/system/hung.service": "[Service]\nType=oneshot\nExecStart=sh -c 'echo >>/reached'",

			"etc/systemd/system/nodeboot-ready.target.wants/hung.service": "-> ../hung.service",
		},
	})
	first := c.outcome(bootstrap.Ready)
	n.Await(cloudInitDone)
	equal(t, n.Run("cat /trace"), "m5.large gpu [] late boot runcmd")
	n.Await("! systemctl is-active nodeboot")
	n.Run("rm /ticks")
	n.Await("[ $(wc -l </ticks) -gt 5 ]") // the daemon outlives the run, and still writes

	prints(t, n, "systemd-analyze verify --man=no /usr/lib/systemd/system/nodeboot*", "")
	prints(t, n, "systemctl is-system-running --wait", "running")
	prints(t, n, "cloud-init status", "status: done")
	prints(t, n, "stat -c %G:%a /var/log/nodeboot", "adm:750")
	prints(t, n, "logrotate -d /etc/logrotate.d/nodeboot 2>&1 | grep -c ^error || true", "0")
	if journal := n.Run("journalctl"); strings.Contains(journal, "ordering cycle") {
		t.Errorf("the journal shows an ordering cycle, want none:\n%s", journal)
	}

	n.Reboot()
	c.outcomeAfter(first, bootstrap.Ready)
	n.Await("[ $(wc -l </reached) = 2 ]")
	equal(t, n.Run("cat /trace"), "m5.large gpu [] late boot runcmd boot")
}

func TestAFailureIsReportedEverywhere(t *testing.T) { onEachRelease(t, aFailureIsReportedEverywhere) }

func aFailureIsReportedEverywhere(t *testing.T, release lab.Release) {
	c := newController(t)
	const keys = `actions: {postinstall: [{name: mount, run: "echo no such export >&2; exit 7"}]}`
	n := lab.Boot(t, lab.Spec{Release: release, UserData: c.config(keys)})
	failure := c.failure(bootstrap.ScriptFailed, "no such export")
	line := strings.TrimSpace(string(failure.Error.Line()))
	n.Await("systemctl is-failed nodeboot")
	contains(t, n.Run("cat /var/log/nodeboot/bootstrap_error.json"), line)
	contains(t, n.Console(),
		"nodeboot: ScriptFailed: postinstall script 1 (mount) exited with code 7", "no such export")
	journal := n.Run("journalctl -u nodeboot -p err -o verbose NODEBOOT_REASON=ScriptFailed")
	contains(t, journal, "NODEBOOT_STEP=postinstall/1", "no such export")
	units := n.Run("sleep 2; systemctl show nodeboot nodeboot-ready.target -p NRestarts -p StatusText -p ActiveState")
	contains(t, units, "NRestarts=0", "StatusText=ScriptFailed", "ActiveState=inactive")
}

func TestTheUnitShowsTheOutcomeOfARetryByHand(t *testing.T) {
	onEachRelease(t, theUnitShowsTheOutcomeOfARetryByHand)
}

func theUnitShowsTheOutcomeOfARetryByHand(t *testing.T, release lab.Release) {
	c := newController(t)
	n := lab.Boot(t, lab.Spec{Release: release, UserData: c.config("actions: {preinstall: [{run: test -e /fixed}]}")})
	c.failure(bootstrap.ScriptFailed)
	n.Await("systemctl is-failed nodeboot")
	n.Await(cloudInitDone)
	prints(t, n, "systemctl is-system-running --wait || true", "degraded")

	n.Run("touch /fixed; nodeboot run --retry")
	prints(t, n, "systemctl is-system-running; systemctl is-active nodeboot-ready.target", "running active")
	contains(t, n.Run("systemctl show nodeboot -p Result -p StatusText"), "Result=success", "this node is ready")

	n.Run("rm /fixed; ! nodeboot run --from preinstall")
	contains(t, n.Run("systemctl show nodeboot -p ActiveState -p StatusText"), "=failed", "ScriptFailed")
}

func TestARunFromRuncmd(t *testing.T) { onEachRelease(t, aRunFromRuncmd) }

func aRunFromRuncmd(t *testing.T, release lab.Release) {
	t.Parallel()
	const steps = "actions: {preinstall: [{run: echo one >>/trace, reboot: true}, {run: echo two >>/trace}]}"
	const runcmd = "runcmd: ['nodeboot run %s; echo exit $? >>/trace; sleep 1; echo end >>/trace']\n"
	for _, flags := range []string{"", "--config /etc/node.yaml"} {
		t.Run(flags, func(t *testing.T) {
			c := newController(t)
			cloudConfig := "#cloud-config\n" + strings.Replace(runcmd, "%s", flags, 1)
			spec := lab.Spec{Release: release, OffCloud: true, UserData: cloudConfig}
			if flags == "" {
				spec.UserData = mime(spec.UserData, c.config(steps))
			} else {
				spec.Files = map[string]string{"etc/node.yaml": c.config(steps)}
			}
			n := lab.Boot(t, spec)
			ready := c.outcome(bootstrap.Ready)
			equal(t, ready.InstanceID, n.ID)
			equal(t, n.Run("cat /trace"), "one exit 3 end two") // the reboot waited for cloud-init
		})
	}
}

func TestRebootsAndCrashesWithoutCloudInit(t *testing.T) {
	onEachRelease(t, rebootsAndCrashesWithoutCloudInit)
}

func rebootsAndCrashesWithoutCloudInit(t *testing.T, release lab.Release) {
	c := newController(t)
	const keys = `actions:
  preinstall:
    - run: echo again >>/trace; [ $NODEBOOT_ATTEMPT = 2 ] || exit 194
    - {name: long, run: "echo long >>/trace; until [ -e /go ]; do sleep 0.1; done"}
    - run: echo last >>/trace`
	n := lab.Boot(t, lab.Spec{
		Release:  release,
		Files:    map[string]string{"etc/cloud/cloud-init.disabled": ""},
		UserData: c.config(keys),
	})
	n.Await("grep long /trace")
	contains(t, n.Run("systemctl status nodeboot"), `Status: "preinstall/2 long"`)
	n.Await("systemctl is-active multi-user.target")
	n.Run("systemctl kill --kill-whom=main -s KILL nodeboot")
	n.Await("[ $(grep -c long /trace) = 2 ]")
	n.Run("touch /go")
	c.outcome(bootstrap.Ready)
	prints(t, n, "cat /trace", "again again long long last")
	prints(t, n, "journalctl --list-boots -q | grep -c UTC", "2")
	prints(t, n, "systemctl show nodeboot -p NRestarts", "NRestarts=1")
}

func TestTheWatchdogEndsOnlyAFrozenAgent(t *testing.T) {
	onEachRelease(t, theWatchdogEndsOnlyAFrozenAgent)
}

func theWatchdogEndsOnlyAFrozenAgent(t *testing.T, release lab.Release) {
	c := newController(t)
	const script = "[ $NODEBOOT_ATTEMPT = 2 ] || { sleep 5; echo lived >/trace; kill -STOP $NODEBOOT_PID; }"
	n := lab.Boot(t, lab.Spec{
		Release: release,
		Files: map[string]string{
			"etc/systemd/system/nodeboot.service.d/quick.conf": "[Service]\nWatchdogSec=3s\nTimeoutAbortSec=1s",
		},
		UserData: c.config(`actions: {preinstall: [{run: "` + script + `"}]}`),
	})
	c.outcome(bootstrap.Ready)
	contains(t, n.Run("cat /trace; journalctl -u nodeboot"), "lived", "Watchdog timeout")
}

func TestTheTimer(t *testing.T) { onEachRelease(t, theTimer) }

func theTimer(t *testing.T, release lab.Release) {
	c := newController(t)
	c.down.Store(true)
	key := "timer-" + string(release) + ".yaml" // the releases run at the same time
	publish := func(v string) string { return lab.Put(t, key, header+"env: {V: "+v+"}") }
	n := lab.Boot(t, lab.Spec{
		Release:  release,
		Files:    quickTimer(),
		UserData: c.config("include: [" + publish("old") + "]\nactions: {postupdate: [{run: echo $V >>/trace}]}"),
	})
	n.Await("journalctl -u nodeboot | grep 'stays queued'")
	c.down.Store(false)
	c.outcome(bootstrap.Ready)

	threeTicks := func() {
		for range 3 {
			const started = "systemctl show nodeboot-update -p ExecMainExitTimestampMonotonic --value"
			n.Await("now=$(" + started + "); [ $now != 0 -a $now != " + n.Run(started) + " ]")
		}
	}
	for _, v := range []string{"new", "old"} {
		publish(v)
		n.Await("grep " + v + " /trace")
		threeTicks()
	}
	journal := n.Run("journalctl -u nodeboot-update")
	threeTicks()
	equal(t, n.Run("cat /trace"), "new old")
	if after := n.Run("journalctl -u nodeboot-update"); after != journal {
		t.Errorf("idle ticks logged:%s", strings.TrimPrefix(after, journal))
	}
}
