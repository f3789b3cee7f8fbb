// Package launch starts one EC2 instance for a run, with user data for nodeboot.
package launch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// After these failures, a caller may want to try another instance type or market.
var (
	ErrNoSpot     = errors.New("no spot capacity")
	ErrLimit      = errors.New("the account's instance limit is reached")
	ErrNoCapacity = errors.New("insufficient capacity")
)

// zonalCodes are the error codes that concern one zone or subnet, so that another may work.
var zonalCodes = []string{
	"InsufficientInstanceCapacity", "InsufficientHostCapacity", "InsufficientCapacity", "UnfulfillableCapacity",
	"InsufficientFreeAddressesInSubnet", "SpotMaxPriceTooLow", "Unsupported",
}

// limitCodes are the error codes for an account's instance limit.
var limitCodes = []string{"InstanceLimitExceeded", "VcpuLimitExceeded", "MaxSpotInstanceCountExceeded"}

// maxGenerations bounds how often one run id can have been launched and terminated while EC2 remembers its tokens.
const maxGenerations = 50

// Launcher talks to EC2.
type Launcher struct {
	EC2 *ec2.Client
	// Note reports progress.
	Note func(string)
}

// Instance is a launched instance.
type Instance struct{ ID, IP string }

func instanceOf(i types.Instance) Instance {
	return Instance{ID: aws.ToString(i.InstanceId), IP: aws.ToString(i.PrivateIpAddress)}
}

func tagOf(i types.Instance, key string) string {
	for _, tag := range i.Tags {
		if aws.ToString(tag.Key) == key {
			return aws.ToString(tag.Value)
		}
	}
	return ""
}

// call makes a call with retries. A lack of capacity comes as a 500, but is not transient.
func call[In, Out any](
	ctx context.Context, api func(context.Context, *In, ...func(*ec2.Options)) (*Out, error), in *In,
) (*Out, error) {
	return retry.Value(ctx, retry.DefaultTimeout, func() (*Out, error) {
		out, err := api(ctx, in)
		err = transport.AWSError(err)
		if slices.Contains(zonalCodes, retry.Code(err)) {
			err = retry.Permanent(err)
		}
		return out, err
	})
}

// Plan returns the request that Launch would make first.
func (l Launcher) Plan(ctx context.Context, s Spec) (*ec2.RunInstancesInput, error) {
	subnets, err := l.subnets(ctx, s)
	if err != nil {
		return nil, err
	}
	return s.request(subnets[0]), nil
}

// Launch returns the run's instance, and launches it if there is none.
func (l Launcher) Launch(ctx context.Context, s Spec) (Instance, error) {
	if found, err := l.Find(ctx, s); err != nil || found.ID != "" {
		return found, err
	}
	subnets, err := l.subnets(ctx, s)
	if err != nil {
		return Instance{}, err
	}
	for _, subnet := range subnets {
		var launched Instance
		launched, err = l.launchInto(ctx, s, subnet)
		switch code := retry.Code(err); {
		case err == nil:
			found, _ := l.Find(ctx, s) // it may not show ours yet
			return cmp.Or(found, launched), nil
		case slices.Contains(limitCodes, code):
			return Instance{}, fmt.Errorf("%w: %w", ErrLimit, err)
		case !slices.Contains(zonalCodes, code):
			return Instance{}, err
		default:
			l.Note(fmt.Sprintf("%s: %s", cmp.Or(subnet, s.Interface), code))
		}
	}
	if retry.Code(err) == "Unsupported" {
		return Instance{}, err
	}
	if s.Spot {
		return Instance{}, fmt.Errorf("%w: %w", ErrNoSpot, err)
	}
	return Instance{}, fmt.Errorf("%w: %w", ErrNoCapacity, err)
}

// launchInto derives its client token from the run, so that EC2 answers a repeated request with the same
// instance. If that one is gone, or was requested with other parameters, the next token is tried.
func (l Launcher) launchInto(ctx context.Context, s Spec, subnet string) (Instance, error) {
	in := s.request(subnet)
	for generation := range maxGenerations {
		token := sha256.Sum256(fmt.Appendf(nil, "%q %q %s %d", s.Cluster, s.RunID, subnet, generation))
		in.ClientToken = aws.String(fmt.Sprintf("%x", token))
		out, err := call(ctx, l.EC2.RunInstances, in)
		if err == nil && len(out.Instances) > 0 && goneState(out.Instances[0]) == "" {
			return instanceOf(out.Instances[0]), nil
		}
		if err != nil && !strings.HasPrefix(retry.Code(err), "Idempotent") {
			return Instance{}, err
		}
		if found, err := l.Find(ctx, s); err != nil || found.ID != "" {
			return found, err
		}
	}
	return Instance{}, fmt.Errorf("the run id has been used %d times: choose another", maxGenerations)
}

// Find returns the pending or running instance of a run, or none. EC2 keeps client tokens for each zone,
// so two callers may each have launched one. All then keep the oldest, and terminate the others.
func (l Launcher) Find(ctx context.Context, s Spec) (Instance, error) {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`).Replace(s.RunID)
	found, err := l.describe(ctx, &ec2.DescribeInstancesInput{Filters: []types.Filter{
		filter("tag:"+runTag, literal), filter("instance-state-name", "pending", "running"),
	}})
	if err != nil {
		return Instance{}, err
	}
	keep, duplicates := chooseInstance(found, s.Cluster)
	for _, id := range duplicates {
		l.Note("terminating " + id + ", a second instance of this run")
		err = errors.Join(err, l.Terminate(ctx, id))
	}
	return keep, err
}

func (l Launcher) describe(ctx context.Context, in *ec2.DescribeInstancesInput) (found []types.Instance, err error) {
	out, err := call(ctx, l.EC2.DescribeInstances, in)
	if err != nil {
		return nil, fmt.Errorf("describe instances: %w", err)
	}
	for _, reservation := range out.Reservations {
		found = append(found, reservation.Instances...)
	}
	return found, nil
}

// goneState returns the state and reason of an instance that is neither pending nor running, or else "".
func goneState(i types.Instance) string {
	if i.State == nil {
		return ""
	}
	if i.State.Name == types.InstanceStateNamePending || i.State.Name == types.InstanceStateNameRunning {
		return ""
	}
	reason := cmp.Or(i.StateReason, new(types.StateReason))
	return strings.TrimSuffix(string(i.State.Name)+": "+aws.ToString(reason.Message), ": ")
}

// ErrGone is wrapped by the error for an instance that has stopped or been terminated.
var ErrGone = errors.New("the instance is gone")

// AwaitEnd returns ErrGone when an instance stops or is terminated, and nil when ctx ends.
func (l Launcher) AwaitEnd(ctx context.Context, id string) error {
	// EC2 may not know a new instance at first.
	const unknownFor = time.Minute
	began := time.Now()
	for ctx.Err() == nil {
		found, err := l.describe(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{id}})
		switch unknown := retry.Code(err) == "InvalidInstanceID.NotFound"; {
		case len(found) > 0 && goneState(found[0]) != "":
			return fmt.Errorf("%w: %s is %s", ErrGone, id, goneState(found[0]))
		case unknown && time.Since(began) > unknownFor:
			return fmt.Errorf("%w: EC2 does not know %s", ErrGone, id)
		case err != nil && !unknown && ctx.Err() == nil:
			l.Note(fmt.Sprintf("cannot tell whether the instance is running: %v", err))
			<-ctx.Done()
		}
		_ = retry.Sleep(ctx, 3*time.Second) // the loop checks ctx
	}
	return nil
}

// Terminate terminates an instance.
func (l Launcher) Terminate(ctx context.Context, id string) error {
	return retry.Do(ctx, 30*time.Second, func() error {
		_, err := call(ctx, l.EC2.TerminateInstances, &ec2.TerminateInstancesInput{InstanceIds: []string{id}})
		if retry.Code(err) == "InvalidInstanceID.NotFound" {
			return retry.Transient(err)
		}
		return retry.Permanent(err)
	})
}
