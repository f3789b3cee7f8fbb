package config

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/suggest"
)

// decoder fills the config's structs from nodes. It continues after an error, so that it finds them all.
type decoder struct {
	scope expander
	// shapeOnly checks keys and kinds but no values. Each layer gets that, since the merge may hide its mistakes.
	shapeOnly bool
	found     Findings
	warnings  Findings
	badValues int
	inList    int
	// inReporter is set within an entry of report. reportersOff says why some of those were left out.
	inReporter   bool
	reportersOff Findings
	// shown, if set, gets each scalar as Render shows it.
	shown map[*node]shownScalar
	// shownFrom is the document that local paths are shown relative to.
	shownFrom Text
	// sources are all that the config names.
	sources []NamedSource
	// sourcesOnly leaves out the checks and digests of each entry, which take most of the time.
	sourcesOnly bool
	// deferred holds the entries that use outputs, by their digests.
	deferred map[string]deferredEntry
	// unknown holds the scalars that are not checked further: they have a finding already, or depend on an instance.
	unknown map[*node]bool
}

// checker is a struct with rules beyond those of its tags.
type checker interface{ check(at place) }

// nodeDecoder is a type that takes a whole tree.
type nodeDecoder interface {
	decodeNode(d *decoder, n *node, f field)
}

// definer is a struct that embeds Definition.
type definer interface{ define(at place) }

// conditional is a struct that embeds Conditional.
type conditional interface{ setVerdict(v verdict) }

func (d *decoder) fail(n *node, format string, args ...any) {
	if !d.unknown[n] {
		d.badValues++
		d.found.add(n.finding(format, args...))
	}
	if n.kind == scalar {
		d.unknown[n] = true
	}
}

func (d *decoder) warn(n *node, format string, args ...any) {
	d.warnings.add(n.finding(format, args...))
}

// isFinal reports whether the config is all there, so that what it lacks is a mistake.
func (d *decoder) isFinal() bool { return !d.scope.partial }

func (d *decoder) decode(n *node, to reflect.Value, f field) {
	if f.has(takesOutputs) && !d.scope.mayUseOutputs {
		d.scope.mayUseOutputs = true
		defer func() { d.scope.mayUseOutputs = false }()
	}
	if own, ok := reflect.TypeAssert[nodeDecoder](to.Addr()); ok {
		own.decodeNode(d, n, f)
		return
	}
	switch to.Kind() {
	case reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		d.decode(n, to.Elem(), f)
	case reflect.Struct:
		d.decodeStruct(n, to, f)
	case reflect.Slice:
		d.decodeList(n, to, f)
	case reflect.Map:
		d.decodeMap(n, to, f)
	default:
		if d.expect(n, scalar, f) && !d.shapeOnly {
			d.decodeScalar(n, to, f)
		}
	}
}

// expect reports whether a node is of the wanted kind, and adds a finding if it is not.
func (d *decoder) expect(n *node, want kind, f field) bool {
	if n.kind == want {
		return true
	}
	names := map[kind]string{scalar: "a single value", mapping: "a mapping", list: "a list"}
	got := names[n.kind]
	if n.null {
		got = "nothing"
	}
	d.fail(n, "%s: expected %s, found %s", f.key, names[want], got)
	return false
}

func (d *decoder) decodeStruct(n *node, to reflect.Value, f field) {
	fields := fieldsOf(to.Type())
	short, hasShorthand := shorthandOf(fields)
	if hasShorthand && n.kind != mapping && !n.null {
		only := entry{position: n.position, key: short.key, value: n}
		n = &node{position: n.position, kind: mapping, entries: []entry{only}}
	}
	if !d.expect(n, mapping, f) {
		return
	}
	at := place{decoder: d, node: n, name: f.key}
	if n.verdict != match {
		defer d.scope.assumeOtherNode(n.verdict)()
	}
	if to.Type() == reflect.TypeFor[File]() && isEarlyFile(n) {
		d.scope.inEarlyFile = true
		defer func() { d.scope.inEarlyFile = false }()
	}
	for _, e := range n.entries {
		i := slices.IndexFunc(fields, func(f field) bool { return f.key == e.key })
		if i < 0 {
			at.meant = append(at.meant, d.unknownKey(e, fields))
		} else if !e.value.null {
			d.decode(e.value, to.FieldByIndex(fields[i].index), fields[i])
		}
	}
	if !d.shapeOnly {
		checkStruct(at, to, fields)
	}
}

// checkStruct applies the rules of a decoded struct: its required keys, and its own check.
func checkStruct(at place, to reflect.Value, fields []field) {
	for _, f := range fields {
		if f.has(required) {
			at.require(f.key)
		}
		if f.has(isSource) && at.node.get(f.key) != nil {
			at.decoder.sources = append(at.decoder.sources, namedSourceOf(at, f, to))
		}
	}
	if at.decoder.sourcesOnly {
		return
	}
	if step, ok := reflect.TypeAssert[definer](to.Addr()); ok {
		step.define(at)
	}
	if entry, ok := reflect.TypeAssert[conditional](to.Addr()); ok {
		entry.setVerdict(at.node.verdict)
		checkWhen(at)
	}
	if c, ok := reflect.TypeAssert[checker](to.Addr()); ok {
		c.check(at)
	}
}

// unknownKey reports a key and returns the one that was probably meant.
func (d *decoder) unknownKey(e entry, fields []field) string {
	if len(d.found) >= maxFindings {
		return ""
	}
	known := make([]string, len(fields))
	for i, f := range fields {
		known[i] = f.key
	}
	meant := suggest.Nearest(e.key, known)
	if ours := foreignKeys[e.key]; slices.Contains(known, ours) {
		meant = ours
	}
	advice := "the valid keys are " + strings.Join(known, ", ")
	if meant != "" {
		advice = fmt.Sprintf("did you mean %q?", meant)
	}
	// In "secret:whsec_..." or "secret whsec_...", the key holds the value.
	key := e.key[:strings.IndexAny(e.key+":", ":= ")]
	if key != e.key {
		advice = "a colon and a space must follow a key"
	}
	d.found.add(e.finding("unknown key %.60q: %s", key, advice))
	return meant
}

func (d *decoder) decodeList(n *node, to reflect.Value, f field) {
	items := n.items
	if n.kind != list && !n.null && f.has(single) {
		items = []*node{n}
	} else if !d.expect(n, list, f) {
		return
	}
	if to.Type().Elem().Kind() != reflect.String && len(items) > maxListed {
		d.fail(n, "%s: more entries than the limit of %d steps", f.key, maxSteps)
		return
	}
	d.inList++
	defer func() { d.inList-- }()
	if f.has(dropInvalid) {
		d.inReporter = true
		defer func() { d.inReporter = false }()
	}
	nameLines := map[string]int{}
	for _, item := range items {
		value := reflect.New(to.Type().Elem()).Elem()
		badBefore := d.badValues
		d.decode(item, value, f)
		valid := d.badValues == badBefore
		if valid || !f.has(dropInvalid) {
			to.Set(reflect.Append(to, value))
		}
		if d.shapeOnly && f.key != "modules" {
			d.checkUniqueName(item, nameLines)
		}
	}
}

// checkUniqueName reports an item without a condition whose name an earlier item has.
// nameLines holds the line of each name so far.
func (d *decoder) checkUniqueName(item *node, nameLines map[string]int) {
	name := item.get("name")
	if name == nil {
		return
	}
	if line, used := nameLines[name.text]; used && item.get("when") == nil {
		d.fail(name, "the name %q is already used on line %d", name.text, line)
	}
	nameLines[name.text] = name.line
}

func (d *decoder) decodeMap(n *node, to reflect.Value, f field) {
	if !d.expect(n, mapping, f) {
		return
	}
	to.Set(reflect.MakeMap(to.Type()))
	for _, e := range n.entries {
		if e.value.isUnset() {
			continue
		}
		value := reflect.New(to.Type().Elem()).Elem()
		d.decode(e.value, value, f)
		to.SetMapIndex(reflect.ValueOf(e.key), value)
	}
}

func (d *decoder) decodeScalar(n *node, to reflect.Value, f field) {
	allowSecrets := to.Type() == reflect.TypeFor[Text]()
	text, known, err := d.scope.expandField(n, f, allowSecrets)
	if d.shown != nil {
		defer func() { d.shown[n] = showScalar(d, n, f, to) }()
	}
	if errors.Is(err, ErrNoTag) && d.inReporter {
		d.reportersOff.add(n.finding("%s: %v", f.key, err))
		d.badValues++
		d.unknown[n] = true
		return
	}
	if err != nil {
		d.fail(n, "%s: %v", f.key, err)
		return
	}
	if !known {
		d.unknown[n] = true
	}
	if f.has(isDigest) {
		text = bareDigest(text)
	}
	if len(f.oneOf) > 0 && !slices.Contains(f.oneOf, text) {
		d.fail(n, "%s: %.60q is not one of %s", f.key, text, strings.Join(f.oneOf, ", "))
		return
	}
	if err := setScalar(to, text); err != nil {
		d.fail(n, "%s: %v", f.key, err)
	}
}
