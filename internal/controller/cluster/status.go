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
	// Location is where it was looked for.
	Location string `json:"location"`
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

// Status looks once. An API server or a manifest that cannot be read is a problem of the cluster, and no error.
func (c *Cluster) Status(ctx context.Context) (Status, error) {
	have, err := c.look(ctx)
	if err != nil {
		return Status{}, err
	}
	pools, err := c.pools(ctx)
	if err != nil {
		return Status{}, err
	}
	status := Status{
		Name:     c.name(),
		Location: c.location(),
		Part:     partOf(c, have.Condition),
		Version:  have.Version,
		Pools:    poolStatuses(c, pools),
		Objects:  []kube.Health{},
	}
	var unread error
	if have.IsUsable() && (c.usesAPI() || c.cloud == nil) {
		client, err := c.Client(ctx)
		if err != nil {
			return Status{}, err
		}
		unread = status.addObjects(ctx, c, client)
	}
	if unread != nil {
		status.Problem = c.options.Redactor.String(unread.Error())
	}
	status.Ready = unread == nil && status.isReady()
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

func (s *Status) addObjects(ctx context.Context, c *Cluster, client *kube.Client) error {
	s.Server = c.options.Redactor.String(client.Server())
	if err := retry.Do(ctx, pingTimeout, func() error { return client.Ping(ctx) }); err != nil {
		s.State = provider.Degraded
		return err
	}
	stages, err := readStages(ctx, c, toName)
	if err != nil {
		return err
	}
	found, err := kube.Inspect(ctx, client, objectsOf(stages))
	if err != nil {
		return err
	}
	for _, health := range found {
		if health.Log != "" {
			if err := hideSecretsIn(ctx, c, client, health.Namespace); err != nil {
				return err
			}
		}
		health.Problem = c.options.Redactor.String(health.Problem)
		health.Log = c.options.Redactor.String(health.Log)
		s.Objects = append(s.Objects, health)
	}
	return nil
}

func (s *Status) isReady() bool {
	isUp := func(state provider.State) bool { return state == provider.Running || state == provider.Updating }
	poolIsDown := func(pool PoolStatus) bool { return pool.InFile && !isUp(pool.State) }
	objectIsDown := func(object kube.Health) bool { return !object.Ready }
	return isUp(s.State) && !slices.ContainsFunc(s.Pools, poolIsDown) && !slices.ContainsFunc(s.Objects, objectIsDown)
}
