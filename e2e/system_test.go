//go:build e2e

package e2e_test

import (
	"os"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
)

func TestCloudInitIsNotDegradedByOurUserData(t *testing.T) {
	onEachRelease(t, func(t *testing.T, release lab.Release) {
		t.Parallel()
		const ours = header + "actions: {preinstall: [{run: touch /ran}]}\n"
		fromCtl, err := lab.Ctl(t, "userdata", lab.WriteFile(t, t.TempDir()+"/node.yaml", ours)).Output()
		lab.Must(t, err)
		example, err := os.ReadFile(lab.Repo() + "/packaging/cloud-init.mime")
		lab.Must(t, err)
		withoutHandler := map[string]string{"etc/systemd/system/cloud-init-local.service.d/nodeboot.conf": ""}
		for name, spec := range map[string]lab.Spec{
			"plain YAML": {UserData: ours},
			"nodebootctl's, without the image's handler": {UserData: string(fromCtl), Files: withoutHandler},
			"the example, without the image's handler":   {UserData: string(example), Files: withoutHandler},
		} {
			t.Run(name, func(t *testing.T) {
				spec.Release = release
				n := lab.Boot(t, spec)
				n.Await(cloudInitDone)
				prints(t, n, "nodeboot status --wait >/dev/null; cloud-init status --wait | tr -d .", "status: done")
				prints(t, n, "cloud-init status >/dev/null; grep -c Unhandled /var/log/cloud-init.log || true", "0")
			})
		}
	})
}

func TestCloudInitStillWarnsOfOtherUnknownUserData(t *testing.T) {
	t.Parallel()
	n := lab.Boot(t, lab.Spec{Release: lab.Debian13, UserData: "runcmd: [a]"})
	n.Await(cloudInitDone)
	contains(t, n.Run("cloud-init status --wait --long || echo exit $?"), "Unhandled non-multipart", "exit 2")
}

func TestScriptsStartAfterCloudInitHasSetUpApt(t *testing.T) {
	onEachRelease(t, func(t *testing.T, release lab.Release) {
		c := newController(t)
		const cloudConfig = `#cloud-config
apt: {preserve_sources_list: true, conf: 'Lab "set";'}`
		lab.Boot(t, lab.Spec{
			Release:  release,
			UserData: mime(cloudConfig, c.config("actions: {preinstall: [{run: apt-config dump | grep Lab}]}")),
			Files:    map[string]string{unitDir + "cloud-config.service.d/slow.conf": "[Service]\nExecStartPre=sleep 3"},
		})
		c.outcome(bootstrap.Ready)
	})
}

func TestThePresetOutlastsDisableAll(t *testing.T) {
	onEachRelease(t, func(t *testing.T, release lab.Release) {
		t.Parallel()
		n := lab.Boot(t, lab.Spec{
			Release: release,
			Files:   map[string]string{"usr/lib/systemd/system-preset/99-default.preset": "disable *\n"},
		})
		n.Run("systemctl preset-all || true") // it complains of the units that the lab has masked
		prints(t, n, "systemctl is-enabled nodeboot nodeboot-update.timer cloud-config", "enabled enabled disabled")
	})
}

func TestARebootOutlastsAnInhibitorLock(t *testing.T) {
	c := newController(t)
	n := lab.Boot(t, lab.Spec{Release: lab.Debian13, UserData: c.config(`actions:
  preinstall:
    - run: |
        systemd-run --unit=lock systemd-inhibit --what=shutdown --mode=block sleep infinity
        until systemd-inhibit --list | grep sleep; do sleep 0.1; done
      reboot: true`)})
	n.Await("journalctl -u nodeboot-reboot | grep 'Call to Reboot failed'")
	n.Run("systemctl stop lock")
	c.outcome(bootstrap.Ready)
	prints(t, n, "journalctl --list-boots -q | grep -c UTC", "2")
}

func TestTheLabRebootsANodeAfterACommandThatTimedOut(t *testing.T) {
	t.Parallel()
	n := lab.Boot(t, lab.Spec{})
	if _, err := n.TryFor(time.Second, "sleep 1000"); err == nil {
		t.Fatal("the command succeeded, want a timeout")
	}
	n.Reboot()
	n.Await("[ $(journalctl --list-boots -q | grep -c UTC) = 2 ]") // the first boot shows once the journal is flushed
}
