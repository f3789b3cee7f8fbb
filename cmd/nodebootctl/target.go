package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/shared/cli"
)

// targetFlags name an instance by its id, or by the run that it was launched for.
type targetFlags struct {
	instanceID     string
	runID, cluster string
}

func (f *targetFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.runID, "run-id", "", "the `ID` that launch was given, in place of an instance id")
	cmd.Flags().StringVar(&f.cluster, "cluster-name", "", "the `NAME` that the config of that run has as cluster.name")
	cmd.Args = f.readArgs
}

func (f *targetFlags) readArgs(_ *cobra.Command, args []string) error {
	if len(args) == 1 {
		f.instanceID = strings.TrimSpace(args[0])
	}
	switch {
	case len(args) > 1:
		return cli.Usagef("give one instance id, not %d", len(args))
	case f.instanceID == "" && f.runID == "":
		return cli.Usagef("give an instance id or --run-id")
	case f.instanceID != "" && f.runID != "":
		return cli.Usagef("give an instance id or --run-id, not both")
	case f.cluster != "" && f.runID == "":
		return cli.Usagef("--cluster-name needs --run-id")
	}
	return nil
}
