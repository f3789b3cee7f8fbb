package loader

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

// This file decides, for reading.read, which text may be parsed.

// verifier holds one reading to the policy.
type verifier struct {
	policy policy.Policy
	root   layout.Root
	// before is what each source has had, and after what this reading has found there, by historyKey.
	before map[string]policy.History
	after  map[string]policy.History
	// grounds says why each document counts.
	grounds map[documentKey]ground
	// inputs are the bytes from outside the image that have counted, by their SHA-256.
	inputs map[string][]byte
}

// documentKey tells documents apart by the SHA-256 of their input, and their own text.
type documentKey struct{ input, text string }

type ground struct {
	trust     bootstrap.Trust
	signature bootstrap.Signature
}

func newVerifier(p policy.Policy, root layout.Root, before map[string]policy.History) *verifier {
	return &verifier{
		policy:  p,
		root:    root,
		before:  before,
		after:   map[string]policy.History{},
		grounds: map[documentKey]ground{},
		inputs:  map[string][]byte{},
	}
}

// split returns the documents of an input. If the policy refuses any of them, it returns none.
func (v *verifier) split(in input, data []byte) (config.Content, error) {
	if !v.policy.NeedsSignatures() {
		docs, others, invalid := config.Split(in.name, in.location, data)
		return config.Content{Documents: docs, Others: others, Invalid: invalid}, nil
	}
	trust := v.trustFor(in)
	signed := map[string]signature.Verified{}
	var history policy.History
	content, err := config.SplitVerified(in.name, in.location, data, func(part config.Part) (string, error) {
		switch {
		case trust != bootstrap.Signed:
			return part.Text, nil
		case !part.SeemsOurs && !signature.Ends(part.Text):
			return "", nil
		}
		verified, err := v.verify(in, part)
		signed[part.Name] = verified
		history = append(history, policy.SeenOf(verified))
		return verified.Body, err
	})
	if err == nil && trust == bootstrap.Signed && len(signed) == 0 && mustHoldOurs(in, data) {
		_, err = v.policy.Verify(in.named(in.name), "") // whatever it holds instead
	}
	if err == nil {
		err = policy.CheckPins(content.Sources)
	}
	if err != nil {
		return config.Content{}, err
	}
	v.accept(in, data, content.Documents, signed)
	v.remember(in, history)
	return content, nil
}

// mustHoldOurs reports whether an input was named as a config. User data in a file may be an #include list.
func mustHoldOurs(in input, data []byte) bool {
	isList := in.mayBeUserData && len(includedURLs(in.name, data)) > 0
	return in.from == fromSource && !isList
}

// trustFor returns the ground that an input must have.
func (v *verifier) trustFor(in input) bootstrap.Trust {
	switch {
	case in.from == fromConfigDir, in.from == fromSource && v.isInImage(in.location):
		return bootstrap.InImage
	case in.isPinned:
		return bootstrap.Pinned
	}
	return bootstrap.Signed
}

// isInImage takes only a clean path, since .. after a link may lead anywhere.
func (v *verifier) isInImage(location config.Text) bool {
	path := string(location)
	isBeneath := strings.HasPrefix(path, layout.ImageDir+"/") || strings.HasPrefix(path, v.root.Path(layout.ImageDir)+"/")
	return isBeneath && path == filepath.Clean(path) && !location.HasSecret()
}

// verify checks a part's signature, and for a part that has just been fetched also its claims.
func (v *verifier) verify(in input, part config.Part) (signature.Verified, error) {
	named := in.named(part.Name)
	verified, err := v.verifyBelowTop(named, part.Text)
	if err != nil || in.from == fromState {
		return verified, err
	}
	isForHere := in.isDraft || in.mayBeUserData && verified.For == policy.UserData
	if err := policy.CheckFor(named, verified.Claims); err != nil && !isForHere {
		return verified, err
	}
	had := v.before[historyKey(in.source)]
	if len(had) == 0 && in.from == fromIncludeList {
		had = v.before[historyKey(in.list)] // or another URL would make an old document new
	}
	return verified, had.CheckAge(named, verified, time.Now())
}

// verifyBelowTop allows for lines that were put above a signed text: blank ones by a template, and #! by the CDK.
// They are left blank, so that findings keep their line numbers.
func (v *verifier) verifyBelowTop(named policy.Input, text string) (signature.Verified, error) {
	const maxAdded = 4
	verified, err := v.policy.Verify(named, text)
	for added := 1; err != nil && added <= maxAdded; added++ {
		first, rest, _ := strings.Cut(text, "\n")
		if strings.Trim(first, " \t") != "" && !strings.HasPrefix(first, "#!") {
			break
		}
		text = rest
		verified, err = v.policy.Verify(named, text)
		verified.Body = strings.Repeat("\n", added) + verified.Body
	}
	return verified, err
}

// named returns how the policy is to speak of an input, or of a part of it.
func (in input) named(name string) policy.Input {
	named := policy.Input{Name: name, IsUserData: in.from == fromUserData || in.from == fromCustomData}
	if !in.isDraft && in.from != fromPipe {
		named.Source = in.source
	}
	return named
}

// accept notes why the documents of an input count. signed holds its signed parts, by name.
func (v *verifier) accept(in input, data []byte, docs []config.Document, signed map[string]signature.Verified) {
	trust := v.trustFor(in)
	for _, doc := range docs {
		found := ground{trust: trust}
		if verified, isSigned := signed[doc.Name]; isSigned {
			found.signature = bootstrap.Signature{
				Key:     verified.Signer.Fingerprint(),
				Name:    verified.Signer.Name,
				Signed:  bootstrap.Time{Time: verified.Signed},
				Expires: bootstrap.Time{Time: verified.Expires},
			}
		}
		v.grounds[documentKey{doc.SHA256, doc.Text}] = found
		if trust != bootstrap.InImage {
			v.inputs[doc.SHA256] = data
		}
	}
}

// remember notes the signed texts of an input, in their order. Those behind an #include count for its list too.
func (v *verifier) remember(in input, history policy.History) {
	if v.trustFor(in) != bootstrap.Signed {
		return
	}
	v.after[historyKey(in.source)] = history
	if in.from == fromIncludeList {
		v.after[historyKey(in.list)] = append(v.after[historyKey(in.list)], history...)
	}
}

// hasHad reports whether the node has taken a signed document from where an input is.
func (v *verifier) hasHad(in input) bool { return len(v.before[historyKey(in.source)]) > 0 }

// finish is for a source that has been read to its end. It refuses one that has lost a signed text,
// and else returns what the node is to remember of it.
func (v *verifier) finish(in input) (policy.History, error) {
	if !v.policy.NeedsSignatures() || v.trustFor(in) != bootstrap.Signed {
		return nil, nil
	}
	key := historyKey(in.source)
	return v.after[key], v.before[key].CheckNext(in.named(in.name), v.after[key])
}

// historyKey is a hash, since a URL may hold a credential.
func historyKey(source string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(source))) }

// listDocuments names each input once for each of its signatures, and then the policy.
func (v *verifier) listDocuments(docs []config.Document, redact func(string) string) []bootstrap.Document {
	var listed []bootstrap.Document
	for _, doc := range docs {
		found := v.grounds[documentKey{doc.SHA256, doc.Text}]
		next := bootstrap.Document{
			Source: redact(doc.Name), Digest: "sha256:" + doc.SHA256, Trust: found.trust, Signature: found.signature,
		}
		isSame := func(d bootstrap.Document) bool { return d.Digest == next.Digest && d.Signature == next.Signature }
		if doc.SHA256 != "" && !doc.IsPolicy && !slices.ContainsFunc(listed, isSame) {
			listed = append(listed, next)
		}
	}
	if v.policy.Digest == "" {
		return listed
	}
	last := bootstrap.Document{Source: v.policy.Path, Digest: v.policy.Digest}
	if v.policy.NeedsSignatures() {
		last.Trust = bootstrap.InImage
	}
	return append(listed, last)
}
