package steps

import (
	"testing"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
)

func TestOnlyANewEntryMayTakeABlankDiskOfANodeThatHasBeenReady(t *testing.T) {
	var (
		hadDisk  = map[string]bool{"/a": true}
		hadNone  = map[string]bool{"/a": false}
		hadOther = map[string]bool{"/b": true}
		format1  = state.Settings{"host.storage /a": {}}
	)
	for name, tc := range map[string]struct {
		env  Env
		want bool
	}{
		"a new node":                             {Env{Fresh: true}, false},
		"its next boot, before it is ready":      {Env{OnDisk: hadNone}, false},
		"a later boot":                           {Env{EverReady: true, OnDisk: hadNone}, true},
		"a boot after a retry that failed early": {Env{EverReady: true}, true},
		"a retry, of an entry with a disk":       {Env{EverReady: true, Fresh: true, OnDisk: hadDisk}, true},
		"a retry, of an entry without one":       {Env{EverReady: true, Fresh: true, OnDisk: hadNone}, true},
		"a retry, of an entry from format 1":     {Env{EverReady: true, Fresh: true, Has: format1}, true},
		"a retry that has added this entry":      {Env{EverReady: true, Fresh: true, OnDisk: hadOther}, false},
	} {
		if got := mayBeWorkloads(&tc.env, config.Storage{Mount: "/a"}); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}
