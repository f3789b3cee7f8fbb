package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// As with diff(1), 1 says that there are differences, and 2 that there was an error.
const (
	exitDifferent = cli.Failed
	exitTrouble   = cli.WrongUsage
)

func diffCommand(options *agent.Options) *cobra.Command {
	var facts []string
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Say how two configs differ for a node, and whether an update takes each difference",
		Long: `Say how two configs differ for a node with some facts, and for each difference
whether an update takes it or it needs a new node. Both are read as render reads them.
The exit code is 0 for no difference, 1 for some, and 2 for an error.`,
		Example: "  git show HEAD:node.yaml | nodeboot diff - node.yaml --fact instance.arch=arm64",
		Args:    cli.Args(2, 2),
		RunE: func(cmd *cobra.Command, sources []string) error {
			var configs []*config.Config
			for _, source := range sources {
				cfg, err := configFor(cmd, *options, []string{source}, facts)
				if err != nil {
					return cli.WithCode(err, exitTrouble)
				}
				configs = append(configs, cfg)
			}
			before, after := configs[0], configs[1]
			differences := config.Diff(config.Render(before), config.Render(after))
			if len(differences) == 0 {
				return nil
			}
			printDifferences(cmd.OutOrStdout(), differences)
			if !before.Update.On() || !after.Update.On() {
				fmt.Fprintln(cmd.OutOrStdout(), "Updates are off, so only nodeboot update --force takes any.")
			}
			return exitDifferent
		},
	}
	addFactFlag(cmd, &facts)
	return cmd
}

func printDifferences(w io.Writer, differences []config.Difference) {
	needNewNode := 0
	for _, d := range differences {
		fmt.Fprintf(w, "%s: %s\n", printable.Line(d.Key), d.Effect)
		removed, added := changedLines(linesOf(d.Old), linesOf(d.New))
		for _, line := range removed {
			fmt.Fprintln(w, "  -", line)
		}
		for _, line := range added {
			fmt.Fprintln(w, "  +", line)
		}
		if d.Effect == config.ByNewNode || d.Effect == config.ByRetry {
			needNewNode++
		}
	}
	fmt.Fprintf(w, "\n%s: %d for an update, %d for a new node\n",
		printable.Count(len(differences), "difference"), len(differences)-needNewNode, needNewNode)
}

func linesOf(value *string) []string {
	if value == nil {
		return nil
	}
	return strings.Split(printable.Text(*value), "\n")
}

// changedLines leaves out the lines that both start and end with, unless that is all: a hidden value may have changed.
func changedLines(before, after []string) (removed, added []string) {
	if slices.Equal(before, after) {
		return before, after
	}
	for len(before) > 0 && len(after) > 0 && before[0] == after[0] {
		before, after = before[1:], after[1:]
	}
	for len(before) > 0 && len(after) > 0 && before[len(before)-1] == after[len(after)-1] {
		before, after = before[:len(before)-1], after[:len(after)-1]
	}
	return before, after
}
