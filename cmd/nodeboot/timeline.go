package main

import (
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/node/timeline"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

func timelineCommand(options *agent.Options) *cobra.Command {
	var svg bool
	cmd := &cobra.Command{
		Use:     "timeline",
		Short:   "Show where the boot's time went, its critical path, and which step to shorten",
		Example: "  nodeboot timeline --svg >boot.svg",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			seen, err := agent.Observe(options.Root)
			if err != nil {
				return withExitCode(err)
			}
			root, _ := layout.NewRoot(options.Root)
			events, _ := os.ReadFile(root.Path(layout.EventsFile)) // without them there are still the steps
			var (
				kernel time.Time
				uptime unix.Timespec
			)
			if !seen.EarlierBoot && unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) == nil {
				kernel = time.Now().Add(-time.Duration(uptime.Nano()))
			}
			if svg {
				return timeline.New(seen.Status, events, kernel).WriteSVG(cmd.OutOrStdout())
			}
			return timeline.New(seen.Status, events, kernel).WriteText(cmd.OutOrStdout())
		},
	}
	cmd.Flags().BoolVar(&svg, "svg", false, "print it as SVG")
	return cmd
}
