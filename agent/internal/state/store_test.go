package state

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T) (*Store, layout.Root) {
	root := layout.Root(t.TempDir())
	store := New(disk.OS{Root: root}, root, "i-1")
	store.AllowWrites()
	return store, root
}

func reopen(t *testing.T, root layout.Root) *Store {
	t.Helper()
	store, err := Open(disk.OS{Root: root}, root)
	must(t, err)
	store.AllowWrites()
	return store
}

func readJournal(t *testing.T, root layout.Root) []byte {
	t.Helper()
	text, err := os.ReadFile(root.Path(layout.Journal))
	must(t, err)
	return text
}

func finishedStep(key string) Change { return Change{Steps: []Step{{Key: key, Done: true}}} }

func TestNothingIsWrittenBeforeTheFirstChange(t *testing.T) {
	store, root := newStore(t)
	store.Journal.NextSequence()
	must(t, store.SaveConfigs(store.Configs(), Record{}))
	must(t, store.Close())
	if _, err := os.Stat(root.Path(layout.StateDir)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want no state directory", err)
	}
}

func TestAJournalThatIsCutAnywhereHoldsWholeLines(t *testing.T) {
	store, root := newStore(t)
	must(t, store.Journal.Append(finishedStep("first")))
	start := len(readJournal(t, root))
	change := finishedStep("second")
	change.Record = &Record{State: bootstrap.Ready}
	must(t, store.Journal.Append(change))
	whole := readJournal(t, root)
	for size := start; size <= len(whole); size++ {
		must(t, os.WriteFile(root.Path(layout.Journal), whole[:size], 0o600))
		cut := reopen(t, root)
		want := size == len(whole)
		if cut.Journal.Step("second").Done != want || (cut.Journal.Record().State == bootstrap.Ready) != want {
			t.Fatalf("with %d of %d bytes: got %+v and %+v", size, len(whole), cut.Journal.Record(), cut.Journal.Steps())
		}
		must(t, cut.Journal.Append(finishedStep("third")))
		if steps := reopen(t, root).Journal.Steps(); !steps["first"].Done || !steps["third"].Done {
			t.Fatalf("with %d of %d bytes and a further line: got %+v", size, len(whole), steps)
		}
	}
}

func TestDamage(t *testing.T) {
	for name, tc := range map[string]struct {
		from, length int
		wantError    bool
	}{
		"a sector that a power cut left out": {2 * sectorSize, sectorSize, false},
		"a byte in the middle":               {2*sectorSize + 7, 1, true},
		"the start of the file":              {0, sectorSize, true},
	} {
		store, root := newStore(t)
		for i := range 50 {
			must(t, store.Journal.Append(finishedStep(fmt.Sprint(i))))
		}
		text := readJournal(t, root)
		clear(text[tc.from : tc.from+tc.length])
		must(t, os.WriteFile(root.Path(layout.Journal), text, 0o600))
		opened, err := Open(disk.OS{Root: root}, root)
		if (err != nil) != tc.wantError || !tc.wantError && !opened.Journal.Step("0").Done {
			t.Errorf("%s: got %v with %d steps, want an error to be %v", name, err, len(opened.Journal.Steps()), tc.wantError)
		}
	}
}

func TestClosingLeavesOnlyWhatIsInForce(t *testing.T) {
	store, root := newStore(t)
	for i := range 20 {
		configs := store.Configs()
		documents := []config.Document{{Text: fmt.Sprint("version ", i)}}
		record := Record{Config: configs.AddConfig(Config{Documents: documents})}
		must(t, store.SaveConfigs(configs, record))
		must(t, store.Journal.Append(Change{Record: &record}))
	}
	must(t, store.Close())
	opened := reopen(t, root)
	saved := opened.Configs().Saved
	if len(saved) != 1 || saved[opened.Journal.Record().Config].Documents[0].Text != "version 19" {
		t.Errorf("got %+v, want only the last config", saved)
	}
	if lines := bytes.Count(readJournal(t, root), []byte("\n")); lines != 3 {
		t.Errorf("the journal has %d lines, want 3", lines)
	}
}

func TestTheConfigInForceOutlastsACrashBeforeItsSuccessorIsNamed(t *testing.T) {
	store, root := newStore(t)
	configs := store.Configs()
	old := Record{Config: configs.AddConfig(Config{Documents: []config.Document{{Text: "old"}}})}
	must(t, store.SaveConfigs(configs, old))
	must(t, store.Journal.Append(Change{Record: &old}))
	next := Record{Config: configs.AddConfig(Config{Documents: []config.Document{{Text: "new"}}})}
	must(t, store.SaveConfigs(configs, next))

	opened := reopen(t, root)
	if got := opened.Configs().Saved[opened.Journal.Record().Config].Documents; len(got) != 1 || got[0].Text != "old" {
		t.Errorf("got %+v, want the old config", got)
	}
}

// slowDisk syncs all filesystems until it is released, and holds up every other sync meanwhile.
type slowDisk struct {
	disk.OS
	released chan struct{}
}

func (d slowDisk) SyncAll() error {
	<-d.released
	return nil
}

func (d slowDisk) Open(path string, mode fs.FileMode) (disk.File, error) {
	file, err := d.OS.Open(path, mode)
	return slowFile{file, d.released}, err
}

type slowFile struct {
	disk.File
	released chan struct{}
}

func (f slowFile) Sync() error {
	<-f.released
	return nil
}

func TestALongSyncHoldsUpNoStepAndCoversOnlyEarlierOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := layout.Root(t.TempDir())
		slow := slowDisk{disk.OS{Root: root}, make(chan struct{})}
		store := New(slow, root, "i-1")
		store.AllowWrites()
		unsynced := func(key, boot string, attempts int) Step {
			return Step{Key: key, Done: true, Unsynced: true, Boot: boot, Attempts: attempts}
		}
		steps := []Step{unsynced("before", "now", 1), unsynced("again", "now", 1), unsynced("other boot", "old", 1)}
		must(t, store.Journal.Append(Change{Steps: steps}))
		synced := make(chan error)
		go func() { synced <- store.SyncSteps("now") }()
		synctest.Wait()

		began := time.Now()
		must(t, store.Journal.AppendSync(Change{Steps: []Step{unsynced("during", "now", 1)}}))
		must(t, store.Journal.AppendSync(Change{Steps: []Step{unsynced("again", "now", 2)}}))
		if took := time.Since(began); took != recordWait {
			t.Errorf("two records took %v, want %v", took, recordWait)
		}
		close(slow.released)
		must(t, <-synced)
		for key, step := range store.Journal.Steps() {
			if want := key != "before"; step.Unsynced != want {
				t.Errorf("%s: Unsynced is %v, want %v", key, step.Unsynced, want)
			}
		}
	})
}

func TestOnlyAJournalThatWasLeftOpenIsSyncedBeforeItIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, root := newStore(t)
		slow := slowDisk{disk.OS{Root: root}, make(chan struct{})}
		defer close(slow.released)
		timeToOpen := func() time.Duration {
			store, err := Open(slow, root)
			must(t, err)
			began := time.Now()
			store.AllowWrites()
			return time.Since(began)
		}
		must(t, first.Journal.Append(finishedStep("first")))
		if took := timeToOpen(); took != syncTimeout {
			t.Errorf("after a kill it took %v, want a wait of %v for the disk", took, syncTimeout)
		}
		must(t, first.Close())
		if took := timeToOpen(); took != 0 {
			t.Errorf("after a clean exit it took %v, want no sync", took)
		}
	})
}

func parse(t *testing.T, keys string) *config.Config {
	t.Helper()
	cfg, err := config.Merge([]config.Document{{Line: 1, Text: keys}}, nil)
	must(t, err)
	return cfg
}

func TestSecretsOfEarlierConfigsAreKeptWithinALimit(t *testing.T) {
	var secrets Secrets
	for i := range 2 * maxRetired {
		secrets = secrets.With(parse(t, fmt.Sprintf("secrets: {a: 'ssm:%d', unused: 'ssm:x'}\nenv: {A: $(secret.a)}", i)))
	}
	got := secrets.Locations
	if len(got) != maxRetired+1 || got[0] != "ssm:63" || slices.Contains(got, "ssm:x") {
		t.Errorf("got %q, want the present secret and the %d before it", got, maxRetired)
	}
}

func TestAFileIsForgottenOnlyOnceItHasOtherContent(t *testing.T) {
	const withSecret = "secrets: {a: 'ssm:a'}\nhost: {files: [{path: /a, content: $(secret.a)}]}"
	secrets := Secrets{}.With(parse(t, withSecret))
	for next, want := range map[string]int{
		withSecret: 1,
		"env: {}":  1,
		strings.Replace(withSecret, "$(secret.a)", "plain", 1): 0,
	} {
		if got := secrets.Overwritten(parse(t, next)).Files; len(got) != want {
			t.Errorf("after %q: got %+v, want %d files", next, got, want)
		}
	}
}
