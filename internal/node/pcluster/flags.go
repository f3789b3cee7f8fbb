package pcluster

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/actions"
)

// flags is a command line. A value that was never given is nil, and null in an event.
type flags struct {
	phase actions.Phase

	region, stack, nodeType, queue, pool, cluster, scheduler    *string
	instanceID, instanceType, address, hostname, resource, zone *string
	config, errorFile, nodeSpecFile                             *string

	verbose, dryRun, viaCfnconfig, help bool
}

// option is one flag. Exactly one of value, on and phase is set.
type option struct {
	names []string
	value **string
	env   string
	on    *bool
	phase actions.Phase
}

func (f *flags) options() []option {
	return []option{
		{names: []string{"-preinstall"}, phase: actions.Preinstall},
		{names: []string{"-postinstall"}, phase: actions.Postinstall},
		{names: []string{"-postupdate"}, phase: actions.Postupdate},
		{names: []string{"-r", "--region"}, value: &f.region, env: "AWS_REGION"},
		{names: []string{"-s", "--stack-name"}, value: &f.stack, env: "PCLUSTER_STACK_NAME"},
		{names: []string{"-n", "--node-type"}, value: &f.nodeType, env: "PCLUSTER_NODE_TYPE"},
		{names: []string{"-q", "--queue-name"}, value: &f.queue, env: "PCLUSTER_SCHEDULER_QUEUE_NAME"},
		{names: []string{"-p", "--pool-name"}, value: &f.pool, env: "PCLUSTER_LOGIN_NODES_POOL_NAME"},
		{names: []string{"-c", "--cluster-configuration"}, value: &f.config},
		{names: []string{"--cluster-name"}, value: &f.cluster},
		{names: []string{"--scheduler"}, value: &f.scheduler},
		{names: []string{"--instance-id"}, value: &f.instanceID},
		{names: []string{"--instance-type"}, value: &f.instanceType},
		{names: []string{"--ip-address"}, value: &f.address},
		{names: []string{"--hostname"}, value: &f.hostname},
		{names: []string{"--resource-name"}, value: &f.resource},
		{names: []string{"--availability-zone"}, value: &f.zone},
		{names: []string{"--event-file-override"}, value: &f.errorFile},
		{names: []string{"--node-spec-file"}, value: &f.nodeSpecFile},
		{names: []string{"-v", "--verbose"}, on: &f.verbose},
		{names: []string{"-d", "--dry-run"}, on: &f.dryRun},
		{names: []string{"-e", "--execute-via-cfnconfig"}, on: &f.viaCfnconfig},
		{names: []string{"-h", "--help"}, on: &f.help},
	}
}

// parseFlags reads a command line as Python's argparse does, which ParallelCluster's own caller relies on.
func parseFlags(args []string) (*flags, error) {
	f := new(flags)
	options := f.options()
	for _, o := range options {
		if value, set := os.LookupEnv(o.env); set {
			*o.value = &value
		}
	}
	for len(args) > 0 {
		word := args[0]
		matches := lookUp(options, word)
		if len(matches) == 0 {
			return nil, fmt.Errorf("unrecognized argument %q", word)
		}
		if len(matches) > 1 {
			return nil, fmt.Errorf("%s is ambiguous: it could be %s or %s", word, matches[0].name, matches[1].name)
		}
		var err error
		if args, err = f.take(options, matches[0], args[1:]); err != nil {
			return nil, err
		}
	}
	if f.phase == "" && !f.help {
		return nil, errors.New("one of -preinstall, -postinstall and -postupdate is required")
	}
	return f, nil
}

// match is an option that a word may mean, with the value that the word itself holds.
type match struct {
	option
	name     string
	attached *string
}

func lookUp(options []option, word string) []match {
	if len(word) < 2 || word[0] != '-' || word == "--" {
		return nil
	}
	before, after, hasValue := strings.Cut(word, "=")
	var (
		value    *string
		possible []match
	)
	if hasValue {
		value = &after
	}
	long := word[1] == '-'
	for _, o := range options {
		for _, name := range o.names {
			switch {
			case name == before:
				return []match{{o, name, value}}
			case long && strings.HasPrefix(name, before):
				possible = append(possible, match{o, name, value})
			case !long && name == word[:2]:
				possible = append(possible, match{o, name, new(word[2:])})
			case !long && strings.HasPrefix(name, word):
				possible = append(possible, match{o, name, nil})
			}
		}
	}
	return possible
}

// take applies an option, and returns the arguments that are left.
func (f *flags) take(options []option, m match, rest []string) ([]string, error) {
	switch {
	case m.value != nil && m.attached != nil:
		*m.value = m.attached
		return rest, nil
	case m.value != nil && (len(rest) == 0 || !isValue(options, rest[0])):
		return nil, fmt.Errorf("%s needs a value", m.name)
	case m.value != nil:
		*m.value = &rest[0]
		return rest[1:], nil
	case m.on != nil:
		*m.on = true
	case f.phase != "" && f.phase != m.phase:
		return nil, fmt.Errorf("%s cannot be combined with -%s", m.name, f.phase)
	default:
		f.phase = m.phase
	}
	if m.attached == nil {
		return rest, nil
	}
	if next, ok := nextInGroup(options, m); ok {
		return f.take(options, next, rest)
	}
	return nil, fmt.Errorf("%s takes no value", m.name)
}

// nextInGroup reads the text attached to a short flag as more short flags: -vd is -v -d, and -vqNAME is -v -q NAME.
func nextInGroup(options []option, m match) (match, bool) {
	more := *m.attached
	if len(m.name) != 2 || more == "" {
		return match{}, false
	}
	name := "-" + more[:1]
	i := slices.IndexFunc(options, func(o option) bool { return o.names[0] == name })
	if i < 0 {
		return match{}, false
	}
	next := match{option: options[i], name: name}
	if len(more) > 1 {
		next.attached = new(more[1:])
	}
	return next, true
}

// isValue reports whether argparse would take a word as the value of the option before it.
func isValue(options []option, word string) bool {
	if len(word) < 2 || word[0] != '-' {
		return true
	}
	if len(lookUp(options, word)) > 0 {
		return false
	}
	negativeNumber := regexp.MustCompile(`^-\d*\.?\d+$`)
	return strings.Contains(word, " ") || negativeNumber.MatchString(word)
}

// Usage describes the flags.
const Usage = `Run the custom actions of an AWS ParallelCluster node, in place of custom_action_executor.py.

  -preinstall | -postinstall | -postupdate   run OnNodeStart, OnNodeConfigured or OnNodeUpdated

  -c, --cluster-configuration FILE   default: ` + defaultConfig + `
  -n, --node-type TYPE               HeadNode, ComputeFleet or LoginNode (PCLUSTER_NODE_TYPE)
  -q, --queue-name NAME              (PCLUSTER_SCHEDULER_QUEUE_NAME)
  -p, --pool-name NAME               (PCLUSTER_LOGIN_NODES_POOL_NAME)
  -r, --region REGION                (AWS_REGION)
  -s, --stack-name NAME              (PCLUSTER_STACK_NAME)
  -d, --dry-run                      print the scripts and run none
  -v, --verbose                      name each script on stderr as it starts
  --event-file-override FILE         default: ` + defaultErrorFile + `

For the event: --cluster-name, --instance-id, --instance-type, --ip-address, --hostname,
--resource-name, --availability-zone, --node-spec-file. Accepted without effect, as by the
original: --scheduler, -e, --execute-via-cfnconfig.

A long flag may be shortened to a unique prefix. Every failure exits with 1.`
