package config

import (
	"slices"
	"testing"
)

func TestLabelAndTaintFindings(t *testing.T) {
	const join = "join:\n  command: [a]\n  "
	const role = "node-role.kubernetes.io/worker"
	checkFindings(t, map[string]string{
		join + "labels: {" + role + ": ''}": `4:12: labels: the kubelet refuses to start with "` + role + `"`,
		join + "labels: {a: 'b,c=d'}":       `4:12: labels: "b,c=d" is not a valid label value`,
		join + "taints: [a:Never]":          "4:12: taints:",

		join + "taints: [a:NoSchedule, a=b:NoSchedule]": "4:26: taints: a:NoSchedule is listed twice",
	})
}

func TestJoinFindings(t *testing.T) {
	const kubeadm = "join: {kubeadm: {endpoint: 'a:1', token: abcdef.0123456789abcdef"
	const eks = "join: {eks: {name: a, endpoint: b, cidr: c, certificateAuthority: "
	checkFindings(t, map[string]string{
		"join:\n  command: [a]\n  reserved: {kube: {cpu: 1}}": "4:13: reserved: applies only to kubeadm and eks",
		"join: {eks: {}, reserved: {kube: {memory: 512}}}":    `2:43: size: "512" is not a size with a unit`,
		"join: {eks: {name: a, endpoint: b, cidr: c}}":        "2:13: eks: needs certificateAuthority",
		"join: {eks: {}}\nnode: {name: My_Node}":              "3:14: node.name:",
		kubeadm + "x, unsafeSkipCAVerification: true}}":       "2:42: token: is not a bootstrap token",

		eks + "'-----BEGIN CERTIFICATE-----'}}": "2:67: certificateAuthority: is PEM",
		eks + "'not base64'}}":                  "2:67: certificateAuthority: is not base64",

		kubeadm + "}}": "2:17: kubeadm: needs caCertHashes or unsafeSkipCAVerification: true",
	})
}

func TestSecretFindings(t *testing.T) {
	const secret = "secrets: {s: 'ssm:/s'}\n"
	const refused = "a secret cannot be used here"
	checkFindings(t, map[string]string{
		"secrets: {s: hunter2}":                      "2:14: secrets: must be ssm:NAME",
		secret + "node: {name: $(secret.s)}":         "3:14: name: " + refused,
		secret + "join: {command: [a, $(secret.s)]}": "3:21: command: " + refused + ", where ps would show it",

		secret + "actions: {preinstall: [{run: a, args: [$(secret.s)]}]}": "3:40: args: " + refused + ", where ps",
	})
}

func TestFindingsOfKeysThatDependOnEachOther(t *testing.T) {
	const needCredentials = "need kubernetes.credentials other than the kubelet's"
	checkFindings(t, map[string]string{
		"ready: {checks: [{tcp: 'a:1', unit: b}]}": "2:37: unit: cannot be combined with tcp",
		"kubernetes: {manifests: [[s3://b/k]]}":    "2:25: kubernetes.manifests: manifests " + needCredentials,
		"ready: {checks: [{pod: {image: a}}]}":     "2:17: ready.checks: pod checks need",
		"report: [{cloudformation: {stack: a}}]":   "2:27: cloudformation: needs resource",

		"host: {swap: {file: /a/swap, size: 1Gi}, storage: [{devices: [/dev/a, /dev/b], filesystem: btrfs, mount: /a}]}": "" +
			"2:21: swap.file: btrfs over several disks",
		"actions: {postupdate: [{run: a, reboot: true}]}": "2:24: postupdate: these steps run on every update",
	})
}

func TestACommandLineReplaces(t *testing.T) {
	join := mustParse(t, header+`join: {command: [a, b], labels: {node.kubernetes.io/x: 1}}
---
`+header+`join: {command: [c], labels: {topology.kubernetes.io/zone: z}}`).Join
	if want := []string{"c"}; !slices.Equal(join.Command, want) {
		t.Errorf("command: got %q, want %q", join.Command, want)
	}
	if len(join.Labels) != 2 {
		t.Errorf("labels: got %v, want those of both layers", join.Labels)
	}
}

func TestAnAmountStaysWithinMinAndMax(t *testing.T) {
	amount := Amount{Ratio: 0.025, Min: 256 << 20, Max: 1 << 30}
	for ram, want := range map[Size]Size{2 << 30: 256 << 20, 16 << 30: 410 << 20, 512 << 30: 1 << 30} {
		if got := amount.Of(ram); got != want {
			t.Errorf("of %d: %d, want %d", ram, got, want)
		}
	}
}
