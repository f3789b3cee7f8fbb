// Command nodebootctl is the controller's side of nodeboot: it launches a node,
// waits until it reports ready or failed, and shows a whole fleet.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/controller/launch"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

func main() {
	account := new(account)
	root := &cobra.Command{
		Use:   "nodebootctl",
		Short: "Launch nodes that bootstrap with nodeboot, admit them, roll configs out, and see a whole fleet",
	}
	root.PersistentFlags().StringVar(&account.region, "region", "",
		"the AWS `REGION` (default: that of the usual AWS settings)")
	root.AddCommand(
		policyCommand(account),
		lockCommand(account),
		signCommand(account),
		userdataCommand(account),
		launchCommand(account),
		waitCommand(account),
		terminateCommand(account),
		nodeupCommand(account),
		statusCommand(account),
		showCommand(account),
		bundleCommand(account),
		rolloutCommand(account),
		controllerCommand(account),
		clusterCommand(account),
	)
	os.Exit(cli.Execute(root))
}

// account makes AWS clients from the usual settings. Only on EC2 does it ask a metadata service.
type account struct {
	region  string
	machine *cloud.Machine
}

func (a *account) cloud() *cloud.Machine {
	if a.machine == nil {
		kind, _ := cloud.Detect(os.Getenv("NODEBOOT_CLOUD"), "") // an unknown cloud counts as none
		a.machine = cloud.New(kind, "", transport.New()).InRegion(a.region)
	}
	return a.machine
}

func (a *account) s3(ctx context.Context) (*bucket.Client, error) {
	cfg, err := a.cloud().AWS(ctx)
	if err != nil {
		return nil, err
	}
	return bucket.NewClient(cfg)
}

// store checks a prefix of the command line, and returns the Statuses there.
func (a *account) store(ctx context.Context, prefix string) (fleet.Store, error) {
	if _, _, err := bucket.Parse(prefix); err != nil {
		return fleet.Store{}, cli.Usagef("%q is not s3://BUCKET/PREFIX", prefix)
	}
	client, err := a.s3(ctx)
	return fleet.Store{Client: client, Prefix: prefix}, err
}

func (a *account) launcher(ctx context.Context) (launch.Launcher, error) {
	cfg, err := a.cloud().RegionalAWS(ctx)
	return launch.Launcher{EC2: ec2.NewFromConfig(cfg), Note: note}, err
}

// note reports progress on stderr, which leaves stdout to the result.
func note(message string) { fmt.Fprintln(os.Stderr, printable.Line(message)) }

// checkPrefix rejects anything but s3://BUCKET[/PREFIX] or the empty string.
func checkPrefix(prefix string) error {
	if _, _, err := bucket.Parse(prefix); err != nil && prefix != "" {
		return cli.Usagef("%q is not s3://BUCKET/PREFIX", prefix)
	}
	return nil
}

// readFile takes - for the standard input.
func readFile(path string) ([]byte, error) {
	if path == "-" {
		return io.ReadAll(os.Stdin)
	}
	return os.ReadFile(path)
}

// pairs reads the values of a flag that are each KEY=VALUE.
func pairs(flag string, values []string) (map[string]string, error) {
	all := map[string]string{}
	for _, pair := range values {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			return nil, cli.Usagef("--%s %q is not KEY=VALUE", flag, pair)
		}
		all[key] = value
	}
	return all, nil
}
