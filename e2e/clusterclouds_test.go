//go:build e2e

package e2e_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nodeboot/nodeboot/e2e/lab"
	"github.com/nodeboot/nodeboot/internal/testing/clouds"
)

// project is a directory with a cluster file, cluster.yaml.
type project struct {
	t   *testing.T
	dir string
	env []string
}

func newProject(t *testing.T, env ...string) project { return project{t, t.TempDir(), env} }

func (p project) write(name, content string) { lab.WriteFile(p.t, filepath.Join(p.dir, name), content) }

// command takes the arguments after nodebootctl cluster, with the file left out.
func (p project) command(line string) *exec.Cmd {
	words := strings.Fields(line)
	cmd := lab.Ctl(p.t, slices.Concat([]string{"cluster", words[0], "cluster.yaml"}, words[1:])...)
	cmd.Dir = p.dir
	cmd.Env = append(cmd.Env, p.env...)
	return cmd
}

// exits checks the exit code, some words of all output, and that no credential shows. It returns the output.
func (p project) exits(want int, line string, words ...string) string {
	p.t.Helper()
	cmd := p.command(line)
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != want || strings.Contains(string(out), "CANARY") {
		p.t.Fatalf("%s: got %v, want exit status %d and no CANARY\n%s", line, cmd.ProcessState, want, out)
	}
	contains(p.t, string(out), words...)
	return string(out)
}

const (
	clusterHeader = header + "kind: Cluster\n"
	nodeRole      = "arn:aws:iam::123456789012:role/node"
)

// managedCloud is one of the three, with an account of its own for each test.
type managedCloud struct {
	name  string
	start func(t *testing.T) *clouds.Account
	// keys describe the cluster, and poolKeys are added to each pool.
	keys, poolKeys string
	// up and down are the changes for the pools system and work.
	up, down []string
}

func startEKS(t *testing.T) *clouds.EKS {
	lab.AWS(t, lab.Moto)
	return clouds.NewEKS(t, "http://"+lab.Moto)
}

var (
	onEKS = managedCloud{
		name:     "EKS",
		start:    func(t *testing.T) *clouds.Account { return startEKS(t).Account },
		keys:     "eks: {role: 'arn:aws:iam::123456789012:role/eks', subnets: [subnet-0a, subnet-0b], version: 1.34}",
		poolKeys: ", role: '" + nodeRole + "'",
		up:       []string{"create cluster", "create pool system", "create pool work"},
		down:     []string{"delete cluster", "delete pool system", "delete pool work"},
	}
	onGKE = managedCloud{
		name:  "GKE",
		start: func(t *testing.T) *clouds.Account { return clouds.NewGKE(t).Account },
		keys:  "gke: {project: acme, region: us-central1-a, version: 1.34}",
		up:    []string{"create cluster", "create pool work"},
		down:  []string{"delete cluster"},
	}
	onAKS = managedCloud{
		name:  "AKS",
		start: func(t *testing.T) *clouds.Account { return clouds.NewAKS(t).Account },
		keys: "aks: {subscription: s, resourceGroup: acme, region: westeurope, version: 1.34, " +
			"servicePrincipal: {clientId: id, secret: CANARY-principal}}",
		up:   []string{"create cluster", "create pool work"},
		down: []string{"delete cluster"},
	}
)

func onEachCloud(t *testing.T, test func(*testing.T, managedCloud)) {
	t.Parallel()
	for _, cloud := range []managedCloud{onEKS, onGKE, onAKS} {
		t.Run(cloud.name, func(t *testing.T) { test(t, cloud) })
	}
}

// cloudProject is a project at a cloud. Its name is its own, since all share one moto.
type cloudProject struct {
	project
	*clouds.Account
	cloud managedCloud
	name  string
}

var lastCluster atomic.Int64

func newCloudProject(t *testing.T, cloud managedCloud, account *clouds.Account) cloudProject {
	return cloudProject{newProject(t, account.Env...), account, cloud, fmt.Sprint("batch", lastCluster.Add(1))}
}

// describe writes the file, with some more keys and with pools, each of which is some keys.
func (p cloudProject) describe(more string, pools ...string) {
	text := clusterHeader + "name: " + p.name + "\n" + p.cloud.keys + "\n" + more + "\npools:\n"
	for _, pool := range pools {
		text += "  - {" + pool + p.cloud.poolKeys + "}\n"
	}
	p.write("cluster.yaml", text)
}

// hasChanged checks all that the cloud has accepted since the last check.
func (p cloudProject) hasChanged(want ...string) {
	p.t.Helper()
	equal(p.t, strings.Join(p.Changes(), "; "), strings.Join(slices.Sorted(slices.Values(want)), "; "))
}

const (
	systemPool = "name: system, type: m5.large, size: 1"
	workPool   = "name: work, type: m5.large, size: 2, spot: true, disk: 200Gi, labels: {k: v}, taints: ['a=b:NoSchedule']"
	otherPool  = "name: other, type: m5.large, min: 0, max: 4"
)

func TestTheLifeOfAClusterWithSlowOperationsAndThrottling(t *testing.T) {
	onEachCloud(t, func(t *testing.T, cloud managedCloud) {
		p := newCloudProject(t, cloud, cloud.start(t))
		p.Change(func() { p.Slow, p.ThrottleEvery = 4, 3 })
		p.describe("", systemPool, workPool)
		p.exits(0, "up --dry-run", "create the cluster", "create the pool work, with 2 nodes of type m5.large")
		p.hasChanged()
		p.exits(0, "up", "creating the cluster", "trying again", "the cluster is up")
		p.hasChanged(cloud.up...)
		p.exits(0, "up")
		p.hasChanged()

		p.exits(0, "scale pool/work=5", "the nodes from 2 to 5")
		p.hasChanged("update pool work")
		contains(t, singleSpaced(p.exits(0, "status --exit-code")), "running, version 1.34", "work running m5.large 5")

		p.describe("", systemPool, "name: work, type: m5.large, size: 3, spot: true, labels: {a: b}", otherPool)
		p.exits(0, "up", "the nodes from 5 to 3, the labels, the taints")
		p.Changes()
		p.exits(0, "up --dry-run", "nothing to do")

		p.describe("", systemPool, "name: work, type: m5.large, size: 3, spot: true, labels: {a: b}")
		p.exits(0, "up", "only --prune deletes: other")
		p.exits(2, "up --prune", "the pool other", "needs --yes")
		p.exits(2, "down", "the pool other", "the pool work", "the cluster "+p.name, "needs --yes")
		p.hasChanged()
		p.exits(0, "up --prune --yes")
		p.hasChanged("delete pool other")

		p.exits(0, "down --yes")
		p.hasChanged(cloud.down...)
		p.exits(1, "status --exit-code", ": missing")
		p.exits(0, "down", "nothing to delete")
	})
}

func TestAPoolOverItsQuotaIsExplainedAndReplaced(t *testing.T) {
	onEachCloud(t, func(t *testing.T, cloud managedCloud) {
		p := newCloudProject(t, cloud, cloud.start(t))
		p.describe("", systemPool)
		p.exits(0, "up")
		p.describe("", systemPool, "name: work, size: 2, type: "+clouds.OverQuota)
		p.exits(1, "up", "QuotaExceeded", "What exists", "the pool work, with", "nodebootctl cluster down")
		contains(t, p.exits(1, "status --exit-code"), "The pool work")
		p.Changes()

		p.describe("", systemPool, workPool)
		p.exits(1, "up", "cluster up --prune deletes the pool")
		p.hasChanged()
		p.exits(0, "up --prune --yes", "to create it anew")
		p.hasChanged("delete pool work", "create pool work")
	})
}

// killedAfter runs a command, kills it when its nth call has taken effect, and runs it again.
// It reports whether the command has made that many calls.
func (p cloudProject) killedAfter(n int, line string) (wasKilled bool) {
	p.t.Helper()
	cmd := p.command(line)
	p.Change(func() {
		lab.Must(p.t, cmd.Start())
		p.AfterCall = func() {
			if n--; n == 0 {
				_ = cmd.Process.Kill()
			}
		}
	})
	err := cmd.Wait()
	p.Change(func() {
		p.AfterCall = nil
		wasKilled = n <= 0
	})
	if !wasKilled {
		lab.Must(p.t, err)
		return false
	}
	p.exits(0, line)
	return true
}

// liveWithKills reports whether any command has made n calls.
func liveWithKills(t *testing.T, cloud managedCloud, n int) bool {
	p := newCloudProject(t, cloud, cloud.start(t))
	p.Change(func() { p.Slow = 1 })
	other := otherPool
	made := []string{"create pool other"}
	removed := []string{"delete pool other"}
	if cloud.name == onEKS.name {
		p.write("node.yaml", header+"join: {eks: {}}")
		other += ", image: ami-0abc, config: node.yaml"
		made = append(made, "create template")
		removed = append(removed, "delete template")
	}
	var kills []bool
	step := func(line string, changes ...string) {
		t.Helper()
		kills = append(kills, p.killedAfter(n, line))
		p.hasChanged(changes...)
	}
	p.describe("", systemPool, workPool, other)
	step("up", slices.Concat(cloud.up, made)...)
	step("scale pool/work=3", "update pool work")
	p.describe("", systemPool, workPool)
	step("up --prune --yes", append(removed, "update pool work")...)
	step("down --yes", cloud.down...)
	p.exits(0, "down", "nothing to delete")
	return slices.Contains(kills, true)
}

func TestAKillAfterEveryCallMakesNothingTwice(t *testing.T) {
	onEachCloud(t, func(t *testing.T, cloud managedCloud) {
		const atOnce = 8 // they mostly sleep
		var isPastTheEnd atomic.Bool
		first := 1
		for ; !isPastTheEnd.Load() && !t.Failed(); first += atOnce {
			var lives sync.WaitGroup
			for n := first; n < first+atOnce; n++ {
				lives.Go(func() {
					t.Run(fmt.Sprint("call ", n), func(t *testing.T) {
						if !liveWithKills(t, cloud, n) {
							isPastTheEnd.Store(true)
						}
					})
				})
			}
			lives.Wait()
		}
		if first <= 1+atOnce {
			t.Errorf("no command was killed after more than %d calls", atOnce)
		}
	})
}

func TestTheManualsExamplesComeUp(t *testing.T) {
	page := lab.Shell(t, "cat $1/docs/cluster.md", lab.Repo())
	onEachCloud(t, func(t *testing.T, cloud managedCloud) {
		_, example, _ := strings.Cut(page, "### "+cloud.name+"\n\n```yaml\n")
		example, _, _ = strings.Cut(example, "manifests:") // the clusters have no API server
		p := newCloudProject(t, cloud, cloud.start(t))
		p.write("cluster.yaml", strings.Replace(example, "name: batch", "name: "+p.name, 1))
		lab.AWS(t, lab.MinIO)
		p.write("node.yaml", lab.Shell(t, "sed s/acme-boot/boot/ $1/examples/eks/node.yaml", lab.Repo()))
		p.exits(0, "up", "pool gpu: done")
		p.exits(0, "up --dry-run", "nothing to do")
		p.exits(0, "down --yes")
	})
}
