package host

import (
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"github.com/nodeboot/nodeboot/actions"
)

func TestOnlyWhatACutOffFormatHasLeftIsWiped(t *testing.T) {
	disks := []disk{
		{path: "/dev/blank"},
		{path: "/dev/cut-off", kind: "xfs", label: dataLabel, uuid: "new"},
		{path: "/dev/member", kind: raidMember, label: "node:" + dataLabel, uuid: "new"},
		{path: "/dev/our-old-volume", kind: "xfs", label: dataLabel, uuid: "old"},
		{path: "/dev/without-uuid", kind: "xfs", label: dataLabel},
		{path: "/dev/theirs", kind: "xfs", label: "theirs", uuid: "new"},
	}
	for uuid, want := range map[string][]string{"new": {"/dev/cut-off", "/dev/member"}, "other": {}, "": {}} {
		if got := paths(unfinished(disks, dataLabel, uuid)); !slices.Equal(got, want) {
			t.Errorf("with the UUID %q: got %v, want %v", uuid, got, want)
		}
	}
}

func TestOnlyARefusalShowsThatADiskIsOfNoUse(t *testing.T) {
	for name, tc := range map[string]struct {
		err  error
		want bool
	}{
		"it mounts":        {nil, false},
		"a bad superblock": {fmt.Errorf("mount %w", &actions.ExitError{Code: 32}), true},
		"mount is killed":  {fmt.Errorf("mount %w", &actions.ExitError{Code: -9}), false},
		"mdadm is missing": {exec.ErrNotFound, false},
	} {
		if got := isRefusal(tc.err); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}
