package main

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// mode returns what ls would show for a path under the root.
func (n *trial) mode(path string) string {
	info, err := os.Lstat(n.root.Path(path))
	if err != nil {
		return "missing"
	}
	return info.Mode().String()
}

// plainTar takes names and contents in turn.
func plainTar(t *testing.T, files ...string) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for file := range slices.Chunk(files, 2) {
		must(t, w.WriteHeader(&tar.Header{Name: file[0], Mode: 0o644, Size: int64(len(file[1]))}))
		_, err := io.WriteString(w, file[1])
		must(t, err)
	}
	must(t, w.Close())
	return archive.Bytes()
}

func TestEachFormOfAFileUnderAStrictUmask(t *testing.T) {
	long := "/long/" + strings.Repeat("n", 255)
	n := newTrial(t, `secrets: {token: "file:/token"}
host:
  files:
    - {path: /a/b/hi, content: "aG\nk=", encoding: base64}
    - {path: `+long+`, content: long}
    - {path: /opt/tools, source: "@ORIGIN@/t.tar", unpack: true, strip: 1,
       headers: {Authorization: "Bearer $(secret.token)"}}
    - {path: /usr/bin/tool, link: ../../opt/tools/bin/tool}
    - {path: /data/private, directory: true, mode: "0750"}
    - {path: /data/public, directory: true}`)
	n.write("/token", "t0ken\n")
	n.Put("t.tar", plainTar(t, "tools-1.0/bin/tool", "tool"))
	n.Hook("/t.tar", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		checkEqual(t, "the header", r.Header.Get("Authorization"), "Bearer t0ken")
		next.ServeHTTP(w, r)
	})
	cmd := exec.CommandContext(t.Context(), "sh", "-c", "umask 077; nodeboot run")
	cmd.Env = n.env
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	checkEqual(t, "the contents", n.read("/a/b/hi")+n.read(long)+n.read("/usr/bin/tool"), "hilongtool")
	dirs := []string{"/a", "/a/b", "/opt", "/opt/tools", "/opt/tools/bin", "/usr/bin", "/data/public", "/var/lib"}
	for _, dir := range dirs {
		checkEqual(t, dir, n.mode(dir), "drwxr-xr-x")
	}
	checkEqual(t, "the directory with a mode", n.mode("/data/private"), "drwxr-x---")
}

func TestNewDirectoriesGetTheOwner(t *testing.T) {
	n := newTrial(t, `host:
  files:
    - {path: /home/app/.ssh/config, content: a, owner: "4242:4343"}
    - {path: /srv/app/current, source: s3://boot/t.tar, unpack: true, owner: "4242:4343"}
    - {path: /there, directory: true, owner: "4242:4343"}`)
	openToOthers(n)
	n.write("/home/other", "")
	n.write("/there/file", "")
	n.Put("t.tar", plainTar(t, "d/a", "a"))
	n.exits(0, "run")
	app := atomicfile.Owner{UID: 4242, GID: 4343}
	for want, paths := range map[atomicfile.Owner][]string{
		app: {"/home/app", "/home/app/.ssh", "/srv/app", "/srv/app/current", "/srv/app/current/d", "/there"},
		{}:  {"/home", "/there/file"},
	} {
		for _, path := range paths {
			info, err := os.Stat(n.root.Path(path))
			must(t, err)
			checkEqual(t, path, atomicfile.OwnerOf(info), want)
		}
	}
}

func TestALargeArchiveIsStreamedAndNothingOfAWrongOneAppears(t *testing.T) {
	content := make([]byte, 17<<20)
	_, _ = rand.Read(content)
	archive := plainTar(t, "first", "new", "large", string(content))
	entry := "host: {files: [{path: /data, source: s3://boot/t.tar, unpack: true, sha256: 'sha256:%x'}]}"
	n := newTrial(t, fmt.Sprintf(entry, sha256.Sum256(nil)))
	n.Put("t.tar", archive)
	n.write("/data/first", "old")
	n.Hook("/boot/t.tar", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if downloads, _ := os.ReadDir(n.root.Path(layout.Downloads)); r.Header.Get("Range") != "" && len(downloads) > 0 {
			t.Errorf("the archive is being downloaded to %v", downloads)
		}
		next.ServeHTTP(w, r)
	})
	n.exits(1, "run")
	checkEqual(t, "the stage", n.failed(bootstrap.ChecksumMismatch).Detail.Stage, "downloading")
	if left, _ := os.ReadDir(n.root.Path("/data")); len(left) != 1 || n.read("/data/first") != "old" {
		t.Errorf("got %v, want only the old file", left)
	}
	n.configure(fmt.Sprintf(entry, sha256.Sum256(archive)))
	n.exits(0, "run", "--retry")
	if n.read("/data/first") != "new" || n.read("/data/large") != string(content) {
		t.Error("the files differ from the archive's")
	}
}

func TestALateFileFollowsTheOutputsThatItUses(t *testing.T) {
	config := func(pods string) string {
		return `host:
  files:
    - {path: /late, content: early}
    - {path: /late, content: "pods=$(steps.size.pods)", phase: services}
    - {path: /boot-id, content: $(steps.boot.id), phase: services}
actions:
  preinstall:
    - {name: size, run: 'test ! -e $NODEBOOT_ROOT/late -o -e $DIR/again && echo pods=` + pods + ` >$NODEBOOT_OUTPUT'}
    - {name: boot, every: boot, run: 'echo id=$(cat $NODEBOOT_ROOT/proc/sys/kernel/random/boot_id) >$NODEBOOT_OUTPUT'}`
	}
	n := newTrial(t, config("58"))
	n.reboot("one")
	n.exits(0, "run")
	checkEqual(t, "the files", n.read("/late")+" "+n.read("/boot-id"), "pods=58 one")
	n.reboot("two")
	n.exits(0, "run")
	checkEqual(t, "after a reboot", n.read("/late")+" "+n.read("/boot-id"), "pods=58 two")
	n.write("again", "")
	n.configure(config("110"))
	n.exits(0, "run", "--retry")
	checkEqual(t, "after a retry", n.read("/late"), "pods=110")
	n.configure(config("58"))
	n.exits(0, "run", "--retry")
	checkEqual(t, "after a rollback", n.read("/late"), "pods=58")
	n.configure(strings.NewReplacer("name: size", "name: new", "size.pods", "new.pods:-1").Replace(config("58")))
	contains(t, n.exits(1, "update"), "new is a new script")
	checkEqual(t, "after an update that names another script", n.read("/late"), "pods=58")
}

// Under a root there is no systemd, so the step only says what it would do. e2e has the restart itself.
func TestAUnitIsRestartedOnceAndOnlyForAChange(t *testing.T) {
	const restarted = "so a.service is not restarted"
	n := newTrial(t, "include: [s3://boot/v.yaml]")
	publish := func(content, more string) {
		n.publish("host: {files: [{path: /a, content: " + content + ", restart: a}, " +
			"{path: /b, content: " + content + ", restart: [a.service]}" + more + "]}")
	}
	restarts := func(exit int, args ...string) int { return strings.Count(n.exits(exit, args...), restarted) }
	publish("one", "")
	checkEqual(t, "restarts for new files", restarts(0, "run"), 1)
	checkEqual(t, "restarts for the same files", restarts(0, "update", "--force"), 0)
	publish("two", ", {path: /c, content: c, owner: nonesuch}")
	checkEqual(t, "restarts in an update that fails first", restarts(1, "update"), 0)
	publish("two", "")
	checkEqual(t, "restarts in the next update", restarts(0, "update"), 1)
	n.reboot("second")
	checkEqual(t, "restarts on a later boot", restarts(0, "run"), 0)
}

func TestALinkDoesNotLeadATrialOutOfItsRoot(t *testing.T) {
	n := newTrial(t, `host:
  files:
    - {path: "@DIR@", directory: true}
    - {path: /current, link: "@DIR@"}
    - {path: /current/app.conf, content: a}`)
	n.exits(0, "run")
	checkEqual(t, "the file under the root", n.read(n.dir+"/app.conf"), "a")
}

func TestAKillInMidUnpackLeavesNothingInPlace(t *testing.T) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	must(t, w.WriteHeader(&tar.Header{Name: "private/", Mode: 0o700}))
	must(t, w.Flush())
	archive.Write(plainTar(t, "private/a", strings.Repeat("a", 1<<20)))
	n := newTrial(t, `host: {files: [{path: /opt/t, source: "@ORIGIN@/t.tar", unpack: true}]}`)
	var stalls atomic.Bool
	stalls.Store(true)
	n.Hook("/t.tar", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = w.Write(archive.Bytes()[:1<<19]) // without a length, so that it is streamed
		if stalls.Load() {
			<-r.Context().Done()
			return
		}
		_, _ = w.Write(archive.Bytes()[1<<19:])
	})
	find := func(pattern string) []string {
		found, _ := filepath.Glob(n.root.Path(pattern))
		return found
	}
	run := n.start("run")
	n.eventually("the stage", func() bool { return len(find("/.nodeboot-*/stage/opt/t/private/a")) > 0 })
	must(t, run.Process.Kill())
	n.wait(run, -1)
	checkEqual(t, "the target after the kill", n.mode("/opt/t"), "missing")
	stalls.Store(false)
	n.exits(0, "run")
	checkEqual(t, "the directory", n.mode("/opt/t/private"), "drwx------")
	checkCount(t, "stages", find("/.nodeboot-*"), 0)
}
