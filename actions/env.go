package actions

import (
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Phase is a point in a node's life at which scripts run.
type Phase string

// The phases that have scripts.
const (
	Preinstall  Phase = "preinstall"
	Postinstall Phase = "postinstall"
	Postupdate  Phase = "postupdate"
)

// Action returns ParallelCluster's name for the phase, or "" if it has none.
func (p Phase) Action() string {
	return map[Phase]string{Preinstall: "OnNodeStart", Postinstall: "OnNodeConfigured", Postupdate: "OnNodeUpdated"}[p]
}

// Call is a script as the legacy variables describe it.
type Call struct {
	URL  string
	Args []string
}

// LegacyEnv returns ParallelCluster's six cfn_* variables. calls holds the
// running script for its own phase, and the first script for each other one.
//
// The values are shell text: a quoted word and an array. They are escaped, so
// that eval gives back the arguments and runs none of them.
func LegacyEnv(calls map[Phase]Call) []string {
	var env []string
	for _, phase := range []Phase{Preinstall, Postinstall, Postupdate} {
		call := calls[phase]
		args := make([]string, len(call.Args))
		for i, arg := range call.Args {
			args[i] = quote(arg)
		}
		name := "cfn_" + string(phase)
		env = append(env, name+"="+quote(call.URL), name+"_args=("+strings.Join(args, " ")+")")
	}
	return env
}

var shellEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`")

func quote(word string) string { return `"` + shellEscaper.Replace(word) + `"` }

// BaseEnv returns this process's environment as a script should inherit it:
// with HOME, PATH, USER and LOGNAME, and without what systemd meant for this process alone.
func BaseEnv() []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM"}, name)
	})
	if os.Getenv("PATH") == "" {
		env = append(env, "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	}
	self := currentUser()
	for _, variable := range [][2]string{{"HOME", self.HomeDir}, {"USER", self.Username}, {"LOGNAME", self.Username}} {
		if name, value := variable[0], variable[1]; os.Getenv(name) == "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

var currentUser = sync.OnceValue(func() *user.User {
	if self, err := user.Current(); err == nil {
		return self
	}
	if os.Getuid() == 0 {
		return &user.User{Username: "root", HomeDir: "/root"}
	}
	return &user.User{Username: strconv.Itoa(os.Getuid()), HomeDir: "/"}
})
