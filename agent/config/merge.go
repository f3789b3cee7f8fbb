package config

import (
	"cmp"
	"reflect"
	"slices"
)

// Merge lays the documents over each other, expands $(...) and validates the
// result. Without an instance, values that depend on one are assumed to be valid.
//
// The Config is never nil. With an error, which is Findings unless a tag could
// not be read, it holds what could be decoded, and only reporters that can be used.
func Merge(docs []Document, instance *Instance) (*Config, error) {
	d := newDecoder(instance)
	d.shapeOnly = true
	for i := range docs {
		if docs[i].Unread {
			d.partial = true
			continue
		}
		layer, found := docs[i].parse()
		d.found.add(found...)
		d.checkShape(layer)
		d.addLayer(layer)
	}
	d.shapeOnly = false
	config := d.decodeMerged()
	sortFindings(d.found, docs)
	if d.outage != nil {
		return config, d.outage
	}
	return config, d.found.orNil()
}

var wholeDocument = field{key: "the document"}

func newDecoder(instance *Instance) *decoder {
	return &decoder{expander: expander{root: &node{kind: mapping}, instance: instance}, unknown: map[*node]bool{}}
}

func (d *decoder) checkShape(layer *node) {
	if version := layer.get("apiVersion"); version != nil && version.text != APIVersion {
		d.found.add(version.finding("this release reads %s, not %.40q", APIVersion, version.text))
		return
	}
	d.decode(layer, reflect.ValueOf(new(document)).Elem(), wholeDocument)
}

func (d *decoder) addLayer(layer *node) {
	if layer.kind == mapping {
		d.root = merge(d.root, layer, "")
	}
}

func (d *decoder) decodeMerged() *Config {
	d.unknown = map[*node]bool{}
	var whole document
	d.decode(d.root, reflect.ValueOf(&whole).Elem(), wholeDocument)
	whole.tree = d.root
	whole.reportersOff = d.reportersOff
	whole.scope = expander{root: d.root, instance: d.instance}
	whole.complete(d.instance)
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
