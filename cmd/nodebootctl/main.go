// Command nodebootctl is the controller's side of nodeboot: it launches a node,
// waits for its word, and shows a whole fleet.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/controller/launch"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

func main() {
	account := new(account)
	root := &cobra.Command{Use: "nodebootctl", Short: "Launch nodes that bootstrap with nodeboot, wait for them, and see a whole fleet"}
	root.PersistentFlags().StringVar(&account.region, "region", "", "the AWS `REGION` (default: that of the usual AWS settings)")
	root.AddCommand(userdataCommand(account), launchCommand(account), waitCommand(account), statusCommand(account))
	os.Exit(cli.Execute(root))
}

// account makes AWS clients from the usual settings. Only on EC2 does it ask a metadata service.
type account struct {
	region  string
	machine *cloud.Machine
}

func (a *account) cloud() *cloud.Machine {
	if a.machine == nil {
		kind, _ := cloud.Detect(os.Getenv("NODEBOOT_CLOUD"), "") // one that is not known is none
		a.machine = cloud.New(kind, "", transport.New())
		a.machine.SetRegion(a.region)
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

func (a *account) launcher(ctx context.Context) (launch.Launcher, error) {
	cfg, err := a.cloud().RegionalAWS(ctx)
	return launch.Launcher{EC2: ec2.NewFromConfig(cfg), Note: note}, err
}

// note tells of progress on stderr, which leaves stdout to the result.
func note(message string) { fmt.Fprintln(os.Stderr, printable.Line(message)) }

// checkPrefix refuses what is not s3://BUCKET[/PREFIX]. The empty text passes.
func checkPrefix(prefix string) error {
	if _, _, err := bucket.Parse(prefix); err != nil && prefix != "" {
		return cli.Usagef("%q is not s3://BUCKET/PREFIX", prefix)
	}
	return nil
}

// pairs reads the values of a flag that are each KEY=VALUE.
func pairs(flag string, values []string) (map[string]string, error) {
	all := map[string]string{}
	for _, pair := range values {
		key, value, ok := strings.Cut(pair, "=")
		if all[key] = value; !ok || key == "" {
			return nil, cli.Usagef("--%s %q is not KEY=VALUE", flag, pair)
		}
	}
	return all, nil
}
