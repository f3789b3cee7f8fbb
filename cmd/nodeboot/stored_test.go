package main

import (
	"os"
	"slices"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// Each directory testdata/state-N* is what a release of that format stored. None may ever be rewritten.

func TestStateOfFormat1OpensWhole(t *testing.T) {
	n := newTrial(t, "")
	must(t, os.CopyFS(string(n.root), os.DirFS("testdata/state-1")))
	contains(t, n.exits(0, "status"), "ready", "preinstall/2")
	contains(t, n.exits(0, "timeline"), "download for preinstall/1")
	n.exits(0, "run")
	contains(t, string(n.Get("status/"+world.InstanceID+".json")), `"boot-id":"first"`)
	n.reboot("second")
	n.exits(0, "run")
	n.Put("a", []byte("echo $1 >>$TRACE"))
	n.configure("actions: {preinstall: [{script: s3://boot/a, args: [once]}]}")
	n.exits(0, "run", "--retry")
	n.ran("always")
}

// storedUserData is the user data of the nodes in state-N-updated and state-N-failed-update.
// They booted with V=one, and then had one update of their include.
const storedUserData = `apiVersion: nodeboot/v1
include: [s3://boot/v.yaml]
report: [{s3: s3://boot/status}]
secrets: {db: "file:/db"}
actions:
  preinstall:
    - run: echo once >>$TRACE
    - {script: s3://boot/a, every: boot}
  postupdate:
    - run: echo postupdate-$V >>$TRACE; [ $V != bad ]
`

func storedInclude(keys, dbContent string) string {
	return keys + "\nhost: {files: [{path: /etc/motd, source: s3://boot/motd}, " +
		"{path: /etc/db.conf, content: " + dbContent + "}]}"
}

func newStored(t *testing.T, dir string) *trial {
	n := newTrial(t, "")
	n.Instance.Set("user-data", storedUserData)
	must(t, os.CopyFS(string(n.root), os.DirFS("testdata/"+dir)))
	return n
}

func TestAStoredUpdateStaysInForce(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{"state-1-updated", "state-2-updated"} {
		t.Run(dir, func(t *testing.T) {
			n := newStored(t, dir)
			stored := n.status()
			n.publish(storedInclude("env: {V: two}\nnode: {pool: $(tag.stage)}", "'password=$(secret.db)'"))
			n.exits(0, "update")
			n.reboot("second")
			contains(t, n.exits(0, "run"), "password=REDACTED")
			n.ran("boot-two")
			status := n.status()
			checkEqual(t, "the digest", status.ConfigDigest, stored.ConfigDigest)
			if status.Sequence <= stored.Sequence || !slices.Equal(status.Update.NotApplied, []string{"node.pool"}) {
				t.Errorf("got sequence %d and %+v after sequence %d", status.Sequence, status.Update, stored.Sequence)
			}
			// The object of /etc/motd is gone, so this fails if that file is fetched again.
			n.publish(storedInclude("env: {V: three}", "other"))
			n.exits(0, "update")
			n.Put("a", nil)
			n.exits(0, "run", "--retry")
			n.ran("boot-two postupdate-three")
			checkEqual(t, "the changed file", n.read("/etc/db.conf"), "other")
			contains(t, n.read(layout.Journal), `{"format":2,`)
			omits(t, n.everything(layout.LogDir, layout.StateDir), "CANARY")
		})
	}
}

func TestAStoredFailedUpdateIsReportedAndRepaired(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{"state-1-failed-update", "state-2-failed-update"} {
		t.Run(dir, func(t *testing.T) {
			n := newStored(t, dir)
			n.exits(0, "run")
			contains(t, string(n.Get("status/"+world.InstanceID+".json")), "postupdate script 1")
			checkEqual(t, "outbox.json", n.read(layout.Outbox), "")
			n.reboot("second")
			n.exits(0, "run")
			n.ran("boot-one")

			n.Put("motd", []byte("from S3"))
			n.publish(storedInclude("env: {V: one}", "none"))
			n.exits(0, "update")
			n.ran("boot-one postupdate-one")
			checkEqual(t, "the file that the failed update had written", n.read("/etc/motd"), "from S3")
			checkEqual(t, "the update", n.status().Update.State, bootstrap.UpdateDone)
		})
	}
}
