package config

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// reportingKeys are all that a node needs in order to report a failure, and to try again.
var reportingKeys = []string{"cluster", "node", "secrets", "network", "report", "recovery"}

// Stub returns a small document that includes the whole config from elsewhere.
// It repeats the keys by which a node reports, so that one that cannot fetch the rest still does.
func (c *Config) Stub(include Source) []byte {
	stub := map[string]json.RawMessage{"apiVersion": marshal(APIVersion)}
	stub["include"] = marshal([]map[string]string{{"source": string(include.Source), "sha256": include.SHA256}})
	for _, key := range reportingKeys {
		if n := c.tree.get(key); n != nil {
			stub[key] = n.json("", nil)
		}
	}
	return append(marshal(stub), '\n')
}

func marshal[T any](value T) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // strings always encode
	return bytes.TrimSpace(text.Bytes())
}

// Masked returns the merged config as JSON, before expansion, without its literal credentials and its files' contents.
func (c *Config) Masked() []byte {
	var text bytes.Buffer
	hide := func(path string, n *node) bool {
		return isLiteralCredential(path, n) || path == ".host.files.content"
	}
	_ = json.Indent(&text, c.tree.json("", hide), "", "  ") // the input is valid JSON
	return append(text.Bytes(), '\n')
}

// UsesAWS reports whether the config has something that needs AWS credentials.
func (c *Config) UsesAWS() bool {
	uses := c.Kubernetes.Credentials != nil && c.Kubernetes.Credentials.EKS != nil
	c.applying.walk("", func(path string, n *node) {
		inS3 := uri.Scheme(n.text) == "s3"
		reporter := path == ".report.cloudformation.stack" || path == ".report.autoscaling.hook"
		secret := strings.HasPrefix(path, ".secrets.") && !strings.HasPrefix(n.text, "file:")
		uses = uses || inS3 || reporter || secret
	})
	return uses
}

// NeedsAWSRole names what a node cannot do without AWS credentials.
// An s3:// source is not among it: it may be public.
func (c *Config) NeedsAWSRole() []string {
	var needs []string
	for _, r := range c.Report {
		switch {
		case r.S3 != nil:
			needs = append(needs, "its s3 reporter")
		case r.AutoScaling != nil:
			needs = append(needs, "its autoscaling reporter")
		case r.CloudFormation != nil && r.CloudFormation.Stack != "":
			needs = append(needs, "its cloudformation reporter")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Secrets)) {
		if store, _ := c.Secrets[name].Split(); store != "file" {
			needs = append(needs, "the secret "+name)
		}
	}
	if c.Join != nil && c.Join.EKS != nil {
		needs = append(needs, "join.eks")
	}
	if credentials := c.Kubernetes.Credentials; credentials != nil && credentials.EKS != nil {
		needs = append(needs, "kubernetes.credentials.eks")
	}
	return needs
}

// UsesAutoScaling reports whether the config has an autoscaling reporter, even one that is off.
func (c *Config) UsesAutoScaling() bool {
	uses := false
	c.tree.walk("", func(path string, _ *node) { uses = uses || path == ".report.autoscaling.hook" })
	return uses
}

// json writes every scalar as a string, and those for which hide says so as REDACTED. hide may be nil.
func (n *node) json(path string, hide func(path string, n *node) bool) json.RawMessage {
	if hide != nil && hide(path, n) {
		return marshal("REDACTED")
	}
	switch n.kind {
	case list:
		items := []json.RawMessage{}
		for _, item := range n.items {
			items = append(items, item.json(path, hide))
		}
		return marshal(items)
	case mapping:
		entries := map[string]json.RawMessage{}
		for _, e := range n.entries {
			if !e.value.null {
				entries[e.key] = e.value.json(path+"."+e.key, hide)
			}
		}
		return marshal(entries)
	default:
		return marshal(n.text)
	}
}

// StatusPrefix returns the URL of the first s3 reporter that is the same for every instance, or "".
func (c *Config) StatusPrefix() string {
	var prefix string
	c.tree.walk("", func(path string, n *node) {
		if strings.HasPrefix(path, ".report.s3") && prefix == "" {
			x := c.scope
			if value, known, err := x.expandField(n, field{}, false); known && err == nil {
				prefix = value
			}
		}
	})
	return prefix
}
