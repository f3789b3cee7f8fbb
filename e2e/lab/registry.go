package lab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
)

// Busybox is an image in the lab's shared registry. It sleeps, so it serves as the pause image too.
const Busybox = Registry + "/busybox:1"

// Registry is the address of the shared registry.
const Registry = Host + ":5001"

var registryOnce sync.Once

// StartRegistry starts the shared registry on first use.
func StartRegistry(tb testing.TB) {
	registryOnce.Do(func() {
		dir := filepath.Join(scratch, "registry")
		Serve(tb, Registry, nil, "docker-registry", "serve", WriteFile(tb, dir+"/config.yml", fmt.Sprintf(
			"version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: '%s', tls: {certificate: %s, key: %s}}",
			dir, Registry, WriteFile(tb, dir+"/cert", Trusted.PEM), WriteFile(tb, dir+"/key", Trusted.KeyPEM))))
		pushBusybox(tb)
	})
}

// Client returns an HTTP client that trusts the Trusted certificate.
func Client() *http.Client {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(Trusted.PEM))
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: pool}}}
}

func pushBusybox(tb testing.TB) {
	send := func(method, url, contentType string, body []byte) string {
		req, err := http.NewRequestWithContext(tb.Context(), method, url, bytes.NewReader(body))
		Must(tb, err)
		req.Header.Set("Content-Type", contentType)
		resp, err := Client().Do(req)
		Must(tb, err)
		if _ = resp.Body.Close(); resp.StatusCode/100 != 2 {
			tb.Fatal(method, url, resp.Status)
		}
		return resp.Header.Get("Location")
	}
	const repository, media = "https://" + Registry + "/v2/busybox", "application/vnd.oci.image."
	blob := func(kind string, content []byte) string {
		digest := fmt.Sprintf("sha256:%x", sha256.Sum256(content))
		send(http.MethodPut, send(http.MethodPost, repository+"/blobs/uploads/", "", nil)+"&digest="+digest, "application/octet-stream", content)
		return fmt.Sprintf(`{"mediaType": %q, "digest": %q, "size": %d}`, media+kind, digest, len(content))
	}
	program, err := os.ReadFile(tools + "/rootfs/bin/busybox")
	Must(tb, err)
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	Must(tb, archive.WriteHeader(&tar.Header{Name: "bin/sh", Mode: 0o755, Size: int64(len(program))}))
	_, _ = archive.Write(program)
	Must(tb, archive.Close())
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]},
		"config": {"Cmd": ["/bin/sh", "-c", "trap exit TERM; sleep 99999 & wait"]}}`, runtime.GOARCH, sha256.Sum256(layer.Bytes()))
	send(http.MethodPut, repository+"/manifests/1", media+"manifest.v1+json", fmt.Appendf(nil,
		`{"schemaVersion": 2, "config": %s, "layers": [%s]}`, blob("config.v1+json", config), blob("layer.v1.tar", layer.Bytes())))
}
