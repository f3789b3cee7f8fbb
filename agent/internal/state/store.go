package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// Store is the state directory. Until AllowWrites, all changes stay in memory.
type Store struct {
	Journal *Journal

	disk     disk.FS
	root     layout.Root
	instance string
	configs  Configs
	// size and upgrade are for the journalFile.
	size    int64
	upgrade func(rewrite func() error) error
	// linesRead counts the journal's lines after its header.
	linesRead int
}

// New returns the empty state of an instance.
func New(files disk.FS, root layout.Root, instance string) *Store {
	return &Store{Journal: newJournal(), disk: files, root: root, instance: instance}
}

// Open reads the state of whichever instance wrote it, in any format so far, and changes nothing.
// The Store is never nil. With an error it holds what could be read, and must not be written.
func Open(files disk.FS, root layout.Root) (*Store, error) {
	path := root.Path(layout.Journal)
	data, err := files.Read(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
		return New(files, root, ""), nil
	}
	if err != nil {
		return New(files, root, ""), err
	}
	var first header
	firstLine, _, _ := bytes.Cut(data, []byte("\n"))
	_ = json.Unmarshal(firstLine, &first) // check knows an empty header
	s := New(files, root, first.Instance)
	if err := first.check(path); err != nil {
		return s, err
	}
	if first.Format == 1 {
		return s, s.readFormat1(data)
	}
	return s, s.read(data)
}

func (s *Store) read(journal []byte) (err error) {
	s.size, err = readLines(s.root.Path(layout.Journal), journal, func(next line) {
		s.linesRead++
		s.Journal.contents.sequence = next.Sequence
		s.Journal.contents.spent = time.Duration(next.SpentMS) * time.Millisecond
		s.Journal.contents.apply(next.Change)
	})
	if err != nil {
		return err
	}
	s.configs, _, err = readFile[Configs](s, layout.SavedConfig)
	return err
}

type fileContent interface {
	Configs | configsOfFormat1 | outboxOfFormat1
}

// envelope is a file of the state that is replaced as a whole.
type envelope[T fileContent] struct {
	header
	Data T `json:"data"`
}

// readFile returns a file's content and format. Both are zero where it is missing or another instance's.
func readFile[T fileContent](s *Store, name string) (content T, format int, err error) {
	path := s.root.Path(name)
	text, err := s.disk.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return content, 0, nil
	}
	if err != nil {
		return content, 0, err
	}
	var stored envelope[T]
	damage := json.Unmarshal(text, &stored)
	if stored.Instance != "" && stored.Instance != s.instance {
		return content, 0, nil
	}
	if err := stored.check(path); err != nil {
		return content, 0, err
	}
	if damage != nil {
		return content, 0, bootstrap.Failf(bootstrap.StateUnusable, "%s is damaged: %w", path, damage)
	}
	return stored.Data, stored.Format, nil
}

// Failure gives a reason to an error of nodeboot's own directories. It returns nil for nil.
func Failure(err error) error {
	if err == nil {
		return nil
	}
	return bootstrap.AsFailure(err, bootstrap.StateUnusable)
}

// Instance returns the instance that the state belongs to, or "" where there is no state.
func (s *Store) Instance() string { return s.instance }

// AllowWrites has all later changes written. Only the holder of the lock may call it.
func (s *Store) AllowWrites() {
	s.Journal.file = &journalFile{
		disk:    s.disk,
		path:    s.root.Path(layout.Journal),
		header:  header{Format, s.instance},
		size:    s.size,
		upgrade: s.upgrade,
	}
	if s.linesRead > linesOfRewrite {
		// The last process did not close the journal. A power cut must not take back what this one acts on.
		s.Journal.file.syncExisting()
	}
}

// Configs returns a copy of the saved configs.
func (s *Store) Configs() Configs {
	s.Journal.mu.Lock()
	defer s.Journal.mu.Unlock()
	return s.configs.clone()
}

// Sources returns the sources that the node remembers.
func (s *Store) Sources() Sources {
	s.Journal.mu.Lock()
	defer s.Journal.mu.Unlock()
	return s.configs.Sources[s.Journal.contents.record.Sources]
}

// SaveConfigs replaces the saved configs, durably. It must come before the line that names a new one.
// It drops those that neither the present record nor next names.
func (s *Store) SaveConfigs(configs Configs, next Record) error {
	s.Journal.mu.Lock()
	defer s.Journal.mu.Unlock()
	configs = configs.keep(s.Journal.contents.record, next)
	if bytes.Equal(s.encodeConfigs(configs), s.encodeConfigs(s.configs)) {
		return nil
	}
	var err error
	if s.Journal.file != nil {
		err = s.Journal.file.open(&s.Journal.contents)
	}
	if s.Journal.file != nil && err == nil {
		err = s.writeConfigs(configs)
	}
	s.configs = configs
	return err
}

func (s *Store) encodeConfigs(configs Configs) []byte {
	return encode(envelope[Configs]{header{Format, s.instance}, configs})
}

func (s *Store) writeConfigs(configs Configs) error {
	return s.disk.WriteSync(s.root.Path(layout.SavedConfig), s.encodeConfigs(configs), 0o600)
}

// Unsynced returns the steps that finished on a boot and are not final yet.
func (s *Store) Unsynced(boot string) []Step {
	var steps []Step
	for _, step := range s.Journal.Steps() {
		if step.Unsynced && step.Boot == boot {
			steps = append(steps, step)
		}
	}
	return steps
}

// SyncSteps syncs the local filesystems, and then makes final the steps that had finished on this boot before that.
func (s *Store) SyncSteps(boot string) error {
	if s.Journal.file == nil {
		return nil
	}
	steps := s.Unsynced(boot)
	s.Journal.file.syncingAll.Add(1)
	err := s.disk.SyncAll()
	s.Journal.file.syncingAll.Add(-1)
	if err != nil && !errors.Is(err, disk.ErrOtherDisk) {
		return err
	}
	return errors.Join(err, s.Journal.markSynced(steps))
}

// Close makes all changes durable, and leaves the state no larger than it must be. Later changes are refused.
func (s *Store) Close() error {
	s.Journal.mu.Lock()
	defer s.Journal.mu.Unlock()
	if s.Journal.file == nil || s.Journal.file.file == nil {
		return nil
	}
	defer s.Journal.file.file.Close()
	if err := s.Journal.file.rewrite(&s.Journal.contents); err != nil {
		return errors.Join(err, s.Journal.file.file.Sync()) // a full disk has room for that
	}
	kept := s.configs.keep(s.Journal.contents.record)
	if len(kept.Saved)+len(kept.Sources) == len(s.configs.Saved)+len(s.configs.Sources) {
		return nil
	}
	return s.writeConfigs(kept)
}

// Discard removes the state and the logs, as those of another instance.
func (s *Store) Discard() error {
	// The journal goes last: while it is there, a crash leads back here.
	for _, path := range []string{
		layout.StatusFile, layout.ErrorFile, layout.EventsFile, layout.StepLogs, layout.FailedUpdateLog,
		layout.SavedConfig, layout.Outbox, layout.Kubeconfig, layout.Downloads, layout.Preterminate,
		layout.Ledger, layout.Backups, layout.BackupsInMemory,
		layout.WorkDir, layout.WorkLink, layout.Journal,
	} {
		if err := s.disk.Remove(s.root.Path(path)); err != nil {
			return err
		}
	}
	return nil
}
