package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/testing/keys"
)

const (
	signedStartLine = startLine + " --key release"
	signedUndoLine  = "rollout undo " + channel + " --key release"
)

// withSignedChannel has a channel whose signature lasts 30 days, and one node that passes each rollout.
func withSignedChannel(t *testing.T) fixture {
	a := withKey(t)
	a.write("next.yaml", oldConfig)
	a.exits(0, signedStartLine+" --expires 30d", "at once")
	a.report(follower(oldConfig))
	a.write("next.yaml", newConfig)
	updated := follower(newConfig)
	updated.Update = &bootstrap.Update{State: bootstrap.UpdateDone, Documents: updated.Documents}
	onWrite(a, func() { a.report(updated) })
	return a
}

func channelText(a fixture) string { return string(a.Get("live.yaml")) }

func TestEachVersionOfAChannelIsSignedForItsURLAndLaterThanTheLast(t *testing.T) {
	a := withSignedChannel(t)
	// The last signer's clock was ahead.
	last := signature.Claims{Signed: time.Now().Add(time.Hour), Expires: time.Now().Add(3 * time.Hour), For: channel}
	a.Put("live.yaml", []byte(releaseKey.SignWith(channelText(a), last)))
	last = verified(t, channelText(a)).Claims
	for _, line := range []string{signedStartLine, signedStartLine, signedUndoLine} {
		a.exits(0, line)
		got := verified(t, channelText(a)).Claims
		hasSameLifetime := got.Expires.Sub(got.Signed) == last.Expires.Sub(last.Signed)
		if got.For != channel || !got.Signed.After(last.Signed) || !hasSameLifetime {
			t.Errorf("%s: got %+v after %+v, want a later signature for the channel, with the same lifetime", line, got, last)
		}
		last = got
	}
	contains(t, a.exits(0, "rollout status "+channel+" --json"), `"state": "undone"`)
	contains(t, a.exits(0, "rollout status "+channel), "Expiry   the channel expires")
	a.write("next.yaml", oldConfig)
	a.exits(0, signedStartLine+" --expires never", "signed again")
	if got := verified(t, channelText(a)).Expires; !got.IsZero() {
		t.Errorf("it expires at %v, want never", got)
	}
}

func TestARolloutSignsNothingThatAnotherHasPutIntoTheChannel(t *testing.T) {
	t.Parallel()
	for words, forge := range map[string]func(text string) string{
		"is not signed": signature.Strip,
		"has changed":   func(text string) string { return strings.Replace(text, `"old":{"url":"`, `"old":{"url":"x`, 1) },
		"unknown key":   keys.New("stranger").Sign,
		"--for its URL": releaseKey.Sign,
		"is not signed --for": func(text string) string {
			return releaseKey.SignWith(text, signature.Claims{Signed: time.Now(), For: "s3://boot/test.yaml"})
		},
		"has expired": func(text string) string {
			return releaseKey.SignWith(text, signature.Claims{Signed: time.Now(), Expires: time.Now(), For: channel})
		},
	} {
		t.Run(words, func(t *testing.T) {
			a := withSignedChannel(t)
			a.exits(0, signedStartLine)
			forged := forge(channelText(a))
			a.Put("live.yaml", []byte(forged))
			a.exits(1, signedUndoLine, words, "nodebootctl sign --key KEY --for "+channel)
			a.exits(1, signedStartLine, words)
			if got := channelText(a); got != forged {
				t.Errorf("the channel is %q, want it as it was", got)
			}
		})
	}
}

func TestARolloutGoesOnlyByTheTextThatIsSigned(t *testing.T) {
	a := withSignedChannel(t)
	a.exits(0, signedStartLine)
	sumOf := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	const evil = header + "env: {V: evil}"
	a.Put("live.yaml.d/"+sumOf(evil)+".yaml", []byte(evil))
	// A node reads the gzip, and ignores what follows it.
	var forged bytes.Buffer
	w := gzip.NewWriter(&forged)
	_, _ = w.Write(a.Get("live.yaml"))
	_ = w.Close()
	forged.WriteString("\n" + strings.ReplaceAll(signature.Strip(channelText(a)), sumOf(oldConfig), sumOf(evil)))
	a.Put("live.yaml", forged.Bytes())
	a.exits(0, signedUndoLine)
	if got := verified(t, channelText(a)).Body; strings.Contains(got, sumOf(evil)) {
		t.Errorf("the channel has the forged config:\n%s", got)
	}
}

func TestARolloutRefusesAChannelOfWhichANodeHasALaterVersion(t *testing.T) {
	a := withSignedChannel(t)
	a.exits(0, signedStartLine)
	status := follower(newConfig)
	status.Documents[1].Signature = bootstrap.Signature{Key: "a", Signed: bootstrap.Now()}
	status.Documents[1].Signature.Signed.Time = verified(t, channelText(a)).Signed.Add(time.Millisecond)
	a.report(status)
	a.exits(1, signedUndoLine, "is older than it has been", "on i-0")
	status.Documents[1].Signature.Signed.Time = time.Now().Add(time.Hour)
	a.report(status)
	a.exits(0, signedUndoLine)
}

func TestARolloutStopsIfAnEarlierWaveIsPutBack(t *testing.T) {
	a := withSignedChannel(t)
	first := a.Get("live.yaml")
	readsSinceWrite := -1
	a.Hook("/boot/live.yaml", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut || readsSinceWrite >= 0 {
			readsSinceWrite++
		}
		if readsSinceWrite == 2 {
			a.Put("live.yaml", first)
		}
		next.ServeHTTP(w, r)
	})
	a.exits(1, signedStartLine, "is older than it has been")
}

func TestASignedChannelIsNotWrittenWithoutAKey(t *testing.T) {
	a := withSignedChannel(t)
	a.exits(1, startLine, "give --key")
	a.exits(1, "rollout undo "+channel, "give --key")
	a.exits(2, startLine+" --policy policy.yaml", "--policy needs a key")
	verified(t, channelText(a))
}

func TestAChannelWithoutASignatureIsAdoptedByHand(t *testing.T) {
	a := withKey(t)
	a.write("next.yaml", oldConfig)
	a.exits(0, startLine)
	a.exits(1, signedStartLine, "is not signed")
	a.write("live.yaml", channelText(a))
	adopt := strings.TrimSpace(strings.ReplaceAll(recipe(t, "To begin with a channel"), "acme-boot", "boot"))
	a.Put("live.yaml", []byte(a.exits(0, strings.TrimPrefix(adopt, "nodebootctl "), "can no longer be undone")))
	a.exits(1, signedUndoLine, "has no rollout")
	a.report(follower(oldConfig))
	a.write("next.yaml", newConfig)
	onWrite(a, func() { a.report(follower(newConfig)) })
	a.exits(0, signedStartLine)
	a.write("live.yaml", channelText(a))
	contains(t, a.exits(0, "sign --key release live.yaml"), "# nodeboot-rollout: ")
}

func TestAChannelChangesItsKeyUnderAPolicyWithBoth(t *testing.T) {
	a := withSignedChannel(t)
	next := keys.New("next")
	a.write("next", next.File)
	a.write("policy.yaml", a.exits(0, "policy --key release"))
	a.exits(1, startLine+" --key next", "unknown key", "give --policy")
	a.exits(1, startLine+" --key next --policy policy.yaml", "is not among the signers")
	a.write("policy.yaml", a.exits(0, "policy --key release --key next --source s3://boot"))
	a.exits(0, startLine+" --key next --policy policy.yaml")
	if _, err := signature.Verify(channelText(a), []signature.Signer{next.Signer}); err != nil {
		t.Errorf("the channel %v", err)
	}
	a.write("next.yaml", header+"network: {trust: [{source: 's3://other/a', sha256: "+strings.Repeat("a", 64)+"}]}")
	a.exits(1, startLine+" --key next --policy policy.yaml", "outside the sources")
	a.exits(1, "rollout undo s3://other/live.yaml --key next --policy policy.yaml", "must be within the sources")
}
