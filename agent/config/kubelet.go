package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/suggest"
)

// Kubelet holds settings of the kubelet, for kubeadm and EKS alike.
type Kubelet struct {
	Config KubeletConfig `key:"config" doc:"A fragment of a KubeletConfiguration, laid over the cluster's."`
}

// KubeletConfig is a JSON object in which each value has the type that the kubelet needs. It is "" if there is none.
type KubeletConfig string

// Fields returns the top-level fields.
func (k KubeletConfig) Fields() map[string]json.RawMessage {
	fields := map[string]json.RawMessage{}
	_ = json.Unmarshal([]byte(k), &fields) // it is an object, or empty
	return fields
}

func (k *KubeletConfig) decodeNode(d *decoder, n *node, f field) {
	if !d.expect(n, mapping, f) || d.shapeOnly {
		return
	}
	fragment := *n
	fragment.entries = slices.DeleteFunc(slices.Clone(n.entries), func(e entry) bool {
		return e.key == "apiVersion" || e.key == "kind" // so that a whole file can be pasted
	})
	if text := kubeletValue(d, &fragment, f.key, kubeletSchema()); string(text) != "{}" {
		*k = KubeletConfig(text)
	}
}

// kubeletValue returns a value as JSON. want is nil within a field that this release does not know.
func kubeletValue(d *decoder, n *node, key string, want *kubeletField) json.RawMessage {
	if want == nil {
		want = &kubeletField{kind: n.kind}
	}
	if !d.expect(n, want.kind, field{key: key}) {
		return marshal("")
	}
	switch n.kind {
	case list:
		items := []json.RawMessage{}
		for _, item := range n.items {
			items = append(items, kubeletValue(d, item, key, want.inner["[]"]))
		}
		return marshal(items)
	case mapping:
		entries := map[string]json.RawMessage{}
		for _, e := range n.entries {
			if !e.value.null {
				entries[e.key] = kubeletValue(d, e.value, e.key, kubeletFieldFor(d, e, want))
			}
		}
		return marshal(entries)
	default:
		return kubeletScalar(d, n, key, want.scalarType)
	}
}

// kubeletFieldFor passes on a field that is like none that it knows, since an image may have a later kubelet.
func kubeletFieldFor(d *decoder, e entry, parent *kubeletField) *kubeletField {
	known := cmp.Or(parent.inner[e.key], parent.inner["*"])
	if known != nil || parent.inner == nil {
		return known
	}
	if meant := suggest.Typo(e.key, slices.Sorted(maps.Keys(parent.inner))); meant != "" {
		d.found.add(e.finding("the kubelet has no setting %.60q: did you mean %q?", e.key, meant))
	} else {
		d.warnings.add(e.finding("the kubelet of Kubernetes 1.34 has no setting %.60q, so it is not checked", e.key))
	}
	return nil
}

func kubeletScalar(d *decoder, n *node, key string, want valueType) json.RawMessage {
	var text string
	d.decodeScalar(n, reflect.ValueOf(&text).Elem(), field{key: key})
	if d.unknown[n] {
		return marshal(text)
	}
	if want == untyped {
		want = guessType(n, text)
	}
	value, err := typedJSON(text, want)
	if err != nil {
		d.fail(n, "%s: %v", key, err)
		return marshal(text)
	}
	if d.shown != nil && value[0] != '"' {
		d.shown[n] = shownScalar{text: string(value)}
	}
	return value
}

var jsonNumber = lazyRegexp(`^-?(0|[1-9]\d*)(\.\d+)?$`)

// guessType goes by the text, unless that was written in quotes.
func guessType(n *node, text string) valueType {
	switch {
	case n.quoted && n.text == text:
		return stringType
	case text == "true" || text == "false":
		return boolType
	case jsonNumber().MatchString(text):
		return floatType
	}
	return stringType
}

func typedJSON(text string, want valueType) (json.RawMessage, error) {
	switch want {
	case boolType:
		value, err := parseBool(text)
		return marshal(value), err
	case intType:
		value, err := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("%.60q is not an integer", text)
		}
		return marshal(value), nil
	case floatType:
		if !jsonNumber().MatchString(text) {
			return nil, fmt.Errorf("%.60q is not a number", text)
		}
		return json.RawMessage(text), nil
	case durationType:
		_, err := parseDuration(text)
		return marshal(text), err
	default:
		return marshal(text), nil
	}
}

// checkKubelet refuses settings that another key of join would silently outrank.
func checkKubelet(at place) {
	for _, key := range []string{"evictionHard", "evictionSoft", "evictionMinimumReclaim"} {
		if thresholds := at.node.get("kubelet", "config", key); thresholds != nil {
			checkThresholds(at.decoder, key, thresholds)
		}
	}
	if at.has("command") && at.has("kubelet") {
		at.fail("kubelet", "applies only to kubeadm and eks")
	}
	for setting, other := range map[string]string{
		"kubeReserved":       "reserved.kube",
		"systemReserved":     "reserved.system",
		"registerWithTaints": "taints",
	} {
		if at.node.get("kubelet", "config", setting) != nil && at.node.get(strings.Split(other, ".")...) != nil {
			at.fail("kubelet.config."+setting, "cannot be combined with join.%s", other)
		}
	}
}

var evictionSignals = []string{
	"memory.available", "allocatableMemory.available", "pid.available",
	"nodefs.available", "nodefs.inodesFree",
	"imagefs.available", "imagefs.inodesFree",
	"containerfs.available", "containerfs.inodesFree",
}

var threshold = lazyRegexp(`^\+?(\d+\.?\d*|\.\d+)(%|[numkMGTPE]|[KMGTPE]i|[eE][+-]?\d+)?$`)

// checkThresholds finds what the kubelet would exit for.
func checkThresholds(d *decoder, key string, thresholds *node) {
	for _, e := range thresholds.entries {
		if !slices.Contains(evictionSignals, e.key) {
			const format = "%s: the kubelet of Kubernetes 1.34 has no signal %.60q, only %s"
			d.warnings.add(e.finding(format, key, e.key, strings.Join(evictionSignals, ", ")))
		}
		isLiteral := e.value.kind == scalar && !e.value.null && !strings.Contains(e.value.text, "$(")
		if isLiteral && !threshold().MatchString(e.value.text) {
			d.fail(e.value, "%s: %.60q is neither a quantity, such as 200Mi, nor a percentage", e.key, e.value.text)
		}
	}
}
