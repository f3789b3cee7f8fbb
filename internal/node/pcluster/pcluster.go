// Package pcluster stands in for AWS ParallelCluster's custom_action_executor.py:
// its flags, its messages and its error file, over the packages fetch and actions.
package pcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/service/cloudformation"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

const (
	defaultConfig    = "/opt/parallelcluster/shared/cluster-config.yaml"
	defaultErrorFile = "/var/log/parallelcluster/bootstrap_error_msg"

	headNode  = "HeadNode"
	loginNode = "LoginNode"
)

// Executor is one call of the drop-in.
type Executor struct {
	Root           layout.Root
	Cloud          cloud.Kind
	Stdout, Stderr io.Writer

	flags     *flags
	transport *transport.Transport
	machine   *cloud.Machine
	redactor  redact.Redactor
	// first holds the first script of each phase, for the legacy variables.
	first map[actions.Phase]actions.Call
}

// Run does what a command line asks, and reports whether that succeeded. It has shown any failure.
func (e *Executor) Run(ctx context.Context, args []string) bool {
	err := e.run(retry.WithNotice(ctx, func(err error) { e.note("retrying: %v", err) }), args)
	if failed, ok := errors.AsType[*failure](err); ok {
		e.report(ctx, failed)
	} else if err != nil {
		fmt.Fprintln(e.Stdout, "ERROR:", e.clean(err.Error()))
	}
	return err == nil
}

func (e *Executor) run(ctx context.Context, args []string) (err error) {
	e.flags, err = parseFlags(args)
	if err != nil {
		return err
	}
	if e.flags.help {
		fmt.Fprintln(e.Stdout, Usage)
		return nil
	}
	e.transport = transport.New()
	e.machine = cloud.New(e.Cloud, e.Root, e.transport)
	// The CAs, the AWS settings and the YAML are most of a short call, and none need wait for another.
	go e.transport.Warm()
	if region := text(e.flags.region); region != "" {
		e.machine = e.machine.InRegion(region)
		go func() { _, _ = e.machine.AWS(ctx) }()
	}
	scripts, err := e.readScripts()
	if err != nil || len(scripts) == 0 {
		return err
	}
	if e.flags.phase == actions.Postupdate {
		if updating, err := e.stackIsUpdating(ctx); !updating {
			return err
		}
	}
	if !e.flags.dryRun {
		return e.execute(ctx, scripts)
	}
	fmt.Fprintln(e.Stdout, "Dry run, would download and execute scripts:")
	for _, script := range scripts {
		url := printable.Text(redact.URL(script.URL))
		fmt.Fprintf(e.Stdout, "  %s with args %s\n", url, pythonList(script.Args, e.redactor.String))
	}
	return nil
}

// readScripts returns the scripts to run. Errors in the scripts of other phases are ignored.
func (e *Executor) readScripts() (scripts []actions.Call, err error) {
	path := e.Root.Find(defaultConfig)
	if e.flags.config != nil {
		path = *e.flags.config
	}
	config, err := readCluster(path)
	if err != nil {
		return nil, err
	}
	customActions := config.customActions(e.flags)
	e.first = map[actions.Phase]actions.Call{}
	for _, phase := range []actions.Phase{actions.Preinstall, actions.Postinstall, actions.Postupdate} {
		calls, malformed := config.scripts(customActions, phase)
		if phase == e.flags.phase {
			scripts, err = calls, malformed
		}
		for i, call := range calls {
			e.redactor.AddURL(call.URL)
			if i == 0 {
				e.first[phase] = call
			}
		}
	}
	return scripts, err
}

func (e *Executor) stackIsUpdating(ctx context.Context) (bool, error) {
	status, err := e.stackStatus(ctx)
	if err != nil {
		node := "None"
		if e.flags.nodeType != nil {
			node = *e.flags.nodeType
		}
		return false, &failure{cause: fmt.Errorf("cloudformation:DescribeStacks: %w", err), message: fmt.Sprintf(
			"Node of type: '%s' failed to get the stack status. Check the %[1]s instance profile's IAM policies", node)}
	}
	if status != "UPDATE_IN_PROGRESS" {
		fmt.Fprintf(e.Stdout, "Post update hook called with CFN stack in state %s, doing nothing\n",
			printable.Line(status))
	}
	return status == "UPDATE_IN_PROGRESS", nil
}

func (e *Executor) stackStatus(ctx context.Context) (string, error) {
	if text(e.flags.stack) == "" {
		return "", errors.New("--stack-name is not set") // without one, the call would describe every stack
	}
	cfg, err := e.machine.RegionalAWS(ctx)
	if err != nil {
		return "", err
	}
	client := cloudformation.NewFromConfig(cfg)
	return retry.Value(ctx, retry.DefaultTimeout, func() (string, error) {
		out, err := client.DescribeStacks(ctx, &cloudformation.DescribeStacksInput{StackName: e.flags.stack})
		if err != nil {
			return "", transport.AWSError(err)
		}
		if len(out.Stacks) == 0 {
			return "", errors.New("there is no such stack")
		}
		return string(out.Stacks[0].StackStatus), nil
	})
}

// note writes nodeboot's own messages to stderr, which leaves stdout to the original's.
func (e *Executor) note(format string, args ...any) {
	fmt.Fprintln(e.Stderr, "nodeboot:", e.clean(fmt.Sprintf(format, args...)))
}

func (e *Executor) clean(message string) string { return printable.Text(e.redactor.String(message)) }

func text(value *string) string {
	if value == nil {
		return ""
	}
	return *value
}

// pythonList prints arguments as Python's repr does.
func pythonList(args []string, redactArg func(string) string) string {
	if args == nil {
		return "None"
	}
	quoted := make([]string, len(args))
	for i, arg := range args {
		quoted[i] = pythonString(redactArg(arg))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

func pythonString(s string) string {
	quote := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		quote = '"'
	}
	var out strings.Builder
	for _, r := range s {
		switch i := strings.IndexRune("\t\n\r", r); {
		case r == quote || r == '\\':
			out.WriteString(`\` + string(r))
		case i >= 0:
			out.WriteString(`\` + "tnr"[i:i+1])
		case unicode.IsPrint(r):
			out.WriteRune(r)
		case r <= 0xff:
			fmt.Fprintf(&out, `\x%02x`, r)
		case r <= 0xffff:
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			fmt.Fprintf(&out, `\U%08x`, r)
		}
	}
	return string(quote) + out.String() + string(quote)
}
