package config

import (
	"encoding/json"
	"reflect"
	"time"
)

// schema is the part of JSON Schema that describes a config.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Const       string             `json:"const,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Required    []string           `json:"required,omitempty"`
	// Additional is false for a struct, and the schema of the values for a map.
	Additional json.RawMessage `json:"additionalProperties,omitempty"`
}

// Schema returns the JSON Schema of a document, for editors. It describes keys
// and types; only Merge knows every rule.
func Schema() []byte {
	s := schemaOf(reflect.TypeFor[document](), field{}, false)
	s.Dialect = "https://json-schema.org/draft/2020-12/schema"
	s.Title = "nodeboot config"
	s.Type = []string{"object"}
	s.Required = []string{"apiVersion"}
	s.Properties["apiVersion"].Const = APIVersion
	text, _ := json.MarshalIndent(s, "", "  ") // strings and maps always encode
	return append(text, '\n')
}

// schemaOf describes a value. Only in a list are required keys required of
// one document, since elsewhere another layer may supply them.
func schemaOf(t reflect.Type, f field, inList bool) *schema {
	switch t.Kind() {
	case reflect.Pointer:
		return schemaOf(t.Elem(), f, inList)
	case reflect.Struct:
		return structSchema(fieldsOf(t), inList)
	case reflect.Slice:
		s := &schema{Type: []string{"array", "null"}, Items: schemaOf(t.Elem(), f, true)}
		if f.has(single) {
			return &schema{AnyOf: []*schema{s.Items, s}}
		}
		return s
	case reflect.Map:
		values, _ := json.Marshal(schemaOf(t.Elem(), f, inList))
		return &schema{Type: []string{"object", "null"}, Additional: values}
	default:
		return scalarSchema(t, f)
	}
}

func scalarSchema(t reflect.Type, f field) *schema {
	const expands = `\$\(` // any value may be written with $(...)
	switch {
	case t == reflect.TypeFor[KubeletConfig]():
		return &schema{Type: []string{"object", "null"}}
	case len(f.oneOf) > 0:
		return &schema{AnyOf: []*schema{{Enum: f.oneOf}, {Type: []string{"string"}, Pattern: expands}}}
	case t == reflect.TypeFor[time.Duration]():
		return &schema{Type: []string{"string", "integer"}, Pattern: `^(0|([0-9.]+(ms|s|m|h))+)$|` + expands}
	case t.Kind() == reflect.Bool:
		return &schema{Type: []string{"boolean", "string"}, Pattern: `^(true|false|yes|no|on|off)$|` + expands}
	case t.Kind() == reflect.Int, t.Kind() == reflect.Float64:
		return &schema{Type: []string{"number", "string"}, Pattern: `^[0-9.]+$|` + expands}
	}
	return &schema{Type: []string{"string", "number", "boolean", "null"}} // any scalar is text as it was typed
}

func structSchema(fields []field, inList bool) *schema {
	s := &schema{
		Type:       []string{"object", "null"},
		Properties: map[string]*schema{},
		Additional: json.RawMessage("false"),
	}
	for _, f := range fields {
		s.Properties[f.key] = schemaOf(f.typ, f, inList)
		s.Properties[f.key].Description = f.doc
		if f.has(required) && inList {
			s.Required = append(s.Required, f.key)
		}
	}
	if short, ok := shorthandOf(fields); ok {
		return &schema{AnyOf: []*schema{schemaOf(short.typ, short, inList), s}}
	}
	return s
}
