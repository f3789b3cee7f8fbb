// Package policy holds a node to the policy of its image: who may sign its
// documents, where it may fetch from, and what no config may write.
//
// Each refusal is a *bootstrap.Failure with the reason Untrusted, whose hint is the command that fixes it.
package policy

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

// Policy is what an image allows. The zero value is that of an image without one, which allows all.
type Policy struct {
	// Path is empty where there is none. Digest is as in a Status.
	Path   string
	Digest string
	// Damage says why the file cannot be used. Then no key and no URL is allowed.
	Damage  error
	Signers []signature.Signer
	// Sources is nil where all are allowed.
	Sources []string
	// Enforced holds the layer that lies over all others, if there is one.
	Enforced []config.Document
}

// Files is the part of a filesystem that Read needs.
type Files interface {
	Read(path string) ([]byte, error)
	List(dir string) ([]string, error)
}

// Read returns the policy of a machine. Only a file that is surely not there means that it has none.
func Read(files Files, root layout.Root) Policy {
	path := root.Path(layout.Policy)
	data, err := files.Read(path)
	switch {
	case err == nil:
		return Parse(path, data)
	case errors.Is(err, syscall.ENOTDIR):
		return Policy{}
	case !errors.Is(err, fs.ErrNotExist):
		return damaged(path, err)
	}
	names, _ := files.List(filepath.Dir(path)) // the read has shown that it can be entered, or is missing
	if slices.Contains(names, filepath.Base(path)) {
		return damaged(path, fmt.Errorf("%s is a link that leads nowhere", path))
	}
	for _, misnamed := range []string{"policy.yml", "policy.json"} {
		data, _ := files.Read(filepath.Join(filepath.Dir(path), misnamed)) // it may well be missing, or another program's
		if bytes.Contains(data, []byte(config.APIVersion)) && bytes.Contains(data, []byte("Policy")) {
			return damaged(path, fmt.Errorf("%s must be named %s", misnamed, path))
		}
	}
	return Policy{}
}

// Parse returns the policy in a file.
func Parse(path string, data []byte) Policy {
	parsed, err := config.ParsePolicy(path, data)
	if err != nil {
		return damaged(path, err)
	}
	p := Policy{Path: path, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(data)), Sources: parsed.Sources}
	for _, line := range parsed.Signers {
		signer, _ := signature.ParseSigner(line) // ParsePolicy has checked it
		p.Signers = append(p.Signers, signer)
	}
	if parsed.Layer == nil {
		return p
	}
	p.Enforced = []config.Document{*parsed.Layer}
	if err := p.CheckSources(parsed.Layer.Sources()); err != nil {
		return damaged(path, err)
	}
	return p
}

func damaged(path string, why error) Policy {
	damage := refusal("the policy is damaged: %w", why).
		WithHint("Fix it in the image. This shows every finding: nodeboot validate --policy " + path)
	return Policy{Path: path, Damage: damage, Sources: []string{}}
}

// Exists reports whether the image has a policy, damaged or not.
func (p Policy) Exists() bool { return p.Path != "" }

// NeedsSignatures reports whether a document from outside the image must be signed or pinned.
func (p Policy) NeedsSignatures() bool { return len(p.Signers) > 0 || p.Damage != nil }

// WithAdvice puts the hint of a refusal below its message, for a command line. Other errors stay as they are.
func WithAdvice(err error) error {
	if !bootstrap.HasReason(err, bootstrap.Untrusted) {
		return err
	}
	return fmt.Errorf("%w\n  %s", err, bootstrap.AsFailure(err, bootstrap.Untrusted).Hint)
}

func refusal(format string, args ...any) *bootstrap.Failure {
	return bootstrap.Failf(bootstrap.Untrusted, format, args...)
}
