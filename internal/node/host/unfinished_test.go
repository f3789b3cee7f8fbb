package host

import (
	"slices"
	"testing"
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
