package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/signing"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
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

// verify refuses a version of the channel that a node would refuse, unless it has merely expired.
// Without a key it refuses one that is signed, which it could only replace with one that is not.
func (s *Signing) verify(url string, found version) error {
	text := signedText(found.text)
	switch {
	case s == nil && signature.Ends(text):
		return fmt.Errorf("%s is signed, so its nodes may take nothing else: give --key", url)
	case s == nil || found.etag == "":
		return nil
	}
	verified, err := s.Policy.Verify(url, text)
	if err == nil {
		err = policy.CheckFor(url, verified.Claims, url)
	}
	if err == nil && verified.Signed.Before(s.newest) {
		err = replayed(url, verified.Signed, s.newest)
	}
	if err != nil {
		return fmt.Errorf("%w\nIf it was signed with an earlier key of yours, give --policy. %s", err, adoptAdvice(url))
	}
	s.newest = verified.Signed
	if s.KeepsLifetime && !verified.Expires.IsZero() {
		s.Lifetime = verified.Expires.Sub(verified.Signed)
	}
	return nil
}

func adoptAdvice(url string) string {
	return "Otherwise download it and read it. If it is right, upload what this prints: " +
		"nodebootctl sign --key KEY --for " + url + " FILE"
}

func replayed(url string, found, newest time.Time) error {
	return fmt.Errorf("%s is older than it has been: signed at %s, against %s",
		url, signature.FormatTime(found), signature.FormatTime(newest))
}

// sign makes each version later than the last, even if this machine's clock is behind that of the last signer.
func (s *Signing) sign(url string, text []byte) ([]byte, error) {
	if s == nil {
		return text, nil
	}
	at := slices.MaxFunc([]time.Time{time.Now(), s.newest.Add(time.Millisecond)}, time.Time.Compare)
	signed, err := s.Sign(url, string(text), s.Claims(at, url))
	return []byte(signed), err
}

// checkNotReplayed refuses a channel of which a node has seen a later version.
// A time in the future is no evidence, since a Status is not signed.
func checkNotReplayed(url string, found version, nodes []node, now time.Time) error {
	signed := signature.Unverified(signedText(found.text)).Signed
	for _, n := range nodes {
		isLater := func(doc bootstrap.Document) bool {
			return doc.Source == url && doc.Signature.Signed.After(signed) && doc.Signature.Signed.Before(now)
		}
		docs := slices.Concat(n.Documents, n.attempted())
		if i := slices.IndexFunc(docs, isLater); i >= 0 && found.etag != "" {
			return fmt.Errorf("%w on %.60s\nFind out who put it back. %s",
				replayed(url, signed, docs[i].Signature.Signed.Time), n.InstanceID, adoptAdvice(url))
		}
	}
	return nil
}

// readToChange returns the channel, once it is known to be what a signer has last left there.
// Statuses that cannot be read do not hold up an undo.
func (r *Rollout) readToChange(ctx context.Context, prefix string) (version, error) {
	found, err := r.Channel.readVerified(ctx)
	if err != nil || r.Channel.Signing == nil || found.etag == "" {
		return found, err
	}
	if prefix == "" && found.record != nil {
		prefix = found.record.Status
	}
	if prefix == "" {
		return found, nil
	}
	nodes, err := r.census(prefix).take(ctx)
	if err != nil {
		r.Note("warning: the nodes may have had a later version of the channel: " + err.Error())
	}
	replay := checkNotReplayed(r.Channel.URL, found, nodes, time.Now())
	if replay == nil {
		return found, nil
	}
	if again, _ := r.Channel.read(ctx); again.etag != found.etag { // a wave has passed meanwhile
		return r.Channel.readVerified(ctx)
	}
	return found, replay
}
