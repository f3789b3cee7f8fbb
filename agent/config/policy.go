package config

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"

	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// Policy is the file by which an image says which configs its nodes take.
type Policy struct {
	APIVersion string   `key:"apiVersion,required,verbatim" doc:"nodeboot/v1."`
	Kind       string   `key:"kind,required,verbatim" oneof:"Policy" doc:"Policy."`
	Signers    []string `key:"signers,single,verbatim" doc:"Public keys, as in a .pub file. Any one of them may sign a document."`
	Sources    []string `key:"sources,single,verbatim" doc:"URLs. Nothing is fetched that is not beneath one of them."`
	Enforce    anyTree  `key:"enforce" doc:"Keys of a config, which lie over every layer."`

	// Layer is enforce as a document. It is nil without that key.
	Layer *Document
}

// anyTree is a value that is checked elsewhere.
type anyTree struct{}

func (*anyTree) decodeNode(d *decoder, n *node, f field) { d.expect(n, mapping, f) }

// ParsePolicy is strict, since a part that it passed over would be a part that is not in force. The error is Findings.
func ParsePolicy(path string, data []byte) (Policy, error) {
	doc, root, found := parseOnlyDocument(path, data)
	if len(found) > 0 {
		return Policy{}, found
	}
	var policy Policy
	d := newDecoder(nil)
	d.decode(root, reflect.ValueOf(&policy).Elem(), field{key: "the policy"})
	if len(d.found) > 0 {
		return Policy{}, d.found
	}
	if root.get("enforce") == nil {
		return policy, nil
	}
	policy.Layer = doc
	policy.Layer.IsPolicy = true
	policy.Layer.SHA256 = fmt.Sprintf("%x", sha256.Sum256(data))
	if _, err := Merge([]Document{{Unread: true}, *policy.Layer}, nil); err != nil {
		return Policy{}, err
	}
	return policy, nil
}

func (p *Policy) check(at place) {
	checkAPIVersion(at, p.APIVersion)
	checkHasRules(at)
	for i, line := range p.Signers {
		if _, err := signature.ParseSigner(line); err != nil {
			at.failItem("signers", i, "%v", err)
		}
	}
	for i, source := range p.Sources {
		if _, err := uri.ParsePrefix(source); err != nil {
			at.failItem("sources", i, "%v", err)
		}
	}
	for _, key := range []string{"include", "apiVersion"} {
		if at.node.get("enforce", key) != nil {
			at.fail("enforce."+key, "is for a whole document, and a policy takes nothing from another")
		}
	}
}

// checkAPIVersion is for a file of one document. A missing version has a finding already.
func checkAPIVersion(at place, version string) {
	if version != APIVersion && version != "" {
		at.fail("apiVersion", "this release reads %s, not %.40q", APIVersion, version)
	}
}

// checkHasRules keeps a template that came out empty from switching a rule off.
func checkHasRules(at place) {
	rules := []string{"signers", "sources", "enforce"}
	for _, e := range at.node.entries {
		isEmpty := e.value.null || e.value.kind == list && len(e.value.items) == 0
		if isEmpty && slices.Contains(rules, e.key) {
			at.decoder.found.add(e.finding("%s: is empty: fill it in, or leave it out", e.key))
		}
	}
	if len(at.decoder.found) == 0 && !slices.ContainsFunc(rules, at.has) {
		at.missing(rules...)
	}
}
