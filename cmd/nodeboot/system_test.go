package main

// These tests are of systems that the lab does not have. Stand-ins take the place of their programs.

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

func TestDoctorKnowsTheOldestSystemsThatWork(t *testing.T) {
	n := newTrial(t, "host: {swap: {file: /swap, size: 1Gi}}")
	standIn(n, "mkswap", "")
	standIn(n, "swapon", "")
	standIn(n, "systemctl", "echo systemd 219")
	standIn(n, "wipefs", "echo wipefs from util-linux 2.30.2")
	contains(t, n.exits(1, "doctor"), "✗ systemd: version 219 is older than 243", "✗ util-linux: version 2.30.2")
	standIn(n, "systemctl", "echo 'systemd 252 (252.23-2.amzn2023)'")
	standIn(n, "wipefs", "echo wipefs from util-linux 2.37.4")
	contains(t, n.exits(0, "doctor"), "✓ systemd: version 252", "✓ util-linux: version 2.37.4")
}

func tarOf(t *testing.T, names ...string) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range names {
		must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644}))
	}
	must(t, w.Close())
	return archive.Bytes()
}

func TestAllThatIsWrittenGetsItsSELinuxLabel(t *testing.T) {
	n := newTrial(t, `network: {hosts: [{ip: 10.0.0.5, names: [a]}]}
host:
  files:
    - {path: /usr/bin/large, source: s3://boot/large}
    - {path: /srv/www/small, content: a}
    - {path: /usr, source: s3://boot/tools.tar, unpack: true}`)
	n.Put("large", make([]byte, 16<<20))
	n.Put("tools.tar", tarOf(t, "bin/tool", "libexec/helper"))
	n.write("/etc/hosts", "")
	n.write("/sys/fs/selinux/enforce", "1")
	contains(t, n.exits(1, "doctor"), "✗ SELinux: restorecon")

	standIn(n, "restorecon", `echo "$*;" >>`+n.dir+"/trace")
	n.exits(0, "run")
	got := strings.ReplaceAll(n.trace(), string(n.root), "")
	contains(t, got, "-- /etc/hosts;", "-- /usr/bin/large;", "-- /srv /srv/www /srv/www/small;", "-- /usr;")
	contains(t, got, "-R -- ", " /usr/bin/tool", " /usr/libexec")

	standIn(n, "restorecon", "echo Operation not supported >&2; exit 1")
	contains(t, n.exits(0, "update", "--force"), "may have the wrong SELinux label", "Operation not supported")
}

func TestWithoutSELinuxNothingIsLabelled(t *testing.T) {
	n := newTrial(t, "host: {files: [{path: /a, content: a}]}")
	standIn(n, "restorecon", "echo ran >>"+n.dir+"/trace")
	n.exits(0, "run")
	n.ran("")
}

const fromECR = "services: {images: [{image: 123456789012.dkr.ecr.eu-north-1.amazonaws.com/a:1, required: true}]}"

func TestAnImageInECRIsPulledWithTheRole(t *testing.T) {
	n := newTrial(t, fromECR)
	n.Hook("/", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		contains(t, r.Header.Get("Authorization"), "/eu-north-1/ecr/")
		contains(t, r.Header.Get("X-Amz-Target"), ".GetAuthorizationToken")
		token := base64.StdEncoding.EncodeToString([]byte("AWS:CANARY-ecr"))
		fmt.Fprintf(w, `{"authorizationData": [{"authorizationToken": %q}]}`, token)
	})
	standIn(n, "crictl", `echo $CRICTL_CREDS >>$TRACE; echo denied to $CRICTL_CREDS >&2; exit 1`)
	n.exits(1, "run")
	n.ran("AWS:CANARY-ecr")
	omits(t, n.everything(layout.LogDir), "CANARY")

	standIn(n, "crictl", `[ -z "$CRICTL_CREDS" ] || { echo denied >&2; exit 1; }`) // as with a login of its own
	n.exits(0, "run", "--retry")
}

func TestAPullFromECRSaysWhyItHadNoCredentials(t *testing.T) {
	n := newTrial(t, fromECR)
	refuseWhile(n, http.StatusBadRequest, "InvalidParameterException", func(*http.Request) bool { return true })
	standIn(n, "crictl", `echo unauthorized >&2; exit 1`)
	n.exits(1, "run")
	n.failed(bootstrap.ImagePullFailure, "unauthorized", "ecr:GetAuthorizationToken", "InvalidParameterException")
}
