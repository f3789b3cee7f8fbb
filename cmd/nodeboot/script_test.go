package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"os"
	"os/user"
	"path/filepath"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// These tests run scripts as people write them.

func TestAFailureWithoutStderrHasTheEndOfStdout(t *testing.T) {
	n := newTrial(t, `secrets: {s: "file:/s"}
actions: {preinstall: [{run: 'exec > >(tee $DIR/log) 2>&1; echo no space for $S >&2; exit 3', env: {S: $(secret.s)}}]}`)
	n.write("/s", "CANARY")
	n.exits(1, "run")
	cause := n.failed(bootstrap.ScriptFailed).Detail.Error
	checkEqual(t, "the cause", cause, bootstrap.Cause{ExitCode: 3, Stdout: "no space for REDACTED\n"})
	contains(t, n.read(layout.ErrorFile), `"stdout":"no space`)
	contains(t, n.exits(1, "status"), "│ no space for")
}

func TestAScriptKnowsItsNameItsUserAndItsFirstLine(t *testing.T) {
	n := newTrial(t, `env: {A: top, B: top}
actions:
  preinstall:
    - script: "@ORIGIN@/Miniconda%203.sh?v=1"
    - script: "@DIR@/local.sh"
    - run: 'set -u; test "$USER" = "$(id -un)" -a "$LOGNAME" = "$USER"; echo $? ${A-unset} $B >>$TRACE'
      env: {A: null}
    - script: s3://boot/indented`)
	n.Put("Miniconda 3.sh", []byte(`echo "${0##*/}" >>$TRACE`))
	n.write("local.sh", "#!/bin/sh\r\necho ${0##*/} >>$TRACE")
	n.Put("indented", []byte("\n    #!/bin/bash -e\n    cat >>$TRACE <<EOF\n    here\n    EOF\n    false\n    true\n"))
	n.exits(1, "run")
	n.ran("Miniconda 3.sh local.sh 0 unset top here")
	n.failed(bootstrap.ScriptFailed, "(indented) exited with code 1")
}

func TestAScheduledRebootIsAsRebootTrue(t *testing.T) {
	const schedule = `cd $NODEBOOT_ROOT/run/systemd/shutdown; printf "USEC=1\\nMODE=reboot\\n" >scheduled`
	n := newTrial(t, `actions: {preinstall: [{run: '`+schedule+`; echo asked >>$TRACE'}, {run: echo next >>$TRACE}]}`)
	n.write("/run/systemd/shutdown/scheduled", "USEC=1\nMODE=poweroff\n")
	standIn(n, "shutdown", "echo shutdown $1 >>$TRACE")
	n.exits(3, "run")
	n.reported(bootstrap.Rebooting)
	n.exits(0, "run") // the note is still there, and is not the second script's
	n.ran("asked shutdown -c next")
}

func TestWhatIsNoScriptDoesNotRun(t *testing.T) {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	fmt.Fprint(w, "#!/bin/sh\necho ran >>$TRACE\n")
	must(t, w.Close())
	for want, reply := range map[string]struct{ body, encoding string }{
		"a web page":             {body: "\n<!DOCTYPE html>\n<p>Sign in\necho ran >>$TRACE"},
		"an XML document":        {body: `<?xml version="1.0"?><ListBucketResult/>`},
		"a pointer of Git LFS":   {body: "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"},
		"gzip data":              {body: compressed.String()},
		"Content-Encoding: gzip": {body: compressed.String(), encoding: "gzip"},
	} {
		t.Run(want, func(t *testing.T) {
			n := newTrial(t, `actions: {preinstall: [{run: echo first >>$TRACE}, {script: "@ORIGIN@/a.sh"}]}`)
			n.Hook("/a.sh", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
				w.Header().Set("Content-Encoding", reply.encoding)
				fmt.Fprint(w, reply.body)
			})
			n.exits(1, "run")
			n.ran("")
			checkEqual(t, "the stage", n.failed(bootstrap.DownloadFailed, want).Detail.Stage, "downloading")
		})
	}
}

// openToOthers lets other users into the trial's directory, or skips the test.
func openToOthers(n *trial) {
	if os.Geteuid() != 0 {
		n.t.Skip("only root can become another user")
	}
	must(n.t, os.Chmod(filepath.Dir(n.dir), 0o755))
	must(n.t, os.Chmod(n.write("trace", ""), 0o666))
}

func TestAScriptRunsAsItsUserAndInItsDirectory(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - {name: a, run: 'echo $(id -un) $USER $LOGNAME $HOME $PWD >>$TRACE; echo k=v >$NODEBOOT_OUTPUT',
       user: daemon, cwd: /usr}
    - {run: 'echo $(id -u) $(id -G) $1 >>$TRACE', user: "4242:4343", args: [$(steps.a.k)]}
    - {run: "true", user: nonesuch}`)
	openToOthers(n)
	daemon, err := user.Lookup("daemon")
	must(t, err)
	n.exits(1, "run")
	n.ran("daemon daemon daemon " + daemon.HomeDir + " /usr 4242 4343 v")
	n.failed(bootstrap.ScriptFailed, `could not start: there is no user "nonesuch"`)
}

func TestAMissingCwdIsNamed(t *testing.T) {
	n := newTrial(t, `actions: {preinstall: [{run: "#!/bin/sh", cwd: /no/such}]}`)
	n.exits(1, "run")
	n.failed(bootstrap.ScriptFailed, "its cwd /no/such is not a directory")
}

func TestOthersCanEnterTheWorkDirectoryAndFindNothing(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - run: |
        as() { setpriv --reuid 4242 --regid 4242 --clear-groups "$@" >/dev/null 2>&1; echo $? >>$TRACE; }
        as sh -c 'cd "$(pwd -P)"'; as find /etc/passwd
        as test -r .; as test -r ..; as test -r "$0"; as test -r $NODEBOOT_OUTPUT
        as cat "${0%/*}/left"; as cat $NODEBOOT_ROOT/var/lib/nodeboot-work/left
        cat left $NODEBOOT_ROOT/var/lib/nodeboot/work/left >>$TRACE`)
	openToOthers(n)
	n.write("/var/lib/nodeboot/work/left", "kept\n") // where the first release ran its scripts
	n.exits(0, "run")
	n.ran("0 0 1 1 1 1 1 1 kept kept")
}

func TestWhatAScriptLeavesBesideItselfStays(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - run: echo inline >"${0%/*}/lib"
    - script: s3://boot/install.sh
    - run: cat lib "${0%/*}/lib" >>$TRACE
    - script: s3://boot/use.sh`)
	n.Put("install.sh", []byte("echo exit 1 >install.sh\n"+`echo unpacked >"${0%/*}/tool"`))
	n.Put("use.sh", []byte(`cat "${0%/*}/tool" >>$TRACE`))
	n.exits(0, "run")
	n.ran("inline inline unpacked")
}

func TestAFieldOfAJSONSecretStaysHiddenUnderSetX(t *testing.T) {
	n := newTrial(t, `secrets: {db: "file:/db", pw: "file:/db#password"}
host: {files: [{path: /pw, content: $(secret.pw)}]}
actions:
  preinstall:
    - run: set -x; token=$(echo "$DB" | cut -d'"' -f4); test -n "$PW" && false "$token"
      env: {DB: $(secret.db), PW: $(secret.pw)}`)
	n.write("/db", `{"other": "CANARY-one", "password": "it's CANARY\ttwo"}`)
	n.exits(1, "run")
	n.failed(bootstrap.ScriptFailed, "+ false REDACTED")
	checkEqual(t, "the field", n.read("/pw"), "it's CANARY\ttwo")
	omits(t, n.everything(layout.LogDir, layout.StateDir), "CANARY")
}

func TestASecretThatIsAWholeFileIsWrittenAsStored(t *testing.T) {
	n := newTrial(t, `secrets: {key: "file:/key", binary: "file:/binary"}
host:
  files:
    - {path: /whole, content: $(secret.key)}
    - {path: /part, content: "<$(secret.key)>"}
    - {path: /munge.key, content: $(secret.binary)}`)
	n.write("/key", "-----BEGIN-----\nabc\n-----END-----\n")
	n.write("/binary", "\x00\xff\r\n")
	n.exits(0, "run")
	checkEqual(t, "the key", n.read("/whole"), n.read("/key"))
	checkEqual(t, "the key in a text", n.read("/part"), "<-----BEGIN-----\nabc\n-----END----->")
	checkEqual(t, "the binary key", n.read("/munge.key"), "\x00\xff\r\n")
}

func TestAWarnedScriptsRebootIsHeededAndOneForTheNightIsNot(t *testing.T) {
	const schedule = `printf "USEC=$1\\nMODE=reboot\\n" >$NODEBOOT_ROOT/run/systemd/shutdown/scheduled; exit $2`
	n := newTrial(t, fmt.Sprintf(`actions:
  preinstall:
    - {run: '%[1]s', args: [%[2]d, 0]}
    - {run: '%[1]s', args: [1, 7], onFailure: warn}
    - {run: echo next >>$TRACE}`, schedule, time.Now().Add(9*time.Hour).UnixMicro()))
	n.write("/run/systemd/shutdown/scheduled", "")
	contains(t, n.exits(3, "run"), "which this step cannot wait for")
	checkEqual(t, "the states", states(n.status()), "inline=done inline=warned inline=pending")
	n.exits(0, "run")
	n.ran("next")
}

func TestScriptsOfOneNameRunSideBySide(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall: [{script: s3://boot/a/run.sh}, {script: s3://boot/b/run.sh, after: []}]`)
	const meet = `touch %s; until test -e %s; do sleep 0.01; done; grep -q "^touch %[1]s" "$0" && echo ${0##*/} >>$TRACE`
	n.Put("a/run.sh", fmt.Appendf(nil, meet, "a", "b"))
	n.Put("b/run.sh", fmt.Appendf(nil, meet, "b", "a"))
	n.exits(0, "run")
	n.ran("run.sh run.sh")
}
