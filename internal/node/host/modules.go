package host

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

const modulesFile = "/etc/modules-load.d/nodeboot.conf"

// LoadModules loads kernel modules, and then has later boots load them.
func LoadModules(ctx context.Context, h Host, names []string) error {
	for _, name := range names {
		if IsLoaded(h.Root, name) {
			continue
		}
		if err := runUnlessTrial(ctx, h.Runner, "modprobe", name); err != nil {
			return fmt.Errorf("load %s: %w", name, err)
		}
	}
	return h.writeOwn(ctx, modulesFile, strings.Join(names, "\n")+"\n", 0o644)
}

// IsLoaded reports whether the kernel has a module, loaded or built in.
func IsLoaded(root layout.Root, name string) bool {
	_, err := os.Stat(root.Path("/sys/module", strings.ReplaceAll(name, "-", "_")))
	return err == nil
}

// ForgetModules has later boots load none. They stay loaded now, since something may be using them.
func ForgetModules(root layout.Root) error { return removeOwn(root, modulesFile) }

// DescribeModules says what ForgetModules would remove.
func DescribeModules(root layout.Root) []string {
	return describeOwn(root, modulesFile, "host.modules")
}
