package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/controller/cluster"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

func clusterStatusCommand(account *account) *cobra.Command {
	var asJSON, setsExitCode bool
	cmd := &cobra.Command{
		Use:   "status FILE",
		Short: "Show the cluster, its pools, and each workload's replicas, addresses and what is wrong with it",
		Args:  cli.Args(1, 1),
		RunE: withCluster(account, func(cmd *cobra.Command, _ []string, c *cluster.Cluster, _ *display) error {
			status, err := c.Status(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				err = console.WriteJSON(cmd.OutOrStdout(), status)
			} else {
				writeClusterStatus(cmd.OutOrStdout(), status)
			}
			if err == nil && setsExitCode && !status.Ready {
				return cli.Failed
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print it as JSON")
	cmd.Flags().BoolVar(&setsExitCode, "exit-code", false, "exit with 1 unless all that the file has is up")
	return cmd
}

func writeClusterStatus(w io.Writer, status cluster.Status) {
	facts := []string{string(status.State)}
	if status.Version != "" {
		facts = append(facts, "version "+status.Version)
	}
	if status.Server != "" {
		facts = append(facts, "at "+status.Server)
	}
	if !status.Managed && status.State != provider.Missing {
		facts = append(facts, "not made by up")
	}
	fmt.Fprintln(w, printable.Line("Cluster "+status.Name+" in "+status.Location+": "+strings.Join(facts, ", ")))
	writePools(w, status.Pools)
	writeObjects(w, status.Objects)
	writeProblem(w, "The cluster", status.Problem, "")
	for _, pool := range status.Pools {
		writeProblem(w, "The pool "+pool.Name, pool.Problem, "")
	}
	for _, object := range status.Objects {
		writeProblem(w, object.Kind+" "+nameOf(object), object.Problem, object.Log)
	}
}

func writePools(w io.Writer, pools []cluster.PoolStatus) {
	rows := [][]string{{"POOL", "STATE", "TYPE", "NODES", "LIMITS", ""}}
	for _, pool := range pools {
		var notes []string
		if pool.Spot {
			notes = append(notes, "spot")
		}
		if !pool.InFile {
			notes = append(notes, "not in the file")
		}
		if !pool.Managed && pool.State != provider.Missing {
			notes = append(notes, "not made by up")
		}
		limits := ""
		if pool.Max > 0 {
			limits = fmt.Sprintf("%d..%d", pool.Min, pool.Max)
		}
		rows = append(rows, []string{
			pool.Name, string(pool.State), pool.Type, strconv.Itoa(pool.Nodes), limits, strings.Join(notes, ", "),
		})
	}
	writeRows(w, rows)
}

func writeObjects(w io.Writer, objects []kube.Health) {
	rows := [][]string{{"KIND", "NAME", "STATE", "REPLICAS", "ADDRESS"}}
	for _, object := range objects {
		state := "not ready"
		if object.Ready {
			state = "ready"
		}
		replicas := ""
		if object.Replicas != nil {
			replicas = fmt.Sprintf("%d/%d", object.Replicas.Ready, object.Replicas.Wanted)
		}
		rows = append(rows, []string{object.Kind, nameOf(object), state, replicas, strings.Join(object.Addresses, ", ")})
	}
	writeRows(w, rows)
}

func nameOf(object kube.Health) string {
	return strings.TrimPrefix(object.Namespace+"/"+object.Name, "/")
}

// writeRows writes nothing for a table that has only its heading.
func writeRows(w io.Writer, rows [][]string) {
	if len(rows) > 1 {
		fmt.Fprintln(w)
		console.WriteTable(w, "", rows)
	}
}

func writeProblem(w io.Writer, subject, problem, log string) {
	if problem == "" {
		return
	}
	fmt.Fprintf(w, "\n%s\n%s\n", printable.Line(subject), printable.Indent(problem, "  "))
	const shownLines = 5
	if lines := strings.Split(strings.TrimSpace(log), "\n"); lines[0] != "" {
		fmt.Fprintln(w, printable.Indent(strings.Join(lines[max(len(lines)-shownLines, 0):], "\n"), "  │ "))
	}
}
