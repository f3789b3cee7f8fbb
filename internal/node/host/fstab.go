package host

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

const fstab = "/etc/fstab"

// escapeField writes a path as fstab and /proc/self/mounts have it.
func escapeField(path string) string {
	return strings.NewReplacer(`\`, `\134`, " ", `\040`, "\t", `\011`).Replace(path)
}

func unescapeField(field string) string {
	return strings.NewReplacer(`\134`, `\`, `\040`, " ", `\011`, "\t").Replace(field)
}

func isLineFor(line, mountPoint string) bool {
	fields := strings.Fields(line)
	return len(fields) > 1 && fields[0][0] != '#' && path.Clean(fields[1]) == escapeField(mountPoint)
}

// beforeNodeServices is for a local filesystem. With nofail alone, they could start before it is mounted.
func beforeNodeServices() (options string) {
	for _, unit := range nodeServices {
		options += ",x-systemd.before=" + unit
	}
	return options
}

// readFstab returns the lines of our block, and all others.
func readFstab(root layout.Root) (ours, others []string) {
	text, _ := os.ReadFile(root.Path(fstab)) // there may be none
	rest := replaceBlock(string(text), func(lines []string) []string {
		ours = lines
		return nil
	})
	return ours, strings.Split(rest, "\n")
}

// setFstabLine makes a line the one of our block for a mount point. With "" there is none.
func setFstabLine(ctx context.Context, h Host, mountPoint, line string) error {
	changed, err := h.editBlock(ctx, fstab, func(lines []string) []string {
		i := slices.IndexFunc(lines, func(other string) bool { return isLineFor(other, mountPoint) })
		if i < 0 {
			i = len(lines)
			lines = append(lines, "")
		}
		lines[i] = line
		return slices.DeleteFunc(lines, func(line string) bool { return line == "" })
	})
	if err != nil || !changed {
		return err
	}
	// Without a reload, systemd still goes by the old line, and may unmount what the new one names.
	return h.refresh(ctx)
}

// mountSource returns what was last mounted on a path, or "".
func mountSource(root layout.Root, mountPoint string) string {
	if target, err := filepath.EvalSymlinks(mountPoint); err == nil && !root.Confined() {
		mountPoint = target
	}
	var source string
	for line := range strings.Lines(attribute(root.Path("/proc/self/mounts"))) {
		if isLineFor(line, mountPoint) {
			source = unescapeField(strings.Fields(line)[0])
		}
	}
	return source
}
