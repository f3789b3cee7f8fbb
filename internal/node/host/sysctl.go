package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

const (
	sysctlFile = "/etc/sysctl.d/99-nodeboot.conf"
	// sysctlOriginals holds what each parameter was before nodeboot first set it.
	sysctlOriginals = layout.StateDir + "/sysctl.json"
)

// SysctlPath returns the file of a parameter. As in sysctl.d, a name with dots has slashes for the dots in a word.
func SysctlPath(name string) string {
	if name[strings.IndexAny(name, "./")] == '.' {
		name = strings.NewReplacer(".", "/", "/", ".").Replace(name)
	}
	return "/proc/sys/" + name
}

// SetSysctl sets kernel parameters, and then has later boots set them.
// Those that it has set before, and that are not among them, get their original values back.
func SetSysctl(ctx context.Context, h Host, parameters map[string]string, mode fs.FileMode) error {
	originals := readOriginals(h.Root)
	for name := range parameters {
		if _, known := originals[name]; !known {
			if value, err := readSysctl(h.Root, name); err == nil {
				originals[name] = value
			}
		}
	}
	if err := writeOriginals(h.Root, originals); err != nil {
		return err
	}
	restoreSysctl(h.Runner, originals, parameters)
	var text string
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		if err := writeSysctl(h.Runner, name, parameters[name]); err != nil {
			return err
		}
		text += name + " = " + parameters[name] + "\n"
	}
	return errors.Join(h.writeOwn(ctx, sysctlFile, text, mode), writeOriginals(h.Root, originals))
}

// ForgetSysctl gives all parameters their original values back, now and on later boots.
func ForgetSysctl(runner program.Runner) error {
	restoreSysctl(runner, readOriginals(runner.Root), nil)
	return errors.Join(removeOwn(runner.Root, sysctlFile), os.RemoveAll(runner.Root.Path(sysctlOriginals)))
}

// DescribeSysctl says what ForgetSysctl would remove.
func DescribeSysctl(root layout.Root) []string { return describeOwn(root, sysctlFile, "host.sysctl") }

// restoreSysctl takes the parameters that it has restored out of originals. Some can only go one way, until a reboot.
func restoreSysctl(runner program.Runner, originals, except map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(originals)) {
		if _, stays := except[name]; stays {
			continue
		}
		if err := writeSysctl(runner, name, originals[name]); err != nil && runner.Note != nil {
			runner.Note(fmt.Sprintf("%s keeps its value until a reboot: %v", name, err))
		}
		delete(originals, name)
	}
}

func readOriginals(root layout.Root) map[string]string {
	originals := map[string]string{}
	text, _ := os.ReadFile(root.Path(sysctlOriginals))
	_ = json.Unmarshal(text, &originals) // without them, only a reboot restores a value
	return originals
}

func writeOriginals(root layout.Root, originals map[string]string) error {
	if maps.Equal(originals, readOriginals(root)) {
		return nil
	}
	text, _ := json.Marshal(originals) // strings always encode
	return atomicfile.Write(root.Path(sysctlOriginals), text, 0o600)
}

func readSysctl(root layout.Root, name string) (string, error) {
	value, err := os.ReadFile(root.Path(SysctlPath(name)))
	return strings.Join(strings.Fields(string(value)), " "), err
}

// writeSysctl leaves a value alone that is right, as in a container it may be, and read-only.
func writeSysctl(runner program.Runner, name, value string) error {
	if present, err := readSysctl(runner.Root, name); err == nil && present == strings.Join(strings.Fields(value), " ") {
		return nil
	}
	file, err := os.OpenFile(runner.Root.Path(SysctlPath(name)), os.O_WRONLY|os.O_TRUNC, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist) && runner.Root.Confined():
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return NoSuchSysctl(name)
	case err != nil:
		return err
	}
	defer file.Close()
	if _, err := file.WriteString(value + "\n"); err != nil {
		return fmt.Errorf("the kernel refuses %q for %s: %w", value, name, errors.Unwrap(err))
	}
	return nil
}

// NoSuchSysctl is the error for a parameter that the kernel does not have.
func NoSuchSysctl(name string) error {
	return bootstrap.Failf(bootstrap.HostSetupFailed, "this kernel has no parameter %s", name).
		WithHint("Check its name. If it comes with a module, such as br_netfilter, add that to host.modules.")
}
