package policy

import (
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// This file checks the sources that a config names, before any of them is fetched.

// CheckSources refuses those that are not pinned where they must be, or that are outside the policy's sources.
func (p Policy) CheckSources(sources []config.NamedSource) error {
	if p.NeedsSignatures() {
		if err := CheckPins(sources); err != nil {
			return err
		}
	}
	var found config.Findings
	for _, source := range sources {
		if !source.Skipped && !p.mayFetch(source) {
			shown := redact.URL(shownLocation(source))
			found = appendNew(found, source.Finding(shown+" is outside the sources of the policy"))
		}
	}
	if len(found) > 0 {
		return refusal("%w", found).WithHint(uri.Prefixes(p.Sources).Advice())
	}
	return nil
}

func shownLocation(source config.NamedSource) string {
	if source.Location == "" {
		return source.Written
	}
	return source.Location.String()
}

// mayFetch goes by what is known of a URL. The client that fetches it sees the whole.
func (p Policy) mayFetch(source config.NamedSource) bool {
	location := shownLocation(source)
	if source.Location != "" && !source.Location.HasSecret() {
		return uri.Prefixes(p.Sources).Allow(location)
	}
	start, _, _ := strings.Cut(location, "$(")
	return uri.Prefixes(p.Sources).MayAllow(start)
}

// CheckPins refuses the scripts, files, CAs and manifests whose content a signature would not cover.
// An include may have a signature of its own instead.
func CheckPins(sources []config.NamedSource) error {
	var found config.Findings
	for _, source := range sources {
		if !NeedsPin(source) || source.IsPinned() {
			continue
		}
		why := "it has no sha256"
		switch {
		case uri.IsGit(source.Written):
			why = "its ref is not a whole commit id"
		case strings.Contains(source.SHA256, "$("):
			why = "its sha256 is a reference"
		case source.SHA256 != "":
			continue // the config is invalid, and its finding says more
		case !source.IsRemote:
			why = "a reference could make it any file, and it has no sha256"
		}
		found = appendNew(found, source.Finding(redact.URL(source.Written)+" is not pinned: "+why))
	}
	if len(found) > 0 {
		return refusal("%w", found).WithHint("Pin the sources before you sign: nodebootctl lock CONFIG")
	}
	return nil
}

// NeedsPin reports whether somebody without a key could change what a source yields.
// A path is the node's own file, unless a tag or a secret can put ../ into it.
func NeedsPin(source config.NamedSource) bool {
	isFromOutside := func(reference string) bool { return !strings.HasPrefix(reference, "instance.") }
	switch {
	case source.IsInclude:
		return false
	case slices.ContainsFunc(source.References(), isFromOutside):
		return true
	}
	return source.IsRemote
}

// AsUploaded takes the relative sources of a local file for the URLs that they will be.
func AsUploaded(sources []config.NamedSource) []config.NamedSource {
	uploaded := slices.Clone(sources)
	for i, source := range uploaded {
		uploaded[i].IsRemote = source.IsRemote || source.IsRelative()
	}
	return uploaded
}

func appendNew(found config.Findings, finding config.Finding) config.Findings {
	const limit = 20
	if len(found) == limit || slices.Contains(found, finding) {
		return found
	}
	return append(found, finding)
}
