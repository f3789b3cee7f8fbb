//go:build e2e

package e2e_test

import (
	"encoding/base64"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodeboot/nodeboot/e2e/lab"
)

// launched is a call of nodebootctl launch against moto, and the real node that boots with what moto received.
type launched struct {
	*lab.Node
	cmd            *exec.Cmd
	stdout, stderr strings.Builder
	instance       func() types.Instance
}

func launch(t *testing.T, cluster *lab.Cluster, keys string) *launched {
	dir := t.TempDir()
	api := ec2.NewFromConfig(lab.AWS(t, lab.Moto))
	lab.AWS(t, lab.MinIO)
	config := header + "report: [{s3: s3://boot/launched}]\n" + joins(cluster) + tainted + keys
	part := "#cloud-config\nwrite_files: [{path: /kept, content: größe}]\n" +
		strings.Repeat("# too long to go uncompressed\n", 1000)
	profile := lab.InstanceProfile(t)
	l := new(launched)
	l.cmd = lab.Ctl(t, "launch",
		"--run-id", t.Name(),
		"--image", "ami-12c6146b",
		"--type", "m5.large",
		"--instance-profile", profile,
		"--root-volume", "30",
		"--data-volume", "20",
		"--config", lab.WriteFile(t, dir+"/node.yaml", config),
		"--part", lab.WriteFile(t, dir+"/part", part),
		"--kubeconfig", cluster.Kubeconfig,
		"--label", "node-role.kubernetes.io/worker=",
		"--untaint", "example.com/starting",
		"--timeout", "2m",
	)
	l.cmd.Stdout, l.cmd.Stderr = &l.stdout, &l.stderr
	lab.Must(t, l.cmd.Start())
	l.instance = func() (found types.Instance) {
		lab.Eventually(t, "the launch", func() bool {
			out, err := api.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{
				Filters: []types.Filter{{Name: aws.String("tag:Name"), Values: []string{t.Name()}}},
			})
			if err == nil && len(out.Reservations) > 0 {
				found = out.Reservations[0].Instances[0]
			}
			return found.InstanceId != nil
		})
		return found
	}
	attribute, err := api.DescribeInstanceAttribute(t.Context(), &ec2.DescribeInstanceAttributeInput{
		InstanceId: l.instance().InstanceId,
		Attribute:  "userData",
	})
	lab.Must(t, err)
	userData, err := base64.StdEncoding.DecodeString(*attribute.UserData.Value)
	lab.Must(t, err)
	l.Node = bootKube(t, cluster, lab.Spec{InstanceID: *l.instance().InstanceId, UserData: string(userData)})
	return l
}

// inPod runs nodebootctl with the files and variables that a pod gets, and with the role from the manual.
func inPod(t *testing.T, cluster *lab.Cluster, args string) string {
	// Unlike the client's apply, the server's does not fail if another test creates the role at the same time.
	cluster.Kubectl(t, "apply --server-side -f "+lab.Repo()+"/examples/permissions/controller-rbac.yaml")
	token := cluster.Kubectl(t, "create token nodebootctl")
	const script = `unshare --mount bash -ec 'mount -t tmpfs tmpfs /run
		dir=/run/secrets/kubernetes.io/serviceaccount; mkdir -p $dir; printf %s $1 >$dir/token; cp $2 $dir/ca.crt
		env $3 KUBERNETES_SERVICE_HOST=$4 KUBERNETES_SERVICE_PORT=6443 $5 $6 2>/run/stderr || cat /run/stderr' pod "$@"`
	env := strings.Join(lab.Env()[1:], " ")
	return lab.Shell(t, script, token, cluster.CAFile(), env, lab.Host, lab.Binary("nodebootctl"), args)
}

func TestLaunchChecksTheClustersCredentialsFirst(t *testing.T) {
	t.Parallel()
	cluster := lab.StartCluster(t)
	lab.AWS(t, lab.Moto)
	dir := t.TempDir()
	nobody := lab.Shell(t, `sed 's/^  user:$/&\n    as: nobody/' $1`, cluster.Kubeconfig)
	out, _ := lab.Ctl(t, "launch", "--run-id", t.Name(), "--image", "ami-12c6146b", "--type", "m5.large",
		"--config", lab.WriteFile(t, dir+"/node.yaml", header), "--label", "a=b",
		"--kubeconfig", lab.WriteFile(t, dir+"/kubeconfig", nobody)).CombinedOutput()
	contains(t, string(out), "may not list, watch, get, patch Nodes", "Nothing was launched")
}

func TestSilenceInAPodsOwnClusterCountsOnlyIfThatWasAskedFor(t *testing.T) {
	t.Parallel()
	cluster := lab.StartCluster(t)
	lab.AWS(t, lab.Moto)
	config := lab.WriteFile(t, t.TempDir()+"/node.yaml", header+joins(cluster))
	launch := "launch --image ami-12c6146b --type m5.large --timeout 4s --config " + config + " --run-id " + t.Name()
	contains(t, inPod(t, cluster, launch+"-guessed"), "was not terminated: it may report to another place")
	contains(t, inPod(t, cluster, launch+"-asked --in-cluster"), "terminating i-")
}

func TestLaunch(t *testing.T) {
	t.Parallel()
	cluster := lab.StartCluster(t)
	l := launch(t, cluster, "")
	if err := l.cmd.Wait(); err != nil {
		t.Fatalf("launch: %v\n%s%s", err, l.stdout.String(), l.stderr.String())
	}
	want := fmt.Sprintf("%s\t%s\t%[1]s\n", l.ID, *l.instance().PrivateIpAddress)
	if got := l.stdout.String(); got != want {
		t.Fatalf("launch printed %q, want %q\n%s", got, want, l.stderr.String())
	}
	node := cluster.Kubectl(t, "get node "+l.ID+" -o yaml")
	contains(t, node, "node-role.kubernetes.io/worker")
	if strings.Contains(node, "example.com/starting") {
		t.Errorf("the Node still has its taint, want it removed:\n%s", node)
	}
	prints(t, l.Node, "cat /kept", "größe")
	equal(t, string(l.instance().MetadataOptions.HttpTokens), "required")
	for _, source := range [][]string{{"--kubeconfig", cluster.Kubeconfig}, {"--status", "s3://boot/launched/"}} {
		out, err := lab.Ctl(t, append([]string{"wait", l.ID}, source...)...).Output()
		lab.Must(t, err)
		equal(t, string(out), l.ID+" "+l.IP+" "+l.ID)
	}

	contains(t, inPod(t, cluster, "wait --run-id "+t.Name()+" --label from=pod"), l.ID)
	contains(t, cluster.Kubectl(t, "get node "+l.ID+" --show-labels"), "from=pod")
	equal(t, inPod(t, cluster, "terminate --in-cluster --run-id "+t.Name()), l.ID)
	equal(t, string(l.instance().State.Name), "terminated")
	equal(t, cluster.Kubectl(t, "get node --ignore-not-found "+l.ID), "")
}

func TestAFailedLaunch(t *testing.T) {
	t.Parallel()
	cluster := lab.StartCluster(t)
	const script = "sleep 2; echo no such export >&2; date +%s%N >/exited; exit 7"
	l := launch(t, cluster, `actions: {postinstall: [{run: "`+script+`"}]}`)
	_ = l.cmd.Wait()
	ended := time.Now()
	exited, err := strconv.ParseInt(l.Run("cat /exited"), 10, 64)
	lab.Must(t, err)
	t.Logf("from the script's exit to the end of launch: %v", ended.Sub(time.Unix(0, exited)))
	contains(t, l.stderr.String(), "running postinstall/1", "ScriptFailed", "no such export")
	equal(t, l.cmd.ProcessState.String(), "exit status 1")
	equal(t, string(l.instance().State.Name), "terminated")
	equal(t, l.stdout.String(), "")
	equal(t, cluster.Kubectl(t, "get node --ignore-not-found "+l.ID), "")
}
