package config

import (
	"strings"
	"testing"
)

func TestJoinFindings(t *testing.T) {
	const command, secret = "join:\n  command: [a]\n  ", "secrets: {s: 'ssm:/s'}\n"
	kubeadm := "join: {kubeadm: {endpoint: 'a:1', token: abcdef.0123456789abcdef"
	checkFindings(t, map[string]string{
		command + "labels: {node-role.kubernetes.io/worker: ''}": `4:12: labels: a kubelet that is given "node-role.kubernetes.io/worker" exits`,
		command + "labels: {a: 'b,c=d'}":                         `4:12: labels: "b,c=d" is not a label's value`,
		command + "taints: [a:Never]":                            "4:12: taints:",
		command + "taints: [a:NoSchedule, a=b:NoSchedule]":       "4:26: taints: a:NoSchedule is there twice",
		command + "reserved: {kube: {cpu: 1}}":                   "4:13: reserved: applies only to kubeadm and eks",
		"join: {eks: {}, reserved: {kube: {memory: 512}}}":       `2:43: size: "512" is not a size with a unit`,
		"join: {eks: {name: a, endpoint: b, cidr: c}}":           "2:13: eks: needs certificateAuthority",
		"join: {eks: {}}\nnode: {name: My_Node}":                 "3:14: node.name:",
		kubeadm + "}}":                                           "2:17: kubeadm: needs caCertHashes or unsafeSkipCAVerification: true",
		kubeadm + "x, unsafeSkipCAVerification: true}}":          "2:42: token: is not a bootstrap token",
		"secrets: {s: hunter2}":                                  "2:14: secrets: must be ssm:NAME",
		secret + "join: {command: [a, $(secret.s)]}":             "3:21: command: a secret cannot be used here, where ps would show it",
		secret + "node: {name: $(secret.s)}":                     "3:14: name: a secret cannot be used here",
		"ready: {checks: [{tcp: 'a:1', unit: b}]}":               "2:37: unit: cannot be combined with tcp",
		"kubernetes: {manifests: [[s3://b/k]]}":                  "2:25: kubernetes.manifests: manifests need kubernetes.credentials other than the kubelet's",
		"ready: {checks: [{pod: {image: a}}]}":                   "2:17: ready.checks: pod checks need",
		"report: [{cloudformation: {stack: a}}]":                 "2:27: cloudformation: needs resource",

		secret + "actions: {preinstall: [{run: a, args: [$(secret.s)]}]}": "3:40: args: a secret cannot be used here, where ps",
		"actions: {postupdate: [{run: a, reboot: true}]}":                 "2:24: postupdate: these steps run on every update",
	})
}

func TestACommandLineReplaces(t *testing.T) {
	join := mustParse(t, header+"join: {command: [a, b], labels: {node.kubernetes.io/x: 1}}\n---\n"+header+"join: {command: [c], labels: {topology.kubernetes.io/zone: z}}").Join
	if strings.Join(join.Command, " ") != "c" || len(join.Labels) != 2 {
		t.Errorf("%+v", join)
	}
}

func TestAnAmountHasItsFloorAndCeiling(t *testing.T) {
	amount := Amount{Ratio: 0.025, Min: 256 << 20, Max: 1 << 30}
	for ram, want := range map[Size]Size{2 << 30: 256 << 20, 16 << 30: 410 << 20, 512 << 30: 1 << 30} {
		if got := amount.Of(ram); got != want {
			t.Errorf("of %d: %d, want %d", ram, got, want)
		}
	}
}
