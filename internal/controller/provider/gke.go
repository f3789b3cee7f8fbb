package provider

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	container "cloud.google.com/go/container/apiv1"
	pb "cloud.google.com/go/container/apiv1/containerpb"
	"github.com/googleapis/gax-go/v2"
	"golang.org/x/oauth2"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/managed"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// gkeCloud is a cluster of GKE.
type gkeCloud struct {
	file *config.ClusterFile
	// location and cluster are names of resources, as in projects/P/locations/L/clusters/C.
	location, cluster string
	api               *container.ClusterManagerClient
	http              *http.Client
}

func newGKE(ctx context.Context, file *config.ClusterFile, machine *cloud.Machine) (*gkeCloud, error) {
	// The tokens outlast an interrupt, after which we still look at what exists.
	tokens := oauth2.ReuseTokenSource(nil, googleTokens{context.WithoutCancel(ctx), machine})
	client := transport.New().Client()
	client.Transport = &oauth2.Transport{Source: tokens, Base: client.Transport}
	g := &gkeCloud{
		file:     file,
		location: fmt.Sprintf("projects/%s/locations/%s", file.GKE.Project, file.GKE.Region),
		http:     client,
	}
	g.cluster = g.location + "/clusters/" + file.GKE.Name
	var err error
	g.api, err = container.NewClusterManagerRESTClient(ctx,
		option.WithEndpoint(managed.GKEEndpoint()),
		option.WithHTTPClient(g.http),
		option.WithLogger(slog.New(slog.DiscardHandler)))
	if err == nil {
		*g.api.CallOptions = container.ClusterManagerCallOptions{} // retries are ours
	}
	return g, err
}

func (g *gkeCloud) Location() string { return g.file.GKE.Project + "/" + g.file.GKE.Region }

func (g *gkeCloud) poolPath(name string) string { return g.cluster + "/nodePools/" + name }

func googleError(err error) error {
	if refusal, ok := errors.AsType[*googleapi.Error](err); ok {
		plain := &transport.StatusError{Status: refusal.Code, Reason: http.StatusText(refusal.Code), Message: refusal.Message}
		if refusal.Code == http.StatusNotFound && refusal.Message != "" {
			plain.Code = "NotFound"
		}
		return plain
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

func callGKE[In, Out any](
	ctx context.Context, what string, api func(context.Context, In, ...gax.CallOption) (Out, error), in In,
) (Out, error) {
	return call(ctx, what, googleError, func(ctx context.Context) (Out, error) { return api(ctx, in) })
}

// follow takes the results of a call that starts an operation.
func (g *gkeCloud) follow(started *pb.Operation, err error) (Operation, error) {
	if err != nil {
		return nil, err
	}
	which := &pb.GetOperationRequest{Name: g.location + "/operations/" + started.GetName()}
	return func(ctx context.Context) (bool, error) {
		operation, err := callGKE(ctx, "get the operation", g.api.GetOperation, which)
		switch {
		case err != nil:
			return unreadable(ctx)
		case operation.GetStatus() != pb.Operation_DONE:
			return false, nil
		case operation.GetError().GetCode() != 0:
			return true, operationFailed(operation.GetError().GetMessage())
		}
		return true, nil
	}, nil
}

var gkeStates = map[string]State{
	"STATUS_UNSPECIFIED": Creating,
	"PROVISIONING":       Creating,
	"RUNNING":            Running,
	"RECONCILING":        Updating,
	"DEGRADED":           Degraded,
	"RUNNING_WITH_ERROR": Degraded,
	"ERROR":              Failed,
	"STOPPING":           Deleting,
}

func gkeCondition(status, message string, conditions []*pb.StatusCondition, labels map[string]string) Condition {
	var problems []string
	for _, condition := range conditions {
		problems = append(problems, condition.GetMessage())
	}
	return Condition{
		State:   stateOf(gkeStates, status),
		Status:  status,
		Problem: cmp.Or(strings.Join(problems, "; "), message),
		Owner:   labels[kube.ManagedLabel],
	}
}

func (g *gkeCloud) describe(ctx context.Context) (*pb.Cluster, error) {
	return callGKE(ctx, "get the cluster", g.api.GetCluster, &pb.GetClusterRequest{Name: g.cluster})
}

func (g *gkeCloud) Cluster(ctx context.Context) (Cluster, error) {
	found, err := g.describe(ctx)
	if err != nil {
		return Cluster{Condition: Condition{State: Missing}}, ignoreMissing(err)
	}
	message := found.GetStatusMessage() //nolint:staticcheck // deprecated, and still all that some errors have
	return Cluster{
		Condition: gkeCondition(found.GetStatus().String(), message, found.GetConditions(), found.GetResourceLabels()),
		Version:   found.GetCurrentMasterVersion(),
	}, nil
}

// PoolNames leaves out the pools that GKE itself makes and deletes.
func (g *gkeCloud) PoolNames(ctx context.Context) ([]string, error) {
	found, err := g.describe(ctx)
	var names []string
	for _, pool := range found.GetNodePools() {
		if !found.GetAutopilot().GetEnabled() && !pool.GetAutoscaling().GetAutoprovisioned() {
			names = append(names, pool.GetName())
		}
	}
	return names, ignoreMissing(err)
}

func (g *gkeCloud) describePool(ctx context.Context, name string) (*pb.NodePool, error) {
	return callGKE(ctx, "get the pool", g.api.GetNodePool, &pb.GetNodePoolRequest{Name: g.poolPath(name)})
}

func (g *gkeCloud) Pool(ctx context.Context, name string) (Pool, error) {
	found, err := g.describePool(ctx, name)
	if err != nil {
		return Pool{Name: name, Condition: Condition{State: Missing}}, ignoreMissing(err)
	}
	pool := poolOfNodePool(g.file, found)
	if len(found.GetInstanceGroupUrls()) > 0 {
		pool.Size, err = g.groupSizes(ctx, found.GetInstanceGroupUrls())
	}
	return pool, err
}

// groupSizes asks Compute Engine, since GKE knows only the size that a pool was created with.
func (g *gkeCloud) groupSizes(ctx context.Context, groups []string) ([]int, error) {
	var sizes []int
	for _, location := range groups {
		size, err := call(ctx, "get the pool's instance group", googleError, func(ctx context.Context) (int, error) {
			return g.groupSize(ctx, location)
		})
		if ignoreMissing(err) != nil { // a group that is being made or deleted has no node
			return nil, err
		}
		sizes = append(sizes, size)
	}
	return sizes, nil
}

func (g *gkeCloud) groupSize(ctx context.Context, location string) (int, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return 0, err
	}
	resp, err := transport.Do(g.http, req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if err := googleapi.CheckResponse(resp); err != nil {
		return 0, err
	}
	var group struct{ TargetSize int }
	err = json.NewDecoder(resp.Body).Decode(&group)
	return group.TargetSize, err
}

var gkePrefixes = []string{
	"cloud.google.com/", "sandbox.gke.io/", "nvidia.com/gpu", "google.com/tpu", "kubernetes.io/arch",
}

func poolOfNodePool(file *config.ClusterFile, pool *pb.NodePool) Pool {
	keys := keysOf(file, pool.GetName(), gkePrefixes)
	nodes := pool.GetConfig()
	var gpus []string
	for _, gpu := range nodes.GetAccelerators() {
		gpus = append(gpus, fmt.Sprint(gpu.GetAcceleratorCount(), " ", gpu.GetAcceleratorType()))
	}
	labels, _ := keys.splitLabels(nodes.GetLabels())
	taints, _ := keys.splitTaints(taintsOfGKE(nodes.GetTaints()))
	message := pool.GetStatusMessage() //nolint:staticcheck // deprecated, and still all that some errors have
	shown := Pool{
		Condition: gkeCondition(pool.GetStatus().String(), message, pool.GetConditions(), nodes.GetResourceLabels()),
		Name:      pool.GetName(),
		Fixed: fixedFields{
			types:   []string{nodes.GetMachineType()},
			spot:    nodes.GetSpot(),
			diskGiB: nodes.GetDiskSizeGb(),
			gpus:    cmp.Or(strings.Join(gpus, ", "), "none"),
			zones:   pool.GetLocations(),
		}.byKey(),
		Size:       []int{int(pool.GetInitialNodeCount())},
		Autoscaled: pool.GetAutoscaling().GetEnabled(),
		Labels:     labels,
		Taints:     taints,
	}
	if shown.Autoscaled {
		shown.Limits = Limits{int(pool.GetAutoscaling().GetMinNodeCount()), int(pool.GetAutoscaling().GetMaxNodeCount())}
	}
	return shown
}

func taintsOfGKE(taints []*pb.NodeTaint) []config.Taint {
	var all []config.Taint
	for _, t := range taints {
		all = append(all, taintOf(t.GetKey(), t.GetValue(), effectOf(t.GetEffect().String())))
	}
	return all
}

// UpdatePool makes one change, since GKE has a call for each. Autoscaling is turned off first and on last,
// since some versions refuse other changes while it is on.
func (g *gkeCloud) UpdatePool(ctx context.Context, have, want Pool) (Operation, error) {
	name := g.poolPath(have.Name)
	current, err := g.describePool(ctx, have.Name)
	if err != nil {
		return nil, err
	}
	keys := keysOf(g.file, have.Name, gkePrefixes)
	update := &pb.UpdateNodePoolRequest{Name: name}
	switch {
	case have.Autoscaled && !want.Autoscaled:
		return g.setAutoscaling(ctx, current, want)
	case !maps.Equal(have.Labels, want.Labels):
		_, labels := keys.splitLabels(current.GetConfig().GetLabels())
		maps.Copy(labels, want.Labels)
		update.Labels = &pb.NodeLabels{Labels: labels}
	case !slices.Equal(have.Taints, want.Taints):
		_, taints := keys.splitTaints(taintsOfGKE(current.GetConfig().GetTaints()))
		update.Taints = &pb.NodeTaints{Taints: gkeTaints(slices.Concat(taints, want.Taints))}
	case !slices.Equal(have.Size, want.Size):
		in := &pb.SetNodePoolSizeRequest{Name: name, NodeCount: int32(want.Size[0])}
		return g.follow(callGKE(ctx, "resize the pool", g.api.SetNodePoolSize, in))
	default:
		return g.setAutoscaling(ctx, current, want)
	}
	return g.follow(callGKE(ctx, "update the pool", g.api.UpdateNodePool, update))
}

func (g *gkeCloud) setAutoscaling(ctx context.Context, current *pb.NodePool, want Pool) (Operation, error) {
	in := &pb.SetNodePoolAutoscalingRequest{
		Name:        g.poolPath(want.Name),
		Autoscaling: gkeAutoscaling(want.Autoscaled, want.Limits),
	}
	if want.Autoscaled {
		in.Autoscaling.LocationPolicy = current.GetAutoscaling().GetLocationPolicy()
	}
	return g.follow(callGKE(ctx, "set the pool's autoscaling", g.api.SetNodePoolAutoscaling, in))
}

func (g *gkeCloud) DeletePool(ctx context.Context, pool Pool) (Operation, error) {
	in := &pb.DeleteNodePoolRequest{Name: g.poolPath(pool.Name)}
	operation, err := g.follow(callGKE(ctx, "delete the pool", g.api.DeleteNodePool, in))
	return operation, ignoreMissing(err)
}

func (g *gkeCloud) DeleteCluster(ctx context.Context) (Operation, error) {
	in := &pb.DeleteClusterRequest{Name: g.cluster}
	operation, err := g.follow(callGKE(ctx, "delete the cluster", g.api.DeleteCluster, in))
	return operation, ignoreMissing(err)
}

func (g *gkeCloud) Kubeconfig(ctx context.Context) (*api.Config, error) {
	found, err := g.describe(ctx)
	if err != nil {
		return nil, err
	}
	endpoints := managed.GKEEndpoints{
		Main:    found.GetEndpoint(),
		Private: found.GetControlPlaneEndpointsConfig().GetIpEndpointsConfig().GetPrivateEndpoint(),
		DNS:     found.GetControlPlaneEndpointsConfig().GetDnsEndpointConfig().GetEndpoint(),
	}
	endpoints.CA, err = base64.StdEncoding.DecodeString(found.GetMasterAuth().GetClusterCaCertificate())
	if err != nil {
		return nil, fmt.Errorf("the cluster's CA: %w", err)
	}
	host, ca := endpoints.Choose(g.file.GKE.Private)
	if host == "" {
		return nil, bootstrap.Failf(bootstrap.ClusterUnavailable, "the cluster %s has no such endpoint", found.GetName())
	}
	user, err := tokenUser("gke")
	return managed.NewKubeconfig(found.GetName(), "https://"+host, ca, user), err
}
