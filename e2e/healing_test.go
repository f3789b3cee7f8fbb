//go:build e2e

package e2e_test

import (
	"maps"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// awaitReport waits until the newest report passes a test.
func awaitReport(c *controller, what string, passes func(world.Report) bool) (latest world.Report) {
	c.t.Helper()
	lab.Eventually(c.t, what, func() bool {
		latest = c.Latest("")
		return passes(latest)
	})
	return latest
}

func awaitState(c *controller, want bootstrap.State) world.Report {
	c.t.Helper()
	return awaitReport(c, "the state "+string(want), func(r world.Report) bool { return r.State == want })
}

func awaitUpdate(c *controller, after world.Report, want bootstrap.UpdateState) world.Report {
	c.t.Helper()
	return awaitReport(c, "an update that is "+string(want), func(r world.Report) bool {
		return r.Update != nil && r.Update.State == want && r.Update.Started.After(after.Updated.Time)
	})
}

func TestAFailedNodeHealsOnceItsScriptIsFixedAndItsMetricsSaySo(t *testing.T) {
	c := newController(t)
	script := lab.Put(t, "healing.sh", "echo no such package >&2; exit 100")
	n := lab.Boot(t, lab.Spec{Files: quickTimer(), UserData: c.config(`recovery: {every: 2s}
report: [{prometheus: /var/lib/prometheus/node-exporter/nodeboot.prom}]
actions: {preinstall: [{name: 'a "quoted" name', script: ` + script + `}]}`)})
	awaitReport(c, "a failure with a next try", func(r world.Report) bool { return r.WillRetry() })
	prints(t, n, "systemctl is-active nodeboot-watch || true", "inactive")

	n.Copy(lab.Shell(t, "command -v prometheus-node-exporter"), "/usr/local/bin/")
	n.Run("systemd-run --property=DynamicUser=yes prometheus-node-exporter --collector.disable-defaults " +
		"--collector.textfile --web.disable-exporter-metrics")
	scrape := "curl -fsS http://" + n.IP + ":9100/metrics"
	n.Await(scrape + ` | grep 'nodeboot_failure{phase="preinstall",reason="ScriptFailed",step="preinstall/1"} 1'`)

	lab.Put(t, "healing.sh", "touch /healed")
	awaitState(c, bootstrap.Ready)
	n.Await("test -e /healed && systemctl is-active nodeboot-ready.target && ! systemctl is-failed nodeboot")
	n.Await(scrape + ` | grep 'nodeboot_state{state="ready"} 1'`)
	metrics := n.Run(scrape)
	contains(t, metrics, "node_textfile_scrape_error 0", `name="a \"quoted\" name"`)
	lab.Shell(t, `echo "$1" | promtool check metrics`, metrics)

	contains(t, n.Run("nodeboot doctor"), "✓ recovery: nodeboot-update.timer is active")
	n.Run("systemctl stop nodeboot-update.timer")
	contains(t, n.Run("! nodeboot doctor"), "nodeboot-update.timer is not active")
}

func TestPromtoolAcceptsTheRules(t *testing.T) {
	t.Parallel()
	const script = "cd $1; promtool check rules alerts.yaml; promtool test rules alerts_test.yaml"
	lab.Shell(t, script, lab.Repo()+"/examples/prometheus")
}

func TestANodeThatNeverGetsReadyPowersOff(t *testing.T) {
	c := newController(t)
	n := lab.Boot(t, lab.Spec{Files: quickTimer(), UserData: c.config(`recovery: {every: 1s, for: 3s, then: poweroff}
actions: {preinstall: [{run: exit 7}], preterminate: [{run: 'true'}]}`)})
	termination := awaitState(c, bootstrap.Terminated).Termination
	equal(t, string(termination.Reason), "poweroff")
	contains(t, termination.Failure.Message, "exited with code 7")
	awaitEnd(t, n)
}

func awaitEnd(t *testing.T, n *lab.Node) {
	lab.Eventually(t, "the machine to end", func() bool {
		_, err := n.Try("true")
		return err != nil
	})
}

func TestUpdatesThatBreakTheKubeletAreRolledBack(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	publish := func(keys string) string { return lab.Put(t, "breaking.yaml", header+keys) }
	files := staticPod(lab.Registry + "/a-log-shipper:with-a-wrong-tag")
	maps.Copy(files, quickTimer())
	n := bootKube(t, cluster, lab.Spec{Files: files, UserData: c.config("include: [" + publish("") + `]
update: {rollback: true}
ready: {timeout: 45s, systemPods: {selector: "k8s-app in (cilium, kube-proxy)"}}
` + joins(cluster))})
	last := c.outcome(bootstrap.Ready)
	const dropIn = "/etc/systemd/system/kubelet.service.d/bad.conf"
	badFlag := `{path: ` + dropIn + `, content: "[Service]\nExecStart=\nExecStart=/opt/k8s/bin/kubelet --no-such-flag"`

	breaks := func(keys string, want bootstrap.Reason) {
		publish(keys)
		last = awaitUpdate(c, last, bootstrap.UpdateRolledBack)
		equal(t, string(last.Update.Error.Detail.Reason), string(want))
		prints(t, n, "systemctl is-active kubelet; ! test -e "+dropIn, "active")
		cluster.Kubectl(t, "wait --for condition=Ready --timeout 60s node/"+n.ID)
	}
	breaks("host: {files: ["+badFlag+", restart: [kubelet]}]}", bootstrap.UnitFailed)

	// Only the verification sees this one, and the Node is still Ready when that begins.
	const reloads = "actions: {postupdate: [{run: systemctl daemon-reload && systemctl restart kubelet}]}\n"
	publish(reloads)
	last = awaitUpdate(c, last, bootstrap.UpdateDone)
	breaks(reloads+"host: {files: ["+badFlag+"}]}", bootstrap.KubeletCrashing)
}
