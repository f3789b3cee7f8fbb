package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/controller/launch"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
)

// exitCodes are those of Cloud Pipeline's nodeup.py, whose callers act on them.
var exitCodes = map[error]cli.Exit{launch.ErrNoSpot: 5, launch.ErrLimit: 6, launch.ErrNoCapacity: 7}

type launchFlags struct {
	spec         launch.Spec
	userdata     userdataFlags
	wait         waitFlags
	config       string
	tags         []string
	keep, dryRun bool
}

func launchCommand(account *account) *cobra.Command {
	var f launchFlags
	cmd := &cobra.Command{
		Use:   "launch --run-id ID --config CONFIG --image AMI --type TYPE",
		Short: "Launch one EC2 instance, and wait until it is ready or has said why not",
		Long: `Launch one EC2 instance, and wait until it is ready or has said why not. The same run id finds the same instance.
On success it prints INSTANCE-ID, IP and NODE-NAME with tabs between. If the node fails or times out, it terminates the instance.

Exit codes: 5 no spot capacity, 6 instance limit, 7 insufficient capacity, 1 any other failure.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := f.run(cmd, account)
			for cause, code := range exitCodes {
				if errors.Is(err, cause) {
					return cli.WithCode(err, code)
				}
			}
			return err
		},
	}
	s, flags := &f.spec, cmd.Flags()
	flags.StringVar(&s.RunID, "run-id", "", "the `ID` of this run; also the instance's Name tag")
	flags.StringVar(&f.config, "config", "", "the nodeboot `CONFIG`")
	flags.StringVar(&s.Image, "image", "", "the `AMI`")
	flags.StringVar(&s.Type, "type", "", "the instance `TYPE`")
	flags.StringVar(&s.Key, "key", "", "the `NAME` of an SSH key pair")
	flags.StringVar(&s.Profile, "instance-profile", "", "the `NAME` or ARN of an instance profile")
	flags.StringSliceVar(&s.SecurityGroups, "security-group", nil, "the `ID` of a security group; may be repeated")
	flags.StringArrayVar(&f.tags, "tag", nil, "a tag, as `KEY=VALUE`; may be repeated")
	flags.Int32Var(&s.DataGiB, "data-volume", 0, "add an encrypted volume of this many `GIB` at /dev/sdb")
	flags.Int32Var(&s.SwapGiB, "swap-volume", 0, "add an encrypted volume of this many `GIB` at /dev/sdc")
	flags.StringVar(&s.VolumeType, "volume-type", "gp3", "the `TYPE` of those volumes")
	flags.StringVar(&s.KMSKey, "kms-key", "", "the `KEY` that encrypts them (default: the account's)")
	flags.BoolVar(&s.Spot, "spot", false, "launch a spot instance")
	flags.StringVar(&s.MaxPrice, "max-price", "", "the most `USD` an hour for spot (default: the price on demand)")
	flags.StringVar(&s.Zone, "zone", "", "launch only in this `ZONE`")
	flags.StringSliceVar(&s.Subnets, "subnet", nil, "the `ID` of an allowed subnet; may be repeated (default: those of the security groups' VPC)")
	flags.StringVar(&s.Interface, "network-interface", "", "launch with the existing interface of this `ID`")
	flags.BoolVar(&s.Dedicated, "dedicated", false, "launch on dedicated hardware")
	flags.BoolVar(&s.EFA, "efa", false, "make the interface an Elastic Fabric Adapter")
	flags.BoolVar(&f.keep, "keep", false, "leave a failed instance and its Node")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the request and launch nothing")
	f.userdata.add(cmd)
	f.wait.add(cmd)
	for _, name := range []string{"run-id", "config", "image", "type"} {
		_ = cmd.MarkFlagRequired(name)
	}
	for _, name := range []string{"subnet", "zone", "security-group", "efa"} {
		cmd.MarkFlagsMutuallyExclusive("network-interface", name)
	}
	return cmd
}

func (f *launchFlags) check() (err error) {
	s := &f.spec
	switch price, notANumber := strconv.ParseFloat(cmp.Or(s.MaxPrice, "1"), 64); {
	case s.RunID == "" || len(s.RunID) > 255:
		return cli.Usagef("--run-id must have from 1 to 255 characters")
	case notANumber != nil || !(price > 0) || s.MaxPrice != "" && !s.Spot:
		return cli.Usagef("--max-price needs --spot, and a price such as 0.25")
	case s.DataGiB < 0 || s.SwapGiB < 0 || s.KMSKey != "" && s.DataGiB+s.SwapGiB == 0:
		return cli.Usagef("a volume has a size above 0, and --kms-key needs one")
	}
	s.Tags, err = pairs("tag", f.tags)
	return err
}

func (f *launchFlags) run(cmd *cobra.Command, account *account) error {
	ctx := cmd.Context()
	if err := f.check(); err != nil {
		return err
	}
	userData, err := f.userdata.read(f.config)
	if err != nil {
		return err
	}
	f.wait.status, f.spec.Cluster = cmp.Or(f.wait.status, userData.Config.StatusPrefix()), userData.Config.Cluster.Name
	launcher, err := account.launcher(ctx)
	if err != nil {
		return err
	}
	if f.dryRun {
		return f.printRequest(cmd, launcher, userData)
	}
	waiter, err := f.wait.waiter(ctx, account) // before anything costs money
	if err != nil {
		return err
	}
	if f.spec.UserData, err = userData.Encode(ctx, f.userdata.spill, account.upload); err != nil {
		return err
	}
	instance, err := launcher.Launch(ctx, f.spec)
	if err != nil {
		return err
	}
	outcome, err := f.await(ctx, launcher, waiter, instance)
	if err = f.wait.print(cmd, outcome, err); err != nil && ctx.Err() != nil {
		return fmt.Errorf("interrupted: %s lives on, and the same run id finds it again", outcome.InstanceID)
	} else if err == nil || f.keep {
		return err
	} else if !condemned(outcome, err) {
		return fmt.Errorf("%w; %s lives on, and the same run id finds it again", err, outcome.InstanceID)
	}
	return errors.Join(err, discard(ctx, launcher, waiter, outcome))
}

// condemned tells the node's own failure from the controller's, such as a refused token, which must not end a node at work.
func condemned(outcome fleet.Outcome, err error) bool {
	return errors.Is(err, fleet.ErrFailed) || errors.Is(err, launch.ErrGone) || errors.Is(err, errNotReady) && outcome.State != bootstrap.Ready
}

// await follows the run to its other instance, if another caller has ended ours as the younger of two.
func (f *launchFlags) await(ctx context.Context, launcher launch.Launcher, waiter fleet.Waiter, instance launch.Instance) (fleet.Outcome, error) {
	ctx, cancel := f.wait.bound(ctx)
	defer cancel()
	for {
		note("waiting for " + instance.ID)
		outcome, err := waiter.Wait(ctx, instance.ID)
		if outcome.Address = cmp.Or(instance.IP, outcome.Address); err != nil && !errors.Is(err, launch.ErrGone) {
			return outcome, err
		}
		other, _ := launcher.Find(ctx, f.spec)
		if other.ID == "" || other.ID == instance.ID {
			return outcome, err
		}
		instance = other
	}
}

func discard(ctx context.Context, launcher launch.Launcher, waiter fleet.Waiter, outcome fleet.Outcome) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	note("terminating " + outcome.InstanceID)
	if err := launcher.Terminate(ctx, outcome.InstanceID); err != nil {
		return fmt.Errorf("%s still runs: %w", outcome.InstanceID, err)
	}
	if waiter.Cluster == nil {
		return nil
	}
	return waiter.Cluster.DeleteNode(ctx, outcome.InstanceID, outcome.NodeName, outcome.Address)
}

// unset matches the lines of indented JSON for the fields of a request that are not set.
var unset = regexp.MustCompile(`(?m)^\s*"\w+": (null|""),?\n`)

func (f *launchFlags) printRequest(cmd *cobra.Command, launcher launch.Launcher, userData *launch.UserData) error {
	data, err := userData.Encode(cmd.Context(), f.userdata.spill, func(_ context.Context, location, _ string, _ []byte) error {
		note("would upload " + location)
		return nil
	})
	if err != nil {
		return err
	}
	request, err := launcher.Plan(cmd.Context(), f.spec)
	if err != nil {
		return err
	}
	request.UserData = new(fmt.Sprintf("(%d bytes, as nodebootctl userdata prints them)", len(data))) // it may hold secrets
	text, err := json.MarshalIndent(request, "", "  ")
	fmt.Fprintf(cmd.OutOrStdout(), "%s\n", regexp.MustCompile(`,(\n\s*})`).ReplaceAll(unset.ReplaceAll(text, nil), []byte("$1")))
	return err
}
