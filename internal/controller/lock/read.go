package lock

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/controller/rollout"
	"github.com/nodeboot/nodeboot/internal/shared/git"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// reader finds out what sources hold now. It downloads each file once.
type reader struct {
	fetcher *fetch.Client
	digests map[config.Text]string
}

func newReader(fetcher *fetch.Client) *reader {
	return &reader{fetcher: fetcher, digests: map[config.Text]string{}}
}

// content is what a source holds.
type content struct {
	sha256 string
	// whyItChanges is set for an include that is meant to, and counts by its own signature.
	whyItChanges string
	isSigned     bool
	// unpinned is set for an include whose own sources are not all pinned.
	unpinned error
}

func (r *reader) read(ctx context.Context, source config.NamedSource) (content, error) {
	request := fetch.Request{Source: source.Location.String(), Scratch: true}
	if uri.Scheme(request.Source) == "http" {
		request.SHA256 = source.SHA256 // what plain HTTP brings can be checked, but cannot be believed
	}
	if source.IsInclude {
		return r.readInclude(ctx, source.Location, request)
	}
	digest, isKnown := r.digests[source.Location]
	if isKnown {
		return content{sha256: digest}, nil
	}
	digest, err := r.digestOf(ctx, request)
	if err == nil {
		r.digests[source.Location] = digest
	}
	return content{sha256: digest}, err
}

// digestOf downloads as a node does, since the file may be large and the connection may break.
func (r *reader) digestOf(ctx context.Context, request fetch.Request) (string, error) {
	dir, err := os.MkdirTemp("", "nodeboot-lock-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "download")
	if err := r.fetcher.File(ctx, request, path); err != nil {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

func (r *reader) readInclude(ctx context.Context, location config.Text, request fetch.Request) (content, error) {
	fetched, err := r.fetcher.Document(ctx, request, config.MaxUserData, fetch.Document{})
	if err != nil {
		return content{}, err
	}
	name := redact.URL(location.String())
	docs, _, err := config.Split(name, location, fetched.Body)
	if err != nil {
		return content{}, err
	}
	if len(docs) == 0 {
		return content{}, errors.New(name + " holds no document for nodeboot")
	}
	why, err := whyItChanges(location, fetched.Body)
	if err != nil {
		return content{}, err
	}
	return content{
		sha256:       fmt.Sprintf("%x", sha256.Sum256(fetched.Body)),
		whyItChanges: why,
		isSigned:     signature.Has(string(fetched.Body)),
		unpinned:     policy.CheckPins(policy.AsUploaded(config.SourcesOf(docs))),
	}, nil
}

// whyItChanges is empty for an include that is to be pinned. The error is for a signature that no node would take.
func whyItChanges(location config.Text, data []byte) (string, error) {
	parts, _ := userdata.Parts("", data) // Split has returned this error
	for _, part := range parts {
		claims := signature.Unverified(part.Text)
		if claims.For == "" {
			continue
		}
		if err := signature.CheckIntact(part.Text); err != nil {
			return "", fmt.Errorf("it %w", err)
		}
		if !claims.IsFor(location.String()) && !location.IsLocal() { // a file here has yet to be uploaded
			return "", fmt.Errorf("it is signed for another source, %s", redact.URL(claims.For))
		}
		return "it is signed for its URL, and may change", nil
	}
	if rollout.IsChannel(data) {
		return "it is the channel of a rollout, which has to be signed: nodebootctl rollout start --key KEY", nil
	}
	return "", nil
}

func (r *reader) commitOf(ctx context.Context, location config.Text) (string, error) {
	source, err := uri.ParseGit(location.String())
	if err != nil {
		return "", err
	}
	return git.Resolve(ctx, git.Request{Source: source, Stall: 20 * time.Second})
}
