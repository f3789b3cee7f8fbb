package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// Failure is the nodes that have failed for one cause, in their bootstrap or in an update.
type Failure struct {
	Reason   bootstrap.Reason `json:"reason"`
	Step     string           `json:"step"`
	ExitCode int              `json:"exit-code,omitempty"`
	// LastLine is that of the output, or else the message, with # for each number and id.
	LastLine string   `json:"last-line"`
	Count    int      `json:"count"`
	Nodes    []string `json:"nodes"`
	// Example is the latest.
	Example bootstrap.Event `json:"example"`
}

// Cause is why one node has failed.
type Cause struct {
	InstanceID string
	Step       string
	Event      bootstrap.Event
}

// CauseOf returns why a node or its last update has failed, or nil.
func CauseOf(status bootstrap.Status) *Cause {
	if event := status.Failure(); event != nil {
		return &Cause{status.InstanceID, stepOf(status, *event), *event}
	}
	if status.Update == nil || status.Update.Error == nil {
		return nil
	}
	// The steps that are listed may be those of the rollback or of a later boot, so they cannot give the name.
	event := *status.Update.Error
	return &Cause{status.InstanceID, "update: " + cmp.Or(event.Detail.StepID, event.Detail.Phase), event}
}

func stepOf(status bootstrap.Status, event bootstrap.Event) string {
	for _, step := range status.Steps {
		if step.ID == event.Detail.StepID || step.State == bootstrap.StepFailed {
			return step.ID + " " + step.Name
		}
	}
	return cmp.Or(event.Detail.StepID, event.Detail.Phase, status.Phase)
}

// LastLine returns the last line of a failure's output, or "".
func LastLine(event bootstrap.Event) string {
	output := strings.TrimSpace(event.Detail.Error.Output())
	return strings.TrimSpace(output[strings.LastIndexAny(output, "\r\n")+1:])
}

// varying matches what differs from node to node. A digit that belongs to a word, as in python3, does not.
var varying = regexp.MustCompile(strings.Join([]string{
	`\b[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b`, // a UUID
	`\b[0-9a-fA-F]{8,}\b`,        // an id or a hash
	`\b[A-Za-z0-9+/]{32,}=*`,     // a request's id
	`\btmp\.\w{6,}`,              // a name from mktemp
	`-[b-df-hj-np-tv-z0-9]{5}\b`, // the end of a pod's name
	`\b\d[\w.:]*`,                // a number with its unit, an address or a time
}, "|"))

// Causes sorts failures into groups.
type Causes map[string]Failure

// Add counts a node in its group.
func (c Causes) Add(cause Cause) {
	detail := cause.Event.Detail
	line := fmt.Sprintf("%.500s", varying.ReplaceAllString(cmp.Or(LastLine(cause.Event), cause.Event.Message), "#"))
	key := fmt.Sprintf("%q %q %d %q", detail.Reason, cause.Step, detail.Error.ExitCode, line)
	group, known := c[key]
	if !known {
		group = Failure{Reason: detail.Reason, Step: cause.Step, ExitCode: detail.Error.ExitCode, LastLine: line}
	}
	if !known || cause.Event.Datetime.After(group.Example.Datetime.Time) {
		group.Example = cause.Event
	}
	group.Count++
	group.Nodes = append(group.Nodes, cause.InstanceID)
	c[key] = group
}

// Sorted returns the largest group first. It is never nil.
func (c Causes) Sorted() []Failure {
	groups := slices.AppendSeq([]Failure{}, maps.Values(c))
	for _, group := range groups {
		slices.Sort(group.Nodes)
	}
	slices.SortFunc(groups, func(a, b Failure) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Step, b.Step),
			cmp.Compare(a.LastLine, b.LastLine), a.ExitCode-b.ExitCode)
	})
	return groups
}
