package main

import (
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
)

func renderCommand(options *agent.Options) *cobra.Command {
	var facts []string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "render SRC...",
		Short: "Print the merged config that a node with some facts would get",
		Long: `Print the merged config that a node with some facts would get. Each SRC is a layer:
a path, a URL, or - for stdin. Includes are fetched, and no metadata service is asked.
Secrets, outputs and facts that are not given stay references.`,
		Example: "  nodeboot render node.yaml --fact instance.type=g5.xlarge --fact tag.pool=gpu",
		Args:    cli.Args(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, sources []string) error {
			cfg, err := configFor(cmd, *options, sources, facts)
			if err != nil {
				return withExitCode(err)
			}
			if asJSON {
				_, err = cmd.OutOrStdout().Write(config.Render(cfg).JSON())
			} else {
				_, err = cmd.OutOrStdout().Write(config.Render(cfg).YAML())
			}
			return err
		},
	}
	addFactFlag(cmd, &facts)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON instead of YAML")
	return cmd
}

func addFactFlag(cmd *cobra.Command, facts *[]string) {
	cmd.Flags().StringArrayVar(facts, "fact", nil,
		"give the node a fact as `NAME=VALUE`, such as instance.arch=arm64 or tag.pool=gpu; may be repeated")
}

func configFor(cmd *cobra.Command, options agent.Options, sources, pairs []string) (*config.Config, error) {
	facts := map[string]string{}
	for _, pair := range pairs {
		name, value, hasValue := strings.Cut(pair, "=")
		if !hasValue {
			return nil, cli.Usagef("--fact %s: write NAME=VALUE", pair)
		}
		facts[name] = value
	}
	options.Config = sources
	options, done := withLog(cmd, options)
	defer done()
	return agent.ConfigFor(cmd.Context(), options, facts)
}
