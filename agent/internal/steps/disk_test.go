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
		"a new node":                             {Env{JustLoaded: true}, false},
		"its next boot, before it is ready":      {Env{OnDisk: hadNone}, false},
		"a later boot":                           {Env{EverReady: true, OnDisk: hadNone}, true},
		"a boot after a retry that failed early": {Env{EverReady: true}, true},
		"a retry, of an entry with a disk":       {Env{EverReady: true, JustLoaded: true, OnDisk: hadDisk}, true},
		"a retry, of an entry without one":       {Env{EverReady: true, JustLoaded: true, OnDisk: hadNone}, true},
		"a retry, of an entry from format 1":     {Env{EverReady: true, JustLoaded: true, Has: format1}, true},
		"a retry that has added this entry":      {Env{EverReady: true, JustLoaded: true, OnDisk: hadOther}, false},
	} {
		if got := mayBeWorkloads(&tc.env, config.Storage{Mount: "/a", Optional: true}, false); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}

func TestALostDiskIsReplacedOnlyByARetryOnceTheNodeHasJoined(t *testing.T) {
	applied := func(env Env) Env {
		env.OnDisk = map[string]bool{"/a": true}
		env.Has = state.Settings{swapSetting: {}}
		return env
	}
	for name, tc := range map[string]struct {
		env          Env
		joined, want bool
	}{
		"a new node whose image has credentials": {Env{}, true, false},
		"a boot before the join":                 {applied(Env{}), false, false},
		"a boot after the join":                  {applied(Env{}), true, true},
		"a boot of a node that has been ready":   {applied(Env{EverReady: true}), false, true},
		"a boot after a failure after the join":  {applied(Env{JustLoaded: true}), true, true},

		"a retry": {applied(Env{EverReady: true, JustLoaded: true, Retried: true}), true, false},
	} {
		if got := mayBeWorkloads(&tc.env, config.Storage{Mount: "/a"}, tc.joined); got != tc.want {
			t.Errorf("%s, storage: got %t, want %t", name, got, tc.want)
		}
		if got := swapMayBeWorkloads(&tc.env, tc.joined); got != tc.want {
			t.Errorf("%s, swap: got %t, want %t", name, got, tc.want)
		}
	}
}

func TestFilesAreWrittenAgainWhenTheirMountPointMoves(t *testing.T) {
	var (
		hadDisk = Env{OnDisk: map[string]bool{"/a": true}}
		hadNone = Env{OnDisk: map[string]bool{"/a": false}}
		format1 = Env{Has: state.Settings{"host.storage /a": {}}}
	)
	for name, tc := range map[string]struct {
		env          Env
		onDisk, want bool
	}{
		"a disk that stays":          {hadDisk, true, false},
		"a disk that has gone":       {hadDisk, false, true},
		"a directory that stays":     {hadNone, false, false},
		"a disk that has come":       {hadNone, true, true},
		"a new entry with a disk":    {Env{}, true, true},
		"a new entry without one":    {Env{}, false, false},
		"from format 1, with a disk": {format1, true, false},
		"from format 1, without one": {format1, false, false},
	} {
		if got := hasMoved(&tc.env, config.Storage{Mount: "/a"}, tc.onDisk); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}
