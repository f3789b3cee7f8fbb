package cloud

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// Notice says that the machine is about to end.
type Notice struct {
	Reason bootstrap.TerminationReason
	// Deadline is zero where the cloud waits for us, or does not say.
	Deadline time.Time
}

// noticeSource is a provider whose machines are warned.
type noticeSource interface {
	notices(ctx context.Context) ([]Notice, error)
}

// Notices makes one attempt to read the warnings of the machine's end, the most urgent first.
// With an error, it returns those that it could read.
func (m *Machine) Notices(ctx context.Context) ([]Notice, error) {
	if source, warns := m.provider.(noticeSource); warns {
		return source.notices(ctx)
	}
	return nil, nil
}

// IsTerminatedTarget reports whether a target lifecycle state ends the instance, in service or in a warm pool.
func IsTerminatedTarget(target string) bool { return strings.HasSuffix(target, "Terminated") }

// IsWarmTarget reports whether it keeps the instance in a warm pool.
func IsWarmTarget(target string) bool {
	return strings.HasPrefix(target, "Warmed:") && !IsTerminatedTarget(target)
}

func (e ec2) notices(ctx context.Context) ([]Notice, error) {
	var notices []Notice
	text, spotErr := e.item(ctx, "spot/instance-action")
	var spot struct{ Action, Time string }
	// A machine that hibernates goes on with the same boot, and so must not be torn down.
	if json.Unmarshal([]byte(text), &spot) == nil && (spot.Action == "terminate" || spot.Action == "stop") {
		deadline, _ := time.Parse(time.RFC3339, spot.Time)
		notices = append(notices, Notice{bootstrap.Spot, deadline})
	}
	target, targetErr := e.item(ctx, lifecycleTargetItem)
	if IsTerminatedTarget(strings.TrimSpace(target)) {
		notices = append(notices, Notice{Reason: bootstrap.ScaleIn})
	}
	return notices, errors.Join(unlessAbsent(spotErr), unlessAbsent(targetErr))
}

func unlessAbsent(err error) error {
	if absent(err) {
		return nil
	}
	return err
}

// preemptionTime is how long Compute Engine gives a preempted machine.
const preemptionTime = 30 * time.Second

func (g gce) notices(ctx context.Context) ([]Notice, error) {
	preempted, err := g.get(ctx, "instance/preempted")
	if err == nil && strings.EqualFold(strings.TrimSpace(string(preempted)), "true") {
		return []Notice{{bootstrap.Preemption, time.Now().Add(preemptionTime)}}, nil
	}
	return nil, unlessAbsent(err)
}

type scheduledEvent struct {
	EventType string
	// Resources names the machines that it is for. The others of a scale set are shown it too.
	Resources []string
	// NotBefore is empty once the event has started.
	NotBefore string
}

// azureName is the machine's own name, once it has been read.
type azureName struct {
	mu   sync.Mutex
	name string
}

func (a azure) ownName(ctx context.Context) (string, error) {
	a.own.mu.Lock()
	defer a.own.mu.Unlock()
	if a.own.name != "" {
		return a.own.name, nil
	}
	instance, err := a.instance(ctx)
	a.own.name = instance.Compute.Name
	return a.own.name, err
}

func (a azure) notices(ctx context.Context) ([]Notice, error) {
	name, err := a.ownName(ctx)
	if err != nil {
		return nil, err
	}
	body, err := a.get(ctx, "scheduledevents?api-version=2020-07-01")
	if err != nil {
		return nil, err
	}
	var scheduled struct{ Events []scheduledEvent }
	if err := json.Unmarshal(body, &scheduled); err != nil {
		return nil, err
	}
	reasons := map[string]bootstrap.TerminationReason{"Preempt": bootstrap.Preemption, "Terminate": bootstrap.ScaleIn}
	isOurs := func(resource string) bool { return strings.EqualFold(resource, name) }
	var notices []Notice
	for _, event := range scheduled.Events {
		if reason := reasons[event.EventType]; reason != "" && slices.ContainsFunc(event.Resources, isOurs) {
			deadline, _ := time.Parse("Mon, 2 Jan 2006 15:04:05 MST", event.NotBefore)
			notices = append(notices, Notice{reason, deadline})
		}
	}
	return notices, nil
}
