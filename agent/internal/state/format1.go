package state

import (
	"errors"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// The ids of format 1's entries are fixed, so that its journal finds them in a config.json of either format.
const (
	sourcesOfFormat1   = "format-1-sources"
	documentsOfFormat1 = "format-1-documents"
	updatedOfFormat1   = "format-1-updated"
)

// Format1 is what is left to do of a migration. Format 1 knew every step by its fingerprint,
// and only a plan can tell which resource a fingerprint stands for.
type Format1 struct {
	// Updated is the id of the config of the last update, which format 1 used even if that had failed.
	Updated string `json:"updated,omitempty"`
}

type lineOfFormat1 struct {
	Sequence uint64          `json:"sequence"`
	SpentMS  int64           `json:"spent-ms"`
	Run      *runOfFormat1   `json:"run"`
	Steps    []stepOfFormat1 `json:"steps"`
}

type runOfFormat1 struct {
	State      bootstrap.State   `json:"state"`
	Started    bootstrap.Time    `json:"started"`
	Boot       string            `json:"boot"`
	Pretended  int               `json:"pretended"`
	RebootDue  bool              `json:"reboot-due"`
	Configured bool              `json:"configured"`
	Routine    bool              `json:"routine"`
	Tags       map[string]string `json:"tags"`
	Final      *bootstrap.Status `json:"final"`
	Update     struct {
		Attempted string            `json:"attempted"`
		Last      *bootstrap.Update `json:"last"`
		Pending   *bootstrap.Update `json:"pending"`
	} `json:"update"`
}

type stepOfFormat1 struct {
	Fingerprint string         `json:"fingerprint"`
	ID          string         `json:"id"`
	Done        bool           `json:"done"`
	Boot        string         `json:"boot"`
	Starts      int            `json:"starts"`
	Attempts    int            `json:"attempts"`
	Started     bootstrap.Time `json:"started"`
	DurationMS  int64          `json:"duration-ms"`
	Trace       actions.Trace  `json:"trace"`
}

type configsOfFormat1 struct {
	Sources   Sources                   `json:"sources"`
	Documents []config.Document         `json:"documents"`
	Updated   []config.Document         `json:"updated"`
	Trust     map[string][]string       `json:"trust"`
	Remote    map[string]fetch.Document `json:"remote"`
}

type outboxOfFormat1 struct {
	Owed     map[string]bootstrap.Status `json:"owed"`
	Answered map[string]string           `json:"answered"`
}

// readFormat1 converts a state in memory. The files are rewritten with the first change.
func (s *Store) readFormat1(journal []byte) error {
	var run runOfFormat1
	var everReady, joinStarted bool
	_, err := readLines(s.root.Path(layout.Journal), journal, func(next lineOfFormat1) {
		s.Journal.contents.sequence = next.Sequence
		s.Journal.contents.spent = time.Duration(next.SpentMS) * time.Millisecond
		if next.Run != nil {
			run = *next.Run
			everReady = everReady || run.showsReady()
		}
		for _, step := range next.Steps {
			step.convert(s.Journal.contents.steps)
			joinStarted = joinStarted || strings.HasPrefix(step.ID, "join/")
		}
	})
	configsErr := s.readConfigsOfFormat1()
	outbox, _, outboxErr := readFile[outboxOfFormat1](s, layout.Outbox)
	record := run.convert(s.configs)
	record.EverReady = everReady
	record.JoinStarted = joinStarted
	// Format 1 let a ready node load its config again by itself. It stays with the one that it has, if that is valid.
	if saved := s.configs.Find(record.Config); everReady && !record.Loaded && saved != nil {
		_, invalid := config.Merge(saved.Documents, nil)
		record.Loaded = invalid == nil
	}
	s.Journal.contents.record = record
	s.Journal.contents.status = run.Final
	s.Journal.contents.outbox = outbox.convert()
	s.upgrade = s.upgradeFiles
	return errors.Join(err, configsErr, outboxErr)
}

// upgradeFiles can be cut off at any point: until the journal is rewritten, the state still opens as format 1.
func (s *Store) upgradeFiles(rewriteJournal func() error) error {
	if err := s.writeConfigs(s.configs); err != nil {
		return err
	}
	if err := rewriteJournal(); err != nil {
		return err
	}
	return s.disk.Remove(s.root.Path(layout.Outbox))
}

func (s *Store) readConfigsOfFormat1() error {
	old, format, err := readFile[configsOfFormat1](s, layout.SavedConfig)
	if err != nil {
		return err
	}
	if format == Format {
		s.configs, _, err = readFile[Configs](s, layout.SavedConfig)
		return err
	}
	s.configs = s.configs.clone()
	s.configs.Remote = old.Remote
	if len(old.Sources) > 0 {
		s.configs.Sources[sourcesOfFormat1] = old.Sources
	}
	if len(old.Documents) > 0 {
		s.configs.Saved[documentsOfFormat1] = Config{Documents: old.Documents, Trust: old.Trust}
	}
	if len(old.Updated) > 0 {
		s.configs.Saved[updatedOfFormat1] = Config{Documents: old.Updated}
	}
	for _, documents := range [][]config.Document{old.Documents, old.Updated} {
		cfg, _ := config.Merge(documents, nil) // an invalid one may have secrets too
		s.configs.Secrets = s.configs.Secrets.With(cfg)
	}
	return nil
}

// showsReady reports whether this record can only be that of a node that has been ready.
func (r runOfFormat1) showsReady() bool {
	readyBefore := r.Final != nil && r.Final.State == bootstrap.Ready
	updated := r.Update.Attempted != "" || r.Update.Last != nil
	return r.State == bootstrap.Ready || r.Routine || readyBefore || updated
}

func (r runOfFormat1) convert(configs Configs) Record {
	record := Record{
		State:     r.State,
		Started:   r.Started,
		Boot:      r.Boot,
		Pretended: r.Pretended,
		RebootDue: r.RebootDue,
		Loaded:    r.Configured,
		Complete:  r.State == bootstrap.Ready || r.Routine,
		Tags:      r.Tags,
		Update:    Update{Attempted: r.Update.Attempted, Last: r.Update.Last},
		Format1:   &Format1{},
	}
	last := r.Update.Last
	record.Busy = r.State == bootstrap.Running || last != nil && last.State == bootstrap.UpdateRunning
	if pending := r.Update.Pending; pending != nil && pending.State == bootstrap.UpdateWaiting {
		record.Update.Waiting = pending
	} else {
		record.Update.Rejected = pending
	}
	if _, saved := configs.Sources[sourcesOfFormat1]; saved {
		record.Sources = sourcesOfFormat1
	}
	if _, saved := configs.Saved[documentsOfFormat1]; saved {
		record.Config = documentsOfFormat1
	}
	if _, saved := configs.Saved[updatedOfFormat1]; saved {
		record.Format1.Updated = updatedOfFormat1
	}
	if last != nil && last.State == bootstrap.UpdateDone {
		record.Applied = record.Format1.Updated
	}
	return record
}

// convert puts the step among the others. A finished one is final, and is kept for good.
func (s stepOfFormat1) convert(steps Steps) {
	if s == (stepOfFormat1{Fingerprint: s.Fingerprint}) {
		delete(steps, s.Fingerprint)
		return
	}
	steps[s.Fingerprint] = Step{
		Key:        s.Fingerprint,
		Once:       !strings.HasPrefix(s.ID, "postupdate/"),
		ID:         s.ID,
		Boot:       s.Boot,
		Done:       s.Done,
		Starts:     s.Starts,
		Attempts:   s.Attempts,
		Started:    s.Started,
		DurationMS: s.DurationMS,
		Trace:      s.Trace,
	}
}

func (o outboxOfFormat1) convert() Outbox {
	outbox := Outbox{Queued: map[string]Report{}, Answered: o.Answered}
	for key, status := range o.Owed {
		outbox.Queued[key] = Report{Status: &status}
	}
	return outbox
}
