package steps

import (
	"maps"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
)

// NotApplied names the keys of the wanted config that the node does not have: those that an update
// does not take, and those that the machine has had set otherwise. It does no I/O.
func NotApplied(env *Env, has state.Settings) []string {
	keys := slices.Clone(env.NotUpdatable)
	if len(has) == 0 {
		return keys
	}
	wanted := settingsOf(env, env.Wanted)
	if len(keys) > 0 {
		// A retry may have put a value into the base that the machine never took. Going back from that is no change.
		neverTaken := differingKeys(has, settingsOf(env, env.Base), env.BootID)
		keys = slices.DeleteFunc(keys, func(key string) bool {
			return slices.Contains(neverTaken, key) && !adds(has, wanted, key)
		})
	}
	keys = append(keys, differingKeys(has, wanted, env.BootID)...)
	slices.Sort(keys)
	return slices.Compact(keys)
}

// adds reports whether the wanted config has an entry under a key that the machine does not have at all.
func adds(has, wanted state.Settings, key string) bool {
	for name := range wanted {
		if _, known := has[name]; !known && keyOf(name) == key {
			return true
		}
	}
	return false
}

func differingKeys(has, wanted state.Settings, bootID string) []string {
	var keys []string
	for name, setting := range has {
		lapsed := setting.Boot != "" && setting.Boot != bootID
		if !lapsed && setting.Digest != wanted[name].Digest {
			keys = append(keys, keyOf(name))
		}
	}
	return keys
}

func keyOf(settingName string) string {
	key, _, _ := strings.Cut(settingName, " ")
	return key
}

// settingsOf returns the settings that a new node would have from a config.
func settingsOf(env *Env, cfg *config.Config) state.Settings {
	snapshot := *env.Snapshot
	snapshot.Config = cfg
	settings := state.Settings{}
	for _, step := range NewPlan(&Env{Snapshot: &snapshot, BootID: env.BootID}) {
		maps.Copy(settings, step.Settings)
	}
	return settings
}

// MergeSettings returns what the machine has after a step. One that found its work done has changed nothing.
func MergeSettings(has, ofStep state.Settings, setNow bool) state.Settings {
	merged := state.Settings{}
	maps.Copy(merged, has)
	for name, setting := range ofStep {
		if earlier, known := has[name]; known && !setNow {
			setting.Digest = earlier.Digest
		}
		merged[name] = setting
	}
	return merged
}
