// Command nodeboot turns a machine that has just booted into a working member
// of its cluster, or tells the controller exactly why it could not.
package main

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
)

func main() { os.Exit(cli.Execute(rootCommand())) }

func rootCommand() *cobra.Command {
	options := new(agent.Options)
	root := &cobra.Command{
		Use:   "nodeboot",
		Short: "Bootstrap this machine from its user data, or say exactly why that failed",
		Long: `nodeboot turns a machine that has just booted into a working member of its
cluster, or tells the controller exactly why it could not.

Exit codes: 0 ready or nothing to do, 1 failed, 2 wrong usage, 3 not finished.`,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&options.Root, "root", os.Getenv("NODEBOOT_ROOT"),
		"keep all of nodeboot's own files under `DIR`, and never reboot (NODEBOOT_ROOT)")
	flags.StringVar(&options.Cloud, "cloud", os.Getenv("NODEBOOT_CLOUD"),
		"the `CLOUD` to assume: "+strings.Join(cloud.Kinds(), ", ")+" (NODEBOOT_CLOUD; default: read from DMI)")
	verbose, _ := strconv.ParseBool(os.Getenv("NODEBOOT_VERBOSE"))
	flags.Bool("verbose", verbose, "also log each decision and each request (NODEBOOT_VERBOSE=1)")
	_ = root.MarkPersistentFlagDirname("root")
	clouds := cobra.FixedCompletions(cloud.Kinds(), cobra.ShellCompDirectiveNoFileComp)
	_ = root.RegisterFlagCompletionFunc("cloud", clouds)
	root.AddCommand(
		runCommand(options),
		updateCommand(options),
		teardownCommand(options),
		watchCommand(options),
		statusCommand(options),
		logsCommand(options),
		cleanCommand(options),
		doctorCommand(options),
		timelineCommand(options),
		collectCommand(options),
		validateCommand(options),
		renderCommand(options),
		diffCommand(options),
		schemaCommand(),
		pclusterCommand(options),
	)
	root.AddCommand(helperCommands(options)...)
	return root
}

func addConfigFlag(cmd *cobra.Command, options *agent.Options) {
	cmd.Flags().StringArrayVar(&options.Config, "config", nil,
		"read `SRC` (a path, a URL, or - for stdin) in place of the user data; may be repeated")
}

// locate reads --root and --cloud, for the commands that do not go through package agent.
func locate(options *agent.Options) (layout.Root, cloud.Kind, error) {
	root, badRoot := layout.NewRoot(options.Root)
	kind, badCloud := cloud.Detect(options.Cloud, root)
	return root, kind, errors.Join(badRoot, badCloud)
}

// withExitCode gives the agent's errors their exit codes.
func withExitCode(err error) error {
	switch {
	case errors.Is(err, agent.ErrUsage):
		return cli.WithCode(err, cli.WrongUsage)
	case errors.Is(err, agent.ErrNoStatus), errors.Is(err, agent.ErrUnfinished):
		return cli.WithCode(err, cli.Unfinished)
	}
	return policy.WithAdvice(err)
}
