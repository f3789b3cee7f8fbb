package launch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
	"github.com/nodeboot/nodeboot/internal/shared/nodeadm"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// This file finds what would fail on the instance, before it costs money.

// Preview is a config as the instance of a Spec will see it, as far as the controller can know.
type Preview struct {
	*config.Config
	// Unread says, for each include that the controller could not read, why not.
	Unread []string
	// IsPartial is set if any include is missing from the Config, also one whose URL depends on the instance.
	IsPartial bool

	spec    Spec
	invalid error
	eks     nodeadm.Verdict
}

// Preview reads the includes with the controller's own access, and fills in the tags and facts that a Spec decides.
func (u *UserData) Preview(ctx context.Context, s Spec, region string, fetcher *fetch.Client) Preview {
	p := Preview{spec: s}
	instance := &config.Instance{Planned: true, Type: s.Type, Zone: s.Zone, Region: region, Tag: s.readTag}
	instance.TagOrEmpty = func(key string) (string, error) { return s.allTags()[key], nil }
	read := func(ctx context.Context, _ *config.Config, include config.Source) ([]byte, error) {
		body, err := readInclude(ctx, fetcher, include)
		if code := retry.Code(err); code == "NoSuchKey" || code == "NoSuchBucket" {
			return nil, config.NotFound(err)
		}
		if err != nil {
			p.Unread = append(p.Unread, err.Error())
			return nil, config.ErrSkip // the node may have access that the controller lacks
		}
		return body, nil
	}
	docs, gatherErr := config.WithIncludes(ctx, u.docs, instance, read)
	p.IsPartial = slices.ContainsFunc(docs, func(doc config.Document) bool { return doc.Unread || doc.Branch != "" })
	p.Config, p.invalid = config.Merge(docs, instance)
	if gatherErr != nil {
		p.invalid = gatherErr
	}
	p.eks = u.ForNodeadm(p.Config)
	return p
}

func readInclude(ctx context.Context, fetcher *fetch.Client, include config.Source) ([]byte, error) {
	const timeout = 10 * time.Second
	if include.Source.IsLocal() || include.Source.HasSecret() || include.Source.IsGit() || include.Headers != nil {
		return nil, fmt.Errorf("%s: only the node can read it", redact.URL(include.Source.String()))
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request := fetch.Request{Source: string(include.Source), SHA256: include.SHA256}
	doc, err := fetcher.Document(ctx, request, config.MaxUserData, fetch.Document{})
	return doc.Body, err
}

// readTag answers as the instance's metadata will.
func (s Spec) readTag(key string) (string, error) {
	value, isSet := s.allTags()[key]
	if !isSet {
		return "", fmt.Errorf("%w: give it with --tag", config.ErrNoTag)
	}
	if hidden := s.hiddenTag(); hidden != "" && !s.ReadsTagsByAPI {
		return "", fmt.Errorf("%w in its metadata, since EC2 shows none beside the key %q", config.ErrNoTag, hidden)
	}
	return value, nil
}

// MakesNode reports whether the node will show its state on a Node.
func (p Preview) MakesNode() bool {
	joins := p.Join != nil && p.Join.Command == nil
	return joins || p.Kubernetes.Credentials != nil && p.Kubernetes.Credentials.Kubeconfig != ""
}

// ReportsTo reports whether the node will write its Status under a prefix.
func (p Preview) ReportsTo(prefix string) bool {
	return slices.ContainsFunc(p.Report, func(r config.Reporter) bool {
		return r.S3 != nil && bucket.Join(r.S3.URL, "") == bucket.Join(prefix, "")
	})
}

// MayReportAnywhere reports whether the config has a reporter or a cluster, or may have one in an unread include.
// Without, it leaves reporting to the image's own config.
func (p Preview) MayReportAnywhere() bool {
	return len(p.Report) > 0 || p.IsPartial || p.Join != nil || p.MakesNode()
}

// Check returns all that would fail the node, or keep it from reporting.
func (p Preview) Check() error {
	problems := []error{p.invalid}
	if off := p.ReportersOff(); len(off) > 0 {
		problems = append(problems, off)
	}
	if len(p.eks.Findings) > 0 {
		problems = append(problems, p.eks.Findings)
	}
	if p.eks.Incomplete != "" && !p.IsPartial {
		problems = append(problems, errors.New("join.eks is {}, and there is no NodeConfig: add one with --part"))
	}
	if needs := p.NeedsAWSRole(); len(needs) > 0 && p.spec.Profile == "" {
		problems = append(problems, fmt.Errorf("the node needs --instance-profile for %s", strings.Join(needs, ", ")))
	}
	return errors.Join(problems...)
}
