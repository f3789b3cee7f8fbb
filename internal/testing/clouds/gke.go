package clouds

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	pb "cloud.google.com/go/container/apiv1/containerpb"
	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// GKE has room for one cluster, and runs one operation at a time. It reads each request into Google's own type.
type GKE struct {
	*Account
	// Cluster is nil while there is none.
	Cluster *pb.Cluster
	// Sizes has the size of each instance group, by the pool's name and the zone with a slash between.
	Sizes map[string]int32
	url   string
}

// NewGKE starts one, and gives its users a credentials file.
func NewGKE(tb testing.TB) *GKE {
	g := &GKE{Account: newAccount(), Sizes: map[string]int32{}}
	const (
		location = "/v1/projects/acme/locations/{location}"
		cluster  = location + "/clusters/{cluster}"
	)
	routes := http.NewServeMux()
	for pattern, answer := range map[string]func(*http.Request) (proto.Message, error){
		"POST " + location + "/clusters":            g.createCluster,
		"GET " + location + "/operations/{number}":  g.getOperation,
		"GET " + cluster:                            g.getCluster,
		"DELETE " + cluster:                         g.deleteCluster,
		"POST " + cluster + "/nodePools":            g.createPool,
		"GET " + cluster + "/nodePools/{pool}":      g.getPool,
		"PUT " + cluster + "/nodePools/{pool}":      g.updatePool,
		"POST " + cluster + "/nodePools/{poolCall}": g.callPool,
		"DELETE " + cluster + "/nodePools/{pool}":   g.deletePool,
	} {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { replyAsGKE(g, w, r, answer) })
	}
	routes.HandleFunc("GET /compute/{pool}/{zone}", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"targetSize": %d}`, g.Sizes[r.PathValue("pool")+"/"+r.PathValue("zone")])
	})
	throttle := googleError{http.StatusTooManyRequests, "Quota exceeded for quota metric 'Requests' per minute."}
	g.url = g.serveTLS(tb, g.handler(routes, throttle))
	credentials := fmt.Appendf(nil, `{"type": "authorized_user", "client_id": "id", "client_secret": "CANARY-client",
		"refresh_token": "CANARY-refresh", "token_uri": %q}`, g.serveTokens(tb))
	g.Env = append(g.Env,
		"NODEBOOT_GKE_ENDPOINT="+g.url,
		"GOOGLE_APPLICATION_CREDENTIALS="+writeFile(tb, "credentials.json", credentials))
	return g
}

type googleError struct {
	status  int
	message string
}

func (e googleError) Error() string { return e.message }

func (e googleError) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(e.status)
	fmt.Fprintf(w, `{"error": {"code": %d, "message": %q}}`, e.status, e.message)
}

var (
	errGoogleMissing = googleError{http.StatusNotFound, "Not found."}
	errGoogleExists  = googleError{http.StatusConflict, "Already exists."}
	errGoogleBusy    = googleError{http.StatusBadRequest, "Cluster is running incompatible operation operation-1."}
)

func replyAsGKE(g *GKE, w http.ResponseWriter, r *http.Request, answer func(*http.Request) (proto.Message, error)) {
	isOtherCluster := r.PathValue("cluster") != "" && r.PathValue("cluster") != g.Cluster.GetName()
	switch {
	case !g.isAuthorized(r):
		googleError{http.StatusUnauthorized, "Request had invalid authentication credentials."}.ServeHTTP(w, r)
		return
	case isOtherCluster:
		errGoogleMissing.ServeHTTP(w, r)
		return
	case r.Method != http.MethodGet && g.isBusy():
		errGoogleBusy.ServeHTTP(w, r)
		return
	}
	message, err := answer(r)
	if err != nil {
		refusal, _ := errors.AsType[googleError](err)
		googleError{cmp.Or(refusal.status, http.StatusBadRequest), err.Error()}.ServeHTTP(w, r)
		return
	}
	fmt.Fprint(w, protojson.Format(message))
}

func readProto(r *http.Request, into proto.Message) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	return protojson.Unmarshal(body, into)
}

func beginOnGKE(g *GKE, change string, end func() string) (proto.Message, error) {
	g.start(change, end)
	return &pb.Operation{Name: strconv.Itoa(len(g.operations) - 1), Status: pb.Operation_RUNNING}, nil
}

func (g *GKE) getOperation(r *http.Request) (proto.Message, error) {
	number, err := strconv.Atoi(r.PathValue("number"))
	if err != nil {
		return nil, errGoogleMissing
	}
	switch o := g.operations[number]; {
	case !o.hasEnded:
		return &pb.Operation{Status: pb.Operation_RUNNING}, nil
	case o.failure != "":
		failure := &status.Status{Code: int32(code.Code_RESOURCE_EXHAUSTED), Message: o.failure}
		return &pb.Operation{Status: pb.Operation_DONE, Error: failure}, nil
	}
	return &pb.Operation{Status: pb.Operation_DONE}, nil
}

func (g *GKE) getCluster(*http.Request) (proto.Message, error) { return g.Cluster, nil }

func (g *GKE) createCluster(r *http.Request) (proto.Message, error) {
	in := new(pb.CreateClusterRequest)
	switch err := readProto(r, in); {
	case err != nil:
		return nil, err
	case g.Cluster != nil:
		return nil, errGoogleExists
	case len(in.GetCluster().GetNodePools()) != 1:
		return nil, errors.New("the cluster must have a node pool")
	}
	cluster := in.GetCluster()
	g.Cluster = cluster
	cluster.Status = pb.Cluster_PROVISIONING
	cluster.CurrentMasterVersion = cmp.Or(cluster.GetInitialClusterVersion(), "1.34") + ".1-gke.100"
	cluster.Endpoint = strings.TrimPrefix(g.Server, "https://")
	cluster.MasterAuth = &pb.MasterAuth{ClusterCaCertificate: base64.StdEncoding.EncodeToString(g.CA)}
	finishPool := provisionOnGKE(g, cluster.GetNodePools()[0])
	return beginOnGKE(g, "create cluster", func() string {
		cluster.Status = pb.Cluster_RUNNING
		failure := finishPool()
		if failure != "" {
			cluster.Status = pb.Cluster_ERROR
			cluster.Conditions = []*pb.StatusCondition{{Message: failure}}
		}
		return failure
	})
}

// provisionOnGKE fills in what GKE does, and returns the end of the operation.
func provisionOnGKE(g *GKE, pool *pb.NodePool) func() string {
	pool.Status = pb.NodePool_PROVISIONING
	nodes := pool.GetConfig()
	nodes.DiskSizeGb = cmp.Or(nodes.GetDiskSizeGb(), 100)
	if len(nodes.GetAccelerators()) > 0 {
		taint := &pb.NodeTaint{Key: "nvidia.com/gpu", Value: "present", Effect: pb.NodeTaint_NO_SCHEDULE}
		nodes.Taints = append(nodes.Taints, taint)
	}
	if len(pool.GetLocations()) == 0 {
		pool.Locations = []string{"us-central1-a"}
	}
	return func() string {
		if nodes.GetMachineType() == OverQuota {
			const failure = "Insufficient quota to satisfy the request: Quota 'CPUS' exceeded. Limit: 24.0"
			pool.Status = pb.NodePool_ERROR
			pool.Conditions = []*pb.StatusCondition{{Message: failure}}
			return failure
		}
		for _, zone := range pool.GetLocations() {
			pool.InstanceGroupUrls = append(pool.InstanceGroupUrls, g.url+"/compute/"+pool.GetName()+"/"+zone)
			g.Sizes[pool.GetName()+"/"+zone] = pool.GetInitialNodeCount()
		}
		pool.Status = pb.NodePool_RUNNING
		return ""
	}
}

func (g *GKE) deleteCluster(*http.Request) (proto.Message, error) {
	g.Cluster.Status = pb.Cluster_STOPPING
	return beginOnGKE(g, "delete cluster", func() string {
		g.Cluster = nil
		return ""
	})
}

// PoolOf returns the pool of a cluster that has a name, or nil.
func PoolOf(cluster *pb.Cluster, name string) *pb.NodePool {
	for _, pool := range cluster.GetNodePools() {
		if pool.GetName() == name {
			return pool
		}
	}
	return nil
}

func (g *GKE) getPool(r *http.Request) (proto.Message, error) {
	if pool := PoolOf(g.Cluster, r.PathValue("pool")); pool != nil {
		return pool, nil
	}
	return nil, errGoogleMissing
}

func (g *GKE) createPool(r *http.Request) (proto.Message, error) {
	in := new(pb.CreateNodePoolRequest)
	if err := readProto(r, in); err != nil {
		return nil, err
	}
	pool := in.GetNodePool()
	if PoolOf(g.Cluster, pool.GetName()) != nil {
		return nil, errGoogleExists
	}
	g.Cluster.NodePools = append(g.Cluster.NodePools, pool)
	return beginOnGKE(g, "create pool "+pool.GetName(), provisionOnGKE(g, pool))
}

// reconcile reads a request into in, and has edit change the pool when the operation ends.
func (g *GKE) reconcile(
	r *http.Request, name string, in proto.Message, edit func(*pb.NodePool),
) (proto.Message, error) {
	pool := PoolOf(g.Cluster, name)
	if pool == nil {
		return nil, errGoogleMissing
	}
	if err := readProto(r, in); err != nil {
		return nil, err
	}
	pool.Status = pb.NodePool_RECONCILING
	return beginOnGKE(g, "update pool "+name, func() string {
		edit(pool)
		pool.Status = pb.NodePool_RUNNING
		return ""
	})
}

func (g *GKE) updatePool(r *http.Request) (proto.Message, error) {
	in := new(pb.UpdateNodePoolRequest)
	return g.reconcile(r, r.PathValue("pool"), in, func(pool *pb.NodePool) {
		if in.GetLabels() != nil {
			pool.Config.Labels = in.GetLabels().GetLabels()
		}
		if in.GetTaints() != nil {
			pool.Config.Taints = in.GetTaints().GetTaints()
		}
	})
}

func (g *GKE) callPool(r *http.Request) (proto.Message, error) {
	name, method, _ := strings.Cut(r.PathValue("poolCall"), ":")
	if method == "setAutoscaling" {
		in := new(pb.SetNodePoolAutoscalingRequest)
		return g.reconcile(r, name, in, func(pool *pb.NodePool) { pool.Autoscaling = in.GetAutoscaling() })
	}
	in := new(pb.SetNodePoolSizeRequest)
	return g.reconcile(r, name, in, func(pool *pb.NodePool) {
		for _, zone := range pool.GetLocations() {
			g.Sizes[name+"/"+zone] = in.GetNodeCount()
		}
	})
}

func (g *GKE) deletePool(r *http.Request) (proto.Message, error) {
	pool := PoolOf(g.Cluster, r.PathValue("pool"))
	if pool == nil {
		return nil, errGoogleMissing
	}
	pool.Status = pb.NodePool_STOPPING
	return beginOnGKE(g, "delete pool "+pool.GetName(), func() string {
		g.Cluster.NodePools = slices.DeleteFunc(g.Cluster.NodePools, func(other *pb.NodePool) bool { return other == pool })
		return ""
	})
}
