package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
)

const us = "batch"

func condition(state provider.State, owner string) provider.Condition {
	return provider.Condition{State: state, Status: strings.ToUpper(string(state)), Owner: owner}
}

func fileOf(attach bool) *config.ClusterFile {
	settings := &config.GKESettings{CloudSettings: config.CloudSettings{Name: us}}
	return &config.ClusterFile{Name: us, Attach: attach, GKE: settings, Pools: []config.Pool{{Name: "listed"}}}
}

// outcome is "wait", the reason of a failure, or "".
func outcome(err error) string {
	switch {
	case err == nil:
		return ""
	case provider.IsPending(err):
		return "wait"
	}
	return string(bootstrap.AsFailure(err, "").Reason)
}

func TestWhatUpDoesAboutTheCluster(t *testing.T) {
	for _, tc := range []struct {
		state   provider.State
		owner   string
		attach  bool
		create  bool
		outcome string
	}{
		{state: provider.Missing, create: true},
		{state: provider.Missing, attach: true, outcome: "ClusterUnavailable"},
		{state: provider.Creating, owner: us, outcome: "wait"},
		{state: provider.Creating, attach: true, outcome: "wait"},
		{state: provider.Running, owner: us},
		{state: provider.Updating, owner: us},
		{state: provider.Degraded, owner: us},
		{state: provider.Running, attach: true},
		{state: provider.Running, outcome: "NotManaged"},
		{state: provider.Running, owner: "another", outcome: "NotManaged"},
		{state: provider.Deleting, owner: us, outcome: "ClusterUnavailable"},
		{state: provider.Stopped, owner: us, outcome: "ClusterUnavailable"},
		{state: provider.Failed, owner: us, outcome: "ClusterUnavailable"},
	} {
		create, err := shouldCreateCluster(fileOf(tc.attach), provider.Cluster{Condition: condition(tc.state, tc.owner)})
		if create != tc.create || outcome(err) != tc.outcome {
			t.Errorf("%+v: got %t and %v", tc, create, err)
		}
	}
}

func poolOf(state provider.State, owner string, edits ...func(*provider.Pool)) provider.Pool {
	pool := provider.Pool{Condition: condition(state, owner), Name: "a", Size: []int{2}}
	pool.Fixed = map[string]string{"type": "small"}
	for _, edit := range edits {
		edit(&pool)
	}
	return pool
}

func otherType(p *provider.Pool)  { p.Fixed = map[string]string{"type": "large"} }
func otherSize(p *provider.Pool)  { p.Size = []int{7} }
func labelled(p *provider.Pool)   { p.Labels = map[string]string{"a": "b"} }
func unfinished(p *provider.Pool) { p.Unfinished = true }
func limited(p *provider.Pool)    { p.Limits = provider.Limits{Min: 1, Max: 8} }
func autoscaled(p *provider.Pool) { p.Autoscaled = true }

func TestWhatUpDoesAboutAPool(t *testing.T) {
	goal := poolGoal{Pool: poolOf("", us), setsSize: true}
	for name, tc := range map[string]struct {
		have    provider.Pool
		action  poolAction
		outcome string
		// replace says that --prune deletes it.
		replace bool
	}{
		"as in the file":        {have: poolOf(provider.Running, us)},
		"missing":               {have: poolOf(provider.Missing, ""), action: createPool},
		"only a template":       {have: poolOf(provider.Remnant, us, otherType), action: createPool},
		"being created":         {have: poolOf(provider.Creating, us), outcome: "wait"},
		"being updated":         {have: poolOf(provider.Updating, us, otherSize), outcome: "wait"},
		"being deleted":         {have: poolOf(provider.Deleting, us, otherType), outcome: "wait"},
		"of another size":       {have: poolOf(provider.Running, us, otherSize), action: updatePool},
		"with other labels":     {have: poolOf(provider.Running, us, labelled), action: updatePool},
		"of another type":       {have: poolOf(provider.Running, us, otherType), outcome: "ConfigInvalid"},
		"updating, another":     {have: poolOf(provider.Updating, us, otherType), outcome: "ConfigInvalid"},
		"creating, another":     {have: poolOf(provider.Creating, us, otherType), outcome: "ConfigInvalid", replace: true},
		"failed":                {have: poolOf(provider.Failed, us), outcome: "PoolFailed", replace: true},
		"stopped":               {have: poolOf(provider.Stopped, us), outcome: "PoolFailed"},
		"degraded":              {have: poolOf(provider.Degraded, us), outcome: "PoolFailed"},
		"degraded, too large":   {have: poolOf(provider.Degraded, us, otherSize), action: updatePool},
		"degraded, unfinished":  {have: poolOf(provider.Degraded, us, unfinished), action: updatePool},
		"degraded, another":     {have: poolOf(provider.Degraded, us, otherType), outcome: "ConfigInvalid", replace: true},
		"not ours":              {have: poolOf(provider.Running, "", otherType, labelled)},
		"not ours, other size":  {have: poolOf(provider.Running, "", otherSize), action: updatePool},
		"not ours, failed":      {have: poolOf(provider.Failed, ""), outcome: "PoolFailed"},
		"another file's failed": {have: poolOf(provider.Failed, "another"), outcome: "PoolFailed"},
	} {
		action, err := goal.decide(tc.have)
		replace := goal.shouldReplace(tc.have)
		if action != tc.action || outcome(err) != tc.outcome || replace != tc.replace {
			t.Errorf("%s: got action %d, error %v and replace %t, want %d, %q and %t",
				name, action, err, replace, tc.action, tc.outcome, tc.replace)
		}
	}
}

func TestUpLeavesTheSizeToAnAutoscaler(t *testing.T) {
	for name, tc := range map[string]struct {
		goal poolGoal
		have []int
		want string
	}{
		"a size":                  {poolGoal{poolOf("", us, limited), true}, []int{7}, "[2]"},
		"a size for each zone":    {poolGoal{poolOf("", us), true}, []int{2, 3, 2}, "[2 2 2]"},
		"no size":                 {poolGoal{poolOf("", us, limited), false}, []int{7}, "[7]"},
		"no size, above the most": {poolGoal{poolOf("", us, limited), false}, []int{9}, "[8]"},
		"the cloud's autoscaler":  {poolGoal{poolOf("", us, limited, autoscaled), false}, []int{0, 9}, "[0 9]"},
	} {
		have := poolOf(provider.Running, us)
		have.Size = tc.have
		if got := fmt.Sprint(tc.goal.targetFor(have).Size); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func poolNamed(name, owner string) provider.Pool {
	return provider.Pool{Name: name, Condition: condition(provider.Running, owner)}
}

func names(pools []provider.Pool) string {
	var all []string
	for _, pool := range pools {
		all = append(all, pool.Name)
	}
	return strings.Join(all, " ")
}

func TestPruneTakesOnlyOurPoolsThatHaveLeftTheFile(t *testing.T) {
	pools := []provider.Pool{poolNamed("listed", us), poolNamed("left", us), poolNamed("theirs", ""), poolNamed("b", "b")}
	if got := names(leftovers(fileOf(false), pools)); got != "left" {
		t.Errorf("got %q, want left", got)
	}
}

func TestWhatDownDeletesAtTheCloud(t *testing.T) {
	ours := []provider.Pool{poolNamed("ours", us)}
	mixed := []provider.Pool{poolNamed("ours", us), poolNamed("listed", "")}
	for name, tc := range map[string]struct {
		attach bool
		have   provider.Condition
		pools  []provider.Pool
		want   string
	}{
		"ours":                     {false, condition(provider.Running, us), ours, "true ours "},
		"ours, failed":             {false, condition(provider.Failed, us), ours, "true ours "},
		"ours, attached":           {true, condition(provider.Running, us), ours, "false ours "},
		"ours, with another pool":  {false, condition(provider.Running, us), mixed, "false  NotManaged"},
		"ours, and going already":  {false, condition(provider.Deleting, us), mixed, "true ours "},
		"attached":                 {true, condition(provider.Running, ""), mixed, "false ours "},
		"without the tag":          {false, condition(provider.Running, ""), mixed, "false ours "},
		"another file's":           {false, condition(provider.Running, "another"), nil, "false  "},
		"missing, with a template": {false, condition(provider.Missing, ""), ours, "false ours "},
	} {
		removal, err := decideDown(fileOf(tc.attach), provider.Cluster{Condition: tc.have}, tc.pools)
		if got := fmt.Sprintf("%t %s %s", removal.cluster, names(removal.pools), outcome(err)); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
