package config

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/suggest"
)

// This file has the values of $(instance...), $(cluster...), $(node...) and $(tag...).

// Instance has the values of $(instance...) and $(tag...).
type Instance struct {
	ID, Type, Zone, Region, Address, Hostname string
	// Arch is amd64 or arm64, and Market is spot or on-demand.
	Arch, Image, Account, Market string
	// Cohort is a number from 0 to 99. If it is empty, it is taken from ID.
	Cohort string
	// Name is the node's name where the config gives none.
	Name string
	// Tag reads one of the instance's tags. It returns ErrNoTag for one that is not there.
	Tag func(key string) (string, error)
	// TagOrEmpty, if set, replaces Tag where the config allows for a missing tag: in when, and before a default.
	TagOrEmpty func(key string) (string, error)
	// Planned marks an instance that is yet to be launched. Its empty facts are not known, and are assumed to be valid.
	Planned bool
	// AssumeEmpty, if set, has a condition or a default take a fact that is not known as empty, and is told its name.
	AssumeEmpty func(name string)
}

// ErrNoTag is what Instance.Tag returns for a tag that the instance does not have.
var ErrNoTag = errors.New("this instance has no such tag")

const cohorts = 100

// CohortOf returns the cohort of an instance: a number from 0 to 99, the same in every release.
func CohortOf(instanceID string) int {
	sum := sha256.Sum256([]byte("cohort " + instanceID)) // the prefix keeps it apart from the share of update.spread
	return int(binary.BigEndian.Uint64(sum[:]) % cohorts)
}

// facts returns the field for each name of $(instance...).
func (in *Instance) facts() map[string]*string {
	return map[string]*string{
		"instance.id":       &in.ID,
		"instance.type":     &in.Type,
		"instance.zone":     &in.Zone,
		"instance.region":   &in.Region,
		"instance.address":  &in.Address,
		"instance.hostname": &in.Hostname,
		"instance.arch":     &in.Arch,
		"instance.image":    &in.Image,
		"instance.account":  &in.Account,
		"instance.market":   &in.Market,
		"instance.cohort":   &in.Cohort,
	}
}

// factValues are all values of the facts that have only a few.
var factValues = map[string][]string{
	"instance.arch":   {"amd64", "arm64"},
	"instance.market": {"spot", "on-demand"},
}

// InstanceOf returns an instance that has some facts and tags, by names such as instance.type and tag.pool.
// It is Planned, so its other facts are not known.
func InstanceOf(facts map[string]string) (*Instance, error) {
	in := &Instance{Planned: true}
	in.Tag = func(key string) (string, error) {
		if value, isGiven := facts["tag."+key]; isGiven {
			return value, nil
		}
		return "", fmt.Errorf("%w: give it with --fact", ErrNoTag)
	}
	fields := in.facts()
	for _, name := range slices.Sorted(maps.Keys(facts)) {
		value := facts[name]
		_, _, isCohort := parseCohorts(value + "-" + value)
		switch values := factValues[name]; {
		case strings.HasPrefix(name, "tag.") && name != "tag.":
		case fields[name] == nil:
			return nil, fmt.Errorf("%.60q is not a fact: %s", name, adviseFact(name, slices.Sorted(maps.Keys(fields))))
		case values != nil && !slices.Contains(values, value):
			return nil, fmt.Errorf("%s is %s", name, strings.Join(values, " or "))
		case name == "instance.cohort" && !isCohort:
			return nil, errors.New("instance.cohort is a number from 0 to 99")
		default:
			*fields[name] = value
		}
	}
	in.Name = in.ID
	return in, nil
}

// defaultName is the node's name where the config gives none. EKS knows a node
// by its private DNS name, whatever domain the VPC's DHCP options set.
func (in Instance) defaultName(tree *node) string {
	if tree.get("join", "eks") == nil || in.Region == "" || in.Planned {
		return in.Name
	}
	host, _, _ := strings.Cut(in.Hostname, ".")
	if in.Region == "us-east-1" {
		return host + ".ec2.internal"
	}
	return host + "." + in.Region + ".compute.internal"
}

// isPending reports whether a fact comes from an instance that is yet to be launched,
// or may come from an include that only that instance can read.
func (in *Instance) isPending(name string, hasUnread bool) bool {
	if in == nil || !in.Planned {
		return false
	}
	return hasUnread || name == "node.name" || strings.HasPrefix(name, "instance.")
}

// defaultFacts returns every name of $(instance...), $(cluster...) and $(node...),
// with the value that it has where the config sets none.
func (x *expander) defaultFacts() map[string]string {
	var in Instance
	if x.instance != nil {
		in = *x.instance
	}
	if in.Cohort == "" && in.ID != "" {
		in.Cohort = strconv.Itoa(CohortOf(in.ID))
	}
	facts := map[string]string{"cluster.name": "", "node.name": in.defaultName(x.root), "node.role": "", "node.pool": ""}
	for name, value := range in.facts() {
		facts[name] = *value
	}
	return facts
}

var errNotSet = errors.New("the config does not set it")

func (x *expander) fact(name string) (value string, known bool, err error) {
	facts := x.defaultFacts()
	value, ok := facts[name]
	if !ok {
		return "", true, unknownFact(name, slices.Sorted(maps.Keys(facts)))
	}
	set := x.root.get(strings.Split(name, ".")...)
	switch {
	case set == nil && value == "" && x.instance.isPending(name, x.partial):
		return "", false, nil
	case set == nil && x.instance != nil && value == "" && !strings.HasPrefix(name, "instance."):
		return "", true, errNotSet
	case set == nil:
		return value, x.instance != nil, nil
	case slices.Contains(x.resolving, name):
		return "", true, errors.New("it refers to itself")
	}
	x.resolving = append(x.resolving, name)
	defer func() { x.resolving = x.resolving[:len(x.resolving)-1] }()
	return x.expandField(set, field{}, false)
}

func unknownFact(name string, names []string) error {
	if meant := suggest.Nearest(name, names); meant != "" {
		return fmt.Errorf("unknown name: did you mean $(%s)?", meant)
	}
	return errors.New("unknown name: the valid names are " + strings.Join(names, ", "))
}

// factOrEmpty is fact where the config allows for one that is not set.
func (x *expander) factOrEmpty(name string) (value string, known bool, err error) {
	if key, isTag := strings.CutPrefix(name, "tag."); isTag {
		return x.tag(key, true)
	}
	value, known, err = x.fact(name)
	if errors.Is(err, errNotSet) {
		return "", true, nil
	}
	if !known && x.instance != nil && x.instance.AssumeEmpty != nil {
		x.instance.AssumeEmpty(name)
		return "", true, nil
	}
	return value, known, err
}

func (x *expander) tag(key string, mayBeMissing bool) (value string, known bool, err error) {
	switch {
	case key == "":
		return "", true, errors.New("the tag name is empty")
	case x.instance == nil || x.outage != nil:
		return "", false, nil //nolint:nilerr // Merge returns an outage, once
	}
	value, err = x.instance.readTag(key, mayBeMissing)
	if err != nil && !errors.Is(err, ErrNoTag) {
		x.outage = err
		return "", false, nil
	}
	return value, true, err
}

func (in *Instance) readTag(key string, mayBeMissing bool) (value string, err error) {
	switch {
	case mayBeMissing && in.TagOrEmpty != nil:
		value, err = in.TagOrEmpty(key)
	case in.Tag != nil:
		value, err = in.Tag(key)
	default:
		err = ErrNoTag
	}
	if mayBeMissing && errors.Is(err, ErrNoTag) {
		return "", nil
	}
	return value, err
}
