package nodeadm

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
)

// Input is user data, or a piece of it, with its name for messages.
type Input struct {
	Name string
	Data []byte
}

// Verdict is what nodeadm would make of the user data that a config comes in.
type Verdict struct {
	// Findings keep the node from joining.
	Findings config.Findings
	// Incomplete is set if the config relies on a NodeConfig that something else has yet to add.
	Incomplete string
}

// Check finds what would keep a node with an image of EKS from joining. Other configs have no findings.
func Check(cfg *config.Config, inputs ...Input) Verdict {
	usesEKS := cfg.Join != nil && cfg.Join.EKS != nil
	needsNodeConfig := usesEKS && *cfg.Join.EKS == config.EKS{}
	var (
		verdict Verdict
		merged  Merged
	)
	for _, input := range inputs {
		configs, err := Read(input.Data)
		merged = append(merged, configs...)
		isRefused := err != nil && !errors.Is(err, ErrNoNodeConfig)
		if isRefused && (needsNodeConfig || HasNodeConfig(input.Data)) {
			message := "nodeadm would refuse this user data: " + err.Error()
			verdict.Findings = append(verdict.Findings, config.Finding{File: input.Name, Message: message})
		}
	}
	if needsNodeConfig && len(merged) == 0 && len(verdict.Findings) == 0 {
		verdict.Incomplete = "join.eks is {}, and there is no NodeConfig. Karpenter and managed node groups add one, " +
			"and need this config as a part of MIME, as nodebootctl userdata prints it. Anywhere else, add one with --part"
	}
	if usesEKS && refusesSwap(cfg.Host, merged) {
		verdict.Findings = append(verdict.Findings, config.Finding{
			File: nameOfInputWith(inputs, "swap:"),
			Message: "host.swap with join.eks: the kubelet refuses to start on a machine with swap, " +
				"unless a NodeConfig sets kubelet.config.failSwapOn: false",
		})
	}
	if merged.makesArray() && slices.ContainsFunc(config.Applying(cfg.Host.Storage), takesInstanceStore) {
		verdict.Findings = append(verdict.Findings, config.Finding{
			File: nameOfInputWith(inputs, config.InstanceStore),
			Message: "host.storage takes the instance store, and a NodeConfig's instance.localStorage " +
				"would make an array of the same disks: keep one of the two",
		})
	}
	return verdict
}

// nameOfInputWith names the first input that has some text, or else the very first.
func nameOfInputWith(inputs []Input, text string) string {
	for _, input := range inputs {
		if bytes.Contains(input.Data, []byte(text)) {
			return input.Name
		}
	}
	return inputs[0].Name
}

func takesInstanceStore(s config.Storage) bool {
	return slices.Contains(s.Devices, config.InstanceStore)
}

func refusesSwap(host config.Host, merged Merged) bool {
	return host.Swap != nil && !merged.allowsSwap() && !slices.ContainsFunc(host.Files, allowsSwap)
}

// allowsSwap recognises a file that gives the kubelet that setting in another way.
func allowsSwap(file config.File) bool {
	return strings.Contains(string(file.Content), "failSwapOn") || strings.Contains(string(file.Content), "fail-swap-on")
}
