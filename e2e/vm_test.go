//go:build e2e && vm

package e2e_test

// These tests boot virtual machines. Run them with make vm.

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
)

var seed = flag.Uint64("seed", 1, "chooses the moments of the power cuts")

// cutsPerMachine is the number of power cuts in each of the two long tests.
const cutsPerMachine = 6

// scripts is how many scripts write a file each, which none of them syncs.
const scripts = 8

// showKernel prints two parameters, of which the second exists only with its module.
const showKernel = "sysctl -n vm.swappiness net.bridge.bridge-nf-call-arptables"

// vmConfig has some disks, a mount and settings of the kernel,
// then files and scripts on /scratch and on the root disk, and a reboot among them.
func vmConfig(disks string) string {
	config := header + "report: [{s3: s3://boot/status}]\nhost:\n" + disks + `
  mounts: [{source: "` + lab.NFSExport + `", path: /shared, type: nfs4, options: nfsvers=4.1}]
  modules: [br_netfilter]
  sysctl: {net.bridge.bridge-nf-call-arptables: 0, vm.swappiness: 7}
  files:
    - {path: /scratch/managed, source: s3://boot/numbers}
    - {path: /opt/tools, source: s3://boot/tools.tar.gz, unpack: true}
actions:
  postinstall: [{run: 'cat /proc/sys/kernel/random/boot_id >/opt/after-reboot; ` + showKernel + ` >>/shared/seen'}]
  preinstall:
`
	for i := range scripts {
		config += fmt.Sprintf("    - run: seq 20000 | tee /opt/%d >/scratch/%[1]d; sleep 0.3\n", i)
	}
	const cloudConfig = "#cloud-config\nbootcmd: ['" + showKernel + " >/run/from-cloud-init']"
	config += "    - {run: 'test -e /run/from-cloud-init; cat /proc/sys/kernel/random/boot_id >/opt/before-reboot; " +
		showKernel + " >/shared/seen', reboot: true}\n"
	return mime(cloudConfig, config)
}

func newVM(t *testing.T, config string, disks ...lab.Disk) *lab.VM {
	t.Parallel()
	vm := lab.NewVM(t, vmConfig(config), disks...)
	vm.ServeNFS()
	dir := t.TempDir()
	lab.Shell(t, `cd "$1"; seq 20000 >numbers; mkdir bin; for i in $(seq 50); do cp numbers bin/$i; done
		tar czf tools.tar.gz bin`, dir)
	for _, name := range []string{"numbers", "tools.tar.gz"} {
		content, err := os.ReadFile(dir + "/" + name)
		lab.Must(t, err)
		vm.Put(name, content)
	}
	return vm
}

// cut is a moment for a power cut: a while after a step has started, which is counted from the first.
type cut struct {
	step  int
	after time.Duration
}

const (
	// hostSteps is the number of steps before the scripts: two for disks, two for files, and three others.
	hostSteps = 7
	// mostOfAStep is about how long a step takes under emulation, and more for one that formats.
	mostOfAStep = 1500 * time.Millisecond
)

// seededCuts chooses each step once at most, since a step that is cut off too often fails the node.
// Two of the cuts are always in the steps for disks.
func seededCuts(stream uint64) []cut {
	random := rand.New(rand.NewPCG(*seed, stream))
	steps := []int{1, 2}
	for _, i := range random.Perm(hostSteps + scripts - 2)[:cutsPerMachine-2] {
		steps = append(steps, i+3)
	}
	slices.Sort(steps)
	var cuts []cut
	for _, step := range steps {
		cuts = append(cuts, cut{step, time.Duration(random.Int64N(int64(mostOfAStep)))})
	}
	return cuts
}

var stepLine = regexp.MustCompile(`nodeboot\[\d+\]: (host|preinstall|postinstall)/(\d+) `)

// furthestStep returns the number of the last step that the console shows, counted from the first.
func furthestStep(console string) int {
	furthest := 0
	before := map[string]int{"preinstall": hostSteps, "postinstall": hostSteps + scripts + 1}
	for _, line := range stepLine.FindAllStringSubmatch(console, -1) {
		number, _ := strconv.Atoi(line[2])
		furthest = max(furthest, before[line[1]]+number)
	}
	return furthest
}

func (c cut) apply(t *testing.T, vm *lab.VM) {
	t.Helper()
	vm.Start()
	// On a fast machine, the earlier cuts may have come so late that no such step is left.
	vm.Await(fmt.Sprint("step ", c.step), func() bool {
		if status := vm.Status(); status.State == bootstrap.Failed {
			t.Fatalf("the node has failed: %s", status.Error.Line())
		}
		if vm.IsOff() {
			t.Fatalf("the machine went off before step %d", c.step)
		}
		console := vm.Console()
		return furthestStep(console) >= c.step || strings.Contains(console, ": ready in ")
	})
	time.Sleep(c.after)
	vm.CutPower()
	t.Logf("cut the power %v into step %d; the console had come to step %d",
		c.after.Round(time.Millisecond), c.step, furthestStep(vm.Console()))
}

// bootTo starts the machine, again after a reboot, until it reports a new outcome, and checks that.
func bootTo(t *testing.T, vm *lab.VM, want bootstrap.State) bootstrap.Status {
	t.Helper()
	earlier := vm.Status().BootID
	var status bootstrap.Status
	hasOutcome := func() bool {
		status = vm.Status()
		return status.BootID != earlier && (status.State == bootstrap.Ready || status.State == bootstrap.Failed)
	}
	// Each boot has its own time limit, since one can take minutes under emulation. The config reboots once.
	for boot := 1; !hasOutcome(); boot++ {
		if boot > 2 {
			t.Fatalf("the machine went off twice without an outcome; its state is %s", status.State)
		}
		vm.Start()
		vm.Await("an outcome or a reboot", func() bool { return vm.IsOff() || hasOutcome() })
	}
	if status.State != want {
		t.Fatalf("got %s, want %s: %+v", status.State, want, status.Error)
	}
	return status
}

func vmPrints(t *testing.T, vm *lab.VM, script, want string) {
	t.Helper()
	if got := singleSpaced(vm.Run(script)); got != want {
		t.Errorf("%s: got %q, want %q", script, got, want)
	}
}

// countWhole prints how many of some files have all their numbers.
const countWhole = `whole() { md5sum "$@" | grep -c "$(seq 20000 | md5sum | cut -c-32)"; }; `

// checkBootstrap checks that every step's work is whole, that the reboot was real, and what cloud-init thinks.
func checkBootstrap(t *testing.T, vm *lab.VM, status bootstrap.Status) {
	t.Helper()
	vmPrints(t, vm, countWhole+"whole /opt/[0-9]; whole /scratch/[0-9]; whole /scratch/managed /opt/tools/bin/*",
		fmt.Sprint(scripts, scripts, 51))
	vmPrints(t, vm, "sort -u /opt/*-reboot | wc -l; grep -c "+status.BootID+" /proc/sys/kernel/random/boot_id", "2 1")
	// cloud-init runs before nodeboot, so what it has seen is the work of the files that last.
	vmPrints(t, vm, "head -n 4 /shared/seen; cat /run/from-cloud-init", "7 0 7 0 7 0")
	vmPrints(t, vm, "findmnt -no FSTYPE,SOURCE /shared", "nfs4 "+lab.NFSExport)
	vmPrints(t, vm, "said=$(cloud-init status --wait --long) || echo $said; cat /run/cloud-init/cloud-id", "aws")
}

// stop powers the machine off, and erases some disks as a stop does instance store.
func stop(t *testing.T, vm *lab.VM, erased ...string) {
	t.Helper()
	vm.Run("systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1ms systemctl poweroff")
	vm.Await("the power to go off", vm.IsOff)
	for _, name := range erased {
		lab.Must(t, os.Remove(vm.DiskFile(name)))
	}
}

// checkBlank checks that nothing was ever written to a disk.
func checkBlank(t *testing.T, vm *lab.VM, name string) {
	t.Helper()
	equal(t, lab.Shell(t, `tr -d '\0' <"$1" | wc -c`, vm.DiskFile(name)), "0")
}

const onArray = `  storage: [{devices: instance-store, filesystem: xfs, mount: /scratch}]
  swap: {file: /scratch/swap, size: 64Mi}`

// The models are GCE's, since AWS's are longer than a SCSI disk's can be.
var arrayDisks = []lab.Disk{
	{Name: "local0", Model: "nvme_card0", MiB: 400},
	{Name: "local1", Model: "EphemeralDisk", MiB: 400},
	{Name: "persistent", Model: "nvme_card-pd", MiB: 64},
}

func checkArray(t *testing.T, vm *lab.VM) {
	t.Helper()
	vmPrints(t, vm, "findmnt -no FSTYPE /scratch; lsblk -rsno TYPE $(findmnt -no SOURCE /scratch)", "xfs raid0 disk disk")
	vmPrints(t, vm, "swapon --show=NAME --noheadings", "/scratch/swap")
	checkBlank(t, vm, "persistent")
}

// Three boots: one that ends in a power cut, one in a reboot, and one in ready.
func TestVMShort(t *testing.T) {
	vm := newVM(t, onArray, arrayDisks...)
	cut{step: hostSteps + 3}.apply(t, vm)
	checkBootstrap(t, vm, bootTo(t, vm, bootstrap.Ready))
	checkArray(t, vm)
	vmPrints(t, vm, "nodeboot doctor | grep -c -e '✓ module' -e '✓ sysctl' -e '✓ mount.nfs4' -e '✓ NFS server'", "5")
	vm.Run("nodeboot clean")
	vmPrints(t, vm, showKernel, "60 1")
	const showLeftovers = "findmnt /shared || grep -rs nodeboot /etc/fstab /etc/sysctl.d /etc/modules-load.d"
	vmPrints(t, vm, showLeftovers+" || echo gone", "gone")
}

func TestVMWithAnArrayOfInstanceStore(t *testing.T) {
	if testing.Short() {
		t.Skip("this is for the long form")
	}
	vm := newVM(t, onArray, arrayDisks...)
	for _, c := range seededCuts(1) {
		c.apply(t, vm)
	}
	bootTo(t, vm, bootstrap.Ready)
	vm.CutPower() // the controller has just heard "ready", and nothing is synced before that
	checkBootstrap(t, vm, bootTo(t, vm, bootstrap.Ready))
	checkArray(t, vm)

	stop(t, vm, "local0", "local1")
	vm.Disks = append(slices.Clone(arrayDisks), lab.Disk{Name: "workload", Model: "PersistentDisk", MiB: 400})
	bootTo(t, vm, bootstrap.Ready)
	checkArray(t, vm)
	checkBlank(t, vm, "workload")
	vmPrints(t, vm, countWhole+"ls /scratch; whole /scratch/managed", "managed swap 1")
}

func TestVMWithVolumes(t *testing.T) {
	if testing.Short() {
		t.Skip("this is for the long form")
	}
	const onVolumes = `  storage: [{devices: unused, mount: /scratch}]
  swap: {device: unused, size: 2Gi}`
	swap := lab.Disk{Name: "swap", Model: "PersistentDisk", MiB: 2048}
	local := lab.Disk{Name: "local", Model: "nvme_card", MiB: 64}
	vm := newVM(t, onVolumes, lab.Disk{Name: "data", MiB: 400}, swap, local)
	for _, c := range seededCuts(2) {
		c.apply(t, vm)
	}
	checkBootstrap(t, vm, bootTo(t, vm, bootstrap.Ready))
	const serialOf = `serial() { lsblk -dno SERIAL "$1"; }; `
	const inUse = serialOf + "serial $(findmnt -no SOURCE /scratch); serial $(swapon --show=NAME --noheadings)"
	vmPrints(t, vm, inUse, "data swap")
	checkBlank(t, vm, "local")

	// To find a volume by its name, nodeboot asks each NVMe controller. This one is no EBS volume.
	const bySDZ = `echo '{apiVersion: nodeboot/v1, host: {storage: [{devices: /dev/sdz, mount: /z}]}}' >/z.yaml
		nodeboot doctor --config /z.yaml || true`
	contains(t, vm.Run(bySDZ), "cloud aws", "the NVMe disks are /dev/nvme0n1 (QEMU NVMe Ctrl)", "systemd: version 257")

	// The data volume is detached, and a workload's blank one attached.
	stop(t, vm)
	vm.Disks = []lab.Disk{{Name: "workload", MiB: 400}, swap, local}
	contains(t, bootTo(t, vm, bootstrap.Failed).Error.Message, "may be a workload's")
	checkBlank(t, vm, "workload")
	vm.Run("nodeboot run --retry")
	vmPrints(t, vm, inUse, "workload swap")
}

// The power is cut at the worst moments: when mdadm has marked one member, and when mkfs has written the label.
func TestVMWithAFormatThatIsCutOff(t *testing.T) {
	if testing.Short() {
		t.Skip("this is for the long form")
	}
	t.Parallel()
	const cloudConfig = `#cloud-config
write_files:
  - path: /usr/local/sbin/mdadm
    permissions: "0755"
    content: |
      #!/bin/bash
      [ $1 = --create -a ! -e /cut-mdadm ] || exec /usr/sbin/mdadm "$@"
      /usr/sbin/mdadm "$@"; udevadm settle; /usr/sbin/mdadm --stop $2; wipefs -a "${@: -1}"
      touch /cut-mdadm; sync; echo CUT-NOW >/dev/ttyS0; sleep 999
  - path: /usr/local/sbin/mkfs.xfs
    permissions: "0755"
    content: |
      #!/bin/bash
      [ ! -e /cut-mkfs ] || exec /usr/sbin/mkfs.xfs "$@"
      /usr/sbin/mkfs.xfs "$@"; dd if=/dev/zero of="${@: -1}" bs=512 seek=1 count=4096
      touch /cut-mkfs; sync; echo CUT-NOW >/dev/ttyS0; sleep 999`
	vm := lab.NewVM(t, mime(cloudConfig, header+"report: [{s3: s3://boot/status}]\nhost:\n"+onArray), arrayDisks...)
	for range 2 {
		vm.Start()
		vm.Await("the format", func() bool {
			return strings.Contains(vm.Console(), "CUT-NOW") || vm.Status().State == bootstrap.Failed
		})
		vm.CutPower()
	}
	bootTo(t, vm, bootstrap.Ready)
	contains(t, vm.Console(), "on which a format was cut off")
	checkArray(t, vm)
}
