package nodeadm

import (
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
)

// NodeConfig has those of its fields that bear on nodeboot's.
type NodeConfig struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string `yaml:"kind"`
	Spec       struct {
		Gates    map[string]bool `yaml:"featureGates"`
		Instance struct {
			LocalStorage struct {
				Strategy string `yaml:"strategy"`
			} `yaml:"localStorage"`
		} `yaml:"instance"`
		Kubelet struct {
			Flags  []string `yaml:"flags"`
			Config struct {
				Taints     []taint `yaml:"registerWithTaints"`
				FailSwapOn *bool   `yaml:"failSwapOn"`
			} `yaml:"config"`
		} `yaml:"kubelet"`
	} `yaml:"spec"`
}

type taint struct {
	Key    string `yaml:"key"`
	Value  string `yaml:"value"`
	Effect string `yaml:"effect"`
}

func (t taint) text() config.Taint {
	if t.Value == "" {
		return config.Taint(t.Key + ":" + t.Effect)
	}
	return config.Taint(t.Key + "=" + t.Value + ":" + t.Effect)
}

func (c NodeConfig) isOurs() bool { return strings.HasPrefix(c.APIVersion, "nodeboot/") }

// Merged is some NodeConfigs, in the order in which nodeadm lays them over each other.
type Merged []NodeConfig

// NamesByID is the feature gate under which a node is named after its instance id.
const NamesByID = "InstanceIdNodeName"

// HasGate reports whether a feature gate is on.
func (m Merged) HasGate(name string) bool {
	for _, c := range slices.Backward(m) {
		if on, isSet := c.Spec.Gates[name]; isSet {
			return on
		}
	}
	return false
}

// Flag returns the last value of one of the kubelet's flags, which is named without its dashes.
func (m Merged) Flag(name string) (value string, isSet bool) {
	var words []string // nodeadm joins the flags with spaces, and systemd splits them again
	for _, c := range m {
		words = append(words, strings.Fields(strings.Join(c.Spec.Kubelet.Flags, " "))...)
	}
	for i, word := range slices.Backward(words) {
		if value, found := strings.CutPrefix(word, "--"+name+"="); found {
			return strings.Trim(value, `"'`), true
		}
		if word == "--"+name && i+1 < len(words) {
			return strings.Trim(words[i+1], `"'`), true
		}
	}
	return "", false
}

// TaintsWith returns ours, after those that the NodeConfigs give by their flag and by their config.
// The kubelet would otherwise take only the last flag. Of two with the same key and effect, the later counts.
func (m Merged) TaintsWith(ours []config.Taint) []config.Taint {
	var all []config.Taint
	for _, c := range m {
		if c.Spec.Kubelet.Config.Taints == nil {
			continue
		}
		all = nil // nodeadm replaces a list
		for _, t := range c.Spec.Kubelet.Config.Taints {
			all = append(all, t.text())
		}
	}
	flag, _ := m.Flag("register-with-taints")
	for _, text := range strings.FieldsFunc(flag, func(r rune) bool { return r == ',' }) {
		all = append(all, config.Taint(text))
	}
	all = append(all, ours...)

	var union []config.Taint
	for i, t := range all {
		replaces := func(later config.Taint) bool { return isSameTaint(t, later) }
		if !slices.ContainsFunc(all[i+1:], replaces) {
			union = append(union, t)
		}
	}
	return union
}

func isSameTaint(a, b config.Taint) bool {
	keyA, _, effectA := a.Split()
	keyB, _, effectB := b.Split()
	return keyA == keyB && effectA == effectB
}

// allowsSwap reports whether the kubelet would start on a machine with swap.
func (m Merged) allowsSwap() bool {
	if value, isSet := m.Flag("fail-swap-on"); isSet {
		return value == "false"
	}
	for _, c := range slices.Backward(m) {
		if fails := c.Spec.Kubelet.Config.FailSwapOn; fails != nil {
			return !*fails
		}
	}
	return false
}

// makesArray reports whether nodeadm would make a RAID of all instance store.
func (m Merged) makesArray() bool {
	for _, c := range slices.Backward(m) {
		if strategy := c.Spec.Instance.LocalStorage.Strategy; strategy != "" {
			return strings.HasPrefix(strategy, "RAID")
		}
	}
	return false
}
