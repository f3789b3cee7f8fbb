package config

import (
	"strings"
	"unicode"
)

// Module is a kernel module.
type Module struct {
	Conditional
	Name string `key:"name,required,short" doc:"Its name, as modprobe knows it."`
}

var (
	moduleName = lazyRegexp(`^(\w[\w-]{0,63})?$`)
	sysctlName = lazyRegexp(`^[a-z][a-z0-9_]*([./][\w@:+-]+)+$`)
)

func (m *Module) check(at place) {
	if !moduleName().MatchString(m.Name) {
		at.fail("name", "%.60q is not the name of a module; its options go into a file in /etc/modprobe.d", m.Name)
	}
}

func checkSysctl(at place, parameters map[string]Text) {
	for name, value := range parameters {
		switch text := value.masked(); {
		case !sysctlName().MatchString(name):
			at.failEntry("sysctl", name, "%.80q is not the name of a parameter, such as net.ipv4.ip_forward", name)
		case !IsSysctlValue(text):
			at.failEntry("sysctl", name, "the value of %s must be one line, without a backslash at its end", name)
		case text == "true" || text == "false":
			at.failEntry("sysctl", name, "the kernel takes 1 or 0 for %s, and not %s", name, text)
		}
	}
}

// IsSysctlValue reports whether a text stays one value in sysctl.d.
func IsSysctlValue(text string) bool {
	isControl := func(r rune) bool { return r != '\t' && unicode.IsControl(r) }
	return !strings.ContainsFunc(text, isControl) && !strings.HasSuffix(text, `\`)
}
