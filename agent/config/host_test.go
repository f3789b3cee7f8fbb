package config

import (
	"strings"
	"testing"
)

func TestMistakesInTheHost(t *testing.T) {
	mount := func(keys string) string { return "host:\n  mounts:\n  - {path: /a, " + keys + "}" }
	checkFindings(t, map[string]string{
		"host: {sysctl: {ip_forward: 1}}":             `2:17: sysctl: "ip_forward" is not the name of a parameter`,
		"host: {sysctl: {net/../../etc: 1}}":          `2:17: sysctl: "net/../../etc" is not the name`,
		`host: {sysctl: {a.b: "1\nc.d = 2"}}`:         "2:17: sysctl: the value of a.b must be one line",
		"host: {sysctl: {a.b: true}}":                 "2:17: sysctl: the kernel takes 1 or 0",
		"host: {modules: [nfs debug=1]}":              `2:18: name: "nfs debug=1" is not the name of a module`,
		"host: {modules: [--help]}":                   `2:18: name: "--help" is not the name of a module`,
		"host: {cfnconfig: {a-b: c}}":                 `2:20: cfnconfig: "a-b" is not a valid variable name`,
		"host: {registries: [{host: a}]}":             "2:21: registries: needs ca or mirrors",
		"host: {registries: [{host: a, mirrors: b}]}": "2:40: mirrors: must be an https://",
		"host: {mounts: [{source: a, path: /etc}]}":   "2:35: path: a filesystem on /etc would hide",
		mount("source: --bind"):                       "4:24: source: must be one line, and start with neither",
		mount(`source: "a\nb"`):                       "4:24: source: must be one line",
		mount("source: a, options: password=a"):       "4:36: options: every user can read fstab",
		mount("source: a, type: 'nfs 4'"):             `4:33: type: "nfs 4" is not a type`,
		mount("source: a, options: 'ro, soft'"):       "4:36: options: must be comma-separated",
		mount("source: a, options: $(tag.odd)"):       "4:36: options: must be comma-separated",

		"secrets: {s: 'file:/s'}\n" + mount("source: a, options: p=$(secret.s)"):   "5:36: options: a secret cannot be used",
		"node: {pool: '1,suid'}\n" + mount("source: a, options: uid=$(node.pool)"): "5:36: options: a $(...) within",
		mount("source: a") + "\n  storage: [{devices: unused, mount: /a}]":         "4:5: mounts: /a is a mount point of",
	})
}

func kubeletKeys(config string) string {
	return "join:\n  eks: {}\n  kubelet:\n    config: {" + config + "}\n"
}

func TestEachValueOfTheKubeletsConfigHasTheTypeOfItsField(t *testing.T) {
	cfg := mustMerge(t, preinstall(producer), kubeletKeys(`kind: KubeletConfiguration,
      maxPods: $(steps.size.pods), podPidsLimit: "-1", providerID: $(steps.size.odd),
      kubeReserved: {cpu: 1, pid: $(steps.size.pods)}, featureGates: {A: $(tag.gpu)}, failSwapOn: no,
      memoryThrottlingFactor: 0.9, shutdownGracePeriodByPodPriority: [{priority: "7"}], clusterDomain: null,
      fromTheFuture: {a: 1, b: "1", c: [true], d: $(steps.size.pods)}`))
	join, err := WithOutputs(cfg, *cfg.Join, outputsOf(map[string]string{"size.pods": "58", "size.odd": `", "a": {`}))
	const want = `{"failSwapOn":false,"featureGates":{"A":true},"fromTheFuture":{"a":1,"b":"1","c":[true],"d":58},` +
		`"kubeReserved":{"cpu":"1","pid":"58"},"maxPods":58,"memoryThrottlingFactor":0.9,"podPidsLimit":-1,` +
		`"providerID":"\", \"a\": {","shutdownGracePeriodByPodPriority":[{"priority":7}]}`
	if err != nil || join.Kubelet.Config != want {
		t.Errorf("got %s and %v\nwant %s", join.Kubelet.Config, err, want)
	}
	if warnings := cfg.Warnings(); len(warnings) != 1 || !strings.Contains(warnings.Error(), "fromTheFuture") {
		t.Errorf("got the warnings %q", warnings)
	}
}

func TestMistakesInTheKubeletsSettings(t *testing.T) {
	const kubeadm = "join: {kubeadm: {endpoint: 'a:1', token: aaaaaa.aaaaaaaaaaaaaaaa, unsafeSkipCAVerification: true,\n"
	checkFindings(t, map[string]string{
		kubeletKeys("maxPod: 1"):   `5:14: the kubelet has no setting "maxPod": did you mean "maxPods"?`,
		kubeletKeys("max-pods: 1"): `5:14: the kubelet has no setting "max-pods": did you mean "maxPods"?`,

		kubeletKeys("logging: {formt: json}"):                   `5:24: the kubelet has no setting "formt"`,
		kubeletKeys("maxPods: many"):                            `5:23: maxPods: "many" is not an integer`,
		kubeletKeys("shutdownGracePeriod: 30"):                  `5:35: shutdownGracePeriod: "30" is not a duration`,
		kubeletKeys("evictionHard: {pid.available: 2MB}"):       `5:44: pid.available: "2MB" is neither a quantity`,
		kubeletKeys("clusterDNS: 10.0.0.1"):                     "5:26: clusterDNS: expected a list",
		kubeletKeys("evictionHard: 200Mi"):                      "5:28: evictionHard: expected a mapping",
		"join: {command: [a], kubelet: {config: {maxPods: 1}}}": "2:31: kubelet: applies only to kubeadm and eks",

		kubeletKeys("kubeReserved: {cpu: 1}") + "  reserved: {kube: {cpu: 1}}": "5:28: kubelet.config.kubeReserved: cannot",

		kubeadm + "  kubeletArgs: {maxPods: 58}}}": "3:17: kubeletArgs: maxPods is not a flag of the kubelet: write max-pods",
	})
}
