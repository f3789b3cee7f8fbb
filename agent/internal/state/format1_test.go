package state

import (
	"errors"
	"io/fs"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// crashingDisk fails every write after the first few.
type crashingDisk struct {
	disk.OS
	writesLeft *int
}

var errCrash = errors.New("the process has died")

func (d crashingDisk) WriteSync(path string, data []byte, mode fs.FileMode) error {
	*d.writesLeft--
	if *d.writesLeft < 0 {
		return errCrash
	}
	return d.OS.WriteSync(path, data, mode)
}

func (d crashingDisk) Remove(path string) error {
	*d.writesLeft--
	if *d.writesLeft < 0 {
		return errCrash
	}
	return d.OS.Remove(path)
}

func TestAMigrationCanBeCutOffAnywhere(t *testing.T) {
	for writes := range 4 {
		root := layout.Root(t.TempDir())
		must(t, os.CopyFS(string(root), os.DirFS("../../../cmd/nodeboot/testdata/state-1-failed-update")))
		before := reopen(t, root)
		migrating, err := Open(crashingDisk{disk.OS{Root: root}, new(writes)}, root)
		must(t, err)
		migrating.AllowWrites()
		if err := migrating.Journal.Append(Change{}); errors.Is(err, errCrash) != (writes < 3) {
			t.Fatalf("with %d writes: got %v", writes, err)
		}

		after := reopen(t, root)
		diff := cmp.Diff(string(encode(before.Journal.contents.whole())), string(encode(after.Journal.contents.whole()))) +
			cmp.Diff(string(before.encodeConfigs(before.configs)), string(after.encodeConfigs(after.configs)))
		if diff != "" || len(after.Journal.Outbox().Queued) != 1 || !after.Journal.Record().EverReady {
			t.Errorf("after %d writes the state has %+v, and differs by:\n%s", writes, after.Journal.Record(), diff)
		}
	}
}

func TestAMigrationKnowsWhetherAJoinHasStarted(t *testing.T) {
	for id, want := range map[string]bool{"preinstall/1": false, "join/1": true} {
		root := layout.Root(t.TempDir())
		journal := `{"format":1,"instance":"i-1"}
{"run":{"state":"failed"},"steps":[{"fingerprint":"a","id":"` + id + `","starts":1}]}
`
		must(t, atomicfile.WriteUnsynced(root.Path(layout.Journal), []byte(journal), 0o600))
		if got := reopen(t, root).Journal.Record().JoinStarted; got != want {
			t.Errorf("after %s: got %t, want %t", id, got, want)
		}
	}
}
