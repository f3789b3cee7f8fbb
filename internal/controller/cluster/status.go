package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/nodeboot/nodeboot/internal/controller/provider"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// pingTimeout is how long status waits for an API server that does not answer.
const pingTimeout = 5 * time.Second

// Status is what cluster status shows.
type Status struct {
	Name string `json:"name"`
	// Ready says that the cluster runs, and that each pool and object of the file is up.
	Ready bool `json:"ready"`
	Part
	Version string        `json:"version,omitempty"`
	Server  string        `json:"server,omitempty"`
	Pools   []PoolStatus  `json:"pools"`
	Objects []kube.Health `json:"objects"`
}

// Part is what the cluster and its pools both have.
type Part struct {
	State provider.State `json:"state"`
	// CloudStatus is the cloud's own word for it.
	CloudStatus string `json:"cloud-status,omitempty"`
	Problem     string `json:"problem,omitempty"`
	// Managed says that up has made it.
	Managed bool `json:"managed"`
}

// PoolStatus is a pool of the cluster or of the file.
type PoolStatus struct {
	Name string `json:"name"`
	Part
	InFile bool   `json:"in-file"`
	Type   string `json:"type,omitempty"`
	Spot   bool   `json:"spot"`
	// Nodes is the number that the pool is set to, in all zones.
	Nodes int `json:"nodes"`
	Min   int `json:"min"`
	Max   int `json:"max"`
}

func partOf(c *Cluster, condition provider.Condition) Part {
	return Part{
		State:       condition.State,
		CloudStatus: condition.Status,
		Problem:     c.options.Redactor.String(condition.Problem),
		Managed:     condition.Owner == c.file.Name,
	}
}

// Status looks once. An API server that cannot be read is a problem of the cluster, and no error.
func (c *Cluster) Status(ctx context.Context) (Status, error) {
	stages, err := readStages(ctx, c)
	if err != nil {
		return Status{}, err
	}
	have, err := c.look(ctx)
	if err != nil {
		return Status{}, err
	}
	pools, err := c.pools(ctx)
	if err != nil {
		return Status{}, err
	}
	status := Status{
		Name:    c.name(),
		Part:    partOf(c, have.Condition),
		Version: have.Version,
		Pools:   poolStatuses(c, pools),
		Objects: []kube.Health{},
	}
	if have.IsUsable() && (c.usesAPI() || c.cloud == nil) {
		err = status.addObjects(ctx, c, objectsOf(stages))
	}
	if err != nil {
		status.State = provider.Degraded
		status.Problem = c.options.Redactor.String(err.Error())
	}
	status.Ready = status.isReady()
	return status, context.Cause(ctx)
}

func poolStatuses(c *Cluster, pools []provider.Pool) []PoolStatus {
	all := []PoolStatus{}
	for _, pool := range pools {
		_, isInFile := c.file.Pool(pool.Name)
		all = append(all, PoolStatus{
			Name:   pool.Name,
			Part:   partOf(c, pool.Condition),
			InFile: isInFile,
			Type:   pool.Fixed["type"],
			Spot:   pool.Fixed["spot"] == "true",
			Nodes:  pool.Nodes(),
			Min:    pool.Limits.Min,
			Max:    pool.Limits.Max,
		})
	}
	for _, written := range c.file.Pools {
		if !slices.ContainsFunc(pools, func(pool provider.Pool) bool { return pool.Name == written.Name }) {
			all = append(all, PoolStatus{Name: written.Name, Part: Part{State: provider.Missing}, InFile: true})
		}
	}
	return all
}

func (s *Status) addObjects(ctx context.Context, c *Cluster, objects []kube.Object) error {
	client, err := c.Client(ctx)
	if err != nil {
		return err
	}
	s.Server = c.options.Redactor.String(client.Server())
	if err := retry.Do(ctx, pingTimeout, func() error { return client.Ping(ctx) }); err != nil {
		return err
	}
	found, err := kube.Inspect(ctx, client, objects)
	for _, health := range found {
		health.Problem = c.options.Redactor.String(health.Problem)
		health.Log = c.options.Redactor.String(health.Log)
		s.Objects = append(s.Objects, health)
	}
	return err
}

func (s *Status) isReady() bool {
	isUp := func(state provider.State) bool { return state == provider.Running || state == provider.Updating }
	poolIsDown := func(pool PoolStatus) bool { return pool.InFile && !isUp(pool.State) }
	objectIsDown := func(object kube.Health) bool { return !object.Ready }
	return isUp(s.State) && !slices.ContainsFunc(s.Pools, poolIsDown) && !slices.ContainsFunc(s.Objects, objectIsDown)
}
