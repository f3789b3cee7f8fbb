package loader

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
)

// This file is about sources that are pinned under a policy with signers. There a digest is part of a signature.

// pinnedFetcher gives a wrong digest the reason Untrusted.
type pinnedFetcher struct{ Fetcher }

// File puts a wrong digest before what else is wrong with a file.
func (f pinnedFetcher) File(ctx context.Context, request fetch.Request, path string) error {
	var refused error
	if accept := request.Accept; accept != nil {
		request.Accept = func(start fetch.Preview) error {
			refused = accept(start)
			return refused
		}
	}
	err := f.Fetcher.File(ctx, request, path)
	if refused == nil || request.SHA256 == "" {
		return asUntrusted(err)
	}
	ignore := func(content io.Reader) error {
		_, err := io.Copy(io.Discard, content)
		return err
	}
	if changed := f.Stream(ctx, request, filepath.Dir(path), ignore); bootstrap.HasReason(changed, bootstrap.Untrusted) {
		return changed
	}
	return err
}

func (f pinnedFetcher) Document(
	ctx context.Context, request fetch.Request, limit int64, known fetch.Document,
) (fetch.Document, error) {
	doc, err := f.Fetcher.Document(ctx, request, limit, known)
	return doc, asUntrusted(err)
}

func (f pinnedFetcher) Stream(
	ctx context.Context, request fetch.Request, dir string, consume func(io.Reader) error,
) error {
	return asUntrusted(f.Fetcher.Stream(ctx, request, dir, consume))
}

func asUntrusted(err error) error {
	if !bootstrap.HasReason(err, bootstrap.ChecksumMismatch) {
		return err
	}
	return bootstrap.Failf(bootstrap.Untrusted, "a pinned source has changed: %w", err).
		WithHint("Find out who changed it. If that was intended, pin it again and sign: nodebootctl lock --update CONFIG")
}

// CheckCopy refuses a download that an earlier process has left, if it no longer has its digest.
// It takes any where the policy has no signers.
func (s *Snapshot) CheckCopy(path, digest string) error {
	if !s.Policy.NeedsSignatures() || digest == "" {
		return nil
	}
	file, err := s.Disk.Open(path, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, math.MaxInt64)); err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", sum.Sum(nil)); !strings.EqualFold(got, digest) {
		return bootstrap.Failf(bootstrap.Untrusted, "the download in %s has changed: its sha256 is %s", path, got).
			WithHint("Find out who changed it. To download it again: nodeboot update --force")
	}
	return nil
}
