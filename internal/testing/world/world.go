// Package world is everything that a booting node talks to, on loopback: a
// metadata service, an S3, an HTTPS origin and a controller. It is for tests,
// benchmarks and the demo, and no part of the product.
package world

import (
	"bytes"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

// Bucket is the bucket that every World has.
const Bucket = "boot"

// World is a set of running servers.
type World struct {
	// Metadata, S3 and Origin are base URLs. Origin serves files over HTTPS, and the Controller at /report.
	Metadata, S3, Origin string
	Instance             *Instance
	Controller           *Controller
	// Bucket is what serves S3.
	Bucket http.Handler
	// CAFile holds the certificate of Origin.
	CAFile string

	servers []*httptest.Server
	store   *s3mem.Backend

	mu       sync.Mutex
	files    map[string][]byte
	hooks    map[string]Hook
	guard    Guard
	requests []string
}

// Hook gets the requests for a path in place of next, the usual handler.
type Hook func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Guard sees every request before any Hook, and reports whether it has answered.
type Guard func(w http.ResponseWriter, r *http.Request) (answered bool)

// Start starts the servers, and keeps its files in dir.
func Start(dir string) (*World, error) {
	w := &World{
		Instance:   NewInstance(),
		Controller: new(Controller),
		CAFile:     filepath.Join(dir, "ca.pem"),
		store:      s3mem.New(),
		files:      map[string][]byte{},
		hooks:      map[string]Hook{},
	}
	w.Metadata = w.serve(w.Instance, (*httptest.Server).Start).URL
	w.Bucket = gofakes3.New(w.store).Server()
	w.S3 = w.serve(w.Bucket, (*httptest.Server).Start).URL
	secure := w.serve(http.HandlerFunc(w.serveOrigin), (*httptest.Server).StartTLS)
	w.Origin = secure.URL
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})
	if err := os.WriteFile(w.CAFile, certificate, 0o644); err != nil {
		return nil, err
	}
	return w, w.store.CreateBucket(Bucket)
}

func (w *World) serve(handler http.Handler, start func(*httptest.Server)) *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		w.mu.Lock()
		w.requests = append(w.requests, r.Method+" "+r.RequestURI)
		hook := w.hooks[r.URL.Path]
		if hook == nil {
			hook = w.hooks["*"]
		}
		guard := w.guard
		w.mu.Unlock()
		if guard != nil && guard(rw, r) {
			return
		}
		if hook == nil {
			handler.ServeHTTP(rw, r)
		} else {
			hook(rw, r, handler)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // clients hang up on purpose here
	start(server)
	w.servers = append(w.servers, server)
	return server
}

func (w *World) serveOrigin(rw http.ResponseWriter, r *http.Request) {
	w.mu.Lock()
	content, ok := w.files[r.URL.Path]
	w.mu.Unlock()
	switch {
	case r.URL.Path == "/report":
		w.Controller.ServeHTTP(rw, r)
	case !ok:
		http.NotFound(rw, r)
	default:
		rw.Header().Set("ETag", etag(content))
		http.ServeContent(rw, r, "", time.Time{}, bytes.NewReader(content))
	}
}

// Close stops the servers.
func (w *World) Close() {
	for _, server := range w.servers {
		server.CloseClientConnections()
		server.Close()
	}
}

// Put makes content both Origin/NAME and s3://boot/NAME.
func (w *World) Put(name string, content []byte) {
	w.mu.Lock()
	w.files["/"+name] = content
	w.mu.Unlock()
	// A write to memory does not fail.
	_, _ = w.store.PutObject(Bucket, name, map[string]string{}, bytes.NewReader(content), int64(len(content)), nil)
}

// Get returns the object s3://boot/NAME, or nil.
func (w *World) Get(name string) []byte {
	object, err := w.store.GetObject(Bucket, name, nil)
	if err != nil {
		return nil
	}
	defer object.Contents.Close()
	content, _ := io.ReadAll(object.Contents)
	return content
}

// Hook intercepts the requests for a path on every server, or with "*" for all other paths. A nil hook ends that.
func (w *World) Hook(path string, hook Hook) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hooks[path] = hook
}

// Guard sets the Guard of every server.
func (w *World) Guard(guard Guard) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.guard = guard
}

// Requests returns the method and target of each request so far that contains a text.
func (w *World) Requests(containing string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	var found []string
	for _, request := range w.requests {
		if strings.Contains(request, containing) {
			found = append(found, request)
		}
	}
	return found
}

// Env returns variables under which every endpoint of nodeboot is in this
// World. A request for any other host ends at its proxy.
func (w *World) Env() []string {
	return []string{
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + w.Metadata,
		"AWS_ENDPOINT_URL=" + w.S3,
		"SSL_CERT_FILE=" + w.CAFile,
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"HTTP_PROXY=" + w.Metadata,
		"HTTPS_PROXY=" + w.Metadata,
		"PATH=" + os.Getenv("PATH"),
		"GOCOVERDIR=" + os.Getenv("GOCOVERDIR"), // so that make cover counts the process
	}
}
