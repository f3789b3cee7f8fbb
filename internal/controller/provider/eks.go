package provider

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/managed"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// eksCloud is a cluster of EKS, whose pools are managed node groups.
type eksCloud struct {
	file         *config.ClusterFile
	name, region string
	machine      *cloud.Machine
	eks          *eks.Client
	ec2          *ec2.Client
	autoscaling  *autoscaling.Client
}

func newEKS(ctx context.Context, file *config.ClusterFile, machine *cloud.Machine) (*eksCloud, error) {
	if file.EKS.Region != "" {
		machine = machine.InRegion(file.EKS.Region)
	}
	cfg, err := machine.RegionalAWS(ctx)
	if errors.Is(err, transport.ErrNoRegion) {
		return nil, bootstrap.Failf(bootstrap.ConfigInvalid, "no AWS region is known").
			WithHint("Set eks.region in the cluster file, or AWS_REGION in the environment.")
	}
	if err != nil {
		return nil, err
	}
	return &eksCloud{
		file:        file,
		name:        file.EKS.Name,
		region:      cfg.Region,
		machine:     machine,
		eks:         eks.NewFromConfig(cfg),
		ec2:         ec2.NewFromConfig(cfg),
		autoscaling: autoscaling.NewFromConfig(cfg),
	}, nil
}

func (e *eksCloud) Location() string { return e.region }

// callAWS returns an empty reply with an error.
func callAWS[In, Out, Options any](
	ctx context.Context, api func(context.Context, *In, ...func(*Options)) (*Out, error), in *In,
) (Out, error) {
	action := strings.Replace(strings.TrimSuffix(fmt.Sprintf("%T", *in), "Input"), ".", ":", 1)
	out, err := call(ctx, action, transport.AWSError, func(ctx context.Context) (*Out, error) { return api(ctx, in) })
	return valueOf(out), err
}

var eksStates = map[string]State{
	"PENDING":       Creating,
	"CREATING":      Creating,
	"ACTIVE":        Running,
	"UPDATING":      Updating,
	"DEGRADED":      Degraded,
	"FAILED":        Failed,
	"CREATE_FAILED": Failed,
	"DELETE_FAILED": Failed,
	"DELETING":      Deleting,
}

// stateOf waits for a status that a later version of a cloud has added to pass.
func stateOf(states map[string]State, status string) State { return cmp.Or(states[status], Updating) }

func (e *eksCloud) describe(ctx context.Context) (types.Cluster, error) {
	out, err := callAWS(ctx, e.eks.DescribeCluster, &eks.DescribeClusterInput{Name: &e.name})
	return valueOf(out.Cluster), err
}

func (e *eksCloud) Cluster(ctx context.Context) (Cluster, error) {
	found, err := e.describe(ctx)
	if err != nil {
		return Cluster{Condition: Condition{State: Missing}}, ignoreMissing(err)
	}
	var issues []string
	for _, issue := range valueOf(found.Health).Issues {
		issues = append(issues, string(issue.Code)+": "+aws.ToString(issue.Message))
	}
	return Cluster{
		Condition: eksCondition(string(found.Status), issues, found.Tags),
		Version:   aws.ToString(found.Version),
	}, nil
}

func eksCondition(status string, issues []string, tags map[string]string) Condition {
	return Condition{
		State:   stateOf(eksStates, status),
		Status:  status,
		Problem: strings.Join(issues, "; "),
		Owner:   tags[kube.ManagedLabel],
	}
}

// PoolNames has those of launch templates too, which can outlast their pool and their cluster.
func (e *eksCloud) PoolNames(ctx context.Context) ([]string, error) {
	names, err := e.nodegroupNames(ctx)
	if ignoreMissing(err) != nil {
		return nil, err
	}
	templates, err := e.templates(ctx)
	names = slices.AppendSeq(names, maps.Keys(templates))
	slices.Sort(names)
	return slices.Compact(names), err
}

func (e *eksCloud) nodegroupNames(ctx context.Context) ([]string, error) {
	// For a cluster that is missing, moto answers the list with an internal error.
	if _, err := e.describe(ctx); err != nil {
		return nil, err
	}
	var names []string
	in := &eks.ListNodegroupsInput{ClusterName: &e.name}
	for {
		out, err := callAWS(ctx, e.eks.ListNodegroups, in)
		names = append(names, out.Nodegroups...)
		in.NextToken = out.NextToken
		if aws.ToString(in.NextToken) == "" {
			return names, err
		}
	}
}

func (e *eksCloud) Pool(ctx context.Context, name string) (Pool, error) {
	in := &eks.DescribeNodegroupInput{ClusterName: &e.name, NodegroupName: &name}
	out, err := callAWS(ctx, e.eks.DescribeNodegroup, in)
	if !isMissing(err) {
		return poolOfNodegroup(valueOf(out.Nodegroup)), err
	}
	templates, err := e.templates(ctx)
	if len(templates[name]) > 0 {
		return Pool{Name: name, Condition: Condition{State: Remnant, Owner: e.file.Name}}, nil
	}
	return Pool{Name: name, Condition: Condition{State: Missing}}, err
}

func poolOfNodegroup(group types.Nodegroup) Pool {
	var issues []string
	for _, issue := range valueOf(group.Health).Issues {
		issues = append(issues, string(issue.Code)+": "+aws.ToString(issue.Message))
	}
	var taints []config.Taint
	for _, t := range group.Taints {
		taints = append(taints, taintOf(aws.ToString(t.Key), aws.ToString(t.Value), effectOf(string(t.Effect))))
	}
	slices.Sort(taints)
	scaling := valueOf(group.ScalingConfig)
	return Pool{
		Condition: eksCondition(string(group.Status), issues, group.Tags),
		Name:      aws.ToString(group.NodegroupName),
		Fixed: fixedFields{
			types:    group.InstanceTypes,
			spot:     group.CapacityType == types.CapacityTypesSpot,
			diskGiB:  valueOf(group.DiskSize),
			subnets:  group.Subnets,
			role:     aws.ToString(group.NodeRole),
			revision: cmp.Or(group.Tags[revisionTag], "none"),
		}.byKey(),
		Size:   []int{int(valueOf(scaling.DesiredSize))},
		Limits: Limits{int(valueOf(scaling.MinSize)), int(valueOf(scaling.MaxSize))},
		Labels: group.Labels,
		Taints: taints,
	}
}

func (e *eksCloud) UpdatePool(ctx context.Context, have, want Pool) (Operation, error) {
	in := &eks.UpdateNodegroupConfigInput{ClusterName: &e.name, NodegroupName: &have.Name}
	if have.Limits != want.Limits || !slices.Equal(have.Size, want.Size) {
		in.ScalingConfig = scalingConfig(want.Size[0], want.Limits)
	}
	if !maps.Equal(have.Labels, want.Labels) {
		in.Labels = labelChanges(have.Labels, want.Labels)
	}
	if !slices.Equal(have.Taints, want.Taints) {
		in.Taints = taintChanges(have.Taints, want.Taints)
	}
	out, err := callAWS(ctx, e.eks.UpdateNodegroupConfig, in)
	which := &eks.DescribeUpdateInput{Name: &e.name, NodegroupName: &have.Name, UpdateId: valueOf(out.Update).Id}
	return func(ctx context.Context) (bool, error) {
		out, err := callAWS(ctx, e.eks.DescribeUpdate, which)
		if err != nil {
			return unreadable(ctx)
		}
		return updateOutcome(valueOf(out.Update))
	}, err
}

func updateOutcome(update types.Update) (hasEnded bool, err error) {
	if update.Status != types.UpdateStatusFailed && update.Status != types.UpdateStatusCancelled {
		return update.Status != types.UpdateStatusInProgress, nil
	}
	causes := []string{string(update.Status)}
	for _, detail := range update.Errors {
		causes = append(causes, string(detail.ErrorCode), aws.ToString(detail.ErrorMessage))
	}
	return true, operationFailed(strings.Join(causes, ": "))
}

func labelChanges(have, want map[string]string) *types.UpdateLabelsPayload {
	changes := new(types.UpdateLabelsPayload)
	if len(want) > 0 {
		changes.AddOrUpdateLabels = want
	}
	for _, key := range slices.Sorted(maps.Keys(have)) {
		if _, isWanted := want[key]; !isWanted {
			changes.RemoveLabels = append(changes.RemoveLabels, key)
		}
	}
	return changes
}

// taintChanges removes no taint that only gets another value, since EKS refuses one that is in both lists.
func taintChanges(have, want []config.Taint) *types.UpdateTaintsPayload {
	wanted := eksTaints(want)
	isWanted := func(old types.Taint) bool {
		return slices.ContainsFunc(wanted, func(t types.Taint) bool { return *t.Key == *old.Key && t.Effect == old.Effect })
	}
	changes := &types.UpdateTaintsPayload{AddOrUpdateTaints: wanted}
	if removed := slices.DeleteFunc(eksTaints(have), isWanted); len(removed) > 0 {
		changes.RemoveTaints = removed
	}
	return changes
}

func (e *eksCloud) DeletePool(ctx context.Context, pool Pool) (Operation, error) {
	if pool.State == Remnant {
		return nil, e.deleteTemplates(ctx, pool.Name)
	}
	in := &eks.DeleteNodegroupInput{ClusterName: &e.name, NodegroupName: &pool.Name}
	_, err := callAWS(ctx, e.eks.DeleteNodegroup, in)
	return nil, ignoreMissing(err)
}

func (e *eksCloud) DeleteCluster(ctx context.Context) (Operation, error) {
	_, err := callAWS(ctx, e.eks.DeleteCluster, &eks.DeleteClusterInput{Name: &e.name})
	return nil, ignoreMissing(err)
}

func (e *eksCloud) Kubeconfig(ctx context.Context) (*api.Config, error) {
	found, err := e.describe(ctx)
	if err != nil {
		return nil, err
	}
	ca, err := base64.StdEncoding.DecodeString(aws.ToString(valueOf(found.CertificateAuthority).Data))
	if err != nil {
		return nil, fmt.Errorf("the cluster's CA: %w", err)
	}
	user, err := tokenUser("eks", e.name, e.region)
	if profile := os.Getenv("AWS_PROFILE"); profile != "" {
		user.Exec.Env = []api.ExecEnvVar{{Name: "AWS_PROFILE", Value: profile}}
	}
	return managed.NewKubeconfig(e.name, aws.ToString(found.Endpoint), ca, user), err
}
