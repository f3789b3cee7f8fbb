package redact

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
)

// This file lists the forms in which programs print a secret, beyond the quoting that the matcher looks past.

const (
	// minLine spares lines such as a closing brace.
	minLine = 8
	// maxEncoded spares a large file the encodings, which nobody prints. Its lines are still hidden.
	maxEncoded = 64 << 10
)

func formsOf(secret string) []string {
	forms := []string{secret}
	for line := range strings.Lines(secret) { // a program may print one alone
		if line = strings.TrimSpace(line); len(line) >= minLine {
			forms = append(forms, line)
		}
	}
	if len(secret) > maxEncoded {
		return forms
	}
	forms = append(forms, url.QueryEscape(secret), url.PathEscape(secret), strings.ReplaceAll(secret, "'", `'\''`))
	for _, needsEscape := range []func(rune) bool{
		unicode.IsControl,
		func(r rune) bool { return unicode.IsControl(r) || r > unicode.MaxASCII },
		func(r rune) bool { return unicode.IsControl(r) || strings.ContainsRune("<>&\u2028\u2029", r) },
	} {
		forms = append(forms, escaped(secret, needsEscape, asJSON), escaped(secret, needsEscape, asBash))
	}
	if len(secret) >= minLine {
		whole := len(secret) / 3 * 3 // what follows the secret changes the rest
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(secret[:whole])))
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(secret)))
	}
	return forms
}

var shortEscapes = map[rune]string{'\n': `\n`, '\r': `\r`, '\t': `\t`, '\b': `\b`, '\f': `\f`, '"': `\"`, '\\': `\\`}

func escaped(text string, needsEscape func(rune) bool, spell func(rune) string) string {
	var out strings.Builder
	for _, r := range text {
		if short, exists := shortEscapes[r]; exists {
			out.WriteString(short)
		} else if needsEscape(r) {
			out.WriteString(spell(r))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func asJSON(r rune) (text string) {
	for _, unit := range utf16.Encode([]rune{r}) {
		text += fmt.Sprintf(`\u%04x`, unit)
	}
	return text
}

// asBash is as in $'...', which set -x and printf %q write.
func asBash(r rune) (text string) {
	for _, b := range []byte(string(r)) {
		text += fmt.Sprintf(`\%03o`, b)
	}
	return text
}

// field is a value in a secret that is JSON, with the key that it is under.
type field struct{ name, value string }

// fieldsOf returns the strings and numbers of a JSON object or list, at any depth, and none for any other text.
func fieldsOf(name, text string) []field {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	_ = json.Unmarshal([]byte(text), &object) // at most one of them fits
	_ = json.Unmarshal([]byte(text), &list)
	var fields []field
	add := func(name string, raw json.RawMessage) {
		value := string(raw)
		_ = json.Unmarshal(raw, &value) // all but a string stays as it is written
		if strings.HasPrefix(value, "{") || strings.HasPrefix(value, "[") {
			fields = append(fields, fieldsOf(name, value)...)
		}
		if raw[0] == '"' || raw[0] >= '0' && raw[0] <= '9' {
			fields = append(fields, field{name, value})
		}
	}
	for key, raw := range object {
		add(key, raw)
	}
	for _, raw := range list {
		add(name, raw)
	}
	return fields
}

// publicFields are those that AWS and Google put beside a credential. Their values are all over any log.
var publicFields = []string{
	"engine", "host", "port", "dbname", "database", "username", "user", "region", "type", "project_id",
	"dbinstanceidentifier", "dbclusteridentifier", "universe_domain",
}

// isWorthHiding spares short values, unless their name says that they are credentials.
func (f field) isWorthHiding() bool {
	if namesCredential(f.name) {
		return len(f.value) >= 4
	}
	return len(f.value) >= 6 && !slices.Contains(publicFields, strings.ToLower(f.name))
}

func namesCredential(name string) bool {
	name = strings.ToLower(name)
	words := []string{"sig", "token", "key", "secret", "pass", "auth", "cred", "code"}
	return name == "pw" || name == "pwd" || name == "pin" ||
		slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) })
}
