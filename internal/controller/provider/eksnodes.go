package provider

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

const (
	// maxConsoles is how many consoles are read at one look. The nodes of a pool mostly fail alike.
	maxConsoles    = 3
	consoleTimeout = 10 * time.Second
)

// checkNodes prefers the nodes' own errors, which say more than EKS's "failed to join" and come sooner.
func (g *nodegroup) checkNodes(ctx context.Context, have Pool) error {
	group, err := g.scalingGroup(ctx)
	if err != nil {
		return err
	}
	if group.AutoScalingGroupName == nil && have.Nodes() > 0 {
		return ErrNodesUnseen
	}
	var living []string
	for _, instance := range group.Instances {
		if !strings.HasPrefix(string(instance.LifecycleState), "Terminat") {
			living = append(living, aws.ToString(instance.InstanceId))
		}
	}
	slices.Sort(living)
	if g.config != nil && len(living) > 0 {
		if err := g.checkReports(ctx, have, living); err != nil {
			return err
		}
	}
	return checkCount(have, group)
}

// checkCount waits for the instances, which follow a change of the size some minutes after EKS has called it done.
func checkCount(pool Pool, group types.AutoScalingGroup) error {
	inService := 0
	for _, instance := range group.Instances {
		if instance.LifecycleState == types.LifecycleStateInService {
			inService++
		}
	}
	wanted := int(valueOf(group.DesiredCapacity))
	if inService == wanted && len(group.Instances) == wanted {
		return nil
	}
	return Pendingf(bootstrap.PoolFailed, "the pool %s has %s, %d of them in service, and is set to %d",
		pool.Name, printable.Count(len(group.Instances), "node"), inService, wanted)
}

// scalingGroup is empty until EKS has made it. It goes by the tags, which it has before the node group names it.
func (g *nodegroup) scalingGroup(ctx context.Context) (types.AutoScalingGroup, error) {
	in := &autoscaling.DescribeAutoScalingGroupsInput{Filters: []types.Filter{
		{Name: new("tag:eks:cluster-name"), Values: []string{g.cloud.name}},
		{Name: new("tag:eks:nodegroup-name"), Values: []string{g.pool.Name}},
	}}
	out, err := callAWS(ctx, g.cloud.autoscaling.DescribeAutoScalingGroups, in)
	for _, group := range out.AutoScalingGroups {
		if group.Status == nil { // it is set only during a deletion
			return group, nil
		}
	}
	return types.AutoScalingGroup{}, err
}

func (g *nodegroup) checkReports(ctx context.Context, have Pool, instances []string) error {
	statuses, unread := g.readStatuses(ctx, instances)
	causes := fleet.Causes{}
	var silent, unfinished []string
	for _, id := range instances {
		status, hasReported := statuses[id]
		switch {
		case !hasReported:
			silent = append(silent, id)
		case isFinalFailure(status, have):
			causes.Add(*fleet.CauseOf(status))
		case status.State != bootstrap.Ready:
			unfinished = append(unfinished, id+" is "+string(status.State))
		}
	}
	// A console keeps a failure that has since been mended, so it counts only for a pool that has never run.
	if have.State == Failed || have.State == Creating && !g.config.recovers {
		g.addConsoleFailures(ctx, causes, silent)
	}
	switch {
	case len(causes) > 0:
		return NodeFailures{Pool: have.Name, Groups: causes.Sorted()}
	case unread != nil:
		return unread
	case len(unfinished) > 0:
		return Pendingf(bootstrap.PoolFailed, "in the pool %s, %s", have.Name, unfinished[0])
	case len(silent) > 0 && g.config.statusPrefix != "":
		return Pendingf(bootstrap.PoolFailed, "in the pool %s, %s has not reported to %s",
			have.Name, silent[0], g.config.statusPrefix)
	}
	return nil
}

// isFinalFailure is false for a node that will try again, for as long as EKS waits for it.
func isFinalFailure(status bootstrap.Status, pool Pool) bool {
	hasFailed := status.State == bootstrap.Failed && status.Failure() != nil
	return hasFailed && (!status.WillRetry() || pool.State == Failed)
}

func (g *nodegroup) readStatuses(ctx context.Context, instances []string) (map[string]bootstrap.Status, error) {
	if g.config.statusPrefix == "" {
		return nil, nil
	}
	cfg, err := g.cloud.machine.AWS(ctx)
	if err != nil {
		return nil, err
	}
	client, err := bucket.NewClient(cfg)
	if err != nil {
		return nil, err
	}
	statuses := map[string]bootstrap.Status{}
	instanceOf := func(object bucket.Object) string { return strings.TrimSuffix(path.Base(object.Location), ".json") }
	isOurs := func(object bucket.Object) bool { return slices.Contains(instances, instanceOf(object)) }
	var unread error
	err = fleet.Store{Client: client, Prefix: g.config.statusPrefix}.Scan(ctx, isOurs, func(r fleet.Reading) {
		if r.Err == nil {
			statuses[instanceOf(r.Object)] = r.Status
		} else {
			unread = fmt.Errorf("%s: %w", r.Location, r.Err)
		}
	})
	if err := errors.Join(err, unread); err != nil {
		return statuses, fmt.Errorf("read the nodes' status: %w", classify(err))
	}
	return statuses, nil
}

// addConsoleFailures ignores a console that it may not read: that only loses the cause.
func (g *nodegroup) addConsoleFailures(ctx context.Context, causes fleet.Causes, instances []string) {
	ctx, cancel := context.WithTimeout(ctx, consoleTimeout)
	defer cancel()
	for _, id := range instances[:min(len(instances), maxConsoles)] {
		in := &ec2.GetConsoleOutputInput{InstanceId: &id, Latest: new(true)}
		out, _ := callAWS(ctx, g.cloud.ec2.GetConsoleOutput, in)
		text, _ := base64.StdEncoding.DecodeString(aws.ToString(out.Output))
		if event, found := lastFailureIn(text); found {
			causes.Add(fleet.Cause{InstanceID: id, Step: cmp.Or(event.Detail.StepID, event.Detail.Phase), Event: event})
		}
	}
}

// lastFailureIn finds the event that the agent writes to the console when it fails.
func lastFailureIn(console []byte) (last bootstrap.Event, found bool) {
	for line := range bytes.Lines(console) {
		_, text, _ := bytes.Cut(line, []byte("nodeboot: "))
		var event bootstrap.Event
		if json.Unmarshal(text, &event) == nil && event.Detail.Reason != "" {
			last = event
			found = true
		}
	}
	return last, found
}

// NodeFailures is the error for a pool whose nodes have said why they failed.
type NodeFailures struct {
	Pool string
	// Groups has the nodes by their cause, the largest group first.
	Groups []fleet.Failure
}

func (n NodeFailures) Error() string {
	lines := []string{"nodes of the pool " + n.Pool + " have failed"}
	for _, group := range n.Groups {
		nodes := strings.Join(group.Nodes[:min(len(group.Nodes), 5)], ", ")
		lines = append(lines, fmt.Sprintf("%s (%s): %s: %s",
			printable.Count(group.Count, "node"), nodes, group.Reason, printable.Line(group.Example.Message)))
	}
	return strings.Join(lines, "\n")
}

// Unwrap gives the reason, the output and the remedy of the largest group.
func (n NodeFailures) Unwrap() error {
	event := n.Groups[0].Example
	return &bootstrap.Failure{
		Reason: event.Detail.Reason,
		Err:    errors.New(event.Message),
		Hint:   event.Detail.Hint,
		Cause:  event.Detail.Error,
	}
}
