//go:build man

package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// Only the build that writes the man pages has this command, which keeps a Markdown renderer off the node.
func buildCommands(root *cobra.Command) []*cobra.Command {
	return []*cobra.Command{{
		Use: "man DIR", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			root.DisableAutoGenTag = true
			root.RemoveCommand(findCommand(root, "completion"))
			return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "nodeboot", Manual: "nodeboot"}, args[0])
		},
	}}
}

func findCommand(root *cobra.Command, name string) *cobra.Command {
	found, _, _ := root.Find([]string{name})
	return found
}
