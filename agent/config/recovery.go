package config

import (
	"cmp"
	"time"
)

const (
	defaultRecoveryEvery = 2 * time.Minute
	defaultRecoveryFor   = time.Hour
)

// Recovery says how a node that has failed is tried again.
type Recovery struct {
	Every time.Duration `key:"every" doc:"The pause between a failure and the next try. Default: 2m."`
	For   time.Duration `key:"for" doc:"How long after the first failure the last try begins. Default: 1h."`
	Then  string        `key:"then" oneof:"stay poweroff" doc:"What a node that has never been ready does when the last try has failed. Default: stay."`
}

func (r *Recovery) check(at place) {
	for key, value := range map[string]time.Duration{"every": r.Every, "for": r.For} {
		if at.has(key) && value == 0 {
			at.fail(key, "must be longer than 0")
		}
	}
	r.Every = cmp.Or(r.Every, defaultRecoveryEvery)
	r.For = cmp.Or(r.For, defaultRecoveryFor)
}
