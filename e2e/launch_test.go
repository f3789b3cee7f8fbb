//go:build e2e

package e2e_test

import (
	"encoding/base64"
	"fmt"
	"os/exec"
	"slices"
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
	inMoto
	cmd            *exec.Cmd
	stdout, stderr strings.Builder
}

func launch(t *testing.T, cluster *lab.Cluster, keys string) *launched {
	dir := t.TempDir()
	lab.AWS(t, lab.MinIO)
	config := header + "report: [{s3: s3://boot/launched}]\n" + joins(cluster) + tainted + keys
	part := "#cloud-config\nwrite_files: [{path: /kept, content: größe}]\n" +
		strings.Repeat("# too long to go uncompressed\n", 1000)
	profile := lab.InstanceProfile(t)
	l := &launched{inMoto: inMoto{t, t.Name()}}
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
	l.Node = bootKube(t, cluster, lab.Spec{InstanceID: *l.instance().InstanceId, UserData: l.userData()})
	return l
}

// inMoto is the instance that has a Name, or will soon.
type inMoto struct {
	t    *testing.T
	name string
}

func (m inMoto) ec2() *ec2.Client { return ec2.NewFromConfig(lab.AWS(m.t, lab.Moto)) }

func (m inMoto) instance() (found types.Instance) {
	lab.Eventually(m.t, "the launch", func() bool {
		out, err := m.ec2().DescribeInstances(m.t.Context(), &ec2.DescribeInstancesInput{
			Filters: []types.Filter{{Name: aws.String("tag:Name"), Values: []string{m.name}}},
		})
		if err == nil && len(out.Reservations) > 0 {
			found = out.Reservations[0].Instances[0]
		}
		return found.InstanceId != nil
	})
	return found
}

func (m inMoto) userData() string {
	attribute, err := m.ec2().DescribeInstanceAttribute(m.t.Context(), &ec2.DescribeInstanceAttributeInput{
		InstanceId: m.instance().InstanceId,
		Attribute:  "userData",
	})
	lab.Must(m.t, err)
	userData, err := base64.StdEncoding.DecodeString(*attribute.UserData.Value)
	lab.Must(m.t, err)
	return string(userData)
}

// podPrefix starts a command line that gets the files and variables of a pod, with the role from the manual.
// The names of services resolve to the lab's host.
func podPrefix(t *testing.T, cluster *lab.Cluster, services ...string) []string {
	// Unlike the client's apply, the server's does not fail if another test creates the role at the same time.
	cluster.Kubectl(t, "apply --server-side -f "+lab.Repo()+"/examples/permissions/controller-rbac.yaml")
	token := cluster.Kubectl(t, "create token nodebootctl")
	hosts := lab.WriteFile(t, t.TempDir()+"/hosts", lab.Host+" "+strings.Join(services, " ")+"\n")
	const script = `mount -t tmpfs tmpfs /run; mount --bind $3 /etc/hosts
		dir=/run/secrets/kubernetes.io/serviceaccount; mkdir -p $dir; printf %s $1 >$dir/token; cp $2 $dir/ca.crt
		export KUBERNETES_SERVICE_HOST=$4 KUBERNETES_SERVICE_PORT=6443; shift 4; exec "$@"`
	return []string{"unshare", "--mount", "bash", "-ec", script, "pod", token, cluster.CAFile(), hosts, lab.Host}
}

// inPod runs nodebootctl in such a pod. It returns its stdout, and its stderr too if it fails.
func inPod(t *testing.T, cluster *lab.Cluster, args string) string {
	argv := slices.Concat([]string{t.TempDir() + "/stderr", "env"}, lab.Env(), podPrefix(t, cluster))
	argv = append(append(argv, lab.Binary("nodebootctl")), strings.Fields(args)...)
	return lab.Shell(t, `"${@:2}" 2>"$1" || cat "$1"`, argv...)
}

func TestLaunchChecksTheClustersCredentialsFirst(t *testing.T) {
	t.Parallel()
	cluster := lab.StartCluster(t)
	lab.AWS(t, lab.Moto)
	dir := t.TempDir()
	nobody := lab.Shell(t, `sed 's/^  user:$/&\n    as: nobody/' $1`, cluster.Kubeconfig)
	for flag, file := range map[string]string{
		"--kubeconfig": lab.WriteFile(t, dir+"/kubeconfig", nobody),
		"--cluster":    lab.WriteFile(t, dir+"/cluster.yaml", clusterHeader+"name: lab\nkubeconfig: kubeconfig"),
	} {
		out, _ := lab.Ctl(t, "launch", "--run-id", t.Name(), "--image", "ami-12c6146b", "--type", "m5.large",
			"--config", lab.WriteFile(t, dir+"/node.yaml", header), "--label", "a=b", flag, file).CombinedOutput()
		contains(t, string(out), "may not list, watch, get, patch Nodes", "Nothing was launched")
	}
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
