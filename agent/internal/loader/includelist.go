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
func (r *reading) behindIncludeLists(ctx context.Context, name string, data []byte) ([]config.Document, error) {
	urls := includedURLs(name, data)
	if len(urls) == 0 {
		return nil, nil
	}
	node := r.loader.node
	raw, _ := node.Disk.Read(node.Root.Path(cloudInitsRaw)) // it may be another instance's, or not there
	copied := input{from: fromConfigDir, name: node.Root.Path(cloudInitsIncluded)}
	if bytes.Equal(raw, data) {
		if included, err := r.read(ctx, copied); err == nil {
			docs, _, err := config.Split(name+"#include", "", included)
			return docs, err
		}
	}
	return r.fetchIncluded(ctx, name, urls)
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
func (r *reading) fetchIncluded(ctx context.Context, name string, urls []string) ([]config.Document, error) {
	var all []config.Document
	var errs []error
	for i := 0; i < len(urls); i++ {
		if i == maxIncludedURLs {
			return all, fmt.Errorf("%s: #include has more URLs than the limit of %d", name, maxIncludedURLs)
		}
		in := r.sourceInput(ctx, strings.TrimPrefix(urls[i], "file://"))
		data, err := r.read(ctx, in)
		if err != nil && strings.HasPrefix(urls[i], "http://") {
			err = bootstrap.AsFailure(err, bootstrap.ConfigInvalid).
				WithHint("Use https://. nodeboot takes an #include over plain http:// only from cloud-init's copy.")
		}
		if err != nil && len(r.docs) > 0 { // the list may be for cloud-init alone
			r.ignored = append(r.ignored, fmt.Sprintf("%s has an #include that cannot be read: %v", name, err))
			continue
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: #include: %w", name, err))
			continue
		}
		docs, _, err := config.Split(in.name, "", data)
		all = append(all, docs...)
		errs = append(errs, err)
		urls = slices.Insert(urls, i+1, includedURLs(in.name, data)...)
	}
	return all, errors.Join(errs...)
}
