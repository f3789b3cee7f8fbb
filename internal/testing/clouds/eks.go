package clouds

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"testing"
)

// EKS stands before moto, which keeps the state. It adds what moto lacks: operations that take time or fail.
type EKS struct {
	*Account
	// Consoles has the console output of instances, by their ids.
	Consoles map[string]string
	moto     http.Handler
	// shown has what is laid over moto's answer for a cluster or a node group, by its path.
	shown map[string]eksState
}

type eksState struct {
	status string
	// issue is the message of a failure.
	issue string
}

// NewEKS starts one before the moto at a URL. Its users need credentials that moto takes.
func NewEKS(tb testing.TB, moto string) *EKS {
	target, err := url.Parse(moto)
	if err != nil {
		tb.Fatal(err)
	}
	e := &EKS{
		Account:  newAccount(),
		Consoles: map[string]string{},
		moto:     httputil.NewSingleHostReverseProxy(target),
		shown:    map[string]eksState{},
	}
	const group = "/clusters/{cluster}/node-groups/{pool}"
	routes := http.NewServeMux()
	routes.Handle("/", e.moto)
	routes.HandleFunc("POST /{$}", e.query)
	routes.HandleFunc("POST /clusters", e.create)
	routes.HandleFunc("POST /clusters/{cluster}/node-groups", e.create)
	routes.HandleFunc("POST "+group+"/update-config", e.update)
	routes.HandleFunc("GET /clusters/{cluster}/updates/{number}", e.describeUpdate)
	for _, resource := range []string{"/clusters/{cluster}", group} {
		routes.HandleFunc("GET "+resource, e.describe)
		routes.HandleFunc("DELETE "+resource, e.delete)
	}
	handler := e.handler(routes, http.HandlerFunc(throttleAWS))
	server := serve(tb, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A call whose caller is killed still takes effect.
		handler.ServeHTTP(w, r.WithContext(context.WithoutCancel(r.Context())))
	}), (*httptest.Server).Start)
	e.Env = []string{"AWS_ENDPOINT_URL=" + server.URL}
	return e
}

func throttleAWS(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/" {
		refuseEKS(w, http.StatusTooManyRequests, "TooManyRequestsException", "Rate exceeded")
		return
	}
	// This has the forms of both EC2 and Auto Scaling.
	const failure = "<Error><Code>Throttling</Code><Message>Rate exceeded</Message></Error>"
	w.WriteHeader(http.StatusBadRequest)
	fmt.Fprint(w, "<Response>"+failure+"<Errors>"+failure+"</Errors></Response>")
}

func refuseEKS(w http.ResponseWriter, status int, code, message string) {
	w.Header().Set("X-Amzn-Errortype", code)
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"message": %q}`, message)
}

// forward returns moto's reply, and the request's body.
func (e *EKS) forward(r *http.Request) (*httptest.ResponseRecorder, []byte) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	reply := httptest.NewRecorder()
	e.moto.ServeHTTP(reply, r)
	return reply, body
}

func passOn(w http.ResponseWriter, reply *httptest.ResponseRecorder) {
	maps.Copy(w.Header(), reply.Header())
	w.Header().Del("Content-Length")
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes())
}

// query serves EC2 and Auto Scaling.
func (e *EKS) query(w http.ResponseWriter, r *http.Request) {
	reply, body := e.forward(r)
	form, _ := url.ParseQuery(string(body))
	action := form.Get("Action")
	if console, isSet := e.Consoles[form.Get("InstanceId")]; isSet && action == "GetConsoleOutput" {
		const format = "<GetConsoleOutputResponse><output>%s</output></GetConsoleOutputResponse>"
		fmt.Fprintf(w, format, base64.StdEncoding.EncodeToString([]byte(console)))
		return
	}
	if verb, isChange := strings.CutSuffix(action, "LaunchTemplate"); isChange && reply.Code == http.StatusOK {
		e.Accepted = append(e.Accepted, strings.ToLower(verb)+" template")
	}
	passOn(w, reply)
}

func (e *EKS) create(w http.ResponseWriter, r *http.Request) {
	if e.refusesFor(w, "/clusters/"+r.PathValue("cluster")) {
		return
	}
	reply, body := e.forward(r)
	passOn(w, reply)
	if reply.Code != http.StatusOK {
		return
	}
	var in struct{ Name, NodegroupName string }
	_ = json.Unmarshal(body, &in) // moto has taken it
	path := r.URL.Path + "/" + in.Name + in.NodegroupName
	e.shown[path] = eksState{status: "CREATING"}
	e.start("create "+subject(in.NodegroupName), func() string {
		delete(e.shown, path)
		if bytes.Contains(body, []byte(OverQuota)) {
			e.shown[path] = eksState{"CREATE_FAILED", "Could not launch On-Demand Instances. VcpuLimitExceeded"}
		}
		return ""
	})
}

func subject(pool string) string {
	if pool == "" {
		return "cluster"
	}
	return "pool " + pool
}

// refusesFor refuses a change to what is being changed.
func (e *EKS) refusesFor(w http.ResponseWriter, path string) bool {
	isBusy := strings.HasSuffix(e.shown[path].status, "ING")
	if isBusy {
		refuseEKS(w, http.StatusConflict, "ResourceInUseException", "It is "+e.shown[path].status)
	}
	return isBusy
}

func (e *EKS) update(w http.ResponseWriter, r *http.Request) {
	path := strings.TrimSuffix(r.URL.Path, "/update-config")
	if e.refusesFor(w, path) {
		return
	}
	if reply, _ := e.forward(r); reply.Code != http.StatusOK {
		passOn(w, reply)
		return
	}
	e.shown[path] = eksState{status: "UPDATING"}
	e.start("update "+subject(r.PathValue("pool")), func() string {
		delete(e.shown, path)
		return ""
	})
	fmt.Fprintf(w, `{"update": {"id": "%d", "status": "InProgress"}}`, len(e.operations)-1)
}

func (e *EKS) describeUpdate(w http.ResponseWriter, r *http.Request) {
	number, _ := strconv.Atoi(r.PathValue("number"))
	status := "InProgress"
	if e.operations[number].hasEnded {
		status = "Successful"
	}
	fmt.Fprintf(w, `{"update": {"status": %q}}`, status)
}

// delete tells moto only at the end of the operation.
func (e *EKS) delete(w http.ResponseWriter, r *http.Request) {
	path := r.URL.Path
	if e.refusesFor(w, path) {
		return
	}
	later := r.Clone(r.Context())
	later.Body = http.NoBody
	e.shown[path] = eksState{status: "DELETING"}
	e.start("delete "+subject(r.PathValue("pool")), func() string {
		e.forward(later)
		delete(e.shown, path)
		return ""
	})
	fmt.Fprint(w, "{}")
}

func (e *EKS) describe(w http.ResponseWriter, r *http.Request) {
	reply, _ := e.forward(r)
	var body map[string]map[string]json.RawMessage
	if reply.Code != http.StatusOK || json.Unmarshal(reply.Body.Bytes(), &body) != nil {
		passOn(w, reply)
		return
	}
	state := e.shown[r.URL.Path]
	for _, fields := range body {
		fields["endpoint"] = fmt.Appendf(nil, "%q", e.Server)
		fields["certificateAuthority"] = fmt.Appendf(nil, `{"data": %q}`, base64.StdEncoding.EncodeToString(e.CA))
		if state.status != "" {
			fields["status"] = fmt.Appendf(nil, "%q", state.status)
		}
		if state.issue != "" {
			const format = `{"issues": [{"code": "AsgInstanceLaunchFailures", "message": %q}]}`
			fields["health"] = fmt.Appendf(nil, format, state.issue)
		}
	}
	_ = json.NewEncoder(w).Encode(body)
}
