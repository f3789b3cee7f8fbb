package loader

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// This file reads our documents from behind cloud-init's #include.

const (
	// cloud-init keeps the user data as it came, and once more with all includes in it.
	cloudInitsRaw      = "/var/lib/cloud/instance/user-data.txt"
	cloudInitsIncluded = cloudInitsRaw + ".i"
	// maxIncludedURLs also ends a list that includes itself.
	maxIncludedURLs = 64
)

// behindIncludeLists prefers cloud-init's copy: a URL may work only once, or only over plain http://.
// The copy does not say where its parts are from, which a policy must know.
func (r *reading) behindIncludeLists(ctx context.Context, list input, data []byte) ([]config.Document, error) {
	urls := includedURLs(list.name, data)
	if len(urls) == 0 {
		return nil, nil
	}
	node := r.loader.node
	raw, _ := node.Disk.Read(node.Root.Path(cloudInitsRaw)) // it may be another instance's, or not there
	copied := input{from: fromCloudInit, name: list.name + "#include", path: node.Root.Path(cloudInitsIncluded)}
	if bytes.Equal(raw, data) && !r.loader.policy.Exists() {
		if found, err := r.read(ctx, copied); err == nil {
			return found.Documents, found.Invalid
		}
	}
	return r.fetchIncluded(ctx, list, urls)
}

func includedURLs(name string, data []byte) []string {
	parts, _ := userdata.Parts(name, data) // Split has reported its errors
	var urls []string
	for _, part := range parts {
		urls = append(urls, part.IncludedURLs()...)
	}
	return urls
}

// fetchIncluded goes on after an error, so that any reporter is still found.
func (r *reading) fetchIncluded(ctx context.Context, list input, urls []string) ([]config.Document, error) {
	name := list.name
	var all []config.Document
	var errs []error
	for i := 0; i < len(urls); i++ {
		if i == maxIncludedURLs {
			return all, fmt.Errorf("%s: #include has more URLs than the limit of %d", name, maxIncludedURLs)
		}
		in := r.sourceInput(ctx, strings.TrimPrefix(urls[i], "file://"))
		in.from = fromIncludeList
		in.location = ""
		in.list = list.source
		found, err := readListed(ctx, r, in)
		if err != nil && len(r.docs) > 0 && r.verifier.mayBeForCloudInit(in, err) {
			r.ignored = append(r.ignored, fmt.Sprintf("%s has an #include that cannot be read: %v", name, err))
			continue
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: #include: %w", name, err))
			continue
		}
		all = append(all, found.Documents...)
		errs = append(errs, found.Invalid)
		urls = slices.Insert(urls, i+1, includedURLs(in.name, found.data)...)
	}
	return all, errors.Join(errs...)
}

func readListed(ctx context.Context, r *reading, in input) (text, error) {
	if uri.IsGit(in.request.Source) && r.loader.policy.NeedsSignatures() {
		return text{}, bootstrap.Failf(bootstrap.Untrusted, "git is not run for a list that nobody has signed").
			WithHint("Name the repository under include, in signed user data.")
	}
	found, err := r.read(ctx, in)
	switch {
	case err == nil:
		return found, r.loader.finish(r.verifier, in)
	case strings.HasPrefix(in.request.Source, "http://"):
		return text{}, bootstrap.AsFailure(err, bootstrap.ConfigInvalid).
			WithHint("Use https://. nodeboot takes an #include over plain http:// only from cloud-init's copy.")
	}
	return text{}, err
}

// mayBeForCloudInit reports whether a URL of a list that could not be read need not have been meant for us.
func (v *verifier) mayBeForCloudInit(in input, err error) bool {
	isOutside := !uri.Prefixes(v.policy.Sources).Allow(in.request.Source)
	return !v.hasHad(in) && (isOutside || !bootstrap.HasReason(err, bootstrap.Untrusted))
}
