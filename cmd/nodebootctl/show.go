package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
)

// nodeFlags name one node's objects.
type nodeFlags struct{ prefix string }

func (f *nodeFlags) add(cmd *cobra.Command) {
	cmd.Args = cli.Args(1, 1)
	cmd.Flags().StringVar(&f.prefix, "status", "", "the s3://`PREFIX` that the node's s3 reporter writes to")
	_ = cmd.MarkFlagRequired("status")
}

func (f *nodeFlags) store(cmd *cobra.Command, account *account, instanceID string) (fleet.Store, error) {
	if instanceID == "" || strings.Contains(instanceID, "/") {
		return fleet.Store{}, cli.Usagef("%q is not an instance id", instanceID)
	}
	return account.store(cmd.Context(), f.prefix)
}

func showCommand(account *account) *cobra.Command {
	var (
		flags  nodeFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "show INSTANCE-ID",
		Short: "Show one node as nodeboot status does, with the same exit code",
		RunE: func(cmd *cobra.Command, args []string) error {
			store, err := flags.store(cmd, account, args[0])
			if err != nil {
				return err
			}
			status, err := store.Instance(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if !asJSON {
				console.WriteStatus(cmd.OutOrStdout(), console.View{Status: status, Live: true})
			} else if err := console.WriteJSON(cmd.OutOrStdout(), status); err != nil {
				return err
			}
			return cli.ExitFor(status.State)
		},
	}
	flags.add(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the Status as JSON")
	return cmd
}

func bundleCommand(account *account) *cobra.Command {
	var (
		flags  nodeFlags
		output string
	)
	cmd := &cobra.Command{
		Use:   "bundle INSTANCE-ID",
		Short: "Download the archive that a node has uploaded with its last failure",
		RunE: func(cmd *cobra.Command, args []string) error {
			store, err := flags.store(cmd, account, args[0])
			if err != nil {
				return err
			}
			if output == "-" || output == "/dev/stdout" {
				return store.Bundle(cmd.Context(), args[0], cmd.OutOrStdout())
			}
			path := cmp.Or(output, args[0]+".tar.gz")
			file, err := atomicfile.Create(path, 0o600)
			if err != nil {
				return err
			}
			defer file.Discard()
			if err := store.Bundle(cmd.Context(), args[0], file); err != nil {
				return err
			}
			if err := file.Commit(); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), path)
			return nil
		},
	}
	flags.add(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", "",
		"write to `FILE`, or with - to stdout (default: INSTANCE-ID.tar.gz)")
	return cmd
}
