package steps

import (
	"testing"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
)

func TestOnlyANewEntryMayTakeABlankDiskOfANodeThatHasBeenReady(t *testing.T) {
	var (
		hadDisk  = state.Settings{"host.storage /a": {}}
		hadNone  = state.Settings{"no-disk /a": {}}
		hadOther = state.Settings{"host.storage /b": {}, "no-disk /c": {}}
	)
	for name, tc := range map[string]struct {
		env  Env
		want bool
	}{
		"a new node":                         {Env{}, false},
		"a retry of a node that never was":   {Env{Has: hadNone}, false},
		"a later boot":                       {Env{EverReady: true, Complete: true, Has: hadNone}, true},
		"a later boot from format 1":         {Env{EverReady: true, Complete: true}, true},
		"a retry, of an entry with a disk":   {Env{EverReady: true, Has: hadDisk}, true},
		"a retry, of an entry without one":   {Env{EverReady: true, Has: hadNone}, true},
		"a retry that has added this entry":  {Env{EverReady: true, Has: hadOther}, false},
		"a retry that adds the first of all": {Env{EverReady: true}, false},
	} {
		if got := wasReadyWith(&tc.env, config.Storage{Mount: "/a"}); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}
