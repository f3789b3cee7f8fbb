package main

import (
	"net/http"
	"testing"

	"github.com/nodeboot/nodeboot/internal/testing/world"
)

func TestWhatWouldFailLateIsRefusedBeforeTheLaunch(t *testing.T) {
	t.Parallel()
	const (
		reports = "report: [{s3: s3://boot/status}]\n"
		usesTag = reports + "env: {STAGE: $(tag.stage)}"
	)
	for name, tc := range map[string]struct {
		config, line string
		code         int
		words        string
	}{
		"an s3 reporter without a role": {reports, launchWithoutRole, 1, "needs --instance-profile for its s3 reporter"},
		"a secret without a role": {
			"secrets: {db: ssm:db}", launchWithoutRole + "--status s3://boot/status", 1, "for the secret db",
		},
		"a tag that is not given": {usesTag, launchLine, 1, "$(tag.stage): this instance has no such tag: give it"},
		"a tag that another hides": {
			usesTag, launchLine + "--tag stage=prod --tag cost/center=7", 1, `beside the key "cost/center"`,
		},
		"a reporter's tag": {
			"report: [{s3: s3://boot/$(tag.stage)}]", launchLine + "--status s3://boot/prod", 1, "$(tag.stage)",
		},
		"a tag in an include":     {"include: [s3://boot/uses-tag.yaml]", launchLine, 1, "uses-tag.yaml:3:"},
		"a mistake in an include": {reports + "include: [s3://boot/typo.yaml]", launchLine, 1, `unknown key "evn"`},
		"a tag that makes no label": {
			reports + "join: {command: [a], labels: {stage: $(tag.stage)}}", launchLine + "--tag stage=a/b", 1, "label value",
		},
		"EKS without a NodeConfig": {reports + "join: {eks: {}}", launchLine, 1, "no NodeConfig"},
		"a missing include":        {reports + "include: [s3://boot/none.yaml]", launchLine, 1, "NoSuchKey"},
		"a label value":            {reports, launchLine + "--label owner=jane@example.com", 2, "not a valid label value"},
		"a label name":             {reports, launchLine + "--label a/b/c=d", 2, "not a valid label name"},
		"a whole taint":            {reports, launchLine + "--untaint a=b:NoSchedule", 2, "not the key of a taint"},
		"a missing bucket":         {"report: [{s3: s3://nonesuch/status}]", launchLine, 1, "NoSuchBucket"},
		"a denied Status":          {"report: [{s3: s3://boot/denied}]", launchLine, 1, "allow s3:GetObject"},
	} {
		t.Run(name, func(t *testing.T) {
			a, ec2 := start(t)
			a.write("node.yaml", header+tc.config)
			a.Put("uses-tag.yaml", []byte(header+usesTag))
			a.Put("typo.yaml", []byte(header+"evn: {}"))
			a.Hook("/boot/denied/i-00000000000000000.json", world.Always("403"))
			a.exits(tc.code, tc.line, tc.words)
			wantSeen(t, ec2, "[] []")
		})
	}
}

func TestSkipChecks(t *testing.T) {
	a, _ := start(t)
	a.report(ready("i-0"))
	a.exits(0, launchWithoutRole+"--skip-checks")
}

func TestFactsOfTheInstanceDoNotFailTheChecks(t *testing.T) {
	a, _ := start(t)
	a.write("node.yaml", header+`report: [{s3: s3://boot/status}]
include: ["s3://boot/zones/$(instance.zone).yaml", /etc/site.yaml, s3://boot/only-for-nodes.yaml]
node: {pool: $(tag.Name)}
join: {command: [a], labels: {id: $(instance.id), name: $(node.name), role: $(node.role)}}`)
	a.Hook("/boot/only-for-nodes.yaml", world.Always("403"))
	a.report(ready("i-0"))
	a.exits(0, launchLine, "not checked: /etc/site.yaml", "not checked: s3://boot/only-for-nodes.yaml")
}

func TestTheReporterOfAnIncludeIsWaitedOn(t *testing.T) {
	a, _ := start(t)
	a.write("node.yaml", header+`include: ["s3://boot/pools/$(tag.pool).yaml"]`)
	a.Put("pools/gpu.yaml", []byte(header+"report: [{s3: s3://boot/$(tag.prefix)}]"))
	a.report(ready("i-0"))
	a.exits(0, launchLine+"--tag pool=gpu --tag prefix=status")
}

func TestTheWaitOutlastsTheConfigsTimeout(t *testing.T) {
	a, _ := start(t)
	a.write("node.yaml", header+"include: [s3://boot/slow.yaml]")
	a.Put("slow.yaml", []byte(header+"timeout: 2h\nreport: [{s3: s3://boot/status}]"))
	a.report(ready("i-0"))
	a.exits(0, launchLine, "for up to 2h5m")
}

// A policy with s3:GetObject alone makes a Status that is not yet there look denied.
func TestAControllerWithoutListBucketIsWarnedAndWorks(t *testing.T) {
	a, _ := start(t)
	a.Hook("/boot", world.Always("403"))
	a.Hook("/boot/status/i-00000000000000000.json", world.Always("403"))
	a.Hook("/boot/status/i-0.json", world.Faults("403", "403"))
	a.report(ready("i-0"))
	a.exits(0, launchLine, "warning: without s3:ListBucket")
}

func TestUnknownCredentialsLaunchNothing(t *testing.T) {
	a, ec2 := start(t)
	a.Hook("/boot", world.Always("403"))
	a.Hook("/boot/status/i-00000000000000000.json", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, "<Error><Code>InvalidAccessKeyId</Code></Error>", http.StatusForbidden)
	})
	a.exits(1, launchLine, "InvalidAccessKeyId")
	wantSeen(t, ec2, "[] []")
}
