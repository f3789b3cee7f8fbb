package main

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// mockCluster serves a cluster's description, with each status in turn,
// and an API server that traces who applies a ConfigMap.
func mockCluster(n *trial, path, token, description string, statuses ...string) {
	ca, _ := os.ReadFile(n.CAFile)
	var asked atomic.Int64
	n.Hook(path, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		if !strings.Contains(r.Header.Get("Authorization"), token) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		turn := min(int(asked.Add(1)), len(statuses)) - 1
		fill := strings.NewReplacer(
			"STATUS", statuses[turn],
			"HOST", strings.TrimPrefix(n.Origin, "https://"),
			"CERT", base64.StdEncoding.EncodeToString(ca),
		)
		fmt.Fprint(w, fill.Replace(description))
	})
	const (
		reviews   = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
		configMap = "/api/v1/namespaces/default/configmaps/a"
	)
	for path, reply := range map[string]string{
		"/api/v1": `{"resources": [{"name": "configmaps", "kind": "ConfigMap", "namespaced": true}]}`,
		reviews:   `{"apiVersion": "v1", "kind": "Review", "status": {"allowed": true}}`,
		configMap: `{"apiVersion": "v1", "kind": "ConfigMap"}`,
	} {
		n.Hook(path, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			w.Header().Set("Content-Type", "application/json")
			if r.Method == http.MethodPatch {
				n.write("trace", r.Header.Get("Authorization"))
			}
			fmt.Fprint(w, reply)
		})
	}
	n.write("/a.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}")
	n.env = append(n.env, "NODEBOOT_GKE_ENDPOINT="+n.Origin, "NODEBOOT_AZURE_MANAGEMENT_ENDPOINT="+n.Origin)
}

func managedKeys(credentials string) string {
	return `kubernetes: {credentials: {` + credentials + `}, manifests: [/a.yaml]}
actions: {preinstall: [{run: 'test $(stat -c %a $KUBECONFIG) = 600'}]}`
}

func TestEKSCredentials(t *testing.T) {
	n := newTrial(t, managedKeys("eks: batch"))
	const description = `{"cluster": {
		"status": "STATUS", "endpoint": "https://HOST", "certificateAuthority": {"data": "CERT"}
	}}`
	mockCluster(n, "/clusters/batch", "/us-east-1/eks/", description, "CREATING", "ACTIVE")
	n.exits(0, "run")
	presigned, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(n.trace(), "Bearer k8s-aws-v1."))
	must(t, err)
	call, _ := url.Parse(string(presigned))
	query := call.Query()
	for _, key := range []string{"Algorithm", "Credential", "Date", "Security-Token", "Signature"} {
		query.Del("X-Amz-" + key)
	}
	const want = "Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Expires=60&X-Amz-SignedHeaders=host%3Bx-k8s-aws-id"
	checkEqual(t, "the token's query", query.Encode(), want)
}

func TestGKECredentials(t *testing.T) {
	n := newTrial(t, "")
	onGCE(n, webhook+managedKeys("gke: batch"))
	const description = `{
		"status": "STATUS", "statusMessage": "no quota",
		"endpoint": "HOST", "masterAuth": {"clusterCaCertificate": "CERT"}
	}`
	const cluster = "/v1/projects/p/locations/us-central1-a/clusters/batch"
	mockCluster(n, cluster, "Bearer g-token", description, "PROVISIONING", "ERROR", "RUNNING")
	n.exits(1, "run")
	n.failed(bootstrap.ClusterUnavailable, "batch is ERROR: no quota")
	n.exits(0, "run", "--retry")
	n.ran("Bearer g-token")
	omits(t, n.read(layout.Kubeconfig), "g-token") // a stored token would expire
}

func TestAKSCredentials(t *testing.T) {
	n := newTrial(t, "")
	onAzure(n, webhook+managedKeys("aks: batch"))
	const cluster = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerService/managedClusters/batch"
	const description = `{"properties": {"provisioningState": "STATUS"}}`
	mockCluster(n, cluster, "Bearer m-token", description, "Creating", "Stopping", "Succeeded")
	n.Hook(cluster+"/listClusterUserCredential", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		kubeconfig, _ := json.Marshal([]byte(n.fill(`{
			"current-context": "c",
			"contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
			"clusters": [{"name": "c", "cluster": {"server": "@ORIGIN@"}}],
			"users": [{"name": "c", "user": {"exec": {"command": "kubelogin"}}}]
		}`)))
		if r.Method == http.MethodPost && r.URL.RawQuery == "api-version=2024-09-01" {
			fmt.Fprintf(w, `{"kubeconfigs": [{"name": "clusterUser", "value": %s}]}`, kubeconfig)
		}
	})
	n.exits(1, "run")
	n.failed(bootstrap.ClusterUnavailable, "batch is Stopping")
	n.exits(0, "run", "--retry")
	n.ran("Bearer k-token")
}
