package clouds

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9/fake"
)

// The SDK's fake servers are meant for the caller's own process. This file serves them over HTTP.

const (
	quotaCode = "QuotaExceeded"
	// pollSuffix and pollHeader are how the SDK polls a fake.
	pollSuffix = "/get/fake/status"
	pollHeader = "Fake-Poller-Status"
)

var azureMessages = map[string]string{
	quotaCode:             "The operation results in exceeding approved Total Regional Cores quota.",
	"OperationNotAllowed": "Operation is not allowed: Another operation (Updating) is in progress.",
}

type azureError struct {
	status int
	code   string
}

func (e azureError) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if e.status == http.StatusOK {
		w.Header().Set(pollHeader, "Failed")
	}
	w.WriteHeader(e.status)
	fmt.Fprintf(w, `{"error": {"code": %q, "message": %q}}`, e.code, azureMessages[e.code])
}

type azureRoutes struct {
	aks     *AKS
	factory *fake.ServerFactory
	// begun has the last operation on each path. Each has a transport of its own, which holds its poller.
	begun map[string]azureCall
}

type azureCall struct {
	api       string
	transport *fake.ServerFactoryTransport
}

func newAzureRoutes(a *AKS, factory *fake.ServerFactory) http.Handler {
	const cluster = "/subscriptions/{s}/resourceGroups/acme/providers/Microsoft.ContainerService/managedClusters/{name}"
	routes := azureRoutes{aks: a, factory: factory, begun: map[string]azureCall{}}
	mux := http.NewServeMux()
	for pattern, api := range map[string]string{
		"GET " + cluster:    "ManagedClustersClient.Get",
		"PUT " + cluster:    "ManagedClustersClient.BeginCreateOrUpdate",
		"DELETE " + cluster: "ManagedClustersClient.BeginDelete",
		"POST " + cluster + "/listClusterUserCredential": "ManagedClustersClient.ListClusterUserCredentials",
		"GET " + cluster + "/agentPools":                 "AgentPoolsClient.NewListPager",
		"GET " + cluster + "/agentPools/{pool}":          "AgentPoolsClient.Get",
		"PUT " + cluster + "/agentPools/{pool}":          "AgentPoolsClient.BeginCreateOrUpdate",
		"DELETE " + cluster + "/agentPools/{pool}":       "AgentPoolsClient.BeginDelete",
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { routes.serve(w, r, api) })
	}
	poll := func(w http.ResponseWriter, r *http.Request) {
		routes.begun[strings.TrimSuffix(r.URL.Path, pollSuffix)].ServeHTTP(w, r)
	}
	mux.HandleFunc("GET "+cluster+pollSuffix, poll)
	mux.HandleFunc("GET "+cluster+"/agentPools/{pool}"+pollSuffix, poll)
	return mux
}

func (routes azureRoutes) serve(w http.ResponseWriter, r *http.Request, api string) {
	a := routes.aks
	isChange := strings.Contains(api, ".Begin")
	exists := a.Cluster != nil && *a.Cluster.Name == r.PathValue("name")
	call := azureCall{api, fake.NewServerFactoryTransport(routes.factory)}
	switch {
	case !a.isAuthorized(r):
		azureError{http.StatusUnauthorized, "InvalidAuthenticationToken"}.ServeHTTP(w, r)
	case !exists && api != "ManagedClustersClient.BeginCreateOrUpdate":
		azureError{http.StatusNotFound, "ResourceNotFound"}.ServeHTTP(w, r)
	case isChange && a.isBusy():
		azureError{http.StatusConflict, "OperationNotAllowed"}.ServeHTTP(w, r)
	case isChange:
		routes.begun[r.URL.Path] = call
		call.ServeHTTP(w, r)
	default:
		call.ServeHTTP(w, r)
	}
}

func (c azureCall) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The fake must finish although the caller is killed, since it holds the state's lock.
	ctx := context.WithValue(context.WithoutCancel(r.Context()), runtime.CtxAPINameKey{}, c.api)
	for _, name := range []string{"if-match", "if-none-match"} {
		if value := r.Header.Get(name); value != "" {
			r.Header[name] = []string{value} // it looks for them as the SDK spells them
		}
	}
	resp, err := c.transport.Do(r.WithContext(ctx))
	if refusal, ok := errors.AsType[*azcore.ResponseError](err); ok {
		azureError{refusal.StatusCode, refusal.ErrorCode}.ServeHTTP(w, r)
		return
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusTeapot)
		return
	}
	defer resp.Body.Close()
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	_, _ = io.Copy(w, resp.Body)
}
