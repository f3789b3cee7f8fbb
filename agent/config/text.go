package config

import (
	"net/url"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// Text is a value that may refer to secrets. They are read only by Reveal, so
// a Text is safe to keep, and String shows the reference as it was written.
type Text string

// Inside a Text, a reference is an escaping and a name between two NULs, which no config can hold.
const secretMark = "\x00"

// escaping says what a value needs in order to stay in its part of a URL.
type escaping byte

const (
	plain   escaping = '-'
	inPath  escaping = '/'
	inQuery escaping = '?'
)

func (e escaping) apply(value string) string {
	switch e {
	case inPath:
		return strings.ReplaceAll(url.PathEscape(value), "%2F", "/")
	case inQuery:
		return strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
	default:
		return value
	}
}

// Reveal returns the text with its secrets, which it gets from read.
func (t Text) Reveal(read func(name string) (string, error)) (string, error) {
	pieces := strings.Split(string(t), secretMark)
	for i := 1; i < len(pieces) && pieces[i] != ""; i += 2 {
		value, err := read(pieces[i][1:])
		if err != nil {
			return "", err
		}
		pieces[i] = escaping(pieces[i][0]).apply(value)
	}
	return strings.Join(pieces, ""), nil
}

func (t Text) String() string {
	pieces := strings.Split(string(t), secretMark)
	for i := 1; i < len(pieces) && pieces[i] != ""; i += 2 {
		pieces[i] = "$(secret." + pieces[i][1:] + ")"
	}
	return strings.Join(pieces, "")
}

// HasSecret reports whether the text refers to a secret.
func (t Text) HasSecret() bool { return strings.Contains(string(t), secretMark) }

// WholeSecret returns the name of the secret that the text consists of, if there is nothing else in it.
func (t Text) WholeSecret() (name string, ok bool) {
	pieces := strings.Split(string(t), secretMark)
	if len(pieces) != 3 || pieces[0] != "" || pieces[1] == "" || pieces[2] != "" {
		return "", false
	}
	return pieces[1][1:], true
}

// IsLocal reports whether a source is a path, as against a URL.
func (t Text) IsLocal() bool { return uri.Scheme(string(t)) == "" && !t.IsGit() }

// IsGit reports whether a source starts with git::.
func (t Text) IsGit() bool { return uri.IsGit(string(t)) }

// masked is the text with a stand-in for each secret, for checks of its form.
func (t Text) masked() string {
	text, _ := t.Reveal(func(string) (string, error) { return "x", nil })
	return text
}
