package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/signing"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// This file keeps a rollout from signing what somebody without a key has put into the channel.

// Signing is how a rollout signs its channel.
type Signing struct {
	signing.Signer
	// KeepsLifetime takes the Lifetime from the channel that is found.
	KeepsLifetime bool
	// Policy has the keys that may have signed that channel, and the sources that a config may have.
	Policy policy.Policy

	// newest is when the newest version was signed that this process has seen.
	newest time.Time
}

// signedText returns a channel as a node verifies it.
func signedText(data []byte) string {
	parts, _ := userdata.Parts("", data)
	if len(parts) != 1 {
		return "" // which is not signed
	}
	return parts[0].Text
}

// readVerified is read for a caller that may write the next version. Of a signed channel it returns only
// the text that the signature covers. Without a key it refuses one, which it could only replace with one unsigned.
func (c Channel) readVerified(ctx context.Context) (version, error) {
	found, err := c.read(ctx)
	switch {
	case err != nil || found.etag == "":
		return found, err
	case c.Signing == nil && signature.Ends(signedText(found.text)):
		return version{}, fmt.Errorf("%s is signed, so its nodes may take nothing else: give --key", c.URL)
	case c.Signing == nil:
		return found, nil
	}
	verified, err := c.Signing.verify(c.URL, signedText(found.text))
	if err != nil {
		return version{}, fmt.Errorf("%w\n%s", err, adoptAdvice(c.URL))
	}
	body := []byte(verified.Body)
	return version{text: body, etag: found.etag, record: recordIn(body), signed: verified.Signed}, nil
}

// verify is stricter than a node, since what it takes will get a new signature.
func (s *Signing) verify(url, text string) (signature.Verified, error) {
	verified, err := s.Policy.Verify(policy.Input{Name: url}, text)
	_, isUnknown := errors.AsType[signature.UnknownKeyError](err)
	switch {
	case isUnknown:
		return verified, fmt.Errorf("%w: if that is an earlier key of yours, give --policy", err)
	case err != nil:
		return verified, err
	case verified.For != url:
		return verified, fmt.Errorf("%s is not signed --for its URL", url)
	case verified.Signed.Before(s.newest):
		return verified, replayed(url, verified.Signed, s.newest)
	}
	var asNewNode policy.History
	if err := asNewNode.CheckAge(policy.Input{Name: url}, verified, time.Now()); err != nil {
		return verified, err
	}
	s.newest = verified.Signed
	if s.KeepsLifetime && !verified.Expires.IsZero() {
		s.Lifetime = verified.Expires.Sub(verified.Signed)
	}
	return verified, nil
}

func adoptAdvice(url string) string {
	return "To go on from it, download it and read it. If it is right, upload what this prints: " +
		"nodebootctl sign --key KEY --for " + url + " FILE"
}

func replayed(url string, found, newest time.Time) error {
	return fmt.Errorf("%s is older than it has been: signed at %s, against %s",
		url, signature.FormatTime(found), signature.FormatTime(newest))
}

// sign makes each version later than the last, even if this machine's clock is behind that of the last signer.
func (s *Signing) sign(url string, text []byte) ([]byte, error) {
	at := slices.MaxFunc([]time.Time{time.Now(), s.newest.Add(time.Millisecond)}, time.Time.Compare)
	signed, err := s.Sign(url, string(text), s.Claims(at, url))
	return []byte(signed), err
}

// checkNotReplayed refuses a channel of which a node has seen a later version.
// A time in the future is no evidence, since a Status is not signed.
func checkNotReplayed(url string, found version, nodes []node, now time.Time) error {
	for _, n := range nodes {
		isLater := func(doc bootstrap.Document) bool {
			return doc.Source == url && doc.Signature.Signed.After(found.signed) && doc.Signature.Signed.Before(now)
		}
		docs := slices.Concat(n.Documents, n.attempted())
		if i := slices.IndexFunc(docs, isLater); i >= 0 {
			return fmt.Errorf("%w on %.60s\nFind out who put it back. %s",
				replayed(url, found.signed, docs[i].Signature.Signed.Time), n.InstanceID, adoptAdvice(url))
		}
	}
	return nil
}

// checkWithNodes returns the channel, once the Statuses show no later version of it than a signer has left there.
// Statuses that cannot be read do not hold up an undo.
func (r *Rollout) checkWithNodes(ctx context.Context, found version, nodes *census) (version, error) {
	if r.Channel.Signing == nil || found.etag == "" {
		return found, nil
	}
	r.Note(fmt.Sprintf("%s was last signed %s", r.Channel.URL, printable.Time(found.signed)))
	all, err := nodes.take(ctx)
	if err != nil {
		r.Note("warning: the nodes may have had a later version of the channel: " + err.Error())
	}
	if checkNotReplayed(r.Channel.URL, found, all, time.Now()) == nil {
		return found, nil
	}
	again, err := r.Channel.readVerified(ctx) // a wave may have passed meanwhile
	if err != nil {
		return again, err
	}
	return again, checkNotReplayed(r.Channel.URL, again, all, time.Now())
}

// readToUndo returns a channel that has had a rollout.
func (r *Rollout) readToUndo(ctx context.Context) (version, error) {
	found, err := r.Channel.readVerified(ctx)
	if err != nil {
		return found, err
	}
	if found.record != nil {
		found, err = r.checkWithNodes(ctx, found, r.census(found.record.Status))
	}
	if err != nil {
		return found, err
	}
	return found, r.Channel.checkHasRollout(found)
}
