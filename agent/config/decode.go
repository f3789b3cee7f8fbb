package config

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/suggest"
)

// decoder fills the config's structs from nodes, and goes on after a mistake so that it finds them all.
type decoder struct {
	expander
	// shapeOnly checks keys and kinds but no values. Each layer gets that, since the merge may hide its mistakes.
	shapeOnly bool
	found     Findings
	badValues int
	inList    int
	// unknown holds the scalars that cannot be judged: already faulted, or dependent on an instance.
	unknown map[*node]bool
}

// checker is a struct with rules beyond those of its tags.
type checker interface{ check(at place) }

func (d *decoder) fail(n *node, format string, args ...any) {
	if !d.unknown[n] {
		d.badValues++
		d.found.add(n.finding(format, args...))
	}
	if n.kind == scalar {
		d.unknown[n] = true
	}
}

func (d *decoder) decode(n *node, to reflect.Value, f field) {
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

func (d *decoder) expect(n *node, want kind, f field) bool {
	names := map[kind]string{scalar: "a single value", mapping: "a mapping", list: "a list"}
	if got := names[n.kind]; n.kind != want {
		if n.null {
			got = "nothing"
		}
		d.fail(n, "%s: expected %s, found %s", f.key, names[want], got)
	}
	return n.kind == want
}

func (d *decoder) decodeStruct(n *node, to reflect.Value, f field) {
	fields := fieldsOf(to.Type())
	if short, ok := shorthandOf(fields); ok && n.kind != mapping && !n.null {
		n = &node{position: n.position, kind: mapping, entries: []entry{{n.position, short.key, n}}}
	}
	if !d.expect(n, mapping, f) {
		return
	}
	at := place{decoder: d, node: n, name: f.key}
	for _, e := range n.entries {
		if i := slices.IndexFunc(fields, func(f field) bool { return f.key == e.key }); i < 0 {
			at.meant = append(at.meant, d.unknownKey(e, fields))
		} else if !e.value.null {
			d.decode(e.value, to.FieldByIndex(fields[i].index), fields[i])
		}
	}
	if d.shapeOnly {
		return
	}
	for _, f := range fields {
		if f.has(required) {
			at.require(f.key)
		}
	}
	if step, ok := reflect.TypeAssert[interface{ define(*node) }](to.Addr()); ok {
		step.define(n)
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
	advice := "the keys here are " + strings.Join(known, ", ")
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
	names := map[string]int{}
	for _, item := range items {
		value, before := reflect.New(to.Type().Elem()).Elem(), d.badValues
		if d.decode(item, value, f); d.badValues == before || !f.has(soundOnly) {
			to.Set(reflect.Append(to, value))
		}
		if name := item.get("name"); name != nil && d.shapeOnly {
			if line, again := names[name.text]; again {
				d.fail(name, "the name %q is already used on line %d", name.text, line)
			}
			names[name.text] = name.line
		}
	}
}

func (d *decoder) decodeMap(n *node, to reflect.Value, f field) {
	if !d.expect(n, mapping, f) {
		return
	}
	to.Set(reflect.MakeMap(to.Type()))
	for _, e := range n.entries {
		value := reflect.New(to.Type().Elem()).Elem()
		d.decode(e.value, value, f)
		to.SetMapIndex(reflect.ValueOf(e.key), value)
	}
}

func (d *decoder) decodeScalar(n *node, to reflect.Value, f field) {
	text, known, err := d.expandField(n, f, to.Type() == reflect.TypeFor[Text]())
	if err == nil && !known {
		d.unknown[n] = true
	}
	if err == nil && len(f.oneOf) > 0 && !slices.Contains(f.oneOf, text) {
		err = fmt.Errorf("%.60q is not one of %s", text, strings.Join(f.oneOf, ", "))
	}
	if err == nil {
		err = setScalar(to, text)
	}
	if err != nil {
		d.fail(n, "%s: %v", f.key, err)
	}
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

func setScalar(to reflect.Value, text string) error {
	switch target := to.Addr().Interface().(type) {
	case interface{ parse(string) error }:
		return target.parse(text)
	case *time.Duration:
		d, err := time.ParseDuration(text)
		if *target = d; err != nil || d < 0 {
			*target = 0
			return fmt.Errorf("%.60q is not a duration with a unit, such as 90s or 10m", text)
		}
	case *bool:
		var ok bool
		if *target, ok = booleans[strings.ToLower(text)]; !ok {
			return fmt.Errorf("%.60q is neither true nor false", text)
		}
	case *int:
		n, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return fmt.Errorf("%.60q is not a whole number from 0 up", text)
		}
		*target = int(n)
	case *float64:
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(n) || n <= 0 || n > 100 {
			return fmt.Errorf("%.60q is not a ratio, such as 0.5", text)
		}
		*target = n
	default:
		if to.Kind() != reflect.String {
			return errors.New("this release cannot decode a " + to.Type().String())
		}
		to.SetString(text)
	}
	return nil
}
