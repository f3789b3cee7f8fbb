package git

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// Resolve asks a repository for the commit that a source's ref is now. Without a ref, that is its HEAD.
func Resolve(ctx context.Context, req Request) (string, error) {
	if _, err := exec.LookPath("git"); err != nil {
		return "", errors.New("git is not installed")
	}
	dir, err := os.MkdirTemp("", "nodeboot-git-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	env, err := environment(req, dir)
	if err != nil {
		return "", err
	}
	repository := strings.TrimPrefix(withoutPassword(uri.Git{Repository: req.Source.Repository}), uri.GitPrefix)
	ref := cmp.Or(req.Source.Ref, "HEAD")
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "git", "ls-remote", "--", repository, ref, ref+"^{}")
	cmd.Env = env
	cmd.Dir = dir
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil && ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	if err != nil {
		return "", classify(stderr.String())
	}
	return commitIn(string(out), ref)
}

// commitIn reads what ls-remote has printed. ^{} marks the commit of an annotated tag.
func commitIn(listing, ref string) (string, error) {
	commits := map[string]string{}
	for line := range strings.Lines(listing) {
		commit, name, _ := strings.Cut(strings.TrimSpace(line), "\t")
		commits[name] = commit
	}
	commitOf := func(name string) string { return cmp.Or(commits[name+"^{}"], commits[name]) }
	tag, branch := commitOf("refs/tags/"+ref), commitOf("refs/heads/"+ref)
	commit := cmp.Or(commitOf(ref), tag, branch)
	switch {
	case tag != "" && branch != "" && tag != branch:
		return "", fmt.Errorf("%s is both a tag and a branch: give the whole commit id", ref)
	case commit == "":
		return "", notFound{fmt.Errorf("the repository has no branch or tag %s: give one, or a whole commit id", ref)}
	}
	return commit, nil
}
