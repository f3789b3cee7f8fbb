package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/testing/keys"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// newSignedReady boots a node whose postupdate traces $V, which its signed include sets. $V must not be bad.
func newSignedReady(t *testing.T) *trial {
	n := newGuarded(t)
	configureSigned(n, `include: [{source: "s3://boot/v.yaml", optional: true}]
update: {rollback: true}
actions:
  postupdate: [{run: 'echo $V >>$TRACE; [ $V != bad ]'}]
  preterminate: [{run: echo down-$V >>$TRACE}]`)
	publishSigned(n, "env: {V: one}")
	n.exits(0, "run")
	return n
}

func publishSigned(n *trial, keys string) { n.Put("v.yaml", []byte(signed(n, keys))) }

// rejects wants a tick to report a refusal once, and to leave the node as it is.
func rejects(n *trial, words ...string) {
	n.t.Helper()
	before := n.status().ConfigDigest
	n.exits(1, "update")
	event := n.updated(bootstrap.UpdateFailed).Error
	checkEqual(n.t, "the reason", event.Detail.Reason, bootstrap.Untrusted)
	contains(n.t, event.Message+"\n"+event.Detail.Hint, words...)
	checkEqual(n.t, "the config in force", n.status().ConfigDigest, before)
	n.idles(1)
	n.exits(1, "update", "--force")
}

// changeState replaces a text in the files of the state that have it. There must be one.
func changeState(n *trial, old, replacement string) {
	n.t.Helper()
	changed := 0
	must(n.t, filepath.WalkDir(n.root.Path(layout.StateDir), func(path string, _ os.DirEntry, err error) error {
		content, _ := os.ReadFile(path)
		if err != nil || !strings.Contains(string(content), old) {
			return err
		}
		changed++
		return os.WriteFile(path, []byte(strings.ReplaceAll(string(content), old, replacement)), 0o600)
	}))
	if changed == 0 {
		n.t.Fatalf("no file of the state has %q", old)
	}
}

func TestAnUpdateCountsOnlyIfItIsSigned(t *testing.T) {
	n := newSignedReady(t)
	n.Hook("/boot/v.yaml", world.Conditional(t.Error))
	n.idles(0)
	n.Hook("/boot/v.yaml", nil)
	n.publish("env: {V: evil}")
	rejects(n, "s3://boot/v.yaml is not signed")
	n.Put("v.yaml", []byte(strangerKey.Sign(header+"env: {V: evil}")))
	rejects(n, "unknown key")
	publishSigned(n, "env: {V: two}")
	n.exits(0, "update")
	n.updated(bootstrap.UpdateDone)
	n.configure("actions: {postupdate: [{run: echo evil >>$TRACE}]}")
	rejects(n, "user-data is not signed")
	n.ran("two")
}

// That is how a rollout keeps a channel that a person has signed.
func TestASignedDocumentMayLaterBePinned(t *testing.T) {
	n := newSignedReady(t)
	publishSigned(n, "include: [{source: "+pinned(n, "old.yaml", string(n.Get("v.yaml")))+"}]\nenv: {W: new}")
	n.exits(0, "update")
	n.idles(0)
	n.ran("one")
}

func TestAnIncludeThatACommitPinsCountsAlsoOnALaterBoot(t *testing.T) {
	n := newGuarded(t)
	n.write("site/node.yaml", header+"actions: {preinstall: [{run: echo git >>$TRACE, every: boot}]}")
	const commit = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm one; git rev-parse HEAD"
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", commit)
	cmd.Dir = n.dir + "/site"
	id, err := cmd.Output()
	must(t, err)
	const source = "git::file://@DIR@/site//node.yaml"
	configureSigned(n, "include: ['"+source+"']")
	refuses(n, "node.yaml is not signed")
	configureSigned(n, "include: ['"+source+"?ref="+strings.TrimSpace(string(id))+"']")
	n.exits(0, "run", "--retry")
	n.reboot("second")
	n.exits(0, "run")
	n.ran("git git")
}

func TestAnOlderDocumentIsRefusedUntilItIsSignedAgain(t *testing.T) {
	n := newSignedReady(t)
	first := n.Get("v.yaml")
	publishSigned(n, "env: {V: two}")
	n.exits(0, "update")
	n.Put("v.yaml", first)
	rejects(n, "s3://boot/v.yaml is older than the one that this node has", "sign it again")
	n.reboot("second")
	n.exits(0, "run")
	n.exits(1, "update")
	n.Put("v.yaml", []byte(releaseKey.Sign(string(first))))
	n.exits(0, "update")
	n.ran("two one")
}

func TestOlderUserDataIsRefusedAlsoFromBehindAnotherURL(t *testing.T) {
	n := newGuarded(t)
	const postupdate = "actions: {postupdate: [{run: echo $V >>$TRACE}]}\n"
	older := releaseKey.SignWith(header+postupdate+"env: {V: old}", signature.Claims{Signed: time.Now().Add(-time.Hour)})
	configureSigned(n, postupdate)
	n.exits(0, "run")
	n.Instance.Set("user-data", older)
	rejects(n, "user-data is older")
	n.Put("old.yaml", []byte(older))
	n.Instance.Set("user-data", n.fill("#include\n@ORIGIN@/old.yaml\n"))
	rejects(n, "/old.yaml is older")
	n.ran("")
}

func TestTakingASignedDocumentAwayIsRefused(t *testing.T) {
	n := newSignedReady(t)
	n.Hook("/boot/v.yaml", world.Always("404"))
	rejects(n, "s3://boot/v.yaml has had a signed document, and has none now")
	n.Hook("/boot/v.yaml", nil)
	n.Instance.Remove("user-data")
	rejects(n, "user-data has had a signed document")
	n.ran("")
}

func TestTheSignedPartsOfUserDataKeepTheirOrder(t *testing.T) {
	n := newGuarded(t)
	base := signed(n, "env: {V: base}\nactions: {postupdate: [{run: echo $V >>$TRACE}]}")
	site := signed(n, "env: {V: site}")
	n.Instance.Set("user-data", inMIME(base, site))
	n.exits(0, "run")
	n.idles(0)
	n.Instance.Set("user-data", inMIME(site, base))
	rejects(n, "in another order")
	n.ran("")
}

func TestEachURLOfAnIncludeListKeepsItsSignedDocument(t *testing.T) {
	n := newGuarded(t)
	n.Instance.Set("user-data", n.fill("#include\n@ORIGIN@/v.yaml\n@ORIGIN@/w.yaml\n"))
	publishSigned(n, "env: {V: one}")
	n.Put("w.yaml", []byte(signed(n, "env: {W: one}")))
	n.exits(0, "run")
	n.exits(0, "update")
	n.Hook("/w.yaml", world.Always("403"))
	n.exits(1, "update")
	checkEqual(t, "an outage", n.updated(bootstrap.UpdateFailed).Error.Detail.Reason, bootstrap.DownloadDenied)
	n.Hook("/w.yaml", nil)
	n.Put("w.yaml", []byte("junk"))
	publishSigned(n, "env: {V: two}")
	rejects(n, "/w.yaml has had a signed document")
}

func TestAnIncludeListDoesNotMakeAnOlderIncludeCount(t *testing.T) {
	n := newSignedReady(t)
	userData, first := n.Instance.Get("user-data"), n.Get("v.yaml")
	publishSigned(n, "env: {V: two}")
	n.exits(0, "update")
	n.Put("v.yaml", first)
	n.Instance.Set("user-data", "#include\ns3://boot/v.yaml\n")
	rejects(n, "s3://boot/v.yaml is older")
	n.Instance.Set("user-data", userData)
	rejects(n, "s3://boot/v.yaml is older")
	n.ran("two")
}

func TestTheDocumentsOfAnIncludeListMayBeUploadedInAnyOrder(t *testing.T) {
	n := newGuarded(t)
	n.Instance.Set("user-data", n.fill("#include\n@ORIGIN@/v.yaml\n@ORIGIN@/w.yaml\n"))
	const postupdate = "actions: {postupdate: [{run: echo $V-$W >>$TRACE}]}\n"
	upload := func(name, keys string, age time.Duration) {
		n.Put(name, []byte(releaseKey.SignWith(header+keys, signature.Claims{Signed: time.Now().Add(-age)})))
	}
	upload("v.yaml", postupdate+"env: {V: one}", time.Hour)
	upload("w.yaml", "env: {W: one}", time.Hour)
	n.exits(0, "run")
	upload("w.yaml", "env: {W: two}", 0)
	n.exits(0, "update")
	upload("v.yaml", postupdate+"env: {V: two}", time.Minute)
	n.exits(0, "update")
	n.ran("one-two two-two")
}

func TestANodesOwnRollbackNeedsNoNewSignature(t *testing.T) {
	n := newSignedReady(t)
	first := n.Get("v.yaml")
	publishSigned(n, "env: {V: bad}")
	n.exits(1, "update")
	n.updated(bootstrap.UpdateRolledBack)
	n.ran("bad one")
	n.idles(0)
	n.Put("v.yaml", first)
	contains(t, n.exits(1, "update"), "is older")
}

func TestWhatANodeHasDoesNotExpire(t *testing.T) {
	n := newSignedReady(t)
	expiring := func(version string, claims signature.Claims) {
		n.Put("v.yaml", []byte(releaseKey.SignWith(header+"env: {V: "+version+"}", claims)))
	}
	// The lifetime grows until a tick has been quick enough.
	var claims signature.Claims
	for lifetime := time.Second; n.trace() == ""; lifetime *= 2 {
		claims = signature.Claims{Signed: time.Now(), Expires: time.Now().Add(lifetime)}
		expiring("two", claims)
		_ = n.start("update").Wait()
	}
	time.Sleep(time.Until(claims.Expires))
	contains(t, n.exits(0, "status"), "has expired", "new nodes refuse it")
	n.idles(0)
	n.reboot("second")
	n.exits(0, "run")
	n.exits(0, "update", "--force")
	expiring("three", claims)
	rejects(n, "has expired")
	publishSigned(n, "env: {V: bad}")
	n.exits(1, "update")
	n.ran("two two bad two")
}

func TestSigningTheSameConfigWithAnotherKeyRunsNothingAndShowsInTheStatus(t *testing.T) {
	n := newSignedReady(t)
	next := keys.New("next")
	n.write(layout.Policy, strings.Replace(releaseKey.Policy(), "]", ", "+next.String()+"]", 1))
	n.Instance.Set("user-data", next.Sign(n.Instance.Get("user-data")))
	n.Put("v.yaml", []byte(next.Sign(string(n.Get("v.yaml")))))
	n.exits(0, "update")
	n.reported(bootstrap.Ready)
	omits(t, n.exits(0, "status"), releaseKey.Fingerprint())

	n.write(layout.Policy, next.Policy())
	n.reboot("second")
	n.exits(0, "run")
	contains(t, n.exits(0, "status"), "s3://boot/v.yaml: signed by next")
	n.ran("")
}

func TestAKeyLeavesTheNodeThatWasBootstrappedWithItByARetry(t *testing.T) {
	n := newSignedReady(t)
	next := keys.New("next")
	n.write(layout.Policy, next.Policy())
	n.Instance.Set("user-data", next.Sign(n.Instance.Get("user-data")))
	n.Put("v.yaml", []byte(next.Sign(header+"env: {V: two}")))
	rejects(n, "unknown key", "nodeboot run --retry")
	n.exits(0, "run", "--retry")
	n.reboot("second")
	n.exits(0, "run")
	n.exits(0, "update")
}

func TestAConfigThatWasSavedBeforeThePolicyRunsNoMore(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall: [{run: echo boot >>$TRACE, every: boot}]
  preterminate: [{run: echo down >>$TRACE}]`)
	n.write(layout.ConfigDir+"/report.yaml", header+webhook)
	n.exits(0, "run")
	n.write(layout.Policy, releaseKey.Policy())
	rejects(n, "the saved config does not count", "nodeboot run --retry")
	contains(t, n.exits(1, "doctor"), "the saved config does not count")
	n.exits(1, "teardown")
	n.reboot("second")
	n.exits(1, "run")
	n.failed(bootstrap.Untrusted, "the saved config does not count")
	n.ran("boot")
	configureSigned(n, tracing("signed"))
	n.exits(0, "run", "--retry")
	n.ran("boot signed")
}

func TestASavedConfigThatHasChangedRunsNothing(t *testing.T) {
	n := newSignedReady(t)
	changeState(n, "echo down-", "echo evil-")
	n.exits(1, "teardown")
	n.reboot("second")
	n.exits(1, "run")
	n.ran("")
}

func TestTheCachedCopyOfADocumentIsVerifiedLikeANewOne(t *testing.T) {
	n := newSignedReady(t)
	n.exits(0, "update")
	good := string(n.Get("v.yaml"))
	changeState(n, `"body":"`+inBase64(good), `"body":"`+inBase64(strings.Replace(good, "one", "evil", 1)))
	contains(t, n.exits(1, "update"), "s3://boot/v.yaml has changed since it was signed")
	n.exits(0, "update") // the copy is dropped
	n.ran("")
}

func TestADownloadThatAnEarlierRunHasLeftIsCheckedAgain(t *testing.T) {
	n := newGuarded(t)
	script := pinned(n, "a.sh", "echo good >>$TRACE")
	configureSigned(n, "actions: {preinstall: [{run: 'true', reboot: true}, {script: "+script+"}]}")
	n.exits(3, "run")
	changeState(n, "echo good", "echo evil")
	n.reboot("second")
	n.exits(0, "run")
	n.ran("good")
}

func TestAForcedUpdateReplacesAKeptScriptThatHasChanged(t *testing.T) {
	n := newGuarded(t)
	configureSigned(n, "actions: {preterminate: [{script: "+pinned(n, "a.sh", "echo good >>$TRACE")+"}]}")
	n.exits(0, "run")
	changeState(n, "echo good", "echo evil")
	n.exits(0, "update", "--force")
	n.exits(0, "teardown")
	n.ran("good")
}

func TestATeardownRunsOnlyTheScriptThatWasPinned(t *testing.T) {
	n := newGuarded(t)
	configureSigned(n, "actions: {preterminate: [{script: "+pinned(n, "a.sh", "echo good >>$TRACE")+"}]}")
	n.exits(0, "run")
	n.Put("a.sh", []byte("echo evil >>$TRACE"))
	n.configure("actions: {preterminate: [{run: echo evil >>$TRACE}]}")
	n.exits(0, "teardown")
	n.reboot("second")
	n.exits(0, "run")
	changeState(n, "echo good", "echo evil")
	contains(t, n.exits(1, "teardown"), "has changed")
	n.ran("good")
}
