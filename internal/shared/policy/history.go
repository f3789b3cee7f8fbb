package policy

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

// This file decides whether a signed text is recent enough. It is told the time.

// Seen is a signed text that a node has taken.
type Seen struct {
	Signed bootstrap.Time `json:"signed"`
	// SHA256 is that of the body and the claims.
	SHA256 string `json:"sha256"`
}

// SeenOf returns what is remembered of a text.
func SeenOf(v signature.Verified) Seen {
	body := strings.TrimLeft(v.Body, "\n") // anybody may put blank lines above it
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %q %s", v.Signed.UnixMilli(), v.Expires.UnixMilli(), v.For, body))
	return Seen{Signed: bootstrap.Time{Time: v.Signed}, SHA256: fmt.Sprintf("%x", sum)}
}

// Equal reports whether both are the same text.
func (s Seen) Equal(other Seen) bool { return s.SHA256 == other.SHA256 }

// History holds the signed texts that a source had when it was last taken. User data may have several.
type History []Seen

// Equal reports whether both hold the same texts.
func (h History) Equal(other History) bool { return slices.EqualFunc(h, other, Seen.Equal) }

func (h History) lacks(seen Seen) bool { return !slices.ContainsFunc(h, seen.Equal) }

func (h History) newest() (newest time.Time) {
	for _, seen := range h {
		if seen.Signed.After(newest) {
			newest = seen.Signed.Time
		}
	}
	return newest
}

// maxAhead keeps one signature from a wrong clock from making all later ones look old.
const maxAhead = 24 * time.Hour

// CheckAge refuses a text that is new to the node, and has expired, is from the future, or is older than what it has.
func (h History) CheckAge(in Input, v signature.Verified, now time.Time) error {
	switch {
	case !h.lacks(SeenOf(v)):
		return nil
	case v.HasExpired(now):
		return refusal("%s has expired at %s", in.Name, signature.FormatTime(v.Expires)).
			WithHint("Check this machine's clock. If that is right, sign it again: " + in.signCommand() + " --expires DURATION")
	case v.Signed.Sub(now) > maxAhead:
		return refusal("%s is dated in the future, at %s", in.Name, signature.FormatTime(v.Signed)).
			WithHint("Check this machine's clock, and the signer's. Then sign it again: " + in.signCommand())
	case v.Signed.Before(h.newest()):
		return older(in, v.Signed, h.newest())
	}
	return nil
}

// CheckNext refuses what a source holds now, if it is older as a whole, or its texts have only been taken out or moved.
func (h History) CheckNext(in Input, next History) error {
	switch {
	case len(h) > 0 && len(next) == 0:
		return refusal("%s has had a signed document, and has none now", in.Name).
			WithHint("To take its keys away, put a document with only apiVersion there, and sign that: " + in.signCommand())
	case !slices.ContainsFunc(next, h.lacks) && !next.Equal(h):
		return refusal("%s has lost one of its signed documents, or has them in another order", in.Name).
			WithHint("Find out who changed it. If the change was intended, sign it again: " + in.signCommand())
	case next.newest().Before(h.newest()):
		return older(in, next.newest(), h.newest())
	}
	return nil
}

func older(in Input, signed, newest time.Time) error {
	return refusal("%s is older than the one that this node has from there: signed at %s, against %s",
		in.Name, signature.FormatTime(signed), signature.FormatTime(newest)).
		WithHint("Find out who put it back. To go back to it, sign it again: " + in.signCommand())
}
