//go:build e2e

package e2e_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
)

// leaving traces why the machine ends, and wants a service of the node to be still running then.
const leaving = `host: {files: [{path: /etc/systemd/system/app.service,
  content: "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target"}]}
services: {units: [app]}
actions:
  preterminate:
    - {name: note, run: echo $NODEBOOT_TERMINATION_REASON >>/trace}
    - {name: app, run: sleep 1; pgrep -f 'sleep infinity'}`

func checkTornDown(t *testing.T, c *controller, want bootstrap.TerminationReason) {
	t.Helper()
	report := awaitState(c, bootstrap.Terminated)
	last := report.Steps[len(report.Steps)-1]
	if report.Termination.Reason != want || last.Name != "app" || last.State != bootstrap.StepDone {
		t.Errorf("got %s, want a teardown for %s whose last script is done", report.Body, want)
	}
}

func TestAPowerOffIsATeardownAndNoOtherStopIs(t *testing.T) {
	onEachRelease(t, func(t *testing.T, release lab.Release) {
		c := newController(t)
		n := lab.Boot(t, lab.Spec{Release: release, UserData: c.config(leaving)})
		first := c.outcome(bootstrap.Ready)
		n.Run("systemctl is-active nodeboot-watch; systemctl restart nodeboot-watch")
		n.Copy(lab.Shell(t, "ls $1/bin/lab/nodeboot_*.deb", lab.Repo()), "/same.deb")
		n.Run("dpkg -i /same.deb; systemctl is-active nodeboot-watch")
		n.Reboot()
		c.outcomeAfter(first, bootstrap.Ready)
		n.Await(cloudInitDone + " && systemctl is-active multi-user.target")
		prints(t, n, "systemctl is-active nodeboot-watch; cat /trace 2>/dev/null || true", "active")

		_, _ = n.TryFor(10*time.Second, "systemctl poweroff") // the shutdown may kill the command that asked for it
		checkTornDown(t, c, bootstrap.PowerOff)
		awaitEnd(t, n)
	})
}

func TestASpotNoticeIsATeardown(t *testing.T) {
	c := newController(t)
	n := lab.Boot(t, lab.Spec{UserData: c.config(leaving)})
	c.outcome(bootstrap.Ready)
	n.AnnounceSpotEnd()
	checkTornDown(t, c, bootstrap.Spot)
	prints(t, n, "cat /trace", "spot")
}

func TestAnUpdateStartsAndStopsTheWatcher(t *testing.T) {
	c := newController(t)
	publish := func(keys string) string { return lab.Put(t, "watched.yaml", header+keys) }
	n := lab.Boot(t, lab.Spec{Files: quickTimer(), UserData: c.config("include: [" + publish("") + "]")})
	c.outcome(bootstrap.Ready)
	prints(t, n, "systemctl is-active nodeboot-watch || true", "inactive")
	publish("actions: {preterminate: [{run: touch /trace}]}")
	n.Await("systemctl is-active nodeboot-watch")
	publish("")
	n.Await("! systemctl is-active nodeboot-watch")
	n.Run("! test -e /trace")
}

// BenchmarkSpotNotice also has the watcher's memory, after ten seconds of looking.
func BenchmarkSpotNotice(b *testing.B) {
	m := medians{}
	const stubborn = `, preinstall: [{run: "trap '' TERM; sleep 600"}]`
	for b.Loop() {
		for name, busy := range map[string]string{"idle": "", "busy": stubborn} {
			n := lab.Boot(b, lab.Spec{UserData: header + "actions: {preterminate: [{run: date +%s%N >/began}]" + busy + "}"})
			n.Await("systemctl is-active nodeboot-watch")
			time.Sleep(10 * time.Second)
			kib := n.Run("awk '/VmHWM/ {print $2}' /proc/$(systemctl show --value -p MainPID nodeboot-watch)/status")
			m["watcher-MiB"] = append(m["watcher-MiB"], number(b, kib)/1024)
			n.AnnounceSpotEnd()
			announced := time.Now()
			n.Await("test -s /began")
			began, err := strconv.ParseInt(n.Run("cat /began"), 10, 64)
			lab.Must(b, err)
			m[name+"-ms"] = append(m[name+"-ms"], time.Unix(0, began).Sub(announced).Seconds()*1000)
		}
	}
	m.report(b)
}
