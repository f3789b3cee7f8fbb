package config

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
)

// Ready says when the node counts as ready.
type Ready struct {
	Timeout    time.Duration `key:"timeout" doc:"The time limit of the whole phase. Default: 5m."`
	SystemPods SystemPods    `key:"systemPods,updatable" doc:"Which pods of kube-system a Kubernetes node waits for. Default: all on the node."`
	Checks     []Check       `key:"checks" doc:"Run in order on every boot, and after an update. Each is retried until it passes."`
}

// SystemPods chooses among a node's pods in kube-system.
type SystemPods struct {
	Enabled  *bool  `key:"enabled,short" doc:"With false, the node waits for none. Default: true."`
	Selector string `key:"selector" doc:"A label selector, as kubectl -l takes it. The node waits only for the pods that match."`
}

// On reports whether the node waits for any.
func (s SystemPods) On() bool { return s.Enabled == nil || *s.Enabled }

func (s *SystemPods) check(at place) {
	if !isSelector(s.Selector) {
		at.fail("selector", "%.80q is not a label selector, such as: app=dns, tier in (a, b), !optional", s.Selector)
	}
}

// Check is one condition. Exactly one of its kinds is set.
type Check struct {
	Definition
	Conditional
	Name     string    `key:"name" doc:"Shown in status. A check of the same name in a later layer replaces this one."`
	TCP      string    `key:"tcp" doc:"HOST:PORT accepts a connection."`
	HTTP     Text      `key:"http,url" doc:"A GET of this URL returns 2xx."`
	Unit     Unit      `key:"unit" doc:"This systemd unit is active."`
	Run      string    `key:"run,verbatim" doc:"This inline script exits with 0."`
	Pod      *PodCheck `key:"pod" doc:"A pod runs to completion on this node."`
	Disabled bool      `key:"disabled" doc:"Skip this check, and the check of the same name in an earlier layer."`
}

func (r *Ready) check(place) {
	r.Checks = slices.DeleteFunc(r.Checks, func(c Check) bool { return c.Disabled })
}

func (c *Check) check(at place) {
	if c.Disabled {
		checkDisabled(at)
		return
	}
	at.exactlyOne("tcp", "http", "unit", "run", "pod")
	checkWebURL(at, "http", c.HTTP)
	checkInlineScript(at, c.Run)
	if c.TCP != "" && !isHostPort(c.TCP) {
		at.fail("tcp", "must be HOST:PORT")
	}
}

// Unit is the whole name of a systemd unit.
type Unit string

var unitName = lazyRegexp(`^[\w:.\\@][\w:.\\@-]{0,240}$`)

func (u *Unit) parse(text string) error {
	if !unitName().MatchString(text) {
		return fmt.Errorf("%.60q is not a valid unit name", text)
	}
	kinds := strings.Fields(".service .socket .target .timer .mount .automount .path .swap .device .slice .scope")
	*u = Unit(text)
	if !slices.Contains(kinds, path.Ext(text)) {
		*u += ".service"
	}
	return nil
}
