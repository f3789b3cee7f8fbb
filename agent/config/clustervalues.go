package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// clusterReference also matches a node's references, so that they are refused and not passed on as text.
var clusterReference = lazyRegexp(`\$\$\(|\$\((env|object|cluster|instance|node|tag|secret|steps)\.([^()\n]*)(\)|$)`)

// ErrUnset is wrapped by the error for a variable that has no value.
var ErrUnset = errors.New("it is set neither under env nor in the environment")

// ReadObject returns the value of $(object.NAME).
type ReadObject func(name string) (string, error)

// Expand replaces $(...) in a value of a manifest.
func (f *ClusterFile) Expand(text string, read ReadObject) (string, error) {
	return f.scope.expand(text, func(prefix, name string) (string, error) {
		if prefix == "object" {
			return read(name)
		}
		return f.scope.inFile(prefix, name)
	})
}

// keysOnlyForUp may lack their variables, so that looking at a cluster or deleting it needs none of its secrets.
var keysOnlyForUp = []string{"env", "secret"}

// Unset returns the Findings for variables without a value that ParseCluster has let pass, or nil.
func (f *ClusterFile) Unset() error { return f.scope.unset.orNil() }

// clusterScope holds the values of a cluster file.
type clusterScope struct {
	root        *node
	environment func(name string) (string, bool)
	// unset has the variables that only up needs, and that have no value.
	unset Findings
}

func (s *clusterScope) expandField(n *node, f field) (string, error) {
	lookup := s.inFile
	if f.key == "env" || n == s.root.get("name") {
		lookup = s.inEnvironment
	}
	value, err := s.expand(n.text, lookup)
	if errors.Is(err, ErrUnset) && slices.Contains(keysOnlyForUp, f.key) {
		s.unset.add(n.finding("%s: %v", f.key, err))
		return "", nil
	}
	if err == nil && f.has(isSource) {
		return resolve(value, n.doc.Location)
	}
	return value, err
}

func (s *clusterScope) expand(text string, lookup func(prefix, name string) (string, error)) (string, error) {
	var out strings.Builder
	copied := 0
	for _, p := range matchPlaceholders(clusterReference(), text) {
		out.WriteString(text[copied:p.start])
		copied = p.end
		if p.prefix == "" {
			out.WriteString("$(")
			continue
		}
		if !p.closed {
			return "", fmt.Errorf("$(%s.%.40s has no closing parenthesis", p.prefix, p.name)
		}
		value, err := lookup(p.prefix, p.name)
		if err != nil {
			return "", fmt.Errorf("$(%s.%.120s): %w", p.prefix, p.name, err)
		}
		out.WriteString(value)
	}
	return out.String() + text[copied:], nil
}

// inFile looks in the file first, and then in the environment.
func (s *clusterScope) inFile(prefix, name string) (string, error) {
	variable, fallback, hasDefault := strings.Cut(name, ":-")
	var written *node
	switch {
	case prefix == "env":
		written = s.root.get("env", variable)
	case prefix == "cluster" && name == "name":
		written = s.root.get("name")
	}
	if written == nil {
		return s.inEnvironment(prefix, name)
	}
	value, err := s.expand(written.text, s.inEnvironment)
	if err == nil && value == "" && hasDefault {
		return fallback, nil
	}
	return value, err
}

// inEnvironment is all that env and name can use, so that no values can refer to each other.
func (s *clusterScope) inEnvironment(prefix, name string) (string, error) {
	if prefix == "object" {
		return "", errors.New("an object's value can be used only in a manifest")
	}
	if prefix != "env" {
		return "", errors.New("a cluster has $(env.NAME), and outside env and name also $(cluster.name)")
	}
	variable, fallback, hasDefault := strings.Cut(name, ":-")
	value, isSet := s.environment(variable)
	switch {
	case value == "" && hasDefault:
		return fallback, nil
	case !isSet:
		return "", ErrUnset
	}
	return value, nil
}
