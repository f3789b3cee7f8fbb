package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/controller/signing"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

func policyCommand(account *account) *cobra.Command {
	var keys, sources []string
	cmd := &cobra.Command{
		Use:     "policy --key KEY",
		Short:   "Print a policy with some keys as its signers, to bake into an image as " + layout.Policy,
		Example: "  nodebootctl policy --key release.pub --source s3://acme-boot/ >policy.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, source := range sources {
				if _, err := uri.ParsePrefix(source); err != nil {
					return cli.Usagef("--source %s: %v", redact.URL(source), err)
				}
			}
			var signers []string
			for _, name := range keys {
				signer, err := signing.PublicKey(cmd.Context(), name, account.keyAccess())
				if err != nil {
					return err
				}
				signers = append(signers, signer.String())
			}
			text := fmt.Sprintf("# Bake this into the image as %s.\napiVersion: %s\nkind: Policy\n%s%s",
				layout.Policy, config.APIVersion, yamlList("signers", signers), yamlList("sources", sources))
			_, err := io.WriteString(cmd.OutOrStdout(), text)
			return err
		},
	}
	cmd.Flags().StringArrayVar(&keys, "key", nil, "a `KEY` that may sign: a key file or awskms:ID; may be repeated")
	cmd.Flags().StringArrayVar(&sources, "source", nil, "let nodes fetch only from beneath this `URL`; may be repeated")
	cmd.MarkFlagsOneRequired("key", "source")
	return cmd
}

// yamlList leaves out a list without items.
func yamlList(key string, items []string) string {
	if len(items) == 0 {
		return ""
	}
	text := key + ":\n"
	for _, item := range items {
		text += fmt.Sprintf("  - %q\n", item)
	}
	return text
}
