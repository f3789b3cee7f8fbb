//go:build e2e

package e2e_test

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
)

// loops returns blank loop devices, on files of this test.
func loops(t *testing.T, count int) []string {
	devices := make([]string, count)
	for i := range devices {
		devices[i] = lab.Shell(t, `truncate -s 320M "$1"/disk; losetup --find --show "$1"/disk`, t.TempDir())
		t.Cleanup(func() { lab.Shell(t, "losetup -d $1", devices[i]) })
	}
	return devices
}

// checkMounts checks that each mount point has its filesystem, and one entry with nofail in fstab.
func checkMounts(t *testing.T, n *lab.Node) {
	t.Helper()
	const countEntries = `grep -c "^UUID=$(blkid -p -o value -s UUID $(findmnt -no SOURCE "$m")) .*nofail" /etc/fstab`
	filesystems := map[string]string{"/mnt/one disk": "ext4", "/xfs": "xfs", "/btrfs": "btrfs"}
	for mountPoint, filesystem := range filesystems {
		setMountPoint := `m="` + mountPoint + `"; `
		prints(t, n, setMountPoint+`findmnt -no FSTYPE "$m"`, filesystem)
		prints(t, n, setMountPoint+countEntries, "1")
	}
}

// This kernel has no md, and swap has no namespace, so those are tested in a virtual machine.
func TestStorage(t *testing.T) {
	c := newController(t)
	d := loops(t, 5)
	n := lab.Boot(t, lab.Spec{
		Devices: d,
		UserData: c.config(fmt.Sprintf(`host:
  storage:
    - {devices: %s, mount: /mnt/one disk, options: noatime}
    - {devices: %s, filesystem: xfs, mount: /xfs}
    - {devices: [%s, %s], filesystem: btrfs, mount: /btrfs}
    - {devices: /dev/none, mount: /plain, optional: true}
  files:
    - {path: /xfs/kept, content: kept, owner: "daemon:adm", mode: 2750}
    - {path: /mnt/one disk/managed, content: written}`, d[0], d[1], d[2], d[3])),
	})
	first := c.outcome(bootstrap.Ready)
	checkMounts(t, n)
	prints(t, n, "stat -c %U:%G:%a /xfs/kept", "daemon:adm:2750")
	prints(t, n, "btrfs filesystem df /btrfs | grep -c 'Data, RAID0'", "1")
	n.Run("test -d /plain")

	// As with instance store after a stop, one disk comes back blank. The others keep their data.
	n.Run(`touch "/mnt/one disk/lost" /btrfs/kept; umount "/mnt/one disk"; wipefs -a ` + d[0])
	n.Reboot()
	second := c.outcomeAfter(first, bootstrap.Ready)
	checkMounts(t, n)
	prints(t, n, "grep -c UUID= /etc/fstab", "3")
	prints(t, n, "ls /mnt/one* /xfs/kept /btrfs/kept | grep -c -e kept -e lost$", "2")
	prints(t, n, "cat /mnt/one*/managed", "written")

	foreign := d[4]
	config := c.config("") + "host: {storage: [{devices: " + foreign + ", mount: /data}]}"
	for _, tc := range []struct{ prepare, words string }{
		{"mkfs.ext4 -q $D", "signature of ext4"},
		{"echo , | sfdisk -q --no-reread --no-tell-kernel $D", "signature of dos"},
		{"mkswap -q $D", "signature of swap"},
	} {
		before := n.Run("D=" + foreign + "; wipefs -qa $D; " + tc.prepare + "; sha256sum $D")
		n.Run("cat >/c.yaml <<'E'\n" + config + "\nE\n! nodeboot run --retry --config /c.yaml")
		second = c.failureAfter(second, bootstrap.HostSetupFailed, tc.words, "leaves it alone")
		contains(t, before, n.Run("sha256sum "+foreign))
	}
	runWhileClaimed := `python3 -c "import os; os.open('` + foreign + `', os.O_EXCL); os.system('nodeboot run --retry')"`
	contains(t, n.Run("wipefs -qa "+foreign+"; "+runWhileClaimed), "is in use")
	contains(t, n.Run("nodeboot clean"), "removed the mounts of host.storage")
	prints(t, n, "grep -c UUID= /etc/fstab || true", "0")
}

// A container sees no disk as unused, so the message shows whether a blank one would have been taken.
func TestABootAfterAJoinTakesNoDiskForANewEntry(t *testing.T) {
	c := newController(t)
	n := lab.Boot(t, lab.Spec{UserData: c.config("join: {command: ['true']}\nactions: {postinstall: [{run: exit 1}]}")})
	last := c.failure(bootstrap.ScriptFailed)
	const added = "{apiVersion: nodeboot/v1, host: {storage: [{devices: unused, mount: /a}]}}"
	n.Run("echo '" + added + "' >/etc/nodeboot/config.d/a.yaml")
	n.Reboot()
	last = c.failureAfter(last, bootstrap.HostSetupFailed, "may be a workload's")
	n.Await("! systemctl is-active nodeboot")
	n.Run("! nodeboot run --from postinstall")
	last = c.failureAfter(last, bootstrap.HostSetupFailed, "may be a workload's")
	n.Run("! nodeboot run --retry")
	c.failureAfter(last, bootstrap.HostSetupFailed, "no blank disk that is unused")
}

// The kernel would refuse this too. A stand-in does it, since a swapon that worked would reach beyond the node.
func TestSwapThatBtrfsRefusesHasItsRemedy(t *testing.T) {
	c := newController(t)
	d := loops(t, 2)
	lab.Boot(t, lab.Spec{
		Devices: d,
		Files: map[string]string{
			"usr/local/sbin/swapon": "#!/bin/sh\necho 'swapon failed: Invalid argument' >&2; exit 255",
			// With the link, the config does not show which filesystem the file is on.
			"etc/tmpfiles.d/link.conf": "L /scratch - - - - /btrfs",
		},
		UserData: c.config(fmt.Sprintf(`host:
  storage: [{devices: [%s, %s], filesystem: btrfs, mount: /btrfs}]
  swap: {file: /scratch/swap, size: 16Mi}`, d[0], d[1])),
	})
	failure := c.failure(bootstrap.HostSetupFailed, "Invalid argument")
	contains(t, failure.Error.Detail.Hint, "btrfs holds a swap file only on a single disk")
}

func TestAProxyAndAPrivateCA(t *testing.T) {
	c := newController(t)
	private := lab.NewCertificate()
	files := map[string]string{
		"/include": header + "actions: {preinstall: [{script: script}]}",
		"/script":  "curl -fsS $URL/data >/trace",
		"/data":    "proxied\n",
	}
	// The origin listens on loopback beside the proxy, where no node can reach it.
	origin := lab.HTTPS(t, "127.0.0.1:0", private, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, files[r.URL.Path])
	}))
	origin = strings.Replace(origin, "127.0.0.1", "origin.lab.test", 1)
	proxy := lab.Address()
	const addOrigin = `(cat /etc/hosts; echo 127.0.0.1 origin.lab.test) >"$1"/hosts; mount --bind "$1"/hosts /etc/hosts`
	lab.Shell(t, addOrigin, t.TempDir())
	t.Cleanup(func() { lab.Shell(t, "umount /etc/hosts") })
	proxyConfig := "Listen " + strings.Replace(proxy, ":", "\nPort ", 1) + "\nBasicAuth user CANARY\nTimeout 60\n"
	server := lab.Serve(t, proxy, nil, "tinyproxy", "-d", "-c", lab.WriteFile(t, t.TempDir()+"/conf", proxyConfig))
	t.Cleanup(func() { lab.Stop(server) })
	n := lab.Boot(t, lab.Spec{UserData: c.config(fmt.Sprintf(`include: ["%s/include"]
env: {URL: %[1]q}
network:
  proxy: {https: "http://user:CANARY@%s", noProxy: [%s]}
  hosts: [{ip: 10.213.0.250, names: [registry.lab.test]}]
  trust: [%s]
services: {units: [containerd]}`, origin, proxy, lab.Host, lab.Put(t, "private.pem", private.PEM)))})
	c.outcome(bootstrap.Ready)
	prints(t, n, "cat /trace", "proxied")
	prints(t, n, "getent hosts registry.lab.test", "10.213.0.250 registry.lab.test")
	prints(t, n, "grep -zc ^HTTPS_PROXY=http://user:CANARY@ /proc/$(pidof containerd)/environ", "1")
	prints(t, n, "(journalctl; systemctl show containerd) | grep -c CANARY || true", "0")
}

func TestUnitsAndImages(t *testing.T) {
	c := newController(t)
	private := lab.NewCertificate()
	lab.StartRegistry(t)
	upstream := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: lab.Registry})
	upstream.Transport = lab.Client().Transport
	guarded := lab.Address()
	lab.HTTPS(t, guarded, private, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "CANARY $x" {
			w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		upstream.ServeHTTP(w, r)
	}))
	keys := fmt.Sprintf(`secrets: {p: "file:/password"}
host:
  registries: [{host: "%s", ca: %s}]
  files:
    - {path: /etc/systemd/system/good.service, `+
		`content: "[Service]\nExecStart=sleep 1000\n[Install]\nWantedBy=multi-user.target"}
    - {path: /etc/systemd/system/bad.service, content: "[Service]\nExecStart=sh -c 'echo no licence; exit 3'"}
services:
  units: [good, containerd.service]
  images: [{image: "%[1]s/busybox:1", username: me, password: $(secret.p), required: true}, "%[3]s/none:1"]`,
		guarded, lab.Put(t, "registry.pem", private.PEM), lab.Registry)
	n := lab.Boot(t, lab.Spec{Files: map[string]string{"password": "CANARY $x"}, UserData: c.config(keys)})
	first := c.outcome(bootstrap.Ready)
	contains(t, n.Run("ctr -n k8s.io images ls -q"), guarded+"/busybox:1")
	contains(t, n.Run("systemctl is-active good; systemctl is-enabled good"), "active\nenabled")
	contains(t, n.Run("journalctl -u nodeboot -p warning"), "going on without "+lab.Registry+"/none:1")
	n.Run("echo '{apiVersion: nodeboot/v1, services: {units: [bad]}}' >/etc/nodeboot/config.d/a.yaml; " +
		"! nodeboot run --retry")
	c.failureAfter(first, bootstrap.UnitFailed, "bad.service", "no licence")
}

func TestFilesFollowAnOptionalDiskThatGoesAndComesBack(t *testing.T) {
	c := newController(t)
	device := loops(t, 1)[0]
	keys := func(first, second string) string {
		return header + fmt.Sprintf(`host:
  storage: [{devices: /dev/data, mount: /data, optional: true}]
  files: [{path: /data/a, content: "%s"}, {path: /data/b, content: "%s"}]
`, first, second)
	}
	const config = "etc/nodeboot/config.d/a.yaml"
	n := lab.Boot(t, lab.Spec{
		Devices:  []string{device},
		UserData: c.config(""),
		Files: map[string]string{
			config: keys("a1", "b1"),
			// The disk is there on each boot that has no /detached.
			"etc/systemd/system/nodeboot.service.d/disk.conf": "[Service]\n" +
				"ExecStartPre=sh -c 'test -e /detached || ln -sf " + device + " /dev/data'\n",
		},
	})
	last := c.outcome(bootstrap.Ready)
	rebootShows := func(want string) {
		t.Helper()
		n.Reboot()
		last = c.outcomeAfter(last, bootstrap.Ready)
		n.Await("! systemctl is-active nodeboot")
		n.Run("systemctl stop nodeboot-update.timer nodeboot-update.service")
		prints(t, n, "cat /data/a /data/b; mountpoint -q /data && echo -disk || echo -directory", want)
	}
	configure := func(text string) { n.Run("cat >/" + config + " <<'E'\n" + text + "\nE") }

	n.Run("touch /detached; sed -i /UUID=/d /etc/fstab")
	rebootShows("a1b1-directory")

	configure(keys("a2", "b2"))
	n.Run("nodeboot update --force; rm /detached")
	last = c.Latest("")
	rebootShows("a2b2-disk")

	// An update writes one file and fails on the other. A blank disk then gets both from the config in force.
	configure(keys("a3", "$(secret.lost)") + "secrets: {lost: 'file:/lost'}")
	n.Run("nodeboot update || true; grep a3 /data/a; umount /data; wipefs -a " + device)
	last = c.Latest("")
	rebootShows("a2b2-disk")

	// An update adds a file and fails later. After a blank disk, its next try writes that file again.
	withNewFile := strings.Replace(keys("a2", "b2"), "files: [", "files: [{path: /data/new, content: new}, ", 1)
	configure(withNewFile + "actions: {postupdate: [{run: test -e /allowed}]}")
	n.Run("nodeboot update --force || true; grep new /data/new; umount /data; wipefs -a " + device)
	last = c.Latest("")
	rebootShows("a2b2-disk")
	n.Run("touch /allowed; nodeboot update")
	prints(t, n, "cat /data/new", "new")
}

func TestFilesAreWrittenOnAnOldVolumeThatARetryMountsOverThem(t *testing.T) {
	c := newController(t)
	device := loops(t, 1)[0]
	storage := "{storage: [{devices: " + device + ", mount: /data}]}"
	earlier := lab.Boot(t, lab.Spec{Devices: []string{device}, UserData: c.config("host: " + storage)})
	c.outcome(bootstrap.Ready)
	earlier.Run("printf old >/data/old; umount /data")

	c = startController(t)
	const files = "host: {files: [{path: /data/a, content: a}]}"
	n := lab.Boot(t, lab.Spec{Devices: []string{device}, UserData: c.config(files)})
	c.outcome(bootstrap.Ready)
	n.Run("echo '" + header + "host: " + storage + "' >/etc/nodeboot/config.d/a.yaml; nodeboot run --retry")
	prints(t, n, "cat /data/old /data/a", "olda")
}

func TestAFormatThatWasCutOffIsMadeAgainUnlessItHasFiles(t *testing.T) {
	c := newController(t)
	d := loops(t, 2)
	// It does all its work, and then fails once for each disk.
	const mkfs = `#!/bin/bash
/usr/sbin/mkfs.ext4 "$@"; disk=${@: -1}
echo ${disk} >>/trace; ! mkdir /failed-${disk##*/} 2>/dev/null`
	n := lab.Boot(t, lab.Spec{
		Devices:  d,
		UserData: c.config(fmt.Sprintf("host: {storage: [{devices: %s, mount: /a}, {devices: %s, mount: /b}]}", d[0], d[1])),
		Files:    map[string]string{"usr/local/bin/mkfs.ext4": mkfs},
	})
	c.failure(bootstrap.HostSetupFailed)
	n.Await("systemctl is-failed nodeboot")
	contains(t, n.Run("! nodeboot run --retry"), "wiping "+d[0])
	n.Run("mount " + d[1] + " /mnt; echo kept >/mnt/data; umount /mnt; nodeboot run --retry")
	prints(t, n, "cat /trace /b/data", strings.Join([]string{d[0], d[0], d[1], "kept"}, " "))
}
