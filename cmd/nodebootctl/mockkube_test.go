package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// mockKube serves Nodes, and the pods of kube-system. It records changes, and does not make them.
type mockKube struct {
	mu          sync.Mutex
	nodes, pods []string
	// denied is a resource on which the client may do nothing, by its access review.
	denied string
	// changed is closed to end the watches, so that their clients list again.
	changed chan struct{}
	// writes has the method, the Node and the labels of each.
	writes []string
}

// mockCluster serves some Nodes, and writes its kubeconfig.
func (a fixture) mockCluster(nodes ...string) *mockKube {
	m := &mockKube{nodes: nodes, changed: make(chan struct{})}
	for route, handler := range map[string]http.HandlerFunc{
		"/api/v1/nodes":                       m.list(&m.nodes),
		"/api/v1/namespaces/kube-system/pods": m.list(&m.pods),
		"/api/v1/nodes/i-0":                   m.serveNode,
		"/api/v1/nodes/i-1":                   m.serveNode,
		"/api/v1/nodes/ip-0":                  m.serveNode,

		"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews": m.review,
	} {
		a.Hook(route, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			w.Header().Set("Content-Type", "application/json")
			handler(w, r)
		})
	}
	a.writeKubeconfig()
	return m
}

// change is the only way to the mock's state.
func (m *mockKube) change(edit func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edit()
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *mockKube) list(objects *[]string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		items, changed := strings.Join(*objects, ","), m.changed
		version := fmt.Sprint(changed)
		m.mu.Unlock()
		if !r.URL.Query().Has("watch") {
			const format = `{"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": %q}, "items": [%s]}`
			fmt.Fprintf(w, format, version, items)
			return
		}
		_ = http.NewResponseController(w).Flush()
		if r.URL.Query().Get("resourceVersion") != version {
			return
		}
		select {
		case <-r.Context().Done():
		case <-changed:
		}
	}
}

func (m *mockKube) serveNode(w http.ResponseWriter, r *http.Request) {
	var patch struct {
		Metadata struct{ Labels map[string]string }
	}
	_ = json.NewDecoder(r.Body).Decode(&patch) // only a patch has labels
	name := path.Base(r.URL.Path)
	if r.Method != http.MethodGet {
		m.change(func() { m.writes = append(m.writes, fmt.Sprint(r.Method, " ", name, " ", patch.Metadata.Labels)) })
	}
	fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q}}`, name)
}

func (m *mockKube) review(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	m.mu.Lock()
	defer m.mu.Unlock()
	allowed := !strings.Contains(string(body), `"resource":"`+m.denied+`"`)
	fmt.Fprintf(w, `{"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
		"status": {"allowed": %t}}`, allowed)
}

func (m *mockKube) written() (all string) {
	m.change(func() { all = strings.Join(m.writes, "\n") })
	return all
}

// writeKubeconfig writes the file kubeconfig, and the same where a user with the fixture's directory as HOME has it.
func (a fixture) writeKubeconfig() {
	if err := os.MkdirAll(filepath.Join(a.dir, ".kube"), 0o755); err != nil {
		a.t.Fatal(err)
	}
	for _, name := range []string{"kubeconfig", ".kube/config"} {
		a.write(name, `clusters: [{name: a, cluster: {server: "`+a.S3+`"}}]
contexts: [{name: a, context: {cluster: a}}]
current-context: a`)
	}
}

// readyNode is the Node of an instance that has reported ready at some time.
func readyNode(instanceID string, at time.Time) string {
	const format = `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q}, "status": {"conditions": [
		{"type": "NodeBootstrapped", "status": "True", "message": "done (instance %s)", "lastHeartbeatTime": %q}]}}`
	return fmt.Sprintf(format, instanceID, instanceID, at.UTC().Format(time.RFC3339))
}
