package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
)

// This file checks the image's policy, and the programs beside nodeboot that take user data without a signature.

const (
	cloudInitDir = "/etc/cloud"
	// userDataOff is named so that it comes last, and wins.
	userDataOff = cloudInitDir + "/cloud.cfg.d/zz-nodeboot-no-user-data.cfg"
)

func policyChecks(env *steps.Env) []steps.Check {
	var checks []steps.Check
	add := func(subject string, run func() (string, error)) {
		withContext := func(context.Context) (string, error) { return run() }
		checks = append(checks, steps.Check{Subject: subject, Reason: bootstrap.Untrusted, Run: withContext})
	}
	isInstalled := func(name string) bool {
		_, err := program.Runner{Root: env.Root}.Find(name)
		return err == nil
	}
	if env.Policy.Exists() {
		add("policy", func() (string, error) { return describePolicy(env.Policy), env.Policy.Damage })
	}
	if env.Policy.NeedsSignatures() && isInstalled("cloud-init") {
		add("cloud-init", func() (string, error) { return checkCloudInit(env) })
	}
	if env.Policy.NeedsSignatures() && isInstalled("nodeadm") {
		add("nodeadm", func() (string, error) { return "takes a NodeConfig from user data, which no signature covers", nil })
	}
	return checks
}

// savedConfigChecks find a node whose policy has changed under it, and whose next boot would fail.
func (e *examination) savedConfigChecks() []steps.Check {
	record := e.store.Journal.Record()
	if !record.Loaded || len(e.env.Policy.Signers) == 0 {
		return nil
	}
	run := func(ctx context.Context) (string, error) {
		_, err := loader.New(e.node, e.facts, record).Restore(ctx, loader.InForce(record, e.store.Configs()))
		if bootstrap.HasReason(err, bootstrap.Untrusted) {
			return "", err
		}
		return "counts under the policy", nil
	}
	return []steps.Check{{Subject: "saved config", Reason: bootstrap.Untrusted, Run: run}}
}

func describePolicy(p policy.Policy) string {
	signers := "no signature is needed"
	if len(p.Signers) > 0 {
		signers = "signers: " + p.DescribeSigners()
	}
	sources := "any source is allowed"
	if p.Sources != nil {
		sources = "sources: " + strings.Join(p.Sources, ", ")
	}
	return signers + "; " + sources
}

// checkCloudInit reads the settings in cloud-init's order: the last file of cloud.cfg.d wins, and cloud.cfg loses.
func checkCloudInit(env *steps.Env) (string, error) {
	dir := env.Root.Path(cloudInitDir)
	if names, _ := env.Disk.List(dir); slices.Contains(names, "cloud-init.disabled") {
		return "is disabled", nil
	}
	names, err := env.Disk.List(filepath.Join(dir, "cloud.cfg.d"))
	if err != nil {
		return "", err
	}
	paths := []string{filepath.Join(dir, "cloud.cfg")}
	for _, name := range names {
		if filepath.Ext(name) == ".cfg" {
			paths = append(paths, filepath.Join(dir, "cloud.cfg.d", name))
		}
	}
	for _, path := range slices.Backward(paths) {
		data, err := env.Disk.Read(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		allowed, isSet := allowsUserData(data)
		switch {
		case isSet && allowed:
			return "", takesUserData(path + " has it run user data")
		case isSet:
			return "ignores user data, as " + path + " says", nil
		}
	}
	return "", takesUserData("it runs user data")
}

// allowsUserData reads one file. cloud-init takes only these words for true, and passes over a file that is no YAML.
func allowsUserData(data []byte) (allowed, isSet bool) {
	var settings struct {
		Allow yaml.Node `yaml:"allow_userdata"`
	}
	if yaml.Unmarshal(data, &settings) != nil || settings.Allow.IsZero() {
		return false, false
	}
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(settings.Allow.Value)), true
}

func takesUserData(finding string) error {
	return bootstrap.Failf(bootstrap.Untrusted, "%s, so whoever can set that is root without a signature", finding).
		WithHint(fmt.Sprintf("Switch that off in the image: echo 'allow_userdata: false' >%s", userDataOff))
}
