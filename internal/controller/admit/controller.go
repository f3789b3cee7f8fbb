// Package admit is the controller that runs in a cluster. It probes each Node that has bootstrapped,
// and then sets its labels and lifts its taints, which a node may not do itself.
//
// It keeps nothing but a cache, and each write names the version that it is for. So replicas need no leader.
package admit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const (
	workers = 8
	byNode  = "node"
)

// Options say what is done to a Node.
type Options struct {
	// Untaint holds the keys of taints.
	Untaint []string
	Labels  map[string]string
	// Probe, if set, is the image of a pod that must first succeed on the Node, in Namespace.
	Probe     string
	Namespace string
	Log       *slog.Logger
}

// Controller admits the Nodes of one cluster.
type Controller struct {
	Options
	api     api
	nodes   cache.SharedIndexInformer
	probes  cache.SharedIndexInformer
	queue   workqueue.TypedRateLimitingInterface[string]
	metrics *metrics
}

// New returns a Controller. It contacts nothing.
func New(config *rest.Config, options Options) (*Controller, error) {
	api, err := newAPI(config)
	if err != nil {
		return nil, err
	}
	nodeOfPod := func(object any) ([]string, error) { return []string{object.(*corev1.Pod).Spec.NodeName}, nil }
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[string](20*time.Millisecond, 30*time.Second)
	c := &Controller{
		Options: options,
		api:     api,
		nodes:   cache.NewSharedIndexInformer(api.nodes(options), new(corev1.Node), 0, nil),
		probes: cache.NewSharedIndexInformer(
			api.probes(options.Namespace), new(corev1.Pod), 0, cache.Indexers{byNode: nodeOfPod}),
		queue: workqueue.NewTypedRateLimitingQueue(retries),
	}
	c.metrics = newMetrics(c.countStages)
	trim := func(object any) (any, error) {
		if node, isNode := object.(*corev1.Node); isNode {
			return options.trimmed(node), nil
		}
		return object, nil
	}
	return c, errors.Join(c.nodes.SetTransform(trim), c.listen(c.nodes), c.listen(c.probes))
}

func (c *Controller) listen(informer cache.SharedIndexInformer) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    c.enqueue,
		UpdateFunc: func(_, object any) { c.enqueue(object) },
		DeleteFunc: c.enqueue,
	})
	return errors.Join(err, informer.SetWatchErrorHandlerWithContext(c.noteWatchError))
}

func (c *Controller) noteWatchError(ctx context.Context, _ *cache.Reflector, err error) {
	if ctx.Err() == nil && !apierrors.IsResourceExpired(err) {
		c.metrics.errors.Inc()
		c.Log.Warn("cannot watch, and will try again: " + err.Error())
	}
}

// enqueue takes what an informer hands out.
func (c *Controller) enqueue(object any) {
	switch object := object.(type) {
	case *corev1.Node:
		c.queue.Add(object.Name)
	case *corev1.Pod:
		c.queue.Add(object.Spec.NodeName)
	case cache.DeletedFinalStateUnknown:
		c.enqueue(object.Obj)
	}
}

// IsReady reports whether the controller has seen the whole cluster.
func (c *Controller) IsReady() bool {
	return c.nodes.HasSynced() && (c.Probe == "" || c.probes.HasSynced())
}

// Run works until ctx ends. Its only error is that it cannot start.
func (c *Controller) Run(ctx context.Context) error {
	defer c.queue.ShutDown()
	if err := c.api.mayList(ctx, "nodes", ""); err != nil {
		return fmt.Errorf("list the Nodes: %w", err)
	}
	if c.Probe != "" {
		if err := c.api.mayList(ctx, "pods", c.Namespace); err != nil {
			return fmt.Errorf("list the pods of %s: %w", c.Namespace, err)
		}
		go c.probes.RunWithContext(ctx)
	}
	go c.nodes.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), c.IsReady) {
		return nil
	}
	c.Log.Info(fmt.Sprintf("watching the Nodes, of which there are %d", len(c.nodes.GetStore().ListKeys())))
	context.AfterFunc(ctx, c.queue.ShutDown)
	var all sync.WaitGroup
	for range workers {
		all.Go(func() { c.work(ctx) })
	}
	all.Wait()
	return nil
}

func (c *Controller) work(ctx context.Context) {
	for {
		name, isShutDown := c.queue.Get()
		if isShutDown {
			return
		}
		switch err := c.reconcile(ctx, name); {
		case err == nil || ctx.Err() != nil:
			c.queue.Forget(name)
		case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
			c.queue.AddRateLimited(name) // the cache is behind, or another replica was first
		default:
			c.metrics.errors.Inc()
			c.Log.Warn(fmt.Sprintf("%s: %v", name, err))
			c.queue.AddRateLimited(name)
		}
		c.queue.Done(name)
	}
}

func (c *Controller) reconcile(ctx context.Context, name string) error {
	object, _, _ := c.nodes.GetStore().GetByKey(name) // a store in memory has no errors
	node, exists := object.(*corev1.Node)
	if !exists || c.stageOf(node) != due {
		return c.deleteProbes(ctx, name)
	}
	if c.Probe != "" {
		hasPassed, err := c.probe(ctx, node)
		if !hasPassed {
			return err
		}
	}
	if err := c.api.admit(ctx, node, c.Options); err != nil {
		return fmt.Errorf("admit it: %w", err)
	}
	c.metrics.admissions.Inc()
	c.Log.Info("admitted " + name)
	return nil
}

// probe takes a Node's probe one step further.
func (c *Controller) probe(ctx context.Context, node *corev1.Node) (hasPassed bool, err error) {
	name := probeName(node, c.Probe)
	object, _, _ := c.probes.GetStore().GetByKey(c.Namespace + "/" + name)
	pod, exists := object.(*corev1.Pod)
	if !exists {
		if err := c.api.createPod(ctx, c.Namespace, newProbe(node, c.Probe)); err != nil {
			return false, fmt.Errorf("create its probe: %w", err)
		}
		return false, nil
	}
	switch shown, again := judgeProbe(pod, time.Now()); {
	case pod.DeletionTimestamp != nil:
		return false, nil // the next one comes once this is gone
	case shown == passed:
		return true, nil
	case shown == replace:
		c.metrics.probeFailures.Inc()
		c.Log.Warn(fmt.Sprintf("%s has not passed its probe, which is tried again: %s", node.Name, whyNotPassed(pod)))
		return false, c.deleteProbes(ctx, node.Name)
	default:
		c.queue.AddAfter(node.Name, again)
		return false, nil
	}
}

func (c *Controller) deleteProbes(ctx context.Context, node string) error {
	objects, _ := c.probes.GetIndexer().ByIndex(byNode, node) // the index exists
	for _, object := range objects {
		pod := object.(*corev1.Pod)
		if pod.DeletionTimestamp != nil {
			continue
		}
		if err := c.api.deletePod(ctx, pod); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("delete its probe: %w", err)
		}
	}
	return nil
}

func (c *Controller) countStages() map[stage]int {
	counts := map[stage]int{}
	for _, object := range c.nodes.GetStore().List() {
		counts[c.stageOf(object.(*corev1.Node))]++
	}
	return counts
}
