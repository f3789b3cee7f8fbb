package policy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

// This file decides whether a signed document counts. It does no I/O, and has no clock.

const signCommand = "nodebootctl sign --key KEY CONFIG"

// Verify checks who has signed a text, and that it is whole. name is for the refusal.
func (p Policy) Verify(name, text string) (signature.Verified, error) {
	verified, err := signature.Verify(text, p.Signers)
	if err == nil {
		return verified, nil
	}
	hint := "Find out who changed it. If the change was intended, sign it again: " + signCommand
	if _, isUnknown := errors.AsType[signature.UnknownKeyError](err); isUnknown {
		hint = fmt.Sprintf("The policy has %s. Sign it with one of those: %s", p.DescribeSigners(), signCommand)
	}
	if errors.Is(err, signature.ErrUnsigned) {
		hint = "If it is yours, sign it: " + signCommand
	}
	return verified, refusal("%s %w", name, err).WithHint(hint)
}

// DescribeSigners lists the keys by fingerprint and name.
func (p Policy) DescribeSigners() string {
	var all []string
	for _, signer := range p.Signers {
		all = append(all, bootstrap.Signature{Key: signer.Fingerprint(), Name: signer.Name}.Signer())
	}
	return strings.Join(all, ", ")
}

// UserData is what a signature is for, where its document is to count only as user data.
const UserData = "user-data"

// CheckFor refuses a document that was signed for another source.
func CheckFor(name string, claims signature.Claims, source string) error {
	if claims.IsFor(source) {
		return nil
	}
	return refusal("%s is signed for another source, %s", name, redact.URL(claims.For)).
		WithHint("If it belongs here, sign it again: " + signCommand + " --for " + signature.Place(source))
}

// Seen is a signed text that a node has taken.
type Seen struct {
	Signed bootstrap.Time `json:"signed"`
	// SHA256 is that of the body and the claims.
	SHA256 string `json:"sha256"`
}

// SeenOf returns what is remembered of a text.
func SeenOf(v signature.Verified) Seen {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %q %s", v.Signed.UnixMilli(), v.Expires.UnixMilli(), v.For, v.Body))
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

// CheckAge refuses a text that is new to the node, and has expired or is older than what it has.
func (h History) CheckAge(name string, v signature.Verified, now time.Time) error {
	switch {
	case !h.lacks(SeenOf(v)):
		return nil
	case v.HasExpired(now):
		return refusal("%s has expired at %s", name, signature.FormatTime(v.Expires)).
			WithHint("Check this machine's clock. If that is right, sign it again: " + signCommand + " --expires DURATION")
	case v.Signed.Before(h.newest()):
		return h.older(name, v.Signed)
	}
	return nil
}

// CheckNext refuses what a source holds now, if its texts have been taken out or moved, and none is new.
func (h History) CheckNext(name string, next History) error {
	switch {
	case len(h) > 0 && len(next) == 0:
		return refusal("%s has had a signed document, and has none now", name).
			WithHint("To take its keys away, put a document with only apiVersion there, and sign that: " + signCommand)
	case next.newest().Before(h.newest()):
		return h.older(name, next.newest())
	case !slices.ContainsFunc(next, h.lacks) && !next.Equal(h):
		return refusal("%s has lost one of its signed documents, or has them in another order", name).
			WithHint("Find out who changed it. If the change was intended, sign one of them again: " + signCommand)
	}
	return nil
}

func (h History) older(name string, signed time.Time) error {
	return refusal("%s is older than the one that this node has from there: signed at %s, against %s",
		name, signature.FormatTime(signed), signature.FormatTime(h.newest())).
		WithHint("Find out who put it back. To go back to it, sign it again: " + signCommand)
}
