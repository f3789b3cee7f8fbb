package main

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// putTar stores an archive as plainTar makes it, and returns an entry of host.files that unpacks it.
func putTar(n *trial, name, path string, members ...string) string {
	n.Put(name, plainTar(n.t, members...))
	return fmt.Sprintf("{path: %s, source: 's3://boot/%s', unpack: true}", path, name)
}

// srv describes all that is beneath /srv, on one line.
func srv(n *trial) string {
	var found []string
	top := n.root.Path("/srv")
	must(n.t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == top {
			return err
		}
		name := path[len(top)+1:]
		info, _ := entry.Info()
		content, _ := os.ReadFile(path)
		target, _ := os.Readlink(path)
		switch {
		case entry.IsDir():
			found = append(found, fmt.Sprintf("%s/%o", name, info.Mode().Perm()))
		case target != "":
			found = append(found, name+">"+target)
		default:
			found = append(found, name+"="+string(content))
		}
		return nil
	}))
	return strings.Join(found, " ")
}

func hostFiles(entries ...string) string {
	return "host: {files: [" + strings.Join(entries, ", ") + "]}\n"
}

// newProtected has rollback on. Its check fails if $V is bad, and its postupdate traces $V.
func newProtected(t *testing.T) *trial {
	n := newTrial(t, `include: [s3://boot/v.yaml]
update: {rollback: true}
actions: {postupdate: [{run: echo $V >>$TRACE}]}
ready: {timeout: 5s, checks: [{run: '[ $V != bad ] && ! test -e $DIR/broken'}]}`)
	n.write("/srv/image", "image")
	return n
}

func TestARollbackPutsEveryKindOfFileBackWithoutADownload(t *testing.T) {
	n := newProtected(t)
	n.Put("fetched", []byte("one"))
	n.publish("env: {V: good}\n" + hostFiles(
		"{path: /srv/fetched, source: 's3://boot/fetched'}",
		"{path: /srv/link, link: fetched}",
		"{path: /srv/dir, directory: true}",
		"{path: /srv/dropped, content: one}",
		putTar(n, "one.tar", "/srv/tree", "a", "one", "old/caf\xe9", "one")))
	n.exits(0, "run")
	before := srv(n)
	inForce := n.status().ConfigDigest

	n.publish("env: {V: bad}\nupdate: {prune: true}\n" + hostFiles(
		"{path: /srv/fetched, content: two}",
		"{path: /srv/link, link: image}",
		"{path: /srv/dir, directory: true, mode: '0700'}",
		"{path: /srv/image, content: two}",
		"{path: /srv/new/deep/file, content: two}",
		putTar(n, "two.tar", "/srv/tree", "a", "two", "new/b", "two")))
	n.Hook("/boot/fetched", world.Always("403"))
	n.Hook("/boot/one.tar", world.Always("403"))
	contains(t, n.exits(1, "update"), "removed /srv/dropped", "restored /srv/dropped", "is rolled back")
	checkEqual(t, "the files", srv(n), before)
	n.ran("bad good")
	checkEqual(t, "why", n.updated(bootstrap.UpdateRolledBack).Error.Detail.Reason, bootstrap.CheckFailed)
	checkEqual(t, "the config in force", n.status().ConfigDigest, inForce)
	n.idles(0)

	n.reboot("second")
	n.exits(0, "run")
	n.idles(0)
	checkEqual(t, "the files after a reboot", srv(n), before)
}

func TestARollbackKeepsANewFileThatSomebodyHasChanged(t *testing.T) {
	n := newProtected(t)
	n.publish("env: {V: good}")
	n.exits(0, "run")
	n.publish("env: {V: bad}\nactions: {postupdate: [{run: printf mine >$NODEBOOT_ROOT/srv/new/file}]}\n" +
		hostFiles("{path: /srv/new/file, content: two}"))
	contains(t, n.exits(1, "update"), "/srv/new/file stays as it is: it has changed")
	checkEqual(t, "the files", srv(n), "image=image new/755 new/file=mine")
}

func TestARollbackRestoresKernelParameters(t *testing.T) {
	n := newProtected(t)
	n.write("/proc/sys/vm/swappiness", "60\n")
	n.publish("env: {V: good}")
	n.exits(0, "run")
	n.publish("env: {V: bad}\nhost: {sysctl: {vm.swappiness: 1}}")
	n.exits(1, "update")
	n.updated(bootstrap.UpdateRolledBack)
	checkEqual(t, "the parameter", n.read("/proc/sys/vm/swappiness"), "60\n")
}

func TestARollbackThatDoesNotHealTheNodeSaysSoAndIsTriedAgain(t *testing.T) {
	n := newProtected(t)
	n.publish("env: {V: good}")
	n.exits(0, "run")
	n.publish("env: {V: next}")
	broken := n.write("broken", "")
	n.exits(1, "update")
	checkEqual(t, "why", n.updated(bootstrap.UpdateFailed).RollbackError.Detail.Reason, bootstrap.CheckFailed)
	contains(t, n.exits(0, "status"), "The rollback has failed too")
	must(t, os.Remove(broken))
	n.exits(1, "update")
	n.updated(bootstrap.UpdateRolledBack)
	n.ran("next good good")
}

func TestALaterBootPutsBackTheFilesOfAnUpdateThatWasCutOff(t *testing.T) {
	n := newProtected(t)
	n.publish("env: {V: good}\n" + hostFiles("{path: /srv/conf, content: one}"))
	n.exits(0, "run")
	n.publish("env: {V: next}\nactions: {postupdate: [{run: 'test -e $DIR/go || kill -9 $NODEBOOT_PID'}]}\n" +
		hostFiles("{path: /srv/conf, content: two}"))
	n.exits(-1, "update")
	n.reboot("second")
	n.exits(0, "run")
	checkEqual(t, "the files", srv(n), "conf=one image=image")

	n.write("go", "")
	n.exits(0, "update")
	checkEqual(t, "the files after the next attempt", srv(n), "conf=two image=image")
}

func TestAnUpdateThatCutsANodeOffFromItsConfigIsRolledBack(t *testing.T) {
	n := newProtected(t)
	n.publish("env: {V: good}")
	n.exits(0, "run")
	n.publish("env: {V: next}\nactions: {postupdate: [{run: kill -9 $NODEBOOT_PID}]}\n" +
		hostFiles("{path: /srv/firewall, content: drop}"))
	n.exits(-1, "update")
	n.Hook("/boot/v.yaml", world.Always("403"))
	n.exits(1, "update")
	n.updated(bootstrap.UpdateRolledBack)
	checkEqual(t, "the files", srv(n), "image=image")
}

func TestNoBackupOutlivesAnUpdate(t *testing.T) {
	n := newProtected(t)
	n.write("/secret", "CANARY")
	const secret = "env: {V: good}\nsecrets: {s: 'file:/secret'}\n"
	n.publish(secret + hostFiles("{path: /srv/key, content: $(secret.s)}"))
	n.exits(0, "run")
	omits(t, n.everything(layout.StateDir), fmt.Sprintf("%x", sha256.Sum256([]byte("CANARY"))))
	n.write("/srv/large", "CANARY of the image")
	n.publish(secret + hostFiles("{path: /srv/key, content: none}", putTar(n, "a.tar", "/srv", "large", "member")))
	n.exits(0, "update")
	omits(t, n.everything(layout.StateDir, layout.Backups, layout.BackupsInMemory), "CANARY")
}

func TestAReturnToAnEarlierConfigSkipsTheSpread(t *testing.T) {
	n := newReady(t)
	const slow = "env: {V: slow}\nupdate: {spread: 1000h}"
	n.publish(slow)
	n.exits(0, "update", "--force")
	n.publish("env: {V: two}")
	n.exits(0, "update")
	n.publish(slow)
	n.exits(0, "update")
	n.ran("slow two slow")
}

func TestARetryDoesNotBringBackAConfigThatWasRolledBack(t *testing.T) {
	n := newProtected(t)
	n.publish("env: {V: good}\n" + hostFiles("{path: /srv/conf, content: one}"))
	n.exits(0, "run")
	n.publish("env: {V: next}\nactions: {postupdate: [{run: echo it broke; exit 1}]}\n" +
		hostFiles("{path: /srv/conf, content: two}"))
	n.exits(1, "update")
	contains(t, n.updated(bootstrap.UpdateRolledBack).Error.Detail.Hint, layout.FailedUpdateLog)
	checkEqual(t, "the failed step's log", n.read(layout.FailedUpdateLog), "it broke\n")
	n.exits(0, "collect", "-o", n.root.Path("/b.tar.gz"))
	contains(t, untar(t, []byte(n.read("/b.tar.gz"))), "failed-update.log\nit broke")

	n.exits(0, "teardown")
	contains(t, n.exits(0, "run", "--retry"), "goes by the one in force")
	n.updated(bootstrap.UpdateRolledBack)
	checkEqual(t, "the file", n.read("/srv/conf"), "one")

	n.publish("env: {V: good}\n" + hostFiles("{path: /srv/conf, content: three}"))
	n.exits(0, "run", "--retry")
	checkEqual(t, "the file of another config", n.read("/srv/conf"), "three")
}

// newRolledBack returns a node whose present config is rolled back, and whose one script has warned.
func newRolledBack(t *testing.T) *trial {
	n := newProtected(t)
	n.Put("optional.sh", []byte("exit 1"))
	const common = "env: {V: good}\nactions:\n  preinstall: [{script: s3://boot/optional.sh, onFailure: warn}]\n"
	n.publish(common + hostFiles("{path: /srv/conf, content: good}"))
	n.exits(0, "run")
	n.publish(common + "  postupdate: [{run: grep -q good $NODEBOOT_ROOT/srv/conf}]\n" +
		hostFiles("{path: /srv/conf, content: bad}"))
	n.exits(1, "update")
	n.updated(bootstrap.UpdateRolledBack)
	return n
}

func TestARetryByTheConfigInForceRunsWarnedStepsAgain(t *testing.T) {
	n := newRolledBack(t)
	n.Put("optional.sh", []byte(`echo fixed >"$NODEBOOT_ROOT/fixed"`))
	preview := n.exits(0, "run", "--retry", "--dry-run")
	contains(t, preview, "goes by the one in force", "(done) write it", "optional.sh  run s3://boot/optional.sh")

	n.exits(0, "run", "--retry")
	contains(t, n.read("/fixed"), "fixed")
	omits(t, n.exits(0, "status"), "warned")
	n.updated(bootstrap.UpdateRolledBack)
}

func TestAnOutageDoesNotLetARetryTakeAConfigThatWasRolledBack(t *testing.T) {
	n := newRolledBack(t)
	// The outage ends only once it has refused a request later than a tick would make its last.
	began := sync.OnceValue(time.Now)
	var isOver atomic.Bool
	n.Hook("/boot/v.yaml", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if isOver.Load() {
			next.ServeHTTP(w, r)
			return
		}
		isOver.Store(time.Since(began()) > 6*time.Second)
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	n.exits(0, "run", "--retry")
	contains(t, n.read("/srv/conf"), "good")
	n.updated(bootstrap.UpdateRolledBack)
}
