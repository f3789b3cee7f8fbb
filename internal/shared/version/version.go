// Package version knows which release this binary is.
package version

import (
	"runtime/debug"
	"strings"
)

// release is set by the linker in builds that make does.
var release string

// String returns the version without a leading "v".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version[1:]
	}
	return "0.0.0-dev"
}
