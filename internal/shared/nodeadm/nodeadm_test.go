package nodeadm

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/agent/config"
)

const (
	ours     = "apiVersion: nodeboot/v1\nenv: {A: CANARY}\njoin: {eks: {}}\n"
	ourType  = "application/vnd.nodeboot.config+yaml"
	head     = "apiVersion: " + APIVersion + "\nkind: NodeConfig\n"
	mimeHead = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n"
	mimeEnd  = "--B--\n"
)

func part(mediaType, body string) string {
	return "--B\nContent-Type: " + mediaType + "\n\n" + body + "\n"
}

func check(t *testing.T, userData string) Verdict {
	t.Helper()
	docs, _, _ := config.Split("user-data", "", []byte(userData))
	cfg, err := config.Merge(docs, nil)
	if err != nil {
		t.Fatal(err)
	}
	return Check(cfg, Input{"user-data", []byte(userData)})
}

const (
	writesDropIn = "#!/bin/sh\ncat >/etc/eks/nodeadm.d/a.yaml <<E\n" + head + "E\n"
	namesCluster = "apiVersion: nodeboot/v1\n" +
		"join: {eks: {name: a, endpoint: 'https://a', certificateAuthority: Y2E=, cidr: 10.0.0.0/16}}\n"
)

func TestWhatNodeadmRefuses(t *testing.T) {
	good := mimeHead + part(ourType, ours) + part(MediaType, head) + mimeEnd
	withSwap := part(ourType, ours+"host: {swap: {file: /swap, size: 1Gi}}")
	withStorage := part(ourType, ours+"host: {storage: [{devices: instance-store, mount: /scratch}]}")
	withArray := part(MediaType, head+"spec: {instance: {localStorage: {strategy: RAID0}}}")
	for name, tc := range map[string]struct{ userData, want string }{
		"MIME":                     {good, ""},
		"MIME in base64":           {base64.StdEncoding.EncodeToString([]byte(good)), ""},
		"a NodeConfig before ours": {head + "---\n" + ours, ""},
		"ours before a NodeConfig": {ours + "---\n" + head, "only the first of several YAML documents"},
		"as Karpenter wraps YAML": {
			mimeHead + part(MediaType, ours) + part(MediaType, head) + mimeEnd, "part 1 is nodeboot's",
		},
		"the same, without join.eks": {
			mimeHead + part(MediaType, "apiVersion: nodeboot/v1") + part(MediaType, head) + mimeEnd, "Karpenter",
		},
		"no last boundary":             {strings.TrimSuffix(good, mimeEnd), "lacks the last boundary"},
		"no last boundary, after ours": {mimeHead + part(MediaType, head) + part(ourType, ours), "lacks the last boundary"},
		"a blank first line":           {"\n" + good, "does not take it for MIME"},
		"a NodeConfig of another type": {
			mimeHead + part(ourType, ours) + part("text/plain", head) + mimeEnd, "not in a part of type",
		},
		"a NodeConfig without a kind": {
			mimeHead + part(ourType, ours) + part(MediaType, "apiVersion: "+APIVersion) + mimeEnd, "part 2 has nodeadm's",
		},
		"swap": {mimeHead + withSwap + part(MediaType, head) + mimeEnd, "failSwapOn: false"},
		"swap that is allowed": {
			mimeHead + withSwap + part(MediaType, head+"spec: {kubelet: {config: {failSwapOn: false}}}") + mimeEnd, "",
		},
		"a script that writes a drop-in": {
			mimeHead + part(ourType, "apiVersion: nodeboot/v1") + part("text/x-shellscript", writesDropIn) + mimeEnd, "",
		},
		"as Karpenter wraps a config that names the cluster": {
			mimeHead + part(MediaType, namesCluster) + part(MediaType, head) + mimeEnd, "part 1 is nodeboot's",
		},
		"lenient MIME that names the cluster": {mimeHead + part(ourType, namesCluster), ""},
		"instance store that both take":       {mimeHead + withStorage + withArray + mimeEnd, "instance.localStorage"},
		"instance store that is ours":         {mimeHead + withStorage + part(MediaType, head) + mimeEnd, ""},
		"instance store that is nodeadm's":    {mimeHead + part(ourType, ours) + withArray + mimeEnd, ""},
		"lenient MIME that is not for EKS":    {mimeHead + part(ourType, "apiVersion: nodeboot/v1"), ""},
	} {
		verdict := check(t, tc.userData)
		got := verdict.Findings.Error()
		if !strings.Contains(got, tc.want) || tc.want == "" && got != "" || verdict.Incomplete != "" {
			t.Errorf("%s: got %+v, want a finding with %q", name, verdict, tc.want)
		}
		if strings.Contains(got, "CANARY") {
			t.Errorf("%s: the finding quotes the user data: %s", name, got)
		}
	}
}

func TestANodeConfigMayBeAddedLater(t *testing.T) {
	withScript := mimeHead + part(ourType, ours) + part("text/x-shellscript", writesDropIn) + mimeEnd
	for _, userData := range []string{ours, mimeHead + part(ourType, ours) + mimeEnd, withScript} {
		if verdict := check(t, userData); verdict.Incomplete == "" || len(verdict.Findings) > 0 {
			t.Errorf("got %+v for %q, want it incomplete and without findings", verdict, userData)
		}
	}
}

func TestTaintsWith(t *testing.T) {
	const karpenter = "config: {registerWithTaints: [{key: karpenter.sh/unregistered, effect: NoExecute}]}"
	for name, tc := range map[string]struct {
		kubelets []string
		want     string
	}{
		"none of theirs": {nil, "[a=1:NoSchedule]"},
		"Karpenter's":    {[]string{karpenter}, "[karpenter.sh/unregistered:NoExecute a=1:NoSchedule]"},
		"beside a key that stands twice": {
			[]string{"config: {maxPods: 1, maxPods: 2}, flags: [], flags: []", karpenter},
			"[karpenter.sh/unregistered:NoExecute a=1:NoSchedule]",
		},
		"a node group's flag": {
			[]string{"flags: ['--register-with-taints=b=2:NoSchedule,c:NoExecute']"},
			"[b=2:NoSchedule c:NoExecute a=1:NoSchedule]",
		},
		"the last flag, and the last list": {
			[]string{
				"flags: ['--register-with-taints=old:NoSchedule'], config: {registerWithTaints: [{key: old, effect: NoExecute}]}",
				karpenter,
				"flags: ['--v=2 --register-with-taints new:NoSchedule']",
			},
			"[karpenter.sh/unregistered:NoExecute new:NoSchedule a=1:NoSchedule]",
		},
		"the same key and effect": {
			[]string{"flags: ['--register-with-taints=a=0:NoSchedule,a=0:NoExecute']"},
			"[a=0:NoExecute a=1:NoSchedule]",
		},
	} {
		var merged Merged
		for _, kubelet := range tc.kubelets {
			configs, err := Read([]byte(head + "spec: {kubelet: {" + kubelet + "}}"))
			if err != nil {
				t.Fatal(err)
			}
			merged = append(merged, configs...)
		}
		if got := fmt.Sprint(merged.TaintsWith([]config.Taint{"a=1:NoSchedule"})); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestTheLogLosesWhatItQuotes(t *testing.T) {
	for line, want := range map[string]string{
		`Command failed {"error": "Object 'Kind' is missing in 'CANARY'"}`:   `Object 'Kind' is missing in ...`,
		`Command failed {"error": "malformed MIME header: missing: CANARY"}`: "malformed MIME ...",
		`Loaded configuration {"config": {"auth": "CANARY"}}`:                `Loaded configuration {"config": ...`,
		`Set nodeadm environment variable {"key": "A", "value": "CANARY"}`:   "environment variable ...",
		`All envOpts:  {"=": {"default":{"A":"CANARY"}}}`:                    "All envOpts ...",
		`Command failed {"error": "no config in chain"}`:                     `"no config in chain"}`,
	} {
		var got strings.Builder
		w := LogWriter(&got)
		for _, b := range []byte(line + "\n" + line) {
			_, _ = w.Write([]byte{b})
		}
		_ = w.Close()
		if strings.Count(got.String(), want) != 2 || strings.Contains(got.String(), "CANARY") {
			t.Errorf("got %q, want %q twice and no CANARY", got.String(), want)
		}
	}
}
