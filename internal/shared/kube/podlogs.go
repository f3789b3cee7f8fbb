package kube

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// logGrace is how long a log may be unreadable, or silent after its pod has ended, before it is given up.
const logGrace = 10 * time.Second

// podLogs follows the log of each container of a pod, from its start.
type podLogs struct {
	run      PodRun
	read     func(p pod, container string)
	stop     context.CancelFunc
	followed []string
	readers  sync.WaitGroup
	// ended is closed once the pod has.
	ended chan struct{}

	mu       sync.Mutex
	lastLine time.Time
}

func newPodLogs(ctx context.Context, run PodRun) *podLogs {
	ctx, stop := context.WithCancel(ctx)
	l := &podLogs{run: run, stop: stop, ended: make(chan struct{})}
	l.read = func(p pod, container string) {
		if err := l.copy(ctx, p, container); err != nil && ctx.Err() == nil {
			run.Note(fmt.Sprintf("the log of container %s is not complete: %v", container, err))
		}
	}
	return l
}

func (l *podLogs) hasEnded() bool {
	select {
	case <-l.ended:
		return true
	default:
		return false
	}
}

// follow is told each state of the pod.
func (l *podLogs) follow(p pod) {
	hasFinished := p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed"
	if hasFinished && !l.hasEnded() {
		close(l.ended)
	}
	for _, c := range p.containers() {
		hasStarted := !c.State.Running.StartedAt.IsZero() || c.State.Terminated.Reason != ""
		if hasStarted && !slices.Contains(l.followed, c.Name) {
			l.followed = append(l.followed, c.Name)
			l.readers.Go(func() { l.read(p, c.Name) })
		}
	}
}

// finish waits for the rest of the logs of a pod that has ended.
func (l *podLogs) finish() {
	defer l.readers.Wait()
	defer l.stop()
	complete := make(chan struct{})
	go func() {
		l.readers.Wait()
		close(complete)
	}()
	for isFlowing := l.hasEnded(); isFlowing; {
		select {
		case <-complete:
			return
		case <-time.After(logGrace):
			l.mu.Lock()
			isFlowing = time.Since(l.lastLine) < logGrace
			l.mu.Unlock()
		}
	}
}

// copy reads until a pass that began after the pod's end has nothing new.
// A stream that ends says nothing of the container: the kubelet and proxies close those that last long.
func (l *podLogs) copy(ctx context.Context, p pod, container string) error {
	var shown logPosition
	for {
		before := shown
		hadEnded := l.hasEnded()
		err := retry.Do(ctx, logGrace, func() error { return l.copyOnce(ctx, p, container, &shown) })
		switch {
		case shown != before:
			continue
		case err != nil && (hadEnded || !retry.IsTransient(err)):
			return err
		case hadEnded:
			return nil
		}
		select {
		case <-l.ended:
		case <-ctx.Done():
			return nil
		case <-time.After(logGrace):
		}
	}
}

// logPosition is the time of the last line that was shown, and how many lines have had that time.
type logPosition struct {
	at    time.Time
	count int
}

func (l *podLogs) copyOnce(ctx context.Context, p pod, container string, shown *logPosition) error {
	query := url.Values{"container": {container}, "follow": {"true"}, "timestamps": {"true"}}
	if !shown.at.IsZero() {
		query.Set("sinceTime", shown.at.Format(time.RFC3339))
	}
	client := l.run.Client
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, client.server+logPath(p, query), nil)
	if err != nil {
		return err
	}
	resp, err := transport.Do(client.http, req)
	if err != nil {
		return client.explain(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return transport.Refusal(resp)
	}
	return retry.Transient(readNewLines(resp.Body, shown, func(line string) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.run.Line(container, line)
		l.lastLine = time.Now()
	}))
}

// readNewLines takes the time off each line, and skips those up to a position, which it then moves on.
func readNewLines(log io.Reader, shown *logPosition, show func(line string)) error {
	resume := *shown
	lines := bufio.NewReader(log)
	for {
		line, err := lines.ReadString('\n')
		if err != nil && (line == "" || !errors.Is(err, io.EOF)) {
			return ignoreEOF(err)
		}
		stamp, text, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		at, err := time.Parse(time.RFC3339Nano, stamp)
		switch {
		case err != nil: // the kubelet's own message
			show(strings.TrimSuffix(line, "\n"))
		case resume.count > 0 && at.Before(resume.at):
			continue // sinceTime has whole seconds, so these were shown already
		case resume.count > 0 && at.Equal(resume.at):
			resume.count--
		default:
			resume.count = 0
			shown.advance(at)
			show(text)
		}
	}
}

func (p *logPosition) advance(at time.Time) {
	if !at.Equal(p.at) {
		*p = logPosition{at: at}
	}
	p.count++
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
