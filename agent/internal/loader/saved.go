package loader

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// This file holds a saved config to the policy, which may be newer than it is.

// toSave returns documents as the state keeps them. The enforced layer is read anew each time.
func (v *verifier) toSave(docs []config.Document) state.Config {
	isPolicy := func(doc config.Document) bool { return doc.IsPolicy }
	return state.Config{Documents: slices.DeleteFunc(slices.Clone(docs), isPolicy), Inputs: v.inputs}
}

// readSaved returns those of the documents that count, with the enforced layer.
// The error is for the first that does not.
func (r *reading) readSaved(ctx context.Context, saved state.Config) ([]config.Document, error) {
	p := r.loader.policy
	if !p.NeedsSignatures() {
		return slices.Concat(saved.Documents, p.Enforced), nil
	}
	var counting []config.Document
	var refused error
	var pins []config.NamedSource
	for _, doc := range slices.Backward(saved.Documents) { // a document comes after its includes
		if err := r.verifySaved(ctx, doc, saved.Inputs[doc.SHA256], pins); err != nil {
			refused = cmp.Or(refused, err)
			continue
		}
		counting = append(counting, doc)
		pins = append(pins, pinnedIncludes(doc)...)
	}
	slices.Reverse(counting)
	if refused != nil {
		refused = bootstrap.Failf(bootstrap.Untrusted, "the saved config does not count under the policy: %w", refused).
			WithHint("Load the present config, once that is signed: nodeboot run --retry")
	}
	return slices.Concat(counting, p.Enforced), cmp.Or(p.Damage, refused)
}

// partNumbers end the name of a part. Reading its input again adds them again.
var partNumbers = regexp.MustCompile(`(\[\d+\])+$`)

// verifySaved finds a document again in the bytes that it came in. pins are the pinned includes of its parents.
func (r *reading) verifySaved(ctx context.Context, doc config.Document, data []byte, pins []config.NamedSource) error {
	key := documentKey{doc.SHA256, doc.Text}
	isFromFile := strings.HasPrefix(doc.Name, string(doc.Location)) // standard input has a location too
	if isFromFile && r.verifier.isInImage(doc.Location) {
		r.verifier.grounds[key] = ground{trust: bootstrap.InImage}
		return nil
	}
	if _, isVerified := r.verifier.grounds[key]; !isVerified && data != nil {
		in := input{from: fromState, name: partNumbers.ReplaceAllString(doc.Name, ""), location: doc.Location, data: data}
		in.isPinned = slices.ContainsFunc(pins, func(pin config.NamedSource) bool { return isPinOf(pin, doc) })
		if _, err := r.read(ctx, in); err != nil {
			return err
		}
	}
	if _, isVerified := r.verifier.grounds[key]; !isVerified {
		return bootstrap.Failf(bootstrap.Untrusted, "%s was saved without a signature, or has changed since", doc.Name)
	}
	return nil
}

func pinnedIncludes(doc config.Document) []config.NamedSource {
	if !strings.Contains(doc.Text, "include") {
		return nil
	}
	isOther := func(source config.NamedSource) bool { return !source.IsInclude || !source.IsPinned() }
	return slices.DeleteFunc(doc.Sources(), isOther)
}

func isPinOf(pin config.NamedSource, doc config.Document) bool {
	if pin.SHA256 != "" {
		return strings.EqualFold(pin.SHA256, doc.SHA256)
	}
	commit := commitOf(pin.Written)
	return commit != "" && commit == commitOf(string(doc.Location))
}

// commitOf returns the ref of a source in git, and "" for any other.
func commitOf(location string) string {
	_, ref, _ := strings.Cut(location, "?ref=")
	if !uri.IsGit(location) {
		return ""
	}
	return strings.ToLower(ref)
}
