//go:build e2e

package e2e_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/e2e/lab"
)

// The work of a realistic boot. The drivers only take their time; the rest is real, from servers that are slowed down.
const (
	driversTime   = 8 * time.Second
	datasetTime   = 12 * time.Second
	datasetSize   = 128 << 20
	registryPause = time.Second
)

// bootRig has the servers of that boot, and is told when one has ended.
type bootRig struct {
	cluster *lab.Cluster
	origin  string
	mirror  string
	ready   chan time.Time
}

func (r *bootRig) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	switch req.URL.Path {
	case "/drivers.sh":
		fmt.Fprintf(w, "#!/bin/sh\nsleep %v\n", driversTime.Seconds())
	case "/dataset.sh":
		fmt.Fprintf(w, "#!/bin/sh\ncurl -fsS --cacert /etc/ssl/certs/lab.pem -o /dataset %s/dataset\n", r.origin)
	case "/dataset":
		const pieces = 128
		began := time.Now()
		for i := range pieces {
			time.Sleep(time.Until(began.Add(datasetTime * time.Duration(i+1) / pieces)))
			_, _ = w.Write(make([]byte, datasetSize/pieces))
		}
	case "/report":
		if body, _ := io.ReadAll(req.Body); strings.Contains(string(body), `"state":"ready"`) {
			r.ready <- time.Now()
		}
	}
}

func (r *bootRig) nodeboot(datasetKeys string) string {
	return header + joins(r.cluster) + fmt.Sprintf(`report: [{webhook: %[1]s/report}]
services: {images: [{image: %[2]s/busybox:1, required: true}]}
actions:
  preinstall:
    - {name: drivers, script: %[1]s/drivers.sh}
    - {name: dataset, script: %[1]s/dataset.sh%[3]s}
`, r.origin, strings.TrimPrefix(r.mirror, "https://"), datasetKeys)
}

func (r *bootRig) cloudInit() string {
	return fmt.Sprintf(`#cloud-config
runcmd:
  - set -e; export CURL_CA_BUNDLE=/etc/ssl/certs/lab.pem
  - curl -fsS %[1]s/drivers.sh | sh
  - curl -fsS %[1]s/dataset.sh | sh
  - ctr -n k8s.io images pull %[2]s/busybox:1
  - kubeadm join %[3]s --token %[4]s --discovery-token-ca-cert-hash %[5]s --node-name $(cloud-init query instance_id)
  - kubectl --kubeconfig /etc/kubernetes/kubelet.conf wait --for=condition=Ready node/$(cloud-init query instance_id)
  - |
    curl -fsS -d '"state":"ready"' %[1]s/report
`, r.origin, strings.TrimPrefix(r.mirror, "https://"), lab.APIServer, lab.Token, r.cluster.CAHash)
}

// boot returns the time from the node's start to its report.
func (r *bootRig) boot(b *testing.B, userData string) (*lab.Node, time.Duration) {
	began := time.Now()
	n := lab.Boot(b, lab.Spec{UserData: userData, Files: lab.KubeFiles(nil)})
	select {
	case ready := <-r.ready:
		return n, ready.Sub(began)
	case <-time.After(3 * time.Minute):
		b.Fatal("the node did not report ready\n", n.Run("tail -n 30 /var/log/cloud-init-output.log"))
		return nil, 0
	}
}

// BenchmarkRealisticBoot boots a node that installs drivers, fetches a dataset, pulls an image and joins a cluster.
// It leaves the timeline of the graph in bin/timeline.svg.
func BenchmarkRealisticBoot(b *testing.B) {
	r := &bootRig{cluster: lab.StartCluster(b), mirror: startMirror(b, registryPause), ready: make(chan time.Time, 1)}
	r.origin = lab.HTTPS(b, lab.Address(), lab.Trusted, r)
	for name, userData := range map[string]string{
		"graph":      r.nodeboot(", after: [], before: ready"),
		"in-order":   r.nodeboot(""),
		"cloud-init": r.cloudInit(),
	} {
		b.Run(name, func(b *testing.B) {
			samples := medians{}
			for b.Loop() {
				n, took := r.boot(b, userData)
				samples["boot-ms"] = append(samples["boot-ms"], took.Seconds()*1000)
				if name == "graph" {
					lab.WriteFile(b, lab.Repo()+"/bin/timeline.svg", n.Run("nodeboot timeline --svg")+"\n")
				}
				n.Run("systemctl stop kubelet containerd") // so that it takes no time from the next node
			}
			samples.report(b)
		})
	}
}
