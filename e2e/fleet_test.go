//go:build e2e

package e2e_test

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
)

// startMirror serves the lab's busybox as Docker Hub names it, with a pause before each reply.
func startMirror(tb testing.TB, pause time.Duration) string {
	lab.StartRegistry(tb)
	upstream := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: lab.Registry})
	upstream.Transport = lab.Client().Transport
	return lab.HTTPS(tb, lab.Address(), lab.Trusted, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(pause)
		r.URL.Path = strings.Replace(r.URL.Path, "/library/", "/", 1)
		upstream.ServeHTTP(w, r)
	}))
}

// publishExample puts examples/mixed-fleet into the bucket, with stand-ins for its scripts, and returns the keys
// that include it. Those have the lab's addresses, and leave out what a container cannot do. The VM does that.
func publishExample(t *testing.T, cluster *lab.Cluster) string {
	for _, name := range []string{"node.yaml", "gpu.yaml"} {
		text, err := os.ReadFile(filepath.Join(lab.Repo(), "examples/mixed-fleet", name))
		lab.Must(t, err)
		lab.Put(t, "fleet/"+name, string(text))
	}
	lab.Put(t, "fleet/containerd.toml", lab.ContainerdConfig+"max_concurrent_downloads = 7\n")
	lab.Put(t, "fleet/dataset.sh", "#!/bin/sh\nuntil test -e /etc/kubernetes/kubelet.conf; do sleep 0.1; done; id -un >by")
	lab.Put(t, "fleet/drivers-"+runtime.GOARCH+".sh", `#!/bin/bash -eu
. /etc/parallelcluster/cfnconfig; echo $stack_name $cfn_scheduler_queue_name >/drivers`)
	secrets := secretsmanager.NewFromConfig(lab.AWS(t, lab.Moto))
	_, err := secrets.CreateSecret(t.Context(), &secretsmanager.CreateSecretInput{
		Name:         aws.String("batch/join"),
		SecretString: aws.String(`{"token": "` + lab.Token + `"}`),
	})
	lab.Must(t, err)
	return fmt.Sprintf(`include: [s3://boot/fleet/node.yaml]
host:
  modules: null
  mounts: null
  registries: [{host: docker.io, mirrors: [%q]}]
  files: [{path: /etc/default/kubelet, content: "", restart: kubelet}] # which is crashing until the join
join: {kubeadm: {endpoint: %q, caCertHashes: [%q]}}`, startMirror(t, 0), lab.APIServer, cluster.CAHash)
}

func stepStates(status bootstrap.Status) string {
	var words []string
	for _, step := range status.Steps {
		words = append(words, step.Name+"="+string(step.State))
	}
	return strings.Join(words, " ")
}

func TestOneConfigBringsUpAGPUNodeAndAPlainOne(t *testing.T) {
	t.Parallel()
	cluster := lab.StartCluster(t)
	keys := publishExample(t, cluster)
	for _, tc := range []struct{ instanceType, drivers, taints string }{
		{"g5.xlarge", "batch gpu", "nvidia.com/gpu"},
		{"m5.large", "", ""},
	} {
		c := startController(t)
		n := bootKube(t, cluster, lab.Spec{InstanceType: tc.instanceType, UserData: c.config(keys)})
		ready := c.outcome(bootstrap.Ready)
		contains(t, stepStates(ready.Status), "size=done", "dataset=done", "docker.io/library/busybox:1=done")
		if hasSkipped := strings.Contains(stepStates(ready.Status), "drivers=skipped"); hasSkipped != (tc.drivers != "") {
			t.Errorf("%s has the steps %s", tc.instanceType, stepStates(ready.Status))
		}
		prints(t, n, "cat /drivers 2>/dev/null || true", tc.drivers)
		prints(t, n, "cat /data/by", "nobody")
		contains(t, n.Run("ctr -n k8s.io images ls -q"), "docker.io/library/busybox:1")
		contains(t, n.Run("journalctl -u containerd"), "MaxConcurrentDownloads:7")
		contains(t, n.Run("cat /var/lib/kubelet/config.yaml"), "memory.available: 200Mi")
		const fields = ` -o 'jsonpath={.status.capacity.pods} {.spec.taints[?(@.value=="true")].key}'`
		equal(t, cluster.Kubectl(t, "get node "+n.ID+fields), singleSpaced(n.Run("echo $(($(nproc) * 8))")+" "+tc.taints))
		contains(t, n.Run("nodeboot doctor || true"), "✓ containerd: reads /etc/containerd/certs.d")
	}
}

func TestAnInvalidContainerdConfigFailsTheNodeWhicheverStartedFirst(t *testing.T) {
	t.Parallel()
	const entry = `host: {files: [{path: /etc/containerd/config.toml, content: %q, restart: [containerd]}]}`
	const late = "etc/systemd/system/containerd.service.d/late.conf"
	for name, tc := range map[string]struct {
		files map[string]string
		step  string
	}{
		"containerd": {map[string]string{
			"etc/systemd/system/nodeboot.service.d/late.conf": "[Unit]\nAfter=containerd.service",
		}, "host/2"},
		"nodeboot": {map[string]string{
			late: "[Unit]\nWants=hold.service\nAfter=hold.service",
			"etc/systemd/system/hold.service": "[Service]\nType=oneshot\n" +
				"ExecStart=sh -c 'until grep -qs restart /var/log/nodeboot/events.jsonl; do sleep 0.1; done'",
		}, "ready/1"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newController(t)
			include := "restart-" + name + ".yaml"
			source := lab.Put(t, include, header+fmt.Sprintf(entry, "version = = 2"))
			n := lab.Boot(t, lab.Spec{Files: tc.files, UserData: c.config("include: [" + source + "]")})
			c.failure(bootstrap.UnitFailed, "containerd.service", "failed to load TOML", `"step-id":"`+tc.step+`"`)

			// The same file again is no change, and still no success.
			n.Run("! nodeboot run --retry")
			lab.Put(t, include, header+fmt.Sprintf(entry, lab.ContainerdConfig))
			n.Run("nodeboot run --retry && systemctl is-active containerd")

			const pid = "systemctl show containerd -p MainPID"
			before := n.Run(pid)
			n.Run("nodeboot update --force")
			prints(t, n, pid, before)
			lab.Put(t, include, header+fmt.Sprintf(entry, lab.ContainerdConfig+"# changed"))
			n.Await("nodeboot update; grep -q changed /etc/containerd/config.toml && nodeboot update")
			if n.Run("systemctl is-active --quiet containerd; "+pid) == before {
				t.Error("an update of the file did not restart containerd")
			}
		})
	}
}

func TestStepsBesideCloudInit(t *testing.T) { onEachRelease(t, stepsBesideCloudInit) }

// The config is behind an #include over plain http://, so it can only come from cloud-init's copy.
func stepsBesideCloudInit(t *testing.T, release lab.Release) {
	c := newController(t)
	const cloudConfig = `#cloud-config
runcmd: ['until test -e /trace; do sleep 0.1; done; sleep 1; echo runcmd >>/trace', 'false']`
	userData := mime(cloudConfig, c.config(`host:
  mounts: [{source: tmpfs, path: /memory, type: tmpfs, options: size=1m}]
  files:
    - {path: /memory/motd, content: hi}
    - {path: /, source: `+lab.Put(t, "over-root.tar", tarOverRoot(t))+`, unpack: true}
actions:
  preinstall:
    - {run: echo packages >>/trace, after: [cloud-init]}
    - {run: echo free >>/trace, after: []}
    - run: runuser -u nobody -- find /etc/hostname && shutdown -r +1
  postinstall: [{run: 'test ! -e /run/systemd/shutdown/scheduled && echo rebooted >>/trace'}]`))
	address := lab.Address()
	lab.Serve(t, address, nil, "python3", "-m", "http.server", "-b", lab.Host, "-d",
		filepath.Dir(lab.WriteFile(t, t.TempDir()+"/user-data", userData)), strings.Split(address, ":")[1])
	n := lab.Boot(t, lab.Spec{Release: release, UserData: "#include\nhttp://" + address + "/user-data\n"})
	c.outcome(bootstrap.Ready)
	prints(t, n, "cat /trace /memory/motd; echo; findmnt -no FSTYPE /memory", "free runcmd packages rebooted hi tmpfs")
	contains(t, n.Run("cat /var/log/nodeboot/events.jsonl"), "bootstrap-rebooting", "waited for cloud-init")
	prints(t, n, "cat /memory/d/a /run/app/a; readlink /var/run", "a a /run")
}

// tarOverRoot has entries beyond an absolute link, and on other filesystems than /.
func tarOverRoot(t *testing.T) string {
	dir := t.TempDir()
	lab.Shell(t, `cd "$1"; mkdir -p var/run/app memory/d
		echo a | tee var/run/app/a >memory/d/a; tar cf a.tar var memory`, dir)
	archive, err := os.ReadFile(dir + "/a.tar")
	lab.Must(t, err)
	return string(archive)
}

func TestAStepCannotWaitForACloudInitThatWaitsForUs(t *testing.T) {
	onEachRelease(t, func(t *testing.T, release lab.Release) {
		c := newController(t)
		keys := `actions: {preinstall: [{name: packages, run: "true", after: [cloud-init]}]}`
		userData := mime("#cloud-config\nruncmd: [nodeboot status --wait]", c.config(keys))
		n := lab.Boot(t, lab.Spec{Release: release, UserData: userData})
		c.failure(bootstrap.ConfigInvalid, "(packages) waits for cloud-init", "as in runcmd, is waiting for nodeboot")
		n.Await(cloudInitDone)
	})
}

func TestARetryBesideARebootThatIsDueTakesTheFixedConfig(t *testing.T) {
	const keys = `actions:
  preinstall:
    - {name: drivers, run: "true", reboot: true}
    - name: other
      after: []
      run: until grep -q "(drivers) finished" /var/log/nodeboot/events.jsonl; do sleep 0.1; done; `
	c := newController(t)
	publish := func(last string) string { return lab.Put(t, "beside-a-reboot.yaml", header+keys+last) }
	n := lab.Boot(t, lab.Spec{UserData: c.config("include: [" + publish("false") + "]")})
	c.failure(bootstrap.ScriptFailed, "(other)")
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before := n.Run(bootID)
	publish(bootID + " >/fixed")
	n.Run("systemd-run nodeboot run --retry")
	n.Await("test -s /fixed && nodeboot status")
	if n.Run("cat /fixed") == before {
		t.Error("the fixed script ran before the reboot")
	}
}
