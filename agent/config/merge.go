package config

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// Merge lays the documents over each other, expands $(...) and validates the
// result. Without an instance, values that depend on one are assumed to be valid.
//
// The Config is never nil. With an error, which is Findings unless a tag could
// not be read, it holds what could be decoded, and only reporters that can be used.
func Merge(docs []Document, instance *Instance) (*Config, error) {
	config, d := mergeBranch(docs, "", instance)
	// Includes whose conditions are not decided may exclude each other, so each is checked without the others.
	for _, branch := range branchesOf(docs) {
		_, other := mergeBranch(docs, branch, instance)
		d.found.add(other.found...)
		config.warnings.add(other.warnings...)
		config.sources = append(config.sources, other.sources...)
	}
	if len(docs) > 0 {
		config.top = docs[len(docs)-1].Location
	}
	sortFindings(d.found, docs)
	sortFindings(config.warnings, docs)
	if d.scope.outage != nil {
		return config, d.scope.outage
	}
	return config, d.found.orNil()
}

func branchesOf(docs []Document) []string {
	var branches []string
	for _, doc := range docs {
		if doc.Branch != "" && !slices.Contains(branches, doc.Branch) {
			branches = append(branches, doc.Branch)
		}
	}
	return branches
}

// mergeBranch merges the documents that a node has if it takes a branch, and no other.
func mergeBranch(docs []Document, branch string, instance *Instance) (*Config, *decoder) {
	d := newDecoder(instance)
	d.shapeOnly = true
	for i, doc := range docs {
		if doc.Unread || !strings.HasPrefix(branch, doc.Branch) {
			d.scope.partial = true
			continue
		}
		layer, found := docs[i].parse()
		d.found.add(found...)
		if d.checkShape(layer) {
			d.addLayer(layer)
		}
	}
	d.shapeOnly = false
	return d.decodeMerged(), d
}

var wholeDocument = field{key: "the document"}

func newDecoder(instance *Instance) *decoder {
	return &decoder{
		scope:    expander{root: &node{kind: mapping}, instance: instance},
		deferred: map[string]deferredEntry{},
		unknown:  map[*node]bool{},
	}
}

// checkShape reports whether the layer is one of a config at all.
func (d *decoder) checkShape(layer *node) bool {
	if version := layer.get("apiVersion"); version != nil && version.text != APIVersion {
		d.found.add(version.finding("this release reads %s, not %.40q", APIVersion, version.text))
		return true
	}
	if kind := layer.get("kind"); kind != nil && kind.text == "Cluster" {
		d.found.add(kind.finding("this is a cluster file, and no config: check it with nodebootctl cluster up --dry-run"))
		return false
	}
	d.decode(layer, reflect.ValueOf(new(document)).Elem(), wholeDocument)
	return true
}

func (d *decoder) addLayer(layer *node) {
	if layer.kind == mapping {
		d.scope.root = merge(d.scope.root, layer, "")
	}
}

func (d *decoder) decodeMerged() *Config {
	d.unknown = map[*node]bool{}
	selected := d.scope.selectEntries(d.scope.root)
	var whole document
	d.decode(selected, reflect.ValueOf(&whole).Elem(), wholeDocument)
	whole.tree = d.scope.root
	whole.applying = selected.applying()
	whole.reportersOff = d.reportersOff
	whole.deferred = d.deferred
	whole.warnings = d.warnings
	whole.sources = d.sources
	whole.scope = expander{root: d.scope.root, instance: d.scope.instance}
	whole.complete(d.scope.instance)
	return &whole.Config
}

// sortFindings puts findings in the order of the documents, and of their lines.
func sortFindings(found Findings, docs []Document) {
	order := map[string]int{}
	for i, doc := range slices.Backward(docs) {
		order[doc.Name] = i
	}
	slices.SortStableFunc(found, func(a, b Finding) int {
		return cmp.Or(order[a.File]-order[b.File], a.Line-b.Line, a.Column-b.Column)
	})
}
