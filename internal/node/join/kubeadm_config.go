package join

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// joinConfiguration is kubeadm's JoinConfiguration, as far as nodeboot fills it in.
type joinConfiguration struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Discovery  struct {
		Token tokenDiscovery `json:"bootstrapToken"`
	} `json:"discovery"`
	Node    nodeRegistration `json:"nodeRegistration"`
	Patches struct {
		Directory string `json:"directory"`
	} `json:"patches,omitzero"`
}

type tokenDiscovery struct {
	Endpoint string   `json:"apiServerEndpoint"`
	Token    string   `json:"token"`
	Hashes   []string `json:"caCertHashes,omitempty"`
	Unpinned bool     `json:"unsafeSkipCAVerification,omitempty"`
}

type nodeRegistration struct {
	Name      string              `json:"name"`
	CRISocket string              `json:"criSocket,omitempty"`
	Taints    []map[string]string `json:"taints,omitempty"`
	Ignore    []string            `json:"ignorePreflightErrors,omitempty"`
	// Args is a map in v1beta3, and a list in v1beta4.
	Args json.RawMessage `json:"kubeletExtraArgs"`
}

type nameValue struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// joinConfiguration is JSON, which kubeadm reads as YAML, so no value can change its shape.
func (j Joiner) joinConfiguration(kubeadmVersion, token string) []byte {
	k := j.Kubeadm
	config := joinConfiguration{Kind: "JoinConfiguration"}
	config.Discovery.Token = tokenDiscovery{
		Endpoint: k.Endpoint,
		Token:    token,
		Hashes:   k.CACertHashes,
		Unpinned: k.Unpinned,
	}
	config.Node = nodeRegistration{Name: j.Name, CRISocket: k.CRISocket, Ignore: k.Ignore}
	for _, taint := range j.Taints {
		key, value, effect := taint.Split()
		config.Node.Taints = append(config.Node.Taints, map[string]string{"key": key, "value": value, "effect": effect})
	}
	if j.Kubelet.Config != "" {
		config.Patches.Directory = j.Root.Path(patchesDir)
	}
	flags := j.kubeletFlags()
	maps.Copy(flags, k.KubeletArgs)
	if isBefore(kubeadmVersion, firstWithV1beta4) {
		config.APIVersion = "kubeadm.k8s.io/v1beta3"
		config.Node.Args, _ = json.Marshal(flags)
	} else {
		config.APIVersion = "kubeadm.k8s.io/v1beta4"
		config.Node.Args, _ = json.Marshal(asList(flags))
	}
	text, _ := json.Marshal(config) // strings always encode
	return text
}

// patchesDir stays after the join, since kubeadm upgrade node needs it again.
const patchesDir = "/etc/nodeboot/kubeadm-patches"

// writeKubeletPatch has kubeadm lay join.kubelet.config over the cluster's.
func writeKubeletPatch(root layout.Root, fragment config.KubeletConfig) error {
	if fragment == "" {
		return os.RemoveAll(root.Path(patchesDir))
	}
	return atomicfile.Write(root.Path(patchesDir, "kubeletconfiguration+merge.json"), []byte(fragment+"\n"), 0o644)
}

// kubeletFlags returns the labels and reservations as flags, without their dashes.
func (j Joiner) kubeletFlags() map[string]string {
	flags := map[string]string{}
	if len(j.Labels) > 0 {
		flags["node-labels"] = Pairs(j.Labels)
	}
	for kind, reserved := range j.reservations() {
		flags[kind+"-reserved"] = Pairs(reserved)
	}
	return flags
}

// These are minor versions of kubeadm 1.
const (
	firstWithKubeletPatches = 25
	firstWithV1beta4        = 31
)

// isBefore is false for a version that it cannot read.
func isBefore(kubeadmVersion string, minor int) bool {
	var found int
	_, err := fmt.Sscanf(kubeadmVersion, "v1.%d", &found)
	return err == nil && found < minor
}

func asList(flags map[string]string) []nameValue {
	list := []nameValue{}
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		list = append(list, nameValue{name, flags[name]})
	}
	return list
}
