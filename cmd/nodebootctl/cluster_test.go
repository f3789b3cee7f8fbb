package main

import (
	"fmt"
	"net/http"
	"strings"
	"time"
)

// mockCluster serves a list of Nodes that never changes, and writes its kubeconfig.
func (a fixture) mockCluster(nodes ...string) {
	a.Hook("/api/v1/nodes", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Query().Has("watch") {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			return
		}
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "NodeList", "items": [%s]}`, strings.Join(nodes, ","))
	})
	a.writeKubeconfig()
}

func (a fixture) writeKubeconfig() {
	a.write("kubeconfig", `clusters: [{name: a, cluster: {server: "`+a.S3+`"}}]
contexts: [{name: a, context: {cluster: a}}]
current-context: a`)
}

// readyNode is the Node of an instance that has reported ready at some time.
func readyNode(instanceID string, at time.Time) string {
	const format = `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q}, "status": {"conditions": [
		{"type": "NodeBootstrapped", "status": "True", "message": "done (instance %s)", "lastHeartbeatTime": %q}]}}`
	return fmt.Sprintf(format, instanceID, instanceID, at.UTC().Format(time.RFC3339))
}
