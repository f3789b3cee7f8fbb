package launch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// This file finds instances, looks at them and terminates them.

const (
	unknownInstance = "InvalidInstanceID.NotFound"
	// searchLag is how long a search by tag is given to show an instance that has replaced a terminated one.
	searchLag = 5 * time.Second
)

// Instance is an instance of a run.
type Instance struct {
	ID, IP, Type, Image, Subnet, DNSName string
	LaunchTime                           time.Time
	Tags                                 map[string]string
	// Volumes are the ids of its EBS volumes.
	Volumes []string
	// Gone is nil while it is pending or running.
	Gone *fleet.Gone
	// Ours is set if this process launched it.
	Ours bool
}

func instanceOf(i types.Instance) Instance {
	instance := Instance{
		ID:         aws.ToString(i.InstanceId),
		IP:         cmp.Or(aws.ToString(i.PrivateIpAddress), aws.ToString(i.Ipv6Address)),
		Type:       string(i.InstanceType),
		Image:      aws.ToString(i.ImageId),
		Subnet:     aws.ToString(i.SubnetId),
		LaunchTime: aws.ToTime(i.LaunchTime),
		Gone:       goneOf(i),
		DNSName:    aws.ToString(i.PrivateDnsName),
		Tags:       map[string]string{},
	}
	for _, tag := range i.Tags {
		instance.Tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	for _, device := range i.BlockDeviceMappings {
		if device.Ebs != nil {
			instance.Volumes = append(instance.Volumes, aws.ToString(device.Ebs.VolumeId))
		}
	}
	return instance
}

func goneOf(i types.Instance) *fleet.Gone {
	if i.State == nil {
		return nil
	}
	if i.State.Name == types.InstanceStateNamePending || i.State.Name == types.InstanceStateNameRunning {
		return nil
	}
	reason := cmp.Or(i.StateReason, new(types.StateReason))
	return &fleet.Gone{
		InstanceID: aws.ToString(i.InstanceId),
		State:      string(i.State.Name),
		Code:       aws.ToString(reason.Code),
		Message:    aws.ToString(reason.Message),
	}
}

func instancesIn(out *ec2.DescribeInstancesOutput) []Instance {
	var found []Instance
	for _, reservation := range out.Reservations {
		for _, i := range reservation.Instances {
			found = append(found, instanceOf(i))
		}
	}
	return found
}

// TagFilter matches what has a tag with exactly this value.
func TagFilter(key, value string) []types.Filter {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`).Replace(value)
	return []types.Filter{filter("tag:"+key, literal)}
}

// withRunID returns the instances that have a run id in a tag, in any state and of any cluster.
// Every caller sees them in the same order: the oldest first, and of those the lowest id.
func (l Launcher) withRunID(ctx context.Context, tag, runID string) ([]Instance, error) {
	out, err := Call(ctx, l.EC2.DescribeInstances, &ec2.DescribeInstancesInput{Filters: TagFilter(tag, runID)})
	if err != nil {
		return nil, fmt.Errorf("describe instances: %w", err)
	}
	found := instancesIn(out)
	slices.SortFunc(found, byAge)
	return found, nil
}

func byAge(a, b Instance) int {
	return cmp.Or(a.LaunchTime.Compare(b.LaunchTime), cmp.Compare(a.ID, b.ID))
}

func (i Instance) cluster() string { return i.Tags[clusterTag] }

func (i Instance) isTerminated() bool { return i.Gone != nil && i.Gone.IsTerminated() }

// remaining returns the instances of a run that are not terminated, the oldest first. EC2 keeps
// client tokens for each zone, so two callers may each have launched one.
func (l Launcher) remaining(ctx context.Context, s Spec) ([]Instance, error) {
	found, err := l.withRunID(ctx, cmp.Or(s.FindBy, runTag), s.RunID)
	return slices.DeleteFunc(found, func(i Instance) bool { return i.cluster() != s.Cluster || i.isTerminated() }), err
}

// running returns those that are pending or running.
func (l Launcher) running(ctx context.Context, s Spec) ([]Instance, error) {
	found, err := l.remaining(ctx, s)
	return slices.DeleteFunc(found, func(i Instance) bool { return i.Gone != nil }), err
}

// OfRun returns all instances of a run that EC2 still shows, the oldest first, and an error if there is none.
// A new instance can take a while to show. So it looks again for as long as retryTimeout
// if there is none, and for searchLag if there are only terminated ones.
func (l Launcher) OfRun(ctx context.Context, runID, cluster string, retryTimeout time.Duration) ([]Instance, error) {
	search := func() ([]Instance, error) { return l.inCluster(ctx, runID, cluster) }
	found, err := retry.Value(ctx, retryTimeout, search)
	giveUp := time.Now().Add(searchLag)
	for err == nil && allTerminated(found) && time.Now().Before(giveUp) {
		if retry.Sleep(ctx, time.Second) != nil {
			break
		}
		found, err = retry.Value(ctx, retryTimeout, search)
	}
	return found, err
}

func allTerminated(instances []Instance) bool {
	return !slices.ContainsFunc(instances, func(i Instance) bool { return !i.isTerminated() })
}

// inCluster makes one search for the instances of a run. Its error is transient if the run id is not known at all.
func (l Launcher) inCluster(ctx context.Context, runID, cluster string) ([]Instance, error) {
	found, err := l.withRunID(ctx, runTag, runID)
	if err != nil {
		return nil, retry.Permanent(err)
	}
	ours := slices.DeleteFunc(slices.Clone(found), func(i Instance) bool { return i.cluster() != cluster })
	switch {
	case len(ours) > 0:
		return ours, nil
	case len(found) > 0 && found[0].cluster() == "":
		return nil, fmt.Errorf("run %s is not in this cluster; for the one that has none, leave out --cluster-name", runID)
	case len(found) > 0:
		return nil, fmt.Errorf("run %s is not in this cluster; for the one in %q, give --cluster-name %[2]q",
			runID, found[0].cluster())
	}
	return nil, retry.Transient(fmt.Errorf("no instance has the run id %s", runID))
}

// Describe asks once for an instance. The error is fleet.ErrUnknown for one that EC2 does not show.
func (l Launcher) Describe(ctx context.Context, id string) (Instance, error) {
	out, err := l.EC2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{id}})
	if retry.Code(err) == unknownInstance {
		return Instance{}, fleet.ErrUnknown
	}
	if err != nil {
		return Instance{}, transport.AWSError(err)
	}
	found := instancesIn(out)
	if len(found) == 0 {
		return Instance{}, fleet.ErrUnknown
	}
	return found[0], nil
}

// Look asks once whether an instance runs. It returns nil if so, and otherwise a *fleet.Gone or fleet.ErrUnknown.
func (l Launcher) Look(ctx context.Context, id string) error {
	instance, err := l.Describe(ctx, id)
	if instance.Gone != nil {
		return instance.Gone
	}
	return err
}

// Terminate terminates an instance.
func (l Launcher) Terminate(ctx context.Context, id string) error {
	ctx = retry.WithNotice(ctx, func(err error) { l.Note(fmt.Sprintf("retrying to terminate %s: %v", id, err)) })
	return retry.Do(ctx, newResourceTimeout, func() error {
		_, err := Call(ctx, l.EC2.TerminateInstances, &ec2.TerminateInstancesInput{InstanceIds: []string{id}})
		if retry.Code(err) == unknownInstance {
			return retry.Transient(err)
		}
		return retry.Permanent(err)
	})
}
