package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/suggest"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// Instance is what $(instance...) and $(tag...) stand for.
type Instance struct {
	ID, Type, Zone, Region, Address, Hostname string
	// Name is the node's name where the config gives none.
	Name string
	// Tag reads one of the instance's tags. It returns ErrNoTag for one that is not there.
	Tag func(key string) (string, error)
}

// ErrNoTag is what Instance.Tag returns for a tag that the instance does not have.
var ErrNoTag = errors.New("this instance has no such tag, or its metadata does not show tags")

// expander replaces $(...) in the values of a merged tree.
type expander struct {
	root *node
	// instance is nil where there is none. What depends on it is then not known.
	instance *Instance
	// partial is set when an include was not read.
	partial bool
	// outage is a failure to read a tag, which is no mistake in the config.
	outage    error
	resolving []string
	produced  int
}

var (
	reference = lazyRegexp(`\$\$\(|\$\((instance|cluster|node|tag|secret)\.([^()\n]*)(\)|$)`)

	errMayChangeHost = errors.New("$(...) may stand in the path or query of a URL, but not in its scheme, host or bucket")
	errNoSecretHere  = errors.New("a secret cannot be used here")
	errSecretInArgs  = errors.New("a secret cannot be used here, where ps would show it: pass it in env")
)

// expandField returns the value of a scalar. known is false if it depends on an instance that is not there.
func (x *expander) expandField(n *node, f field, secrets bool) (value string, known bool, err error) {
	if strings.Contains(n.text, secretMark) {
		return "", true, errors.New("holds a NUL character")
	}
	if f.has(verbatim) {
		return n.text, true, nil
	}
	value, known, err = x.expand(n.text, f.has(isURL) || f.has(isSource))
	if err == nil && !secrets && Text(value).HasSecret() {
		if err = errNoSecretHere; f.key == "args" || f.key == "command" {
			err = errSecretInArgs
		}
	}
	if err == nil && f.has(isSource) {
		value, err = resolve(value, n.doc.Location)
	}
	return value, known, err
}

func (x *expander) expand(text string, isLocation bool) (string, bool, error) {
	if !strings.Contains(text, "$(") {
		return text, true, nil
	}
	var out strings.Builder
	known, at := true, 0
	for _, m := range reference().FindAllStringSubmatchIndex(text, -1) {
		out.WriteString(text[at:m[0]])
		if at = m[1]; m[2] < 0 {
			out.WriteString("$(")
			continue
		}
		prefix, name := text[m[2]:m[3]], text[m[4]:m[5]]
		if m[6] == m[7] {
			return "", true, fmt.Errorf("$(%s.%.40s has no closing parenthesis", prefix, name)
		}
		how := plain
		if isLocation {
			var ok bool
			if how, ok = escapingAt(text, m[0]); !ok {
				return "", true, errMayChangeHost
			}
		}
		value, found, err := x.lookup(prefix, name, how)
		if x.produced += len(value); err == nil && x.produced > maxExpanded {
			err = errors.New("the config expands to more than the limit of 16 MiB")
		}
		if err != nil {
			return "", true, fmt.Errorf("$(%s.%.60s): %w", prefix, name, err)
		}
		out.WriteString(value)
		known = known && found
	}
	return out.String() + text[at:], known, nil
}

// escapingAt says how a value is escaped at an offset in a location. It is not ok where it could change the host.
func escapingAt(location string, offset int) (how escaping, ok bool) {
	before := location[:offset]
	kind := uri.Scheme(before)
	if kind == "" {
		return plain, strings.Contains(before, "/") && !strings.HasSuffix(before, ":/") && uri.Scheme(location) == ""
	}
	rest, web := before[len(kind)+len("://"):], strings.HasPrefix(kind, "http")
	switch authority, _, _ := strings.Cut(location[offset:], "/"); {
	case !web:
		return plain, strings.Contains(rest, "/")
	case strings.Contains(rest, "?"):
		return inQuery, true
	case strings.Contains(rest, "/"):
		return inPath, true
	default:
		return inQuery, strings.Contains(authority, "@") // a user name or a password
	}
}

func (x *expander) lookup(prefix, name string, how escaping) (value string, known bool, err error) {
	switch prefix {
	case "secret":
		if x.root.get("secrets", name) == nil && !x.partial {
			return "", true, errors.New("it is not declared under secrets")
		}
		return secretMark + string(how) + name + secretMark, true, nil
	case "tag":
		value, known, err = x.tag(name)
	default:
		value, known, err = x.fact(prefix + "." + name)
	}
	if !known {
		value = "unknown"
	}
	return how.apply(strings.ReplaceAll(value, secretMark, "")), known, err
}

func (x *expander) tag(key string) (string, bool, error) {
	switch {
	case key == "":
		return "", true, errors.New("it names no tag")
	case x.instance == nil || x.outage != nil:
		return "", false, nil //nolint:nilerr // Merge returns the outage, once
	case x.instance.Tag == nil:
		return "", true, ErrNoTag
	}
	value, err := x.instance.Tag(key)
	if err != nil && !errors.Is(err, ErrNoTag) {
		x.outage, err = err, nil
	}
	return value, x.outage == nil, err
}

func (x *expander) fact(name string) (string, bool, error) {
	var in Instance
	if x.instance != nil {
		in = *x.instance
	}
	facts := map[string]string{
		"instance.id": in.ID, "instance.type": in.Type, "instance.zone": in.Zone, "instance.region": in.Region,
		"instance.address": in.Address, "instance.hostname": in.Hostname,
		"cluster.name": "", "node.name": in.defaultName(x.root), "node.role": "", "node.pool": "",
	}
	value, ok := facts[name]
	if !ok {
		names := slices.Sorted(maps.Keys(facts))
		if meant := suggest.Nearest(name, names); meant != "" {
			return "", true, fmt.Errorf("unknown name: did you mean $(%s)?", meant)
		}
		return "", true, errors.New("unknown name: there are " + strings.Join(names, ", "))
	}
	set := x.root.get(strings.Split(name, ".")...)
	switch {
	case set == nil && x.instance != nil && value == "" && !strings.HasPrefix(name, "instance."):
		return "", true, errors.New("the config does not set it")
	case set == nil:
		return value, x.instance != nil, nil
	case slices.Contains(x.resolving, name):
		return "", true, errors.New("it refers to itself")
	}
	x.resolving = append(x.resolving, name)
	defer func() { x.resolving = x.resolving[:len(x.resolving)-1] }()
	return x.expandField(set, field{}, false)
}
