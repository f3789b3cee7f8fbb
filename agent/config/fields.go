package config

import (
	"reflect"
	"slices"
	"strings"
	"sync"
)

// field is a key of the config, as the tags of a struct field declare it:
//
//	key:"NAME,OPTION..." oneof:"WORD..." doc:"what it does"
//
// The decoder, the JSON Schema and the reference all read this one declaration.
type field struct {
	index   []int
	typ     reflect.Type
	key     string
	options []string
	oneOf   []string
	doc     string
}

// The options of a field.
const (
	required     = "required"
	shorthand    = "short"       // a scalar in place of the struct sets this field
	single       = "single"      // a value in place of the list is its only item
	verbatim     = "verbatim"    // $(...) is not expanded
	isURL        = "url"         // $(...) cannot change the host
	isSource     = "source"      // a URL or a path, which may be relative to the document
	dropInvalid  = "dropinvalid" // an item with a bad value is dropped, so that the others can be used
	takesOutputs = "outputs"     // $(steps...) may be used in it
	isDigest     = "digest"      // a SHA-256, which may be written with its prefix
	updatable    = "updatable"   // an update takes a change to it
)

func (f field) has(option string) bool { return slices.Contains(f.options, option) }

var fieldCache sync.Map // reflect.Type to []field

func fieldsOf(t reflect.Type) []field {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.([]field)
	}
	var fields []field
	for _, f := range reflect.VisibleFields(t) {
		if tag := f.Tag.Get("key"); tag != "" {
			words := strings.Split(tag, ",")
			fields = append(fields, field{
				index:   f.Index,
				typ:     f.Type,
				key:     words[0],
				options: words[1:],
				oneOf:   strings.Fields(f.Tag.Get("oneof")),
				doc:     f.Tag.Get("doc"),
			})
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

func shorthandOf(fields []field) (field, bool) {
	i := slices.IndexFunc(fields, func(f field) bool { return f.has(shorthand) })
	if i < 0 {
		return field{}, false
	}
	return fields[i], true
}
