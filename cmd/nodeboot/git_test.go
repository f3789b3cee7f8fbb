package main

import (
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// serveRepository serves /site.git with the real git, to requests with the right token. It returns two commits.
func serveRepository(n *trial) (first, second string) {
	git, err := exec.LookPath("git")
	must(n.t, err)
	const script = `mkdir site.git; cd site.git; git init -q -b main; mkdir boot
		commit() { git add -A; git -c user.name=a -c user.email=a@b commit -qm $1; git rev-parse HEAD; }
		echo one >index.html; printf '#!/bin/sh\necho ${0##*/} >>$TRACE\n' >boot/setup.sh; chmod +x boot/setup.sh
		echo 'apiVersion: nodeboot/v1' >boot/node.yaml
		echo 'actions: {preinstall: [{script: setup.sh, headers: {X-Token: $(secret.git)}}]}' >>boot/node.yaml
		ln -s /etc/passwd out; commit one
		echo two >index.html; commit two`
	cmd := exec.CommandContext(n.t.Context(), "sh", "-ec", script)
	cmd.Dir = n.dir
	out, err := cmd.Output()
	must(n.t, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Stderr: io.Discard}
	backend.Env = []string{"GIT_PROJECT_ROOT=" + n.dir, "GIT_HTTP_EXPORT_ALL=1"}
	n.Guard(func(w http.ResponseWriter, r *http.Request) bool {
		_, password, _ := r.BasicAuth()
		switch {
		case !strings.Contains(r.URL.Path, ".git/"):
			return false
		case strings.HasPrefix(r.URL.Path, "/moved.git/"):
			http.Redirect(w, r, n.S3+"/elsewhere.git/info/refs?"+r.URL.RawQuery, http.StatusFound)
		case r.Header.Get("X-Token") != "CANARY-token" && password != "CANARY-token":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			backend.ServeHTTP(w, r)
		}
		return true
	})
	n.env = append(n.env, "NO_PROXY=127.0.0.1", "HOME="+n.dir)
	n.write("/token", "CANARY-token\n")
	commits := strings.Fields(string(out))
	return commits[0], commits[1]
}

const withToken = "headers: {X-Token: $(secret.git)}"

func TestARepositoryIsAFileAnIncludeOrAScript(t *testing.T) {
	n := newTrial(t, "")
	first, _ := serveRepository(n)
	withPassword := strings.Replace(n.Origin, "//", "//x:$(secret.git)@", 1)
	configure := func(ref string) {
		n.configure(`secrets: {git: "file:/token"}
include: [{source: "git::@ORIGIN@/site.git//boot/node.yaml?ref=` + first + `", ` + withToken + `}]
host:
  files:
    - {path: /opt/site, source: "git::@ORIGIN@/site.git?ref=` + ref + `", ` + withToken + `}
    - {path: /opt/boot, source: "git::` + withPassword + `/site.git//boot"}
    - {path: /bin/setup, source: "git::file://@DIR@/site.git//boot/setup.sh"}`)
	}
	configure(first)
	n.exits(0, "run")
	n.ran("setup.sh")
	checkEqual(t, "the pinned file", n.read("/opt/site/index.html"), "one\n")
	checkEqual(t, "git's own files", n.read("/opt/site/.git/HEAD"), "")
	for _, path := range []string{"/opt/site/boot/setup.sh", "/opt/boot/setup.sh", "/bin/setup"} {
		checkEqual(t, path, n.mode(path), "-rwxr-xr-x")
	}
	requests := n.Requests(".git/")
	n.exits(0, "update")
	checkCount(t, "requests, after a tick", n.Requests(".git/"), len(requests))

	configure("main")
	n.exits(0, "update")
	checkEqual(t, "the file of the branch", n.read("/opt/site/index.html"), "two\n")
	omits(t, n.everything(layout.LogDir), "CANARY")
}

func TestEachFailureOfARepositoryHasItsReason(t *testing.T) {
	for name, tc := range map[string]struct {
		entry  string
		reason bootstrap.Reason
		words  string
	}{
		"no token":       {`site.git"`, bootstrap.DownloadDenied, "in headers"},
		"no repository":  {`none.git", ` + withToken, bootstrap.DownloadNotFound, "not found"},
		"no such branch": {`site.git?ref=none", ` + withToken, bootstrap.DownloadNotFound, "none"},
		"a file as ref":  {`site.git?ref=index.html", ` + withToken, bootstrap.DownloadNotFound, "was not found"},
		"no such commit": {`site.git?ref=` + strings.Repeat("a", 40) + `", ` + withToken, bootstrap.DownloadNotFound, "aaaa"},
		"no such path":   {`site.git//none", ` + withToken, bootstrap.DownloadNotFound, "has no none"},
		"a link out":     {`site.git//out", ` + withToken, bootstrap.DownloadFailed, "escapes"},
		"a redirect":     {`moved.git", ` + withToken, bootstrap.DownloadFailed, "302"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTrial(t, `secrets: {git: "file:/token"}
host: {files: [{path: /opt/site, source: "git::@ORIGIN@/`+tc.entry+`}]}`)
			serveRepository(n)
			n.exits(1, "run")
			checkEqual(t, "the stage", n.failed(tc.reason, tc.words).Detail.Stage, "downloading")
			checkCount(t, "requests to another host", n.Requests("elsewhere"), 0)
		})
	}
}

func TestAnOptionalIncludeIsNotForgivenForAMissingSubmodule(t *testing.T) {
	n := newTrial(t, `include: [{source: "git::file://@DIR@/site.git//boot/node.yaml?ref=main", optional: true}]`)
	first, _ := serveRepository(n)
	const script = `printf '[submodule "a"]\npath = a\nurl = ../gone.git\n' >.gitmodules; git add .gitmodules
		git update-index --add --cacheinfo 160000,$0,a; git -c user.name=a -c user.email=a@b commit -qm a`
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script, first)
	cmd.Dir = n.dir + "/site.git"
	must(t, cmd.Run())
	n.exits(1, "run")
	n.failed(bootstrap.DownloadFailed, "submodule")
}
