package pcluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/syslog"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	cloudWatchAgent = "/opt/aws/amazon-cloudwatch-agent/bin/amazon-cloudwatch-agent"
	// shippingTime lets that agent upload the event before the node is powered off.
	shippingTime = 5 * time.Second
)

// failure is an error as the original would have reported it.
type failure struct {
	message string
	// withoutURL is the message for the error file, which ends up in the stack's events.
	withoutURL string
	step       int
	stage      string
	detail     json.RawMessage
	// cause is what we can add, if anything.
	cause error
}

func (f *failure) Error() string { return f.message }

type (
	httpDetail struct {
		StatusCode   int    `json:"status_code"`
		StatusReason string `json:"status_reason"`
	}
	exitDetail struct {
		ExitCode int    `json:"exit_code"`
		Stderr   string `json:"stderr"`
	}
)

// event is ParallelCluster's event of version 0.
type event struct {
	Datetime    bootstrap.Time `json:"datetime"`
	Version     int            `json:"version"`
	Scheduler   string         `json:"scheduler"`
	ClusterName *string        `json:"cluster-name"`
	NodeRole    *string        `json:"node-role"`
	Component   string         `json:"component"`
	Level       string         `json:"level"`
	InstanceID  *string        `json:"instance-id"`
	EventType   string         `json:"event-type"`
	Message     string         `json:"message"`
	Detail      struct {
		Action string          `json:"action"`
		Step   int             `json:"step"`
		Stage  string          `json:"stage"`
		Error  json.RawMessage `json:"error"`
	} `json:"detail"`
	Compute map[string]*string `json:"compute,omitempty"`
	Login   map[string]*string `json:"login,omitempty"`
}

func encode[T string | httpDetail | exitDetail | event](value T) json.RawMessage {
	text, _ := json.Marshal(value) // strings and numbers always encode
	return text
}

// report reports a failure as the original does for this type of node.
func (e *Executor) report(ctx context.Context, f *failure) {
	if f.cause != nil {
		e.note("%v", f.cause)
		if hint := bootstrap.AsFailure(f.cause, "").Hint; hint != "" {
			e.note("%s", hint)
		}
	}
	switch node := text(e.flags.nodeType); {
	case e.flags.phase == actions.Postupdate:
		e.printAndLog(f.message)
	case node == headNode:
		e.writeErrorFile([]byte(withAdvice(f.withoutURL)))
		e.printAndLog(withAdvice(f.message))
	default:
		e.writeErrorFile(encode(e.event(f)))
		if node == loginNode {
			e.printAndLog(withAdvice(f.message))
		}
		e.printAndLog(f.message)
		if _, err := os.Stat(e.Root.Path(cloudWatchAgent)); err == nil {
			_ = retry.Sleep(ctx, shippingTime)
		}
	}
}

// printAndLog prints a message and sends it to syslog, where there is one.
func (e *Executor) printAndLog(message string) {
	message = e.clean(message)
	fmt.Fprintln(e.Stdout, message)
	if e.flags.dryRun {
		return
	}
	const priority = syslog.LOG_USER | syslog.LOG_NOTICE
	for _, network := range []string{"unixgram", "unix"} {
		if log, err := syslog.Dial(network, e.Root.Path("/dev/log"), priority, "parallelcluster"); err == nil {
			_ = log.Notice(message)
			_ = log.Close()
			return
		}
	}
}

func (e *Executor) writeErrorFile(line []byte) {
	path := cmp.Or(text(e.flags.errorFile), e.Root.Path(defaultErrorFile))
	write := atomicfile.Write
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		write = os.WriteFile // a link, or a device such as /dev/null, must not be replaced
	}
	if err := write(path, append(line, '\n'), 0o644); err != nil {
		e.note("%v", err)
	}
}

func (e *Executor) event(f *failure) event {
	flags := e.flags
	ev := event{
		Datetime:    bootstrap.Now(),
		Scheduler:   "slurm",
		ClusterName: flags.cluster,
		NodeRole:    flags.nodeType,
		Component:   "custom-action",
		Level:       "ERROR",
		InstanceID:  flags.instanceID,
		EventType:   "custom-action-error",
		Message:     f.withoutURL,
	}
	ev.Detail.Action = flags.phase.Action()
	ev.Detail.Step = f.step
	ev.Detail.Stage = f.stage
	ev.Detail.Error = f.detail
	node := map[string]*string{
		"instance-id":       flags.instanceID,
		"instance-type":     flags.instanceType,
		"availability-zone": flags.zone,
		"address":           flags.address,
		"hostname":          flags.hostname,
	}
	if text(flags.nodeType) == loginNode {
		node["pool-name"] = flags.pool
		ev.Login = node
		return ev
	}
	spec, _ := os.ReadFile(text(flags.nodeSpecFile))
	name := cmp.Or(strings.TrimSpace(string(spec)), "unknown")
	node["name"] = &name
	node["node-type"] = new(slurmNodeType(name))
	node["queue-name"] = flags.queue
	node["compute-resource"] = flags.resource
	ev.Compute = node
	return ev
}

// slurmNodeType reads the type from a name such as queue-st-resource-1.
func slurmNodeType(name string) string {
	match := regexp.MustCompile(`^[a-z0-9-]+-(st|dy)-[a-z0-9-]+-\d+$`).FindStringSubmatch(name)
	switch {
	case match == nil:
		return "unknown"
	case match[1] == "st":
		return "static"
	}
	return "dynamic"
}
