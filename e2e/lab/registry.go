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
		certificate := WriteFile(tb, dir+"/cert", Trusted.PEM)
		key := WriteFile(tb, dir+"/key", Trusted.KeyPEM)
		config := WriteFile(tb, dir+"/config.yml", fmt.Sprintf(`version: 0.1
storage: {filesystem: {rootdirectory: %s}}
http: {addr: '%s', tls: {certificate: %s, key: %s}}`, dir, Registry, certificate, key))
		Serve(tb, Registry, nil, "docker-registry", "serve", config)
		pushBusybox(tb)
	})
}

// Client returns an HTTP client that trusts the Trusted certificate.
func Client() *http.Client {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(Trusted.PEM))
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: pool}}}
}

const (
	busyboxRepository = "https://" + Registry + "/v2/busybox"
	mediaTypePrefix   = "application/vnd.oci.image."
)

func pushBusybox(tb testing.TB) {
	layer := busyboxLayer(tb)
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux", `+
		`"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]},
		"config": {"Cmd": ["/bin/sh", "-c", "trap exit TERM; sleep 99999 & wait"]}}`,
		runtime.GOARCH, sha256.Sum256(layer))
	configDescriptor := pushBlob(tb, "config.v1+json", config)
	layerDescriptor := pushBlob(tb, "layer.v1.tar", layer)
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "config": %s, "layers": [%s]}`,
		configDescriptor, layerDescriptor)
	send(tb, http.MethodPut, busyboxRepository+"/manifests/1", mediaTypePrefix+"manifest.v1+json", manifest)
}

// busyboxLayer returns a tar archive with busybox as /bin/sh.
func busyboxLayer(tb testing.TB) []byte {
	program, err := os.ReadFile(Debian12.rootfs() + "/bin/busybox")
	Must(tb, err)
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	Must(tb, archive.WriteHeader(&tar.Header{Name: "bin/sh", Mode: 0o755, Size: int64(len(program))}))
	_, _ = archive.Write(program)
	Must(tb, archive.Close())
	return layer.Bytes()
}

// pushBlob uploads a blob, and returns its descriptor for a manifest.
func pushBlob(tb testing.TB, kind string, content []byte) string {
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256(content))
	upload := send(tb, http.MethodPost, busyboxRepository+"/blobs/uploads/", "", nil)
	send(tb, http.MethodPut, upload+"&digest="+digest, "application/octet-stream", content)
	return fmt.Sprintf(`{"mediaType": %q, "digest": %q, "size": %d}`, mediaTypePrefix+kind, digest, len(content))
}

// send makes a request to the registry, and returns the Location of its reply.
func send(tb testing.TB, method, url, contentType string, body []byte) string {
	req, err := http.NewRequestWithContext(tb.Context(), method, url, bytes.NewReader(body))
	Must(tb, err)
	req.Header.Set("Content-Type", contentType)
	resp, err := Client().Do(req)
	Must(tb, err)
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		tb.Fatalf("%s %s: got %s, want 2xx", method, url, resp.Status)
	}
	return resp.Header.Get("Location")
}
