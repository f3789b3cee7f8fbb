package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"testing"

	"github.com/nodeboot/nodeboot/internal/testing/world"
)

func TestDoctorChecksEverythingAndChangesNothing(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{script: s3://boot/a}]}")
	withReporter(n, "s3: s3://boot/status")
	n.Put("a", []byte("echo ran >>$TRACE"))
	contains(t, n.exits(0, "doctor"),
		"✓ metadata: instance "+world.InstanceID, "✓ config", "✓ credentials", "✓ s3://boot/a: readable, 17 bytes",
		"✓ webhook", "✓ s3 s3://boot/status", "✓ clock: within", "✓ disk space", "✓ work directory")

	n.configure(`actions: {postupdate: [{script: "@ORIGIN@/none?sig=CANARY"}]}
network: {proxy: {http: "http://127.0.0.1:1"}}
` + kubeadmJoin)
	withReporter(n, "webhook: 'http://127.0.0.1:1/'")
	n.Hook("*", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		w.Header().Set("Date", "Mon, 01 Jan 2001 00:00:00 GMT")
		next.ServeHTTP(w, r)
	})
	out := n.exits(1, "doctor")
	contains(t, out,
		"✗ secret join", "✗ proxy 127.0.0.1:1", "/none?REDACTED: HTTP 404", "    Check the spelling",
		"✗ kubeadm", "✗ API server", "✗ webhook http://127.0.0.1:1/", "✗ clock")
	omits(t, out, "CANARY")
	if _, err := os.Stat(n.root.Path("/var")); err == nil {
		t.Error("/var exists, want nothing written")
	}
	n.ran("")
	checkEqual(t, "reports", len(n.Controller.Reports()), 0)
	checkCount(t, "uploads", n.Requests("PUT /boot"), 0)
}

func TestDoctorLooksForDisksAndPrograms(t *testing.T) {
	n := newTrial(t, "host: {storage: [{devices: /dev/none, filesystem: xfs, mount: /data}]}\njoin: {command: [/no/such]}")
	contains(t, n.exits(1, "doctor"), "✗ disk /dev/none", "✗ mkfs.xfs", "✗ /no/such")
}

func TestTimeline(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{name: '<a>', script: s3://boot/a}], postinstall: [{run: exit 1}]}")
	n.Put("a", []byte("sleep 0.2"))
	n.exits(3, "timeline")
	n.exits(1, "run")
	contains(t, n.exits(0, "timeline"),
		"kernel", "config", "download for preinstall/1", "preinstall/1 <a>", "█", "✗")
	contains(t, n.exits(0, "timeline", "--svg"), "<svg ", "preinstall/1 &lt;a&gt;", "</svg>")
}

func untar(t *testing.T, archive []byte) (all string) {
	t.Helper()
	plain, err := gzip.NewReader(bytes.NewReader(archive))
	must(t, err)
	entries := tar.NewReader(plain)
	for {
		header, err := entries.Next()
		if err != nil {
			return all
		}
		content, _ := io.ReadAll(entries)
		all += header.Name + "\n" + string(content)
	}
}

func TestABundleHasTheEvidenceAndNoSecret(t *testing.T) {
	n := newTrial(t, `secrets: {unused: "file:/s"}
env: {DB_PASSWORD: CANARY-env, STAGE: prod}
host: {files: [{path: /key, content: CANARY-file}]}
actions: {preinstall: [{run: "echo evidence; exit 1", args: ["https://h/?t=CANARY-url"]}]}`)
	withReporter(n, "s3: s3://boot/status")
	n.write("/s", "CANARY-declared")
	standIn(n, "journalctl", "echo $1 saw CANARY-declared CANARY-env")
	n.exits(1, "run")
	n.exits(0, "collect", "-o", n.root.Path("/b.tar.gz"))
	collected := []byte(n.read("/b.tar.gz"))
	uploaded := n.Get("status/" + world.InstanceID + ".tar.gz")
	for _, archive := range [][]byte{collected, uploaded} {
		all := untar(t, archive)
		contains(t, all,
			"nodeboot/status.json", "nodeboot/events.jsonl", "steps/preinstall-1.log\nevidence",
			`"STAGE": "prod"`, "--unit=kubelet saw REDACTED")
		omits(t, all, "CANARY", world.WebhookSecret)
	}
}
