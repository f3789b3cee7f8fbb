package world

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Instance is a metadata service that speaks IMDSv2 only.
type Instance struct {
	mu    sync.Mutex
	items map[string]string
}

// InstanceID is the id that an Instance starts with.
const InstanceID = "i-0123456789abcdef0"

// NewInstance returns an instance with a role and without user data.
func NewInstance() *Instance {
	credentials, _ := json.Marshal(map[string]string{
		"Code":            "Success",
		"AccessKeyId":     "test",
		"SecretAccessKey": "test-secret-key",
		"Token":           "test-token",
		"Expiration":      time.Now().Add(24 * time.Hour).UTC().Format(time.RFC3339),
	})
	i := &Instance{items: map[string]string{
		"meta-data/local-hostname":                "ip-10-0-3-7.ec2.internal",
		"meta-data/iam/security-credentials":      "node",
		"meta-data/iam/security-credentials/node": string(credentials),
	}}
	i.SetID(InstanceID)
	return i
}

// SetID makes it another instance.
func (i *Instance) SetID(id string) {
	identity, _ := json.Marshal(map[string]string{
		"instanceId":       id,
		"instanceType":     "c5.xlarge",
		"availabilityZone": "us-east-1d",
		"region":           "us-east-1",
		"privateIp":        "10.0.3.7",
		"imageId":          "ami-0abc",
		"accountId":        "123456789012",
	})
	i.Set("dynamic/instance-identity/document", string(identity))
	i.Set("meta-data/instance-id", id)
}

// Set sets an item by its path beneath /latest/, such as user-data.
func (i *Instance) Set(path, value string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.items[path] = value
}

// Get returns an item, or "".
func (i *Instance) Get(path string) string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.items[path]
}

// Remove takes an item away, with all that are beneath it.
func (i *Instance) Remove(path string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	maps.DeleteFunc(i.items, func(item, _ string) bool { return strings.HasPrefix(item+"/", path+"/") })
}

// get returns an item, or else the names that a directory holds.
func (i *Instance) get(path string) (value string, found bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if value, found := i.items[path]; found {
		return value, true
	}
	var names []string
	for item := range i.items {
		if rest, isBeneath := strings.CutPrefix(item, path+"/"); isBeneath {
			names = append(names, strings.SplitAfter(rest, "/")[0])
		}
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), "\n"), len(names) > 0
}

func (i *Instance) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, path, _ := strings.Cut(strings.Trim(r.URL.Path, "/"), "/") // after the version, such as latest
	value, ok := i.get(path)
	switch {
	case r.Method == http.MethodConnect || r.URL.Host != "":
		http.Error(w, "this world has no way out", http.StatusForbidden)
	case r.Method == http.MethodPut && path == "api/token":
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "21600")
		_, _ = io.WriteString(w, "token")
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != "token":
		w.WriteHeader(http.StatusUnauthorized)
	case !ok:
		w.WriteHeader(http.StatusNotFound)
	default:
		_, _ = io.WriteString(w, value)
	}
}
