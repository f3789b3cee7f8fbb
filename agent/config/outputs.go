package config

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/suggest"
)

// This file has $(steps.NAME.KEY). Its value is known only once that script has run,
// so an entry that uses it is decoded a second time, just before its own step runs.

// OutputFunc returns an output of a script. It returns ErrNoOutput if the script has left none of that name.
type OutputFunc func(script, key string) (string, error)

// ErrNoOutput is wrapped by the error of an OutputFunc.
var ErrNoOutput = errors.New("there is no such output")

var outputKey = lazyRegexp(`^[A-Za-z_][\w-]*$`)

// IsOutputKey reports whether a script may give an output this name.
func IsOutputKey(key string) bool { return outputKey().MatchString(key) }

// outputReference is NAME.KEY, or NAME.KEY:-DEFAULT.
type outputReference struct {
	script, key string
	fallback    string
	hasDefault  bool
}

func parseOutputReference(text string) (ref outputReference, ok bool) {
	text, ref.fallback, ref.hasDefault = strings.Cut(text, ":-")
	dot := strings.LastIndexByte(text, '.')
	ref.script = text[:max(dot, 0)]
	ref.key = text[dot+1:]
	return ref, ref.script != "" && IsOutputKey(ref.key)
}

var errNoOutputHere = errors.New(
	"an output can be used only in a script's env and args, in a file with phase: services, and in join")

// output returns the reference itself while outputs are not known.
func (x *expander) output(name string) (value string, known bool, err error) {
	ref, ok := parseOutputReference(name)
	switch {
	case !ok:
		return "", true, errors.New("write $(steps.NAME.KEY)")
	case !x.mayUseOutputs:
		return "", true, errNoOutputHere
	case x.outputs == nil:
		return "$(steps." + name + ")", false, nil
	}
	value, err = x.outputs(ref.script, ref.key)
	if ref.hasDefault && errors.Is(err, ErrNoOutput) {
		err = nil
	}
	return cmp.Or(value, ref.fallback), true, err
}

// outputUse is a value that refers to an output of a script.
type outputUse struct {
	value  *node
	script string
}

// isOutput tells our $(steps...) from text, which the first release left alone, and which Tekton writes with more dots.
// Where an output is allowed, one of our form counts even without its script, so that a mistake is a finding.
func (x *expander) isOutput(p placeholder, doc *Document, isAllowed bool) bool {
	if doc != nil && !doc.HasOutputs {
		return false
	}
	name, _, _ := strings.Cut(p.name, ":-")
	if isAllowed && !x.inEarlyFile && strings.Count(name, ".") <= 1 {
		return true
	}
	ref, ok := parseOutputReference(p.name)
	return ok && slices.Contains(x.scriptNames(), ref.script)
}

func (x *expander) scriptNames() []string {
	var names []string
	for phase := range new(Actions).lists() {
		for _, script := range cmp.Or(x.root.get("actions", phase), new(node)).items {
			if name := script.get("name"); name != nil {
				names = append(names, name.text)
			}
		}
	}
	slices.Sort(names)
	return names
}

// warnOfMistypedOutputs is for a value of a file that is written before any script has run.
func warnOfMistypedOutputs(d *decoder, value *node) {
	for _, p := range findPlaceholders(value.text) {
		ref, ok := parseOutputReference(p.name)
		if !ok || p.prefix != "steps" || d.scope.isOutput(p, value.doc, false) {
			continue
		}
		if meant := suggest.Typo(ref.script, d.scope.scriptNames()); meant != "" && meant != ref.script {
			d.warn(value, "$(steps.%.60s) stays text: an output of %s needs that name, and phase: services", p.name, meant)
		}
	}
}

func isEarlyFile(file *node) bool {
	phase := file.get("phase")
	return phase == nil || phase.text != "services"
}

func (x *expander) outputsIn(entry *node) []outputUse {
	var uses []outputUse
	entry.walk("", func(path string, value *node) {
		if path == ".run" || !strings.Contains(value.text, "$(steps.") {
			return
		}
		for _, p := range findPlaceholders(value.text) {
			ref, ok := parseOutputReference(p.name)
			if ok && p.prefix == "steps" && x.isOutput(p, value.doc, true) {
				uses = append(uses, outputUse{value, ref.script})
			}
		}
	})
	return uses
}

// deferredEntry is all that it takes to decode an entry again.
type deferredEntry struct {
	node  *node
	scope expander
}

// UsesOutputs reports whether some of the entry's values are placeholders, until WithOutputs.
func (d Definition) UsesOutputs() bool { return d.deferred != "" }

// OutputsDigest identifies an entry that uses outputs, as it was written. It is "" for any other.
func (d Definition) OutputsDigest() string { return d.deferred }

// Producers names the scripts whose outputs an entry uses.
func Producers(c *Config, entry Definition) []string {
	if !entry.UsesOutputs() {
		return nil
	}
	var names []string
	deferred := c.deferred[entry.deferred]
	for _, use := range deferred.scope.outputsIn(deferred.node) {
		names = append(names, use.script)
	}
	return names
}

// WithOutputs returns an entry of a config with the values of its outputs. These are checked like any other,
// so its error is Findings.
func WithOutputs[T Step | File | Join](c *Config, entry T, outputs OutputFunc) (T, error) {
	definition := reflect.ValueOf(entry).FieldByName("Definition").Interface().(Definition)
	deferred, usesAny := c.deferred[definition.deferred]
	if !usesAny {
		return entry, nil
	}
	d := newDecoder(nil)
	d.scope = deferred.scope
	d.scope.outputs = outputs
	d.scope.mayUseOutputs = true // the first decoding has found those that are out of place
	var decoded T
	d.decode(deferred.node, reflect.ValueOf(&decoded).Elem(), field{key: "the entry"})
	if d.scope.outage != nil {
		return decoded, d.scope.outage
	}
	return decoded, d.found.orNil()
}

// checkOutputs reports the uses of outputs that would not be there in time. The order must have no cycle.
func checkOutputs(o *order, c *Config) {
	for _, v := range o.scripts {
		if !v.script.Skipped() && !v.script.Disabled {
			checkUses(o, v.script.node, v)
		}
	}
	for _, file := range Applying(c.Host.Files) {
		if file.UsesOutputs() && file.Phase == "services" {
			checkUses(o, o.decoder.deferred[file.deferred].node, o.starts["services"])
		}
	}
	if c.Join != nil && c.Join.UsesOutputs() {
		checkUses(o, o.decoder.deferred[c.Join.deferred].node, o.starts["join"])
	}
}

func checkUses(o *order, entry *node, user *vertex) {
	for _, use := range o.decoder.scope.outputsIn(entry) {
		producers := o.named[use.script]
		inOtherList := func(v *vertex) bool { return v.phase != producers[0].phase }
		isLate := func(v *vertex) bool { return !v.script.Skipped() && !v.script.Disabled && !user.waitsFor(v) }
		var problem string
		switch {
		case len(producers) == 0 && o.decoder.isFinal():
			problem = o.unknownName(use.script)
		case slices.ContainsFunc(producers, inOtherList):
			problem = "scripts of two phases have that name: rename one"
		case !slices.ContainsFunc(producers, isLate):
		case user.script == nil:
			problem = user.String() + " does not wait for that script"
		default:
			problem = "this script does not wait for that one: name it in after"
		}
		if problem != "" {
			o.decoder.found.add(use.value.finding("$(steps.%.60s...): %s", use.script, problem))
		}
	}
}

// waitsFor reports whether a vertex waits for another, directly or not.
func (v *vertex) waitsFor(other *vertex) bool {
	seen := map[*vertex]bool{}
	for queue := []*vertex{v}; len(queue) > 0; queue = queue[1:] {
		for _, earlier := range queue[0].waits {
			if !seen[earlier] {
				seen[earlier] = true
				queue = append(queue, earlier)
			}
		}
	}
	return seen[other]
}
