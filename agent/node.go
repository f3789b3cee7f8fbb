package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/node/report"
	"github.com/nodeboot/nodeboot/internal/node/secrets"
	"github.com/nodeboot/nodeboot/internal/node/state"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// node is what one process knows and holds while it works on this machine.
type node struct {
	options Options
	root    layout.Root
	born    time.Time
	given   []source

	log       *slog.Logger
	redactor  *redact.Redactor
	transport *transport.Transport
	machine   *cloud.Machine
	fetcher   *fetch.Client

	facts cloud.Facts
	// cfg is the config as far as it is known. Reporters read it from their own goroutines.
	cfg atomic.Pointer[config.Config]
	// network is what connect has put into force.
	network config.Network

	lock    *state.Lock
	lockErr error
	journal *state.Journal
	saved   savedConfig
	// known holds the versions of remote documents that need not be sent again.
	known map[string]fetch.Document
	// writable is set once the state on disk is ours to change.
	writable bool
	queue    *report.Queue
	tracker  *tracker
	eventsMu sync.Mutex
	deadline deadline
	// background is work that steps have started for later ones.
	background sync.WaitGroup
}

func newNode(options Options) (*node, error) {
	root, err := layout.NewRoot(options.Root)
	if err != nil {
		return nil, usageError{err}
	}
	kind, err := cloud.Detect(options.Cloud, root)
	if err != nil {
		return nil, usageError{err}
	}
	n := &node{options: options, root: root, born: time.Now(), redactor: new(redact.Redactor), transport: transport.New()}
	if n.given, err = takeSources(options.Config); err != nil {
		return nil, usageError{err}
	}
	n.log = n.redactor.Logger(cmp.Or(options.Log, slog.New(slog.DiscardHandler)))
	n.machine = cloud.New(kind, root, n.transport)
	n.fetcher = n.newFetcher(retry.DefaultTimeout)
	n.journal = state.New("")
	n.queue, _ = report.OpenQueue(state.File[report.Outbox]{}, n.log)
	n.tracker = newTracker(n)
	empty, _ := config.Merge(nil, nil)
	n.cfg.Store(empty)
	return n, nil
}

func (n *node) newFetcher(patience time.Duration) *fetch.Client {
	return fetch.New(fetch.Options{
		Transport: n.transport, AWS: n.machine.AWS, Patience: patience,
		GoogleToken: n.machine.StorageToken(cloud.GCE), AzureToken: n.machine.StorageToken(cloud.Azure),
	})
}

func (n *node) close() {
	_ = n.journal.Close() // all that matters was synced
	n.lock.Release()
}

// waitForLock returns when this process is the only one at work, or when ctx ends.
func (n *node) waitForLock(ctx context.Context) error {
	for waited := false; ; waited = true {
		if err := n.tryLock(); !errors.Is(err, state.ErrLocked) {
			n.born = time.Now()
			return err
		}
		if !waited {
			if state.InsideRun(n.root) {
				return usagef("a step cannot call nodeboot run: the run that it belongs to is waiting for it")
			}
			n.log.Info("waiting for the run that is at work")
		}
		if err := retry.Sleep(ctx, 25*time.Millisecond); err != nil {
			return err
		}
	}
}

// tryLock keeps a fault of the disk for openState, so that the controller hears of it.
func (n *node) tryLock() error {
	n.lock, n.lockErr = state.TryLock(n.root)
	if errors.Is(n.lockErr, fs.ErrPermission) {
		return fmt.Errorf("%w\nRun nodeboot as root, or try it with --root DIR", n.lockErr)
	} else if errors.Is(n.lockErr, state.ErrLocked) {
		return n.lockErr
	}
	return nil
}

// identify reads the machine's facts. What can be known of the config without
// them comes first: its timeout bounds the wait, and its reporters hear of a failure.
func (n *node) identify(ctx context.Context) (err error) {
	early, _ := config.Merge(n.localDocuments(ctx), nil)
	n.adopt(early)
	n.facts, err = n.machine.Facts(ctx)
	return err
}

// adopt puts into force what a config, even a partial or invalid one, says about nodeboot itself.
func (n *node) adopt(cfg *config.Config) {
	n.cfg.Store(cfg)
	n.hide(cfg)
	n.machine.SetRegion(cfg.Cluster.Region)
	n.deadline.set(cfg.Timeout)
}

// hide declares the credentials that a config holds.
func (n *node) hide(cfg *config.Config) {
	for _, url := range cfg.URLs() {
		n.redactor.AddURL(url)
	}
	for _, secret := range cfg.Literals() {
		n.redactor.Add(secret)
	}
}

// config returns the config as far as it is known. It is never nil.
func (n *node) config() *config.Config { return n.cfg.Load() }

// reveal returns a value with its secrets, which it reads afresh and never lets into a log.
func (n *node) reveal(ctx context.Context, text config.Text) (string, error) {
	value, err := text.Reveal(func(name string) (string, error) { return n.secret(ctx, name) })
	n.redactor.AddURL(value)
	return value, err
}

func (n *node) secret(ctx context.Context, name string) (string, error) {
	secret, err := secrets.Reader{Root: n.root, AWS: n.machine.RegionalAWS}.Read(ctx, n.config().Secrets[name])
	n.redactor.Add(secret)
	return secret, err
}

// recallSecrets reads the secrets that steps of an earlier process were given, only
// in order to hide them: a later step may print what those left on the machine.
func (n *node) recallSecrets(ctx context.Context) {
	n.learnSecrets(ctx, n.config().HandedOut(), 5*time.Second)
}

// learnSecrets has the redactor know those of some secrets that can be read in time.
func (n *node) learnSecrets(ctx context.Context, names []string, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var all sync.WaitGroup
	for _, name := range names {
		all.Go(func() { _, _ = n.secret(ctx, name) }) // an outage of the store must not fail a later boot
	}
	all.Wait()
}

// aimReports makes the reporters of the config the receivers of all that follows.
func (n *node) aimReports() {
	targets := n.reporters()
	if n.nodeKubeconfig() != "" {
		targets = append(targets, report.Func("Kubernetes", n.publish))
	}
	n.queue.SetTargets(targets)
}

func (n *node) reporters() []report.Target {
	return report.Targets(n.config().Report, report.Env{HTTP: n.transport.Client(), Machine: n.machine, Root: n.root, Reveal: n.reveal, Collect: n.collect})
}

// redacted is for an error that goes to the caller, and not through the log.
func (n *node) redacted(err error) error { return redactedError{err, n.redactor.String(err.Error())} }

type redactedError struct {
	cause error
	text  string
}

func (e redactedError) Error() string { return e.text }

func (e redactedError) Is(target error) bool { return errors.Is(e.cause, target) }

// stateFailure gives a reason to a fault of the state directory.
func stateFailure(err error) error {
	if err == nil {
		return nil
	}
	return bootstrap.AsFailure(err, bootstrap.StateUnusable)
}
