//go:build e2e

package e2e_test

import (
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
)

// The tests that call make are not parallel, since they share bin/.

func TestPackagesAreReproducibleAndAlike(t *testing.T) {
	dist := t.TempDir()
	lab.Shell(t, `cd "$1"; umask 077; make package ARCHES=$(go env GOARCH) DIST="$2"; `+
		`cmp bin/lab/SHA256SUMS "$2/SHA256SUMS"`, lab.Repo(), dist)
	files := lab.Shell(t, `cd "$1"; sha256sum --quiet -c SHA256SUMS
		for deb in *.deb; do
			dpkg-deb --fsys-tarfile $deb | tar t | grep -v /$ | cut -c2- | sort >deb.list
			rpm -qp --qf '[%{FILEMODES:perms} %{FILENAMES}\n]' ${deb%%_*}-[0-9]*.rpm | `+
		`sed -n 's/^-[^ ]* //p' | sort | diff deb.list -
			cat deb.list
		done`, dist)
	contains(t, files,
		"/usr/bin/nodeboot\n", "/nodeboot-update.timer", "/nodeboot-ready.target", "/man1/nodeboot-run.1.gz",
		"/bash-completion/completions/nodeboot", "/config.schema.json", "/etc/logrotate.d/nodeboot",
		"/custom_action_executor.py")
}

func TestMakeInstall(t *testing.T) {
	const install = `make -s -C "$1" install DESTDIR="$2" PREFIX=/opt/nb; cd "$2"/opt/nb
		bin/nodeboot version; ls share/man/man1; grep ExecStart lib/systemd/system/nodeboot.service`
	out := lab.Shell(t, install, lab.Repo(), t.TempDir())
	contains(t, out, "nodeboot ", "nodeboot.1.gz", "ExecStart=/opt/nb/bin/nodeboot run")
}

func TestInstallUpgradeAndClean(t *testing.T) {
	next := lab.Shell(t, `make -s -C "$1" package ARCHES=$(go env GOARCH) DIST="$2" VERSION=999.0.0 >/dev/null; `+
		`ls "$2"/nodeboot_*.deb`, lab.Repo(), t.TempDir())
	c := newController(t)
	n := lab.Boot(t, lab.Spec{Files: map[string]string{
		"etc/nodeboot/config.d/image.yaml": c.config("actions: {preinstall: [{run: echo once >>/trace}]}"),
	}})
	first := c.outcome(bootstrap.Ready)
	n.Copy(next, "/next.deb")
	n.Run("systemctl disable nodeboot-update.timer; dpkg -i /next.deb")
	n.Reboot()
	second := c.outcomeAfter(first, bootstrap.Ready)
	equal(t, second.AgentVersion, "999.0.0")
	prints(t, n, "cat /trace", "once")
	prints(t, n, "systemctl is-enabled nodeboot nodeboot-update.timer", "enabled disabled")

	n.Await("nodeboot clean")
	n.Run("dpkg -r nodeboot; dpkg -i /next.deb; sleep 1")
	prints(t, n, "systemctl is-enabled nodeboot nodeboot-update.timer", "enabled enabled")
	prints(t, n, "systemctl is-active nodeboot-update.timer || true", "inactive")
	prints(t, n, "ls /var/lib /var/log | grep -c nodeboot || true", "0")
}
