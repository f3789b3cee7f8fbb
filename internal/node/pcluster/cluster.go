package pcluster

import (
	"fmt"
	"io"
	"os"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

const maxConfig = 16 << 20

// cluster is a cluster's config. Only the custom actions of one node are ever looked at.
type cluster struct {
	path string
	root *yaml.Node
}

func readCluster(path string) (cluster, error) {
	file, err := os.Open(path)
	if err != nil {
		return cluster{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxConfig+1))
	if err != nil {
		return cluster{}, err
	}
	if len(text) > maxConfig {
		return cluster{}, fmt.Errorf("%s is larger than the limit of 16 MiB", path)
	}
	var document yaml.Node
	if err := yaml.Unmarshal(userdata.ToUTF8(text), &document); err != nil {
		return cluster{}, fmt.Errorf("%s: %w", path, err)
	}
	if len(document.Content) == 0 {
		return cluster{path: path}, nil
	}
	return cluster{path: path, root: document.Content[0]}, nil
}

// customActions finds the CustomActions of the node that the flags describe. It may be nil.
func (c cluster) customActions(f *flags) *yaml.Node {
	var (
		groups []*yaml.Node
		name   *string
	)
	switch text(f.nodeType) {
	case headNode:
		return get(c.root, "HeadNode", "CustomActions")
	case loginNode:
		groups = items(get(c.root, "LoginNodes", "Pools"))
		name = f.pool
	default:
		// Each scheduler has a key of its own for its queues.
		for _, pair := range pairs(get(c.root, "Scheduling")) {
			groups = append(groups, items(resolve(pair[1]))...)
		}
		name = f.queue
	}
	for _, group := range groups {
		own := get(group, "Name")
		found := get(group, "CustomActions")
		if name != nil && own != nil && own.Value == *name && !isEmpty(found) {
			return found
		}
	}
	return nil
}

// scripts returns the scripts of one phase. Args is nil if the config has none, which differs from an empty list.
func (c cluster) scripts(customActions *yaml.Node, phase actions.Phase) ([]actions.Call, error) {
	if !isEmpty(customActions) && customActions.Kind != yaml.MappingNode {
		return nil, c.malformed(customActions, "CustomActions", "must be a mapping")
	}
	place := phase.Action()
	event := get(customActions, place)
	sequence := get(event, "Sequence")
	switch {
	case isEmpty(event):
		return nil, nil
	case get(event, "Script") != nil: // a Script wins over a Sequence
	case sequence != nil:
		return c.sequence(sequence, event, place)
	case len(event.Content) == 2 && event.Content[0].Value == "Sequence":
		return nil, nil // nothing but a Sequence that is null
	}
	call, err := c.script(event, place)
	if err != nil {
		return nil, err
	}
	return []actions.Call{call}, nil
}

// sequence returns the scripts in the Sequence of an event.
func (c cluster) sequence(sequence, event *yaml.Node, action string) ([]actions.Call, error) {
	if sequence.Kind != yaml.SequenceNode {
		return nil, c.malformed(sequence, action+".Sequence", "must be a list")
	}
	entries := items(sequence)
	calls := make([]actions.Call, len(entries))
	place := action
	for i, entry := range entries {
		if entry != event { // an alias can make the event its own entry
			place = fmt.Sprintf("%s.Sequence[%d]", action, i)
		}
		var err error
		if calls[i], err = c.script(entry, place); err != nil {
			return nil, err
		}
	}
	return calls, nil
}

func (c cluster) script(entry *yaml.Node, place string) (actions.Call, error) {
	url := get(entry, "Script")
	if url == nil || url.Kind != yaml.ScalarNode {
		return actions.Call{}, c.malformed(entry, place, "must have a Script that is a URL")
	}
	call := actions.Call{URL: url.Value}
	args := get(entry, "Args")
	if args == nil {
		return call, nil
	}
	if args.Kind != yaml.SequenceNode {
		return call, c.malformed(args, place+".Args", "must be a list")
	}
	call.Args = []string{}
	for i, arg := range items(args) {
		if arg.Kind != yaml.ScalarNode {
			return call, c.malformed(arg, fmt.Sprintf("%s.Args[%d]", place, i), "must be text")
		}
		call.Args = append(call.Args, arg.Value)
	}
	return call, nil
}

func (c cluster) malformed(n *yaml.Node, place, rule string) error {
	return fmt.Errorf("%s:%d:%d: %s %s", c.path, n.Line, n.Column, place, rule)
}

// The rest walks the parser's nodes as PyYAML would have built them, and
// follows an alias only where it is asked to, so that none can blow up.

func resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isEmpty(n *yaml.Node) bool { return n == nil || n.Value == "" && len(n.Content) == 0 }

func items(n *yaml.Node) []*yaml.Node {
	if n == nil || n.Kind != yaml.SequenceNode {
		return nil
	}
	resolved := make([]*yaml.Node, len(n.Content))
	for i, item := range n.Content {
		resolved[i] = resolve(item)
	}
	return resolved
}

// pairs returns the keys and values of a mapping, those that win first: the
// later of two, and then what it merges in with <<.
func pairs(n *yaml.Node) [][]*yaml.Node {
	var (
		all   [][]*yaml.Node
		visit func(*yaml.Node)
	)
	seen := map[*yaml.Node]bool{}
	visit = func(n *yaml.Node) {
		if n == nil || n.Kind != yaml.MappingNode || seen[n] {
			return
		}
		seen[n] = true
		var merged []*yaml.Node
		for _, pair := range slices.Backward(slices.Collect(slices.Chunk(n.Content, 2))) {
			if pair[0].ShortTag() == "!!merge" {
				value := resolve(pair[1]) // one mapping, or a list of them
				merged = append(merged, value)
				merged = append(merged, items(value)...)
			} else {
				all = append(all, pair)
			}
		}
		for _, source := range merged {
			visit(source)
		}
	}
	visit(n)
	return all
}

// get follows keys down from n. It returns nil where one is missing or null.
func get(n *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		all := pairs(n)
		i := slices.IndexFunc(all, func(pair []*yaml.Node) bool { return resolve(pair[0]).Value == key })
		if i < 0 || resolve(all[i][1]).ShortTag() == "!!null" {
			return nil
		}
		n = resolve(all[i][1])
	}
	return n
}
