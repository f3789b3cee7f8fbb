// Package config owns the document: user data in, one merged and validated
// Config out. Split finds the documents, WithIncludes adds their includes, and Merge
// makes the Config. It needs no host and no network of its own.
package config

import (
	"cmp"
	"slices"
	"time"
)

const (
	defaultTimeout = 30 * time.Minute
	maxSteps       = 1000
	// maxListed leaves room in a list for steps that a later layer disables.
	maxListed = 2 * maxSteps
)

// document is a Config with the keys that belong to a single layer.
type document struct {
	APIVersion string    `key:"apiVersion,verbatim" doc:"Marks a document as nodeboot's: nodeboot/v1."`
	Include    []Include `key:"include" doc:"Other documents to merge first. This document overrides them."`
	Config
}

// Config is the merged documents, with defaults filled in and disabled steps left out.
type Config struct {
	Cluster    Cluster           `key:"cluster" doc:"The cluster that this node belongs to."`
	Node       Node              `key:"node" doc:"The name, role and pool of this node."`
	Timeout    time.Duration     `key:"timeout,updatable" doc:"The time limit of the whole bootstrap, summed over restarts. Default: 30m."`
	Update     Update            `key:"update,updatable" doc:"How a ready node applies a changed config."`
	Recovery   *Recovery         `key:"recovery,updatable" doc:"Has the timer try a failed node again. Default: a failure stands until the next boot."`
	Env        map[string]Text   `key:"env,updatable" doc:"Environment variables for every script."`
	Secrets    map[string]Secret `key:"secrets,updatable" doc:"The secrets that $(secret.NAME) can refer to. Each is ssm:NAME, secretsmanager:NAME or file:/PATH, with #FIELD for one field of JSON."`
	Network    Network           `key:"network" doc:"Proxy, hosts and CAs. Applied before includes and scripts are fetched."`
	Host       Host              `key:"host" doc:"Disks, mounts, files, the kernel and registries. Set up before any script runs."`
	Actions    Actions           `key:"actions" doc:"The scripts of each phase."`
	Services   Services          `key:"services" doc:"Units to start and images to pull, after preinstall and before the join."`
	Join       *Join             `key:"join,outputs" doc:"How the node joins its cluster."`
	Kubernetes Kubernetes        `key:"kubernetes" doc:"Credentials for a cluster, and manifests to apply to it."`
	Ready      Ready             `key:"ready" doc:"When the node counts as ready."`
	Report     []Reporter        `key:"report,dropinvalid,updatable" doc:"Where the node reports its Status."`

	reportersOff Findings
	warnings     Findings
	sources      []NamedSource
	// tree is the same on all nodes that read the same documents. applying is without what does not apply to this one.
	tree     *node
	applying *node
	// top is the location of the last layer.
	top      Text
	deferred map[string]deferredEntry
	scope    expander
}

// Cluster names the cluster.
type Cluster struct {
	Name      string `key:"name" doc:"Included in every event and Status."`
	Region    string `key:"region" doc:"The region for AWS calls. Default: AWS_REGION, else the instance's."`
	Scheduler string `key:"scheduler" doc:"Included in events, for ParallelCluster's metric filters."`
}

// Node names the node.
type Node struct {
	Name string `key:"name" doc:"The node's name, in reports and in the cluster. Default: the instance id on AWS, else the machine's name."`
	Role string `key:"role" doc:"Included in events as node-role."`
	Pool string `key:"pool" doc:"Included in events as queue-name."`
}

var regionName = lazyRegexp(`^[a-z0-9]*(-[a-z0-9]+)*$`)

func (c *Cluster) check(at place) {
	if !regionName().MatchString(c.Region) {
		at.fail("region", "%.40q is not a valid region name", c.Region)
		c.Region = ""
	}
}

func (c *Config) check(at place) {
	checkEnv(at, c.Env)
	warnOfLostValues(at)
	checkOrder(at, c)
	checkKubernetes(at, c)
	if at.node.get("timeout") != nil && c.Timeout == 0 {
		at.fail("timeout", "must be longer than 0")
	}
	joinsKubernetes := c.Join != nil && c.Join.Command == nil
	if joinsKubernetes && c.Node.Name != "" && !isDNSName(c.Node.Name) {
		at.fail("node.name", "%.60q is not a valid Node name: use lower-case letters, digits, - and .", c.Node.Name)
	}
	if countSteps(c) > maxSteps {
		at.fail("actions", "the config has more steps than the limit of %d", maxSteps)
	}
}

func countSteps(c *Config) int {
	scripts := len(c.Actions.Preinstall) + len(c.Actions.Postinstall) + len(c.Actions.Postupdate)
	scripts += len(c.Actions.Preterminate)
	host := len(c.Host.Storage) + len(c.Host.Files) + len(c.Host.Mounts) + len(c.Host.Registries)
	services := len(c.Services.Units) + len(c.Services.Images)
	return scripts + host + services + len(c.Kubernetes.Manifests) + len(c.Ready.Checks)
}

func (c *Config) complete(instance *Instance) {
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	if instance != nil {
		c.Node.Name = cmp.Or(c.Node.Name, instance.defaultName(c.tree))
	}
}

// ReportersOff says why entries of report were left out: each needs a tag that the instance does not have.
// That is no reason to fail a node.
func (c *Config) ReportersOff() Findings { return c.reportersOff }

// NeedsTeardown reports whether the node has anything to do when its machine is about to end.
func (c *Config) NeedsTeardown() bool {
	hasHook := func(r Reporter) bool { return r.AutoScaling != nil && r.AutoScaling.TerminationHook != "" }
	return len(Applying(c.Actions.Preterminate)) > 0 || slices.ContainsFunc(c.Report, hasHook)
}

// Warnings are the things in a config that are allowed, and probably not meant.
func (c *Config) Warnings() Findings { return c.warnings }

// Digest identifies the merged config, before expansion. Layout, comments and
// the way in which it is split into documents do not change it.
func (c *Config) Digest() string { return "sha256:" + c.tree.digest() }

// Definition is embedded in everything that becomes a step.
type Definition struct {
	digest string
	// deferred is its key in Config.deferred, if it uses outputs.
	deferred string
}

func (d *Definition) define(at place) {
	d.digest = at.node.definition()
	if len(at.decoder.scope.outputsIn(at.node)) > 0 {
		d.deferred = at.node.digest()
		scope := expander{root: at.decoder.scope.root, instance: at.decoder.scope.instance}
		at.decoder.deferred[d.deferred] = deferredEntry{at.node, scope}
	}
}

// Identity hashes the step as it was written: before expansion, and without the keys
// that say when and how often it runs, its headers and the queries of its URLs.
func (d Definition) Identity() string { return d.digest }
