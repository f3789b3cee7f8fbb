// Command demo boots two nodes with the real binary against servers on
// loopback, and shows what the operator and the controller each see.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

const userData = `apiVersion: nodeboot/v1
cluster: {name: batch}
node: {role: worker, pool: gpu}
actions:
  preinstall:
    - name: drivers
      script: s3://boot/drivers.sh
      args: [--gpus, 4]
  postinstall:
    - name: mount-data
      script: ORIGIN/mount.sh?signature=not-for-the-logs
      args: [$(tag.volume)]
    - name: start-worker
      run: echo "$NODEBOOT_NODE_NAME takes jobs from pool $NODEBOOT_NODE_POOL"
report:
  - webhook: {url: "ORIGIN/report", secret: SECRET}
`

const (
	drivers = "#!/bin/sh\necho \"installing drivers for $2 GPUs\"\nsleep 0.4\n"
	mount   = `#!/bin/sh
echo "mounting $1"
[ "$1" = public ] || { echo "mount.nfs: access denied by server while mounting $1" >&2; exit 32; }
`
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: demo PATH-TO-NODEBOOT")
	}
	if err := demo(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func demo(ctx context.Context, binary string) error {
	dir, err := os.MkdirTemp("", "nodeboot-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	w, err := world.Start(dir)
	if err != nil {
		return err
	}
	defer w.Close()
	w.Put("drivers.sh", []byte(drivers))
	w.Put("mount.sh", []byte(mount))
	config := strings.NewReplacer("ORIGIN", w.Origin, "SECRET", world.WebhookSecret).Replace(userData)
	w.Instance.Set("user-data", config)
	heading("Both nodes have this user data")
	fmt.Print(config)

	for _, node := range []struct {
		id, volume string
		want       bootstrap.State
	}{{"i-0aaaaaaaaaaaaaaa1", "public", bootstrap.Ready}, {"i-0bbbbbbbbbbbbbbb2", "restricted", bootstrap.Failed}} {
		w.Instance.SetID(node.id)
		w.Instance.Set("meta-data/tags/instance/volume", node.volume)
		for _, command := range []string{"run", "status"} {
			heading("On " + node.id + ": nodeboot " + command)
			cmd := exec.CommandContext(ctx, binary, command, "--root", filepath.Join(dir, node.id))
			cmd.Env, cmd.Stdout, cmd.Stderr = append(w.Env(), "TERM="+os.Getenv("TERM")), os.Stdout, os.Stderr
			if err := cmd.Run(); (err == nil) != (node.want == bootstrap.Ready) {
				return fmt.Errorf("nodeboot %s on a node that should be %s: %v", command, node.want, cmd.ProcessState)
			}
		}
		if got := w.Controller.Latest(node.id); got.State != node.want || !got.Signed {
			return fmt.Errorf("the controller heard %q of %s, not a signed %q", got.State, node.id, node.want)
		}
	}
	return showController(w.Controller)
}

func showController(controller *world.Controller) error {
	heading("The controller received these signed reports")
	var failure bytes.Buffer
	for _, report := range controller.Reports() {
		fmt.Printf("%s  sequence %-2d %-8s %s\n", report.InstanceID, report.Sequence, report.State, report.Phase)
		if report.Error != nil {
			if err := json.Indent(&failure, report.Error.Line(), "", "  "); err != nil {
				return err
			}
		}
	}
	heading("The last one holds this event, as does that node's bootstrap_error.json")
	fmt.Print(failure.String())
	return nil
}

func heading(text string) { fmt.Printf("\n=== %s\n\n", text) }
