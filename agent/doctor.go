package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/join"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

const (
	// examTime bounds each check: a person is waiting, and a passing fault is a finding too.
	examTime = 5 * time.Second
	// minFree is room for the state and the logs.
	minFree = 32 << 20
)

// Diagnosis is the result of one check, redacted.
type Diagnosis struct {
	Subject, Finding string
	// Remedy is set exactly when the check has failed.
	Remedy string
}

// exam is one check. It returns what it found, or what is wrong.
type exam struct {
	subject string
	reason  bootstrap.Reason
	run     func(context.Context) (string, error)
}

// Diagnose checks all that the present config will need, and changes nothing.
func Diagnose(ctx context.Context, options Options) ([]Diagnosis, error) {
	n, err := newNode(options)
	if err != nil {
		return nil, err
	}
	n.fetcher = n.newFetcher(time.Second)
	var results []Diagnosis
	for _, e := range n.firstExams() { // each needs those before it
		results = append(results, n.examine(ctx, e))
	}
	var needed atomic.Int64
	rest := slices.Concat(n.accessExams(), n.sourceExams(&needed), n.imageExams(), n.clusterExams(), n.reporterExams())
	found := make([]Diagnosis, len(rest))
	var all errgroup.Group
	all.SetLimit(maxDownloads)
	for i, e := range rest {
		all.Go(func() error {
			found[i] = n.examine(ctx, e)
			return nil
		})
	}
	_ = all.Wait()
	for _, e := range n.machineExams(needed.Load()) {
		found = append(found, n.examine(ctx, e))
	}
	return append(results, found...), context.Cause(ctx)
}

func (n *node) examine(ctx context.Context, e exam) Diagnosis {
	ctx, cancel := context.WithTimeoutCause(ctx, examTime, fmt.Errorf("no answer within %v", examTime))
	defer cancel()
	finding, err := e.run(ctx)
	d := Diagnosis{Subject: n.redactor.String(e.subject), Finding: n.redactor.String(finding)}
	if err != nil {
		d.Finding, d.Remedy = n.redactor.String(err.Error()), n.redactor.String(bootstrap.AsFailure(err, e.reason).Hint)
	}
	return d
}

func (n *node) firstExams() []exam {
	return []exam{
		{"metadata", bootstrap.MetadataUnavailable, func(ctx context.Context) (string, error) {
			err := n.identify(ctx)
			return fmt.Sprintf("instance %s, cloud %s", n.facts.ID, n.machine.Kind), err
		}},
		{"state", bootstrap.StateUnusable, func(context.Context) (string, error) {
			err := n.readState()
			if dir := existing(n.root.Path(layout.StateDir)); err == nil && unix.Access(dir, unix.W_OK) != nil {
				err = fmt.Errorf("%s is not writable", dir)
			}
			return "readable and writable", err
		}},
		{"config", bootstrap.ConfigInvalid, func(ctx context.Context) (string, error) {
			n.rememberSources()
			_, err := n.loadConfig(ctx)
			if errors.Is(err, ErrUnconfigured) {
				return "", bootstrap.Failf(bootstrap.ConfigInvalid, "%s", err.Error()).WithHint("Add a document with apiVersion: nodeboot/v1, or give --config.")
			}
			return fmt.Sprintf("valid, with %d steps", len(n.plan())), err
		}},
	}
}

func (n *node) accessExams() (exams []exam) {
	cfg := n.config()
	if cfg.UsesAWS() {
		exams = append(exams, exam{"credentials", bootstrap.CredentialsUnavailable, func(ctx context.Context) (string, error) {
			aws, err := n.machine.AWS(ctx)
			if err != nil {
				return "", err
			}
			credentials, err := aws.Credentials.Retrieve(ctx)
			return "for AWS, from " + credentials.Source, err
		}})
	} else if kind := n.machine.Kind; (kind == cloud.GCE || kind == cloud.Azure) && cfg.Kubernetes.Credentials != nil {
		exams = append(exams, exam{"credentials", bootstrap.CredentialsUnavailable, func(ctx context.Context) (string, error) {
			_, err := n.machine.StorageToken(kind)(ctx)
			return "the machine has an identity", err
		}})
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Secrets)) {
		exams = append(exams, exam{"secret " + name, bootstrap.SecretUnavailable, func(ctx context.Context) (string, error) {
			_, err := n.secret(ctx, name)
			return "readable", err
		}})
	}
	proxy := cmp.Or(cfg.Network.Proxy, new(config.Proxy))
	for _, location := range slices.Compact([]string{
		cmp.Or(proxy.HTTP.String(), os.Getenv("HTTP_PROXY"), os.Getenv("http_proxy")), cmp.Or(proxy.HTTPS.String(), os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy")),
	}) {
		if u, err := url.Parse(location); err == nil && u.Host != "" {
			address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), u.Scheme))
			exams = append(exams, exam{"proxy " + address, bootstrap.DownloadFailed, func(ctx context.Context) (string, error) {
				return "accepts connections", n.transport.Reach(ctx, address)
			}})
		}
	}
	return exams
}

// sourceExams opens each remote source, and adds its size to needed. Local ones may be made by an earlier step.
func (n *node) sourceExams(needed *atomic.Int64) (exams []exam) {
	seen := map[config.Text]bool{}
	for _, s := range append(n.plan(), n.phase("postupdate", n.scriptSteps(actions.Postupdate))...) {
		for _, d := range s.needs {
			if seen[d.source.Source] {
				continue
			}
			seen[d.source.Source] = true
			exams = append(exams, exam{redact.URL(d.source.Source.String()), bootstrap.DownloadFailed, func(ctx context.Context) (string, error) {
				req, err := n.request(ctx, d.source)
				if err != nil {
					return "", err
				}
				size, err := n.fetcher.Size(ctx, req)
				if size < 0 {
					return "readable", err
				}
				needed.Add(size)
				return fmt.Sprintf("readable, %d bytes", size), err
			}})
		}
	}
	return exams
}

func (n *node) clusterExams() (exams []exam) {
	j := cmp.Or(n.config().Join, new(config.Join))
	if client, err := kube.Open(n.kubeconfig(), n.transport.Proxy); err == nil && n.kubeconfig() != "" {
		return append(exams, exam{"API server " + client.Server(), bootstrap.APIServerUnreachable, func(ctx context.Context) (string, error) {
			return "accepts this node's credentials", client.Ping(ctx)
		}})
	}
	if j.Kubeadm != nil {
		exams = append(exams, exam{"API server " + j.Kubeadm.Endpoint, bootstrap.APIServerUnreachable, func(ctx context.Context) (string, error) {
			token, err := n.reveal(ctx, j.Kubeadm.Token)
			if err == nil {
				err = (&join.Probe{Kubeadm: *j.Kubeadm, Token: token, Proxy: n.transport.Proxy}).Check(ctx)
			}
			return "has the pinned CA, and accepts the token", err
		}})
	} else if u, err := url.Parse(cmp.Or(j.EKS, new(config.EKS)).Endpoint); err == nil && u.Host != "" {
		exams = append(exams, exam{"API server " + u.Host, bootstrap.APIServerUnreachable, func(ctx context.Context) (string, error) {
			return "accepts connections", n.transport.Reach(ctx, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")))
		}})
	}
	return exams
}

func (n *node) reporterExams() (exams []exam) {
	for _, target := range n.reporters() {
		exams = append(exams, exam{target.Name, bootstrap.DownloadFailed, func(ctx context.Context) (string, error) {
			return "can be reached; nothing was sent", target.Reach(ctx)
		}})
	}
	return exams
}

// machineExams come last, since they go by what the others have learned.
func (n *node) machineExams(needed int64) []exam {
	return []exam{
		{"clock", bootstrap.ClockSkew, func(context.Context) (string, error) {
			skew, known := n.transport.Skew()
			if !known {
				return "not compared, since no server gave its time", nil
			} else if skew.Abs() > 5*time.Minute {
				return "", fmt.Errorf("%s off a server's", printable.Duration(skew.Abs()))
			}
			return "within " + printable.Duration(skew.Abs().Truncate(time.Second)+time.Second) + " of a server's", nil
		}},
		{"disk space", bootstrap.DiskFull, func(context.Context) (string, error) {
			var disk unix.Statfs_t
			err := unix.Statfs(existing(n.root.Path(layout.StateDir)), &disk)
			free := int64(disk.Bavail) * disk.Bsize
			finding := fmt.Sprintf("%d MiB free in %s, and %d MiB needed", free>>20, layout.StateDir, (needed+minFree)>>20)
			if err == nil && free < needed+minFree {
				err = errors.New(finding)
			}
			return finding, err
		}},
		{"work directory", bootstrap.StateUnusable, func(context.Context) (string, error) {
			var disk unix.Statfs_t
			err := unix.Statfs(existing(n.workPath()), &disk)
			if err == nil && disk.Flags&unix.ST_NOEXEC != 0 {
				err = bootstrap.Failf(bootstrap.ScriptFailed, "%s is on a filesystem mounted noexec", n.workPath()).
					WithHint("Set NODEBOOT_WORK_DIR to a directory from which programs may run.")
			}
			return "programs may run from it", err
		}},
	}
}

// existing returns a path, or the nearest directory above it that exists.
func existing(path string) string {
	for _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && path != "/"; _, err = os.Stat(path) {
		path = filepath.Dir(path)
	}
	return path
}
