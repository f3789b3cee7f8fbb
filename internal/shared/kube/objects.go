package kube

import (
	"slices"
	"strings"
	"time"
)

// These are the few fields of the API's objects that we read and write.
// The official types would add megabytes to a binary that every node loads at boot.

type metadata struct {
	Name        string            `json:"name,omitempty"`
	Namespace   string            `json:"namespace,omitempty"`
	UID         string            `json:"uid,omitempty"`
	Version     string            `json:"resourceVersion,omitempty"`
	Generation  int64             `json:"generation,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Deleted     string            `json:"deletionTimestamp,omitempty"`
}

type condition struct {
	Type       string    `json:"type"`
	Status     string    `json:"status"`
	Reason     string    `json:"reason"`
	Message    string    `json:"message"`
	Heartbeat  time.Time `json:"lastHeartbeatTime,omitzero"`
	Transition time.Time `json:"lastTransitionTime,omitzero"`
}

func (c condition) isTrue() bool { return c.Status == "True" }

func (c condition) String() string { return strings.Trim(c.Reason+": "+c.Message, ": ") }

type conditions []condition

// of finds a condition by its type, never by its index. It is empty if there is none.
func (cs conditions) of(kind string) condition {
	if i := slices.IndexFunc(cs, func(c condition) bool { return c.Type == kind }); i >= 0 {
		return cs[i]
	}
	return condition{}
}

type taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
	Added  string `json:"timeAdded,omitempty"`
}

type node struct {
	Metadata metadata
	Spec     struct {
		ProviderID string
		Taints     []taint
	}
	Status struct {
		Conditions conditions
		Addresses  []struct{ Type, Address string }
		NodeInfo   struct{ BootID string }
	}
}

type pod struct {
	Metadata metadata
	Spec     podSpec
	Status   struct {
		Phase, Reason, Message                   string
		Conditions                               conditions
		InitContainerStatuses, ContainerStatuses []container
	}
}

type podSpec struct {
	NodeName                   string
	InitContainers, Containers []struct{ Image string }
	Affinity                   struct {
		NodeAffinity struct {
			RequiredDuringSchedulingIgnoredDuringExecution struct {
				NodeSelectorTerms []struct{ MatchFields []struct{ Values []string } }
			}
		}
	}
}

// imagesAreIn reports whether a pod has all images of this template. A webhook may have added more.
func (s podSpec) imagesAreIn(other podSpec) bool {
	return !slices.ContainsFunc(slices.Concat(s.InitContainers, s.Containers), func(c struct{ Image string }) bool {
		return !slices.Contains(other.InitContainers, c) && !slices.Contains(other.Containers, c)
	})
}

// isFor reports whether a pod runs on a node, or is pinned to it as a DaemonSet's are.
func (p pod) isFor(node string) bool {
	required := p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	for _, term := range required.NodeSelectorTerms {
		if len(term.MatchFields) > 0 && slices.Contains(term.MatchFields[0].Values, node) {
			return true
		}
	}
	return p.Spec.NodeName == node
}

func (p pod) String() string { return "pod " + p.Metadata.Namespace + "/" + p.Metadata.Name }

func (p pod) containers() []container {
	return slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses)
}

type container struct {
	Name, Image      string
	Ready            bool
	RestartCount     int
	State, LastState containerState
}

type containerState struct {
	Waiting    struct{ Reason, Message string }
	Running    struct{ StartedAt time.Time }
	Terminated struct {
		Reason, Message string
		ExitCode        int
	}
}

type reference struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	UID  string `json:"uid"`
}

type event struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Metadata   metadata          `json:"metadata"`
	About      reference         `json:"involvedObject"`
	Type       string            `json:"type"`
	Reason     string            `json:"reason"`
	Message    string            `json:"message"`
	Source     map[string]string `json:"source"`
	First      time.Time         `json:"firstTimestamp"`
	Last       time.Time         `json:"lastTimestamp"`
	Count      int               `json:"count"`
}
