package main

import (
	"os"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// These tests run under a root, with stand-ins for programs and for the kernel. e2e has the real ones.

func notApplied(n *trial) string {
	if update := n.status().Update; update != nil {
		return strings.Join(update.NotApplied, " ")
	}
	return ""
}

func TestSysctlsAndModulesFollowTheConfigAndCleanUndoesThem(t *testing.T) {
	const sysctlFile, modulesFile = "/etc/sysctl.d/99-nodeboot.conf", "/etc/modules-load.d/nodeboot.conf"
	const forward, filter = "/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv4/conf/eth0.7/rp_filter"
	n := newTrial(t, "include: [s3://boot/v.yaml]")
	n.write(forward, "0\n")
	n.write(filter, "2\n")
	standIn(n, "modprobe", "echo $1 >>$TRACE")
	n.publish(`host:
  sysctl: {net.ipv4.ip_forward: 1, net.ipv4.conf.eth0/7.rp_filter: 0}
  modules: [br_netfilter, {name: nvidia, when: {instance.type: "g*"}}, overlay]`)
	n.exits(0, "run")
	checkEqual(t, "the kernel's values", n.read(forward)+n.read(filter), "1\n0\n")
	contains(t, n.read(sysctlFile), "\nnet.ipv4.conf.eth0/7.rp_filter = 0\nnet.ipv4.ip_forward = 1\n")
	contains(t, n.read(modulesFile), "\nbr_netfilter\noverlay\n")

	n.write(forward, "0\n") // as a later file in sysctl.d would
	n.reboot("second")
	n.exits(0, "run")
	checkEqual(t, "after a reboot", n.read(forward), "1\n")
	n.ran("br_netfilter overlay br_netfilter overlay")

	n.publish("host: {sysctl: {net.ipv4.ip_forward: 1}}")
	n.exits(0, "update")
	checkEqual(t, "after an update", n.read(forward)+n.read(filter)+n.read(modulesFile)+notApplied(n), "1\n2\n")
	contains(t, n.exits(0, "clean"), "removed host.sysctl")
	checkEqual(t, "after clean", n.read(forward)+n.read(sysctlFile), "0\n")
}

func TestDoctorChecksWhatTheHostNeeds(t *testing.T) {
	n := newTrial(t, `host:
  sysctl: {kernel.hostname: a, kernel.nonesuch: 1}
  mounts: [{source: "127.0.0.1:/", path: /home, type: nfs4, options: port=1}]
  registries: [{host: docker.io, mirrors: ["https://mirror.test"]}]
  modules: [nonesuch]`)
	n.write("/sys/module/nonesuch/x", "")
	standIn(n, "modprobe", "echo Module $2 not found >&2; exit 1")
	standIn(n, "containerd", `echo 'config_path = ""'`)
	contains(t, n.exits(1, "doctor"), "✓ sysctl kernel.hostname", "✗ sysctl kernel.nonesuch", "✗ mount.nfs4",
		"✗ NFS server 127.0.0.1:1", "Module nonesuch not found", "✗ containerd: it does not read /etc/containerd/certs.d")
}

func TestAnUpdateAddsAMountAndLeavesAChangeToTheNextBoot(t *testing.T) {
	n := newTrial(t, "include: [s3://boot/v.yaml]\nhost: {files: [{path: /home/motd, content: hi}]}")
	// A mount is an empty directory.
	standIn(n, "mount", `echo "$5" >>$TRACE; rm -rf "$6"/*
		echo "$5 ${6#$NODEBOOT_ROOT}" >>$NODEBOOT_ROOT/proc/self/mounts`)
	boot := func(id string) {
		n.write("/proc/self/mounts", "")
		n.reboot(id)
		n.exits(0, "run")
	}
	n.write("/etc/fstab", "/dev/root / ext4 defaults 0 1\n")
	n.publish(`host: {mounts: [{source: "a:/", path: /home, type: nfs4, options: nfsvers=4.1}]}`)
	boot("first")
	contains(t, n.read("/etc/fstab"), "/dev/root", "\na:/ /home nfs4 nfsvers=4.1,nofail,x-nodeboot.mount,_netdev 0 0\n")
	checkEqual(t, "the file on the mount", n.read("/home/motd"), "hi")

	n.publish(`host: {mounts: [{source: "b:/", path: /home}, {source: "c:/$(tag.odd)", path: /new}]}`)
	n.Instance.Set("meta-data/tags/instance/odd", "x / ext4")
	n.exits(0, "update")
	n.ran("a:/ c:/x / ext4")
	contains(t, n.read("/etc/fstab"), "\nb:/ /home auto", `c:/x\040/\040ext4 /new auto`)
	checkEqual(t, "not applied", notApplied(n), "host.mounts")

	n.write("trace", "")
	boot("second")
	n.ran("b:/ c:/x / ext4")
	checkEqual(t, "after a reboot", notApplied(n)+n.read("/home/motd"), "hi")

	n.publish("env: {A: b}")
	n.exits(0, "update")
	checkEqual(t, "after a removal", notApplied(n)+" "+n.read("/etc/fstab"), "host.mounts /dev/root / ext4 defaults 0 1\n")
	must(t, os.Remove(n.root.Path("/home/motd")))
	boot("third")
	checkEqual(t, "after that reboot", notApplied(n)+n.read("/home/motd"), "hi")
}

func TestAMountThatFailsLeavesNoLine(t *testing.T) {
	n := newTrial(t, "host: {mounts: [{source: LABEL=data, path: /data}]}")
	standIn(n, "mount", "echo no such label >&2; exit 32")
	n.exits(1, "run")
	n.failed(bootstrap.HostSetupFailed, "(mount /data)", "no such label")
	checkEqual(t, "fstab", n.read("/etc/fstab"), "")
}

func TestAScriptForParallelClusterFindsItsCfnconfig(t *testing.T) {
	const hostile = "a\"'$(touch $DIR/pwned)`id` \\"
	n := newTrial(t, `cluster: {name: batch}
node: {pool: gpu}
secrets: {s: "file:/s"}
network: {proxy: {https: "http://u:$(secret.s)@127.0.0.1:1"}}
host:
  cfnconfig: {cfn_cluster_user: hpc, cfn_head_node_private_ip: 10.0.0.5, odd: $(tag.odd), lines: $(tag.lines)}
actions:
  preinstall:
    - run: |
        set -u; . $NODEBOOT_ROOT/opt/parallelcluster/cfnconfig
        echo $stack_name $cfn_region $cfn_node_type $cfn_scheduler $cfn_scheduler_queue_name $cfn_cluster_user >>$TRACE
        echo $cfn_head_node $cfn_ephemeral_dir $cfn_proxy ${#cfn_postinstall_args[@]} ${cfn_preinstall##* } >>$TRACE
        test $cfn_instance_slots -gt 0 && printf %s "$odd|$lines" >$DIR/odd`)
	n.write("/s", "CANARY")
	n.Instance.Set("meta-data/tags/instance/odd", hostile)
	n.Instance.Set("meta-data/tags/instance/lines", hostile+"\ncfn_node_type=HeadNode")
	n.exits(0, "run")
	n.ran("batch us-east-1 ComputeFleet slurm gpu hpc ip-10-0-0-5 /scratch http://127.0.0.1:1 0 -preinstall")
	odd, _ := os.ReadFile(n.dir + "/odd")
	checkEqual(t, "the tags", string(odd), hostile+"|"+hostile+"\ncfn_node_type=HeadNode")
	const file = "/etc/parallelcluster/cfnconfig"
	checkEqual(t, "lines for the type", strings.Count(n.read(file), "\ncfn_node_type="), 1)
	checkEqual(t, "its mode", n.mode(file), "-rw-r--r--")
	n.exits(0, "clean")
	checkEqual(t, "after clean", n.mode(file)+" "+n.mode("/opt/parallelcluster/cfnconfig"), "missing missing")
}

func TestMirrorsFollowTheConfig(t *testing.T) {
	const file = "/etc/containerd/certs.d/docker.io/hosts.toml"
	n := newTrial(t, "include: [s3://boot/v.yaml]")
	n.publish(`host:
  registries:
    - {host: docker.io, mirrors: ["https://mirror.test:5000", "https://harbor.test/v2/$(tag.odd)"]}
    - {host: "mirror.test:5000", ca: "@DIR@/ca.pem"}`)
	n.Instance.Set("meta-data/tags/instance/odd", "\"]\nskip_verify")
	n.exits(0, "run")
	_, got, _ := strings.Cut(n.read(file), "\n")
	checkEqual(t, "hosts.toml", got, `
[host."https://mirror.test:5000"]
capabilities = ["pull", "resolve"]
ca = "/etc/containerd/certs.d/mirror.test:5000/ca.crt"

[host."https://harbor.test/v2/%22%5D%0Askip_verify"]
capabilities = ["pull", "resolve"]
override_path = true
`)
	n.publish("env: {A: b}")
	n.exits(0, "update")
	checkEqual(t, "after their removal", n.mode(file)+notApplied(n), "missing")
}

func TestOneLayerGivesTheCAOfARegistryAndAnotherItsMirrors(t *testing.T) {
	n := newTrial(t, "include: [s3://boot/v.yaml]\nhost: {registries: [{host: a.test, mirrors: 'https://b.test'}]}")
	n.publish(`host: {registries: [{host: a.test, ca: "@DIR@/ca.pem"}]}`)
	n.exits(0, "run")
	contains(t, n.read("/etc/containerd/certs.d/a.test/hosts.toml"), "a.test/ca.crt", "b.test")
	contains(t, n.read("/etc/containerd/certs.d/a.test/ca.crt"), "BEGIN CERTIFICATE")
}

func TestCleanPutsBackTheFilesOfTheImage(t *testing.T) {
	n := newTrial(t, "host: {cfnconfig: {}, registries: [{host: a.test, mirrors: 'https://b.test'}]}")
	paths := []string{
		"/etc/parallelcluster/cfnconfig", "/opt/parallelcluster/cfnconfig", "/etc/containerd/certs.d/a.test/hosts.toml",
	}
	for _, path := range paths {
		n.write(path, "the image's")
	}
	n.exits(0, "run")
	n.write(paths[0], "by hand")
	n.exits(0, "update", "--force")
	omits(t, n.read(paths[0])+n.read(paths[1])+n.read(paths[2]), "the image's")
	n.exits(0, "clean")
	for _, path := range paths {
		checkEqual(t, path, n.read(path), "the image's")
	}
}

func TestAMountThatHasLeftTheConfigLeavesStorageOnItsPathAlone(t *testing.T) {
	const fstab = "# BEGIN nodeboot: it rewrites the lines up to END\nUUID=1 /data xfs nofail 0 0\n# END nodeboot\n"
	n := newTrial(t, "host: {mounts: [{source: LABEL=data, path: /data}]}")
	standIn(n, "mount", "exit 32")
	standIn(n, "umount", "echo umount >>$TRACE")
	n.exits(1, "run")
	n.write("/etc/fstab", fstab) // as host.storage would, which a trial refuses
	n.write("/proc/self/mounts", "/dev/b /data xfs\n")
	n.configure("env: {A: b}")
	contains(t, n.exits(0, "run", "--retry"), "remove mount /data")
	n.ran("")
	checkEqual(t, "fstab", n.read("/etc/fstab"), fstab)
}

func TestAMountComesAfterItsCredentialsAndBeforeItsFiles(t *testing.T) {
	n := newTrial(t, `host:
  mounts: [{source: //a/b, path: /share, type: cifs, options: credentials=/cred}]
  files: [{path: /share/a, content: a}, {path: /cred, content: user}]`)
	standIn(n, "mount", `echo $(cat $NODEBOOT_ROOT/cred) $(ls "$6") >>$TRACE`)
	n.exits(0, "run")
	n.ran("user")
	checkEqual(t, "the file on the mount", n.read("/share/a"), "a")
}
