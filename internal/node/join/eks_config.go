package join

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/nodeboot/nodeboot/internal/shared/nodeadm"
)

// nodeConfig is nodeadm's NodeConfig, as far as nodeboot fills it in.
type nodeConfig struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		Cluster map[string]string `json:"cluster,omitempty"`
		Gates   map[string]bool   `json:"featureGates,omitempty"`
		Kubelet struct {
			Config map[string]json.RawMessage `json:"config,omitempty"`
			Flags  []string                   `json:"flags,omitempty"`
		} `json:"kubelet"`
	} `json:"spec"`
}

// newNodeConfig returns what nodeadm is to lay over the other NodeConfigs, so that nothing of theirs is lost.
func newNodeConfig(j Joiner, others nodeadm.Merged) nodeConfig {
	c := nodeConfig{APIVersion: nodeadm.APIVersion, Kind: "NodeConfig"}
	if e := j.EKS; e.Name != "" {
		c.Spec.Cluster = map[string]string{
			"name":                 e.Name,
			"apiServerEndpoint":    e.Endpoint,
			"certificateAuthority": e.CertificateAuthority,
			"cidr":                 e.CIDR,
		}
	}
	if j.Name == j.InstanceID && (!others.HasGate(nodeadm.NamesByID) || !j.usesAMIsUnits()) {
		c.Spec.Gates = map[string]bool{nodeadm.NamesByID: true}
	}
	flags := map[string]string{}
	if len(j.Labels) > 0 {
		flags["node-labels"] = Pairs(j.Labels) // the kubelet adds up all of this flag
	}
	if len(j.Taints) > 0 {
		flags["register-with-taints"] = Taints(others.TaintsWith(j.Taints))
	}
	// A flag would replace all that nodeadm reserves, where the config merges with it. Their own flag outranks both.
	c.Spec.Kubelet.Config = j.Kubelet.Config.Fields()
	for kind, reserved := range j.reservations() {
		c.Spec.Kubelet.Config[kind+"Reserved"], _ = json.Marshal(reserved) // strings always encode
		if _, hasFlag := others.Flag(kind + "-reserved"); hasFlag {
			flags[kind+"-reserved"] = Pairs(reserved)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		c.Spec.Kubelet.Flags = append(c.Spec.Kubelet.Flags, "--"+name+"="+flags[name])
	}
	return c
}

func (c nodeConfig) isEmpty() bool {
	return len(c.Spec.Gates)+len(c.Spec.Kubelet.Config)+len(c.Spec.Kubelet.Flags) == 0
}

func (c nodeConfig) encode() []byte {
	text, _ := json.Marshal(c) // strings always encode
	return append(text, '\n')
}
