//go:build !man

package cli

import "github.com/spf13/cobra"

func buildCommands(*cobra.Command) []*cobra.Command { return nil }
