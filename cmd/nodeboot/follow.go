package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/node/lock"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const followPause = 100 * time.Millisecond

// followLogs prints the steps' output as it comes, until this boot has an outcome and nothing is at work.
func followLogs(cmd *cobra.Command, root, word string) error {
	if resolved, _ := layout.NewRoot(root); lock.InsideRun(resolved) {
		return cli.Usagef("a step cannot follow the run that it belongs to")
	}
	awaited := make(chan struct{})
	go func() {
		defer close(awaited)
		_, _ = agent.Await(cmd.Context(), root) // Observe has the same error
	}()
	f := follower{out: cmd.OutOrStdout(), offsets: map[string]int64{}}
	for {
		hasOutcome := isClosed(awaited)
		seen, err := agent.Observe(root)
		isOver := hasOutcome && !seen.Live
		logs := seen.Logs(word)
		switch {
		case err != nil && (isOver || !errors.Is(err, agent.ErrNoStatus)):
			return withExitCode(err)
		case isOver && len(logs) == 0 && word != "":
			return noSuchStep(word)
		}
		err = f.printNew(logs, len(logs) > 1 || word == "", isOver)
		if errors.Is(err, syscall.EPIPE) {
			return nil // the reader has seen enough
		}
		if err != nil || isOver || retry.Sleep(cmd.Context(), followPause) != nil {
			return err
		}
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

type follower struct {
	out io.Writer
	// offsets holds how much of each file has been printed, and last names the file that was printed from last.
	offsets map[string]int64
	last    string
}

// printNew prints only whole lines, until the end.
func (f *follower) printNew(logs []agent.StepLog, withHeadings, isOver bool) error {
	for _, log := range logs {
		output, err := f.readNew(log.Path)
		if err != nil {
			return err
		}
		if !isOver {
			output = output[:bytes.LastIndexAny(output, "\r\n")+1]
		}
		if len(output) == 0 {
			continue
		}
		f.offsets[log.Path] += int64(len(output))
		if withHeadings && f.last != log.Path {
			writeHeading(f.out, log)
		}
		f.last = log.Path
		if err := writeOutput(f.out, output); err != nil {
			return err
		}
	}
	return nil
}

func (f *follower) readNew(path string) ([]byte, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		delete(f.offsets, path)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	f.offsets[path] = min(f.offsets[path], size) // a full log drops its middle
	return io.ReadAll(io.NewSectionReader(file, f.offsets[path], size-f.offsets[path]))
}

func writeHeading(out io.Writer, log agent.StepLog) {
	fmt.Fprintf(out, "==> %s %s <==\n", log.ID, printable.Line(log.Name))
}

func writeOutput(out io.Writer, output []byte) error {
	if console.IsTerminal(out) {
		output = []byte(printable.Text(string(output)))
	}
	_, err := out.Write(output)
	return err
}
