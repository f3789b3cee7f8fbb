package steps

import (
	"testing"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
)

func TestWhenABlankDiskMayBeAWorkloads(t *testing.T) {
	var (
		added    = diskEntry{isNew: true}
		applied  = diskEntry{}
		optional = diskEntry{optional: true}

		firstBoot      = Env{JustLoaded: true}
		nextBoot       = Env{}
		bootAfterJoin  = Env{JoinStarted: true, JustLoaded: true}
		retryAfterJoin = Env{JoinStarted: true, JustLoaded: true, Retried: true}
		laterBoot      = Env{EverReady: true}
		newConfig      = Env{EverReady: true, JustLoaded: true}
		retry          = Env{EverReady: true, JustLoaded: true, Retried: true}
	)
	for name, tc := range map[string]struct {
		env               Env
		entry             diskEntry
		credentials, want bool
	}{
		"a new node":                                     {firstBoot, added, false, false},
		"a new node whose image has credentials":         {firstBoot, added, true, false},
		"a boot before the join":                         {nextBoot, applied, false, false},
		"the same, of an optional entry":                 {nextBoot, optional, false, false},
		"a boot after somebody else's join":              {nextBoot, applied, true, true},
		"a boot after a failure after the join":          {bootAfterJoin, applied, true, true},
		"the same, with an entry that was added":         {bootAfterJoin, added, true, true},
		"the same, after a command without a kubeconfig": {bootAfterJoin, added, false, true},
		"a retry after the join":                         {retryAfterJoin, applied, true, false},
		"the same, with a new entry":                     {retryAfterJoin, added, true, false},
		"a later boot":                                   {laterBoot, applied, false, true},
		"a boot after a retry that failed early":         {laterBoot, added, false, true},
		"--config or --from, with an entry as it was":    {newConfig, applied, false, true},
		"--config, with a new entry":                     {newConfig, added, false, false},
		"a retry":                                        {retry, applied, true, false},
		"a retry, of an optional entry":                  {retry, optional, false, true},
		"a retry that has added an optional entry":       {retry, diskEntry{isNew: true, optional: true}, false, false},
	} {
		if got := mayBeWorkloads(&tc.env, tc.entry, tc.credentials); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}

func TestAnEntryIsNewUntilARunHasAppliedIt(t *testing.T) {
	for name, tc := range map[string]struct {
		env  Env
		want bool
	}{
		"beside another": {Env{OnDisk: map[string]bool{"/b": true}}, true},
		"with a disk":    {Env{OnDisk: map[string]bool{"/a": true}}, false},
		"without one":    {Env{OnDisk: map[string]bool{"/a": false}}, false},
		"from format 1":  {Env{Has: state.Settings{"host.storage /a": {}}}, false},
	} {
		if got := isNewEntry(&tc.env, config.Storage{Mount: "/a"}); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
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
