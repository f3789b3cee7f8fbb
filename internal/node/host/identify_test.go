package host

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"
	"testing"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

func TestIsInstanceStore(t *testing.T) {
	mapping := map[string]string{
		"ami": "/dev/sda1", "ephemeral0": "sdb", "ephemeral1": "xvdc", "ephemeral2": "sdd", "ebs1": "sdd", "ebs2": "sde",
	}
	for _, tc := range []struct {
		name, model string
		want        bool
	}{
		{"nvme1n1", "Amazon EC2 NVMe Instance Storage", true},
		{"nvme1n1", "Amazon Elastic Block Store", false},
		{"nvme0n1", "nvme_card", true},
		{"nvme0n1", "nvme_card12", true},
		{"nvme0n1", "nvme_card-pd", false},
		{"sdb", "EphemeralDisk", true},
		{"sdb", "PersistentDisk", false},
		{"nvme1n1", "Microsoft NVMe Direct Disk", true},
		{"nvme1n1", "Microsoft NVMe Direct Disk v2", true},
		{"nvme0n2", "MSFT NVMe Accelerator v1.0", false},
		{"sdb", "Virtual Disk", false},
		{"vdb", "", false},
		{"xvdb", "", true},
		{"xvdc", "", true},
		{"xvdd", "", false},
		{"xvde", "", false},
		{"xvdf", "", false},
	} {
		if got := isInstanceStore(tc.name, tc.model, mapping); got != tc.want {
			t.Errorf("%s of model %q: got %t, want %t", tc.name, tc.model, got, tc.want)
		}
	}
}

// fakeMapping is a block device mapping, or if it is nil a metadata service that is down.
type fakeMapping map[string]string

func (m fakeMapping) BlockDevices(context.Context) (map[string]string, error) {
	if m == nil {
		return nil, errors.New("no reply")
	}
	return m, nil
}

func onXen(t *testing.T, ec2 EC2) inspector {
	root := layout.Root(t.TempDir())
	for _, name := range []string{"xvdb", "xvdf"} {
		writeFile(t, root.Path("/dev", name), "", 0o644)
		writeFile(t, root.Path("/sys/block", name, "size"), "2048", 0o644)
		writeFile(t, root.Path("/sys/block", name, "device/devtype"), "vbd", 0o644)
	}
	return inspector{runner: program.Runner{Root: root}, ec2: ec2}
}

func TestXensDisksAreKnownByTheMapping(t *testing.T) {
	in := onXen(t, fakeMapping{"ephemeral0": "sdb", "ebs1": "sdf"})
	for kind, want := range map[string][]string{config.InstanceStore: {"/dev/xvdb"}, config.Unused: {"/dev/xvdf"}} {
		disks, err := in.disksOfKind(t.Context(), kind)
		blank, _, _ := selectBlank(disks, false)
		if got := paths(blank); !slices.Equal(got, want) || err != nil {
			t.Errorf("%s: got %v (error %v), want %v", kind, got, err, want)
		}
	}
}

func TestWhatTheFirstReleaseMadeOnXensInstanceStoreIsStillFound(t *testing.T) {
	disks, err := onXen(t, fakeMapping{"ephemeral0": "sdb"}).disksOfKind(t.Context(), config.Unused)
	if err != nil || len(disks) != 2 {
		t.Fatalf("got %v (error %v), want both disks", paths(disks), err)
	}
	disks[0].kind = "swap"
	disks[0].label = swapLabel
	plan := planSwap(disks, config.Swap{Device: config.Unused}, gib, true)
	if plan.disk.path != "/dev/xvdb" || plan.format {
		t.Errorf("got %+v, want /dev/xvdb as it is", plan)
	}
}

func TestUnderXenOnlyAnEntryThatHadInstanceStoreGetsItOnceThereAreWorkloads(t *testing.T) {
	want := config.Storage{Devices: []string{config.InstanceStore}, Optional: true}
	for history, action := range map[History]storageAction{
		{}:                                    formatDisks,
		{MayBeWorkloads: true, HadDisk: true}: formatDisks,
		{MayBeWorkloads: true}:                useDirectory,
	} {
		if got := planStorage([]disk{blankDisk("/dev/xvdb")}, want, history).action; got != action {
			t.Errorf("%+v: got %q, want %q", history, got, action)
		}
	}
}

func TestNoDiskIsChosenWithoutTheMapping(t *testing.T) {
	if disks, err := onXen(t, fakeMapping(nil)).disksOfKind(t.Context(), config.Unused); err == nil {
		t.Errorf("got %v, want an error", paths(disks))
	}
}

func TestAMappingsNameIsResolvedOnlyOnEC2(t *testing.T) {
	if got, err := onXen(t, fakeMapping{}).resolve("/dev/sdf"); got != "/dev/xvdf" || err != nil {
		t.Errorf("on EC2: got %q (error %v), want /dev/xvdf", got, err)
	}
	if got, err := onXen(t, nil).resolve("/dev/sdf"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("elsewhere: got %q (error %v), want no such file", got, err)
	}
}

func TestAVolumeIsFoundByTheNameThatItWasAttachedUnder(t *testing.T) {
	identify := func(path string, vendor uint16, model, name string) controller {
		data := new([identifySize]byte)
		binary.LittleEndian.PutUint16(data[:], vendor)
		copy(data[24:], model+"      ")
		copy(data[3072:], name+"   ")
		return parseIdentify(path, data)
	}
	controllers := []controller{
		identify("/dev/nvme0n1", amazonVendor, ebsModel, "xvda"),
		identify("/dev/nvme1n1", amazonVendor, "Amazon EC2 NVMe Instance Storage", "sdd"),
		identify("/dev/nvme2n1", amazonVendor, ebsModel, "sdc"),
		identify("/dev/nvme3n1", amazonVendor, ebsModel, "/dev/sdb"),
		identify("/dev/nvme4n1", 0x1b36, ebsModel, "sde"),
	}
	for name, want := range map[string]string{
		"/dev/sdb": "/dev/nvme3n1", "/dev/sdc": "/dev/nvme2n1", "/dev/sdd": "", "/dev/sde": "", "/dev/xvdb": "",
	} {
		got, err := attachedAs(name, controllers)
		if got != want || errors.Is(err, fs.ErrNotExist) != (want == "") {
			t.Errorf("%s: got %q (error %v), want %q", name, got, err, want)
		}
	}
}
