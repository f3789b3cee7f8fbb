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

	for _, n := range []node{
		{id: "i-0aaaaaaaaaaaaaaa1", volume: "public", want: bootstrap.Ready},
		{id: "i-0bbbbbbbbbbbbbbb2", volume: "restricted", want: bootstrap.Failed},
	} {
		if err := n.boot(ctx, w, binary, filepath.Join(dir, n.id)); err != nil {
			return err
		}
	}
	return showController(w.Controller)
}

// node is an instance, the volume that it mounts, and the state that it should reach.
type node struct {
	id, volume string
	want       bootstrap.State
}

// boot shows a run and the status after it, and checks what the controller received.
func (n node) boot(ctx context.Context, w *world.World, binary, root string) error {
	w.Instance.SetID(n.id)
	w.Instance.Set("meta-data/tags/instance/volume", n.volume)
	wantSuccess := n.want == bootstrap.Ready
	for _, command := range []string{"run", "status"} {
		heading("On " + n.id + ": nodeboot " + command)
		cmd := exec.CommandContext(ctx, binary, command, "--root", root)
		cmd.Env = append(w.Env(), "TERM="+os.Getenv("TERM"))
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		succeeded := cmd.Run() == nil
		if succeeded != wantSuccess {
			return fmt.Errorf("nodeboot %s on a node that should be %s: %v", command, n.want, cmd.ProcessState)
		}
	}
	if got := w.Controller.Latest(n.id); got.State != n.want || !got.Signed {
		return fmt.Errorf("the controller received %q from %s, want a signed %q", got.State, n.id, n.want)
	}
	return nil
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
