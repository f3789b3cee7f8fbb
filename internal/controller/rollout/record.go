// Package rollout gives a fleet a new config in waves, and takes it back when nodes fail.
//
// It has no state of its own. All is in the channel, the one document that nodes include, which only
// conditional writes change. What the nodes make of it is in their Statuses.
package rollout

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

// allCohorts is the whole fleet. A cohort is one percent of it.
const allCohorts = 100

// State is how far a rollout has come.
type State string

// The states of a rollout.
const (
	Running State = "running"
	Done    State = "done"
	Stopped State = "stopped" // by too many failures
	Undone  State = "undone"  // by a person
)

// Pinned is a config that is stored under its SHA-256.
type Pinned struct {
	URL    string `json:"url"`
	SHA256 string `json:"sha256"`
}

// Digest is how a Status names the document.
func (p Pinned) Digest() string { return "sha256:" + p.SHA256 }

// Settings are the flags of a rollout.
type Settings struct {
	// Status is the prefix of the nodes' Statuses.
	Status string `json:"status"`
	// Waves are the numbers of cohorts that have the new config after each. They grow, and end with 100.
	Waves     []int         `json:"waves"`
	MaxFailed int           `json:"max-failed"`
	Soak      time.Duration `json:"soak-ns"`
}

// Record is the last rollout of a channel.
type Record struct {
	State State  `json:"state"`
	New   Pinned `json:"new"`
	// Old is zero for the first config of a channel.
	Old Pinned `json:"old,omitzero"`
	Settings
	Started bootstrap.Time `json:"started"`
	// The present wave is the cohorts from Passed up to Exposed, which it has had since WaveStarted.
	Passed      int            `json:"cohorts-passed"`
	Exposed     int            `json:"cohorts-exposed"`
	WaveStarted bootstrap.Time `json:"wave-started"`
	// Excused, if set, is the URL of the list of nodes that had failed before.
	Excused string `json:"excused,omitempty"`
	// NeedsNewNode names the sections of the config that have a change which no update takes.
	NeedsNewNode []string `json:"needs-new-node,omitempty"`
	// Why says what has stopped it.
	Why string `json:"why,omitempty"`
}

// InForce returns the config of a channel whose rollout has ended.
func (r Record) InForce() Pinned {
	if r.State == Done {
		return r.New
	}
	return r.Old
}

func (r Record) isSameRollout(other Record) bool {
	return r.New == other.New && r.Started.Equal(other.Started.Time)
}

// widened returns the record with the next wave begun.
func (r Record) widened(now bootstrap.Time) Record {
	r.Passed = r.Exposed
	r.WaveStarted = now
	for _, wave := range r.Waves {
		if wave > r.Passed {
			r.Exposed = wave
			break
		}
	}
	return r
}

const (
	writtenBy    = "# Written by nodebootctl rollout.\n"
	recordPrefix = "# nodeboot-rollout: "
)

// document returns the text of the channel.
func (r Record) document() []byte {
	record, _ := json.Marshal(r) // strings and numbers always encode
	text := fmt.Appendf(nil, "%s%s%s\n", writtenBy, recordPrefix, record)
	text = fmt.Appendf(text, "apiVersion: %s\ninclude:\n", config.APIVersion)
	include := func(p Pinned, when string) {
		text = fmt.Appendf(text, "  - {source: %s, sha256: %q%s}\n", strconv.Quote(p.URL), p.SHA256, when)
	}
	cohorts := func(from, upTo int) string { return fmt.Sprintf(`, when: {instance.cohort: "%d-%d"}`, from, upTo-1) }
	switch {
	case r.State != Running:
		include(r.InForce(), "")
	case r.Exposed == allCohorts:
		include(r.New, "")
	default:
		include(r.New, cohorts(0, r.Exposed))
		include(r.Old, cohorts(r.Exposed, allCohorts))
	}
	return text
}

// recordIn returns nil for a document that a person has written or edited.
func recordIn(document []byte) *Record {
	document = []byte(signature.Strip(string(document)))
	_, rest, _ := bytes.Cut(document, []byte("\n"+recordPrefix))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	var record Record
	if json.Unmarshal(line, &record) != nil {
		return nil
	}
	// A later release may add fields to the record, so only what follows it is compared.
	body := func(text []byte) []byte {
		_, after, _ := bytes.Cut(text, []byte("\napiVersion: "))
		return after
	}
	if !bytes.Equal(body(document), body(record.document())) {
		return nil
	}
	return &record
}

// WithoutRecord returns a channel as a config that a person has written.
func WithoutRecord(document string) string {
	var kept strings.Builder
	for line := range strings.Lines(document) {
		if line != writtenBy && !strings.HasPrefix(line, recordPrefix) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// IsChannel reports whether a rollout has written a document.
func IsChannel(document []byte) bool { return recordIn(document) != nil }

func sumOf(text []byte) string { return fmt.Sprintf("%x", sha256.Sum256(text)) }
