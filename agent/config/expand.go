package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// Expand replaces $(...) in a text from outside the config, as in one of its values.
func (c *Config) Expand(text string) (Text, error) {
	x := c.scope
	value, _, err := x.expandField(&node{text: text}, field{}, true)
	if x.outage != nil {
		err = x.outage
	}
	return Text(value), err
}

// expander replaces $(...) in the values of a merged tree.
type expander struct {
	root *node
	// instance is nil where there is none. What depends on it is then not known.
	instance *Instance
	// partial is set when an include was not read.
	partial bool
	// mayUseOutputs is set within a key that takes them. outputs is nil until they are known.
	mayUseOutputs bool
	outputs       OutputFunc
	// inEarlyFile is set within a file that is written before any script has run.
	inEarlyFile bool
	// within is the document of the value at hand. It is nil for a text from outside the config.
	within *Document
	// outage is a failure to read a tag, which is no mistake in the config.
	outage error
	// resolving holds the names that are being expanded, to detect a cycle.
	resolving []string
	// produced counts the bytes of all expansions.
	produced int
	// cluster is set for a cluster file, which has other values than a node's config.
	cluster *clusterScope
}

var (
	reference = lazyRegexp(`\$\$\(|\$\((instance|cluster|node|tag|secret|steps)\.([^()\n]*)(\)|$)`)

	errMayChangeHost = errors.New("$(...) is allowed in the path or query of a URL, but not in its scheme, host or bucket")
	errNoSecretHere  = errors.New("a secret cannot be used here")
	errSecretInArgs  = errors.New("a secret cannot be used here, where ps would show it: pass it in env")
)

// expandField returns the value of a scalar. known is false if it depends on an instance that is not there.
func (x *expander) expandField(n *node, f field, allowSecrets bool) (value string, known bool, err error) {
	if strings.Contains(n.text, secretMark) {
		return "", true, errors.New("holds a NUL character")
	}
	if f.has(verbatim) {
		return n.text, true, nil
	}
	if x.cluster != nil {
		value, err = x.cluster.expandField(n, f)
		return value, true, err
	}
	x.within = n.doc
	value, known, err = x.expand(n.text, f.has(isURL) || f.has(isSource))
	if err != nil {
		return value, known, err
	}
	if !allowSecrets && Text(value).HasSecret() {
		if f.key == "args" || f.key == "command" {
			return value, known, errSecretInArgs
		}
		return value, known, errNoSecretHere
	}
	if f.has(isSource) {
		value, err = resolve(value, n.doc.Location)
	}
	return value, known, err
}

// placeholder is one $(PREFIX.NAME) in a text, or the escape $$(.
type placeholder struct {
	start, end int
	// prefix is empty for the escape.
	prefix, name string
	closed       bool
}

func findPlaceholders(text string) []placeholder { return matchPlaceholders(reference(), text) }

func matchPlaceholders(pattern *regexp.Regexp, text string) []placeholder {
	var found []placeholder
	for _, m := range pattern.FindAllStringSubmatchIndex(text, -1) {
		p := placeholder{start: m[0], end: m[1]}
		if m[2] >= 0 {
			p.prefix = text[m[2]:m[3]]
			p.name = text[m[4]:m[5]]
			p.closed = m[7] > m[6]
		}
		found = append(found, p)
	}
	return found
}

func (x *expander) expand(text string, isLocation bool) (string, bool, error) {
	if !strings.Contains(text, "$(") {
		return text, true, nil
	}
	var out strings.Builder
	allKnown := true
	copied := 0
	for _, p := range findPlaceholders(text) {
		value, known, err := x.valueOf(p, text, isLocation)
		if err != nil {
			return "", true, err
		}
		out.WriteString(text[copied:p.start])
		out.WriteString(value)
		copied = p.end
		allKnown = allKnown && known
	}
	return out.String() + text[copied:], allKnown, nil
}

// valueOf returns what replaces a placeholder of a text.
func (x *expander) valueOf(p placeholder, text string, isLocation bool) (value string, known bool, err error) {
	if p.prefix == "" {
		return "$(", true, nil
	}
	if p.prefix == "steps" && !x.isOutput(p, x.within, x.mayUseOutputs) {
		return text[p.start:p.end], true, nil
	}
	if !p.closed {
		return "", true, fmt.Errorf("$(%s.%.40s has no closing parenthesis", p.prefix, p.name)
	}
	how := plain
	if isLocation {
		var ok bool
		how, ok = escapingAt(text, p.start)
		if !ok {
			return "", true, errMayChangeHost
		}
	}
	value, known, err = x.lookup(p.prefix, p.name, how)
	x.produced += len(value)
	if err == nil && x.produced > maxExpanded {
		err = errors.New("the config expands to more than the limit of 16 MiB")
	}
	if err != nil {
		return "", true, fmt.Errorf("$(%s.%.60s): %w", p.prefix, p.name, err)
	}
	return value, known, nil
}

// escapingAt says how a value is escaped at an offset in a location. It is not ok where it could change the host.
func escapingAt(location string, offset int) (how escaping, ok bool) {
	before := strings.TrimPrefix(location[:offset], uri.GitPrefix)
	scheme := uri.Scheme(before)
	if scheme == "" {
		afterSlash := strings.Contains(before, "/") && !strings.HasSuffix(before, ":/")
		return plain, afterSlash && uri.Scheme(location) == ""
	}
	rest := before[len(scheme)+len("://"):]
	switch {
	case !strings.HasPrefix(scheme, "http") && !uri.IsGit(location):
		return plain, strings.Contains(rest, "/")
	case strings.Contains(rest, "?"):
		return inQuery, true
	case strings.Contains(rest, "/"):
		return inPath, true
	default:
		authority, _, _ := strings.Cut(location[offset:], "/")
		return inQuery, strings.Contains(authority, "@") // a user name or a password
	}
}

func (x *expander) lookup(prefix, name string, how escaping) (value string, known bool, err error) {
	if prefix == "secret" {
		if x.root.get("secrets", name) == nil && !x.partial {
			return "", true, errors.New("it is not declared under secrets")
		}
		return secretMark + string(how) + name + secretMark, true, nil
	}
	if prefix == "steps" {
		value, known, err = x.output(name)
		return how.apply(strings.ReplaceAll(value, secretMark, "")), known, err
	}
	name, fallback, hasDefault := strings.Cut(name, ":-")
	switch {
	case hasDefault:
		value, known, err = x.factOrEmpty(prefix + "." + name)
		value = cmp.Or(value, fallback)
	case prefix == "tag":
		value, known, err = x.tag(name, false)
		if errors.Is(err, ErrNoTag) && strings.Count(name, ":") == 1 {
			err = fmt.Errorf("%w; a default is written as $(tag.KEY:-DEFAULT)", err)
		}
	default:
		value, known, err = x.fact(prefix + "." + name)
	}
	if !known {
		value = "unknown"
	}
	return how.apply(strings.ReplaceAll(value, secretMark, "")), known, err
}
