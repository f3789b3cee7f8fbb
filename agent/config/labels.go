package config

import (
	"slices"
	"strings"
)

// This file has the rules of Kubernetes for the name, labels and taints of a Node.

// Taint is KEY[=VALUE]:EFFECT.
type Taint string

// Split returns the parts of a taint.
func (t Taint) Split() (key, value, effect string) {
	pair, effect, _ := strings.Cut(string(t), ":")
	key, value, _ = strings.Cut(pair, "=")
	return key, value, effect
}

var (
	labelName = lazyRegexp(`^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$`)
	dnsName   = lazyRegexp(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$`)

	taintEffects = []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}

	// kubeletLabels are in a reserved domain, but a kubelet may set them.
	kubeletLabels = []string{
		"kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch",
		"beta.kubernetes.io/os", "beta.kubernetes.io/arch", "beta.kubernetes.io/instance-type",
		"topology.kubernetes.io/zone", "topology.kubernetes.io/region",
		"failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region",
	}
)

func checkLabels(at place, labels map[string]string) {
	for key, value := range labels {
		switch {
		case !isQualified(key):
			at.failEntry("labels", key, "%.80q is not a valid label name", key)
		case !kubeletMaySet(key):
			at.failEntry("labels", key, "the kubelet refuses to start with %q: set it from the controller", key)
		case !labelName().MatchString(value):
			at.failEntry("labels", key, "%.80q is not a valid label value: use at most 63 letters, digits, - _ and .", value)
		}
	}
}

func checkTaints(at place, taints []Taint) {
	seen := map[string]bool{}
	for i, taint := range taints {
		key, value, effect := taint.Split()
		valid := isQualified(key) && labelName().MatchString(value) && slices.Contains(taintEffects, effect)
		switch {
		case !valid:
			at.failItem("taints", i,
				"%.80q is not KEY[=VALUE]:EFFECT with NoSchedule, PreferNoSchedule or NoExecute", taint)
		case seen[key+":"+effect]:
			at.failItem("taints", i, "%s:%s is listed twice, so the node could not register", key, effect)
		}
		seen[key+":"+effect] = true
	}
}

func isDNSName(name string) bool { return len(name) <= 253 && dnsName().MatchString(name) }

// isQualified reports whether a key is NAME or DOMAIN/NAME.
func isQualified(key string) bool {
	name := key
	if domain, rest, hasDomain := strings.Cut(key, "/"); hasDomain {
		if !isDNSName(domain) {
			return false
		}
		name = rest
	}
	return name != "" && labelName().MatchString(name)
}

// kubeletMaySet follows the kubelet's own check of --node-labels.
func kubeletMaySet(key string) bool {
	prefix, _, hasPrefix := strings.Cut(key, "/")
	within := func(domain string) bool { return hasPrefix && strings.HasSuffix("."+prefix, "."+domain) }
	reserved := within("kubernetes.io") || within("k8s.io")
	allowed := within("kubelet.kubernetes.io") || within("node.kubernetes.io") || slices.Contains(kubeletLabels, key)
	return !reserved || allowed
}
