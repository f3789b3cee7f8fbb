package pcluster

import (
	"fmt"
	"strings"
	"testing"
)

// Words are separated by commas here, since they may be empty or hold spaces.
var commandLines = map[string]string{
	"-preinstall,-q,a,--queue-name=b":  "preinstall queue=b pool=env dry=false",
	"-postinstall,--que,,--pool=":      "postinstall queue= pool= dry=false",
	"-postupdate,-postupdate,-qa,-p=b": "postupdate queue=a pool=b dry=false",
	"-preinstall,-vdq,a=b":             "preinstall queue=a=b pool=env dry=true",
	"-preinstall,-q,-1,-p,-x y":        "preinstall queue=-1 pool=-x y dry=false",
	"-pre":                             "-pre is ambiguous",
	"-preinstall,--re,x":               "--re is ambiguous",
	"-preinstall,-postinstall":         "-postinstall cannot be combined with -preinstall",
	"-q,-preinstall":                   "-q needs a value",
	"-preinstall,--dry-run=1":          "--dry-run takes no value",
	"-preinstall,-vx":                  "-v takes no value",
	"-preinstall,extra":                "unrecognized",
	"--preinstall":                     "unrecognized",
	"-v":                               "one of -preinstall",
}

func TestFlagsAreReadAsArgparseReadsThem(t *testing.T) {
	t.Setenv("PCLUSTER_LOGIN_NODES_POOL_NAME", "env")
	for line, want := range commandLines {
		f, err := parseFlags(strings.Split(line, ","))
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%s queue=%s pool=%s dry=%v", f.phase, text(f.queue), text(f.pool), f.dryRun)
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func FuzzFlags(f *testing.F) {
	for line := range commandLines {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, ",")
		if _, err := parseFlags(args); err != nil {
			return
		}
		if flags, err := parseFlags(append(args, "-q", "last")); err != nil || *flags.queue != "last" {
			t.Errorf("the last value does not win after %q: %v", args, err)
		}
	})
}

func TestPythonList(t *testing.T) {
	got := pythonList([]string{"it's", `'"\`, "é\t\x1b\u00a0\u200b"}, strings.Clone)
	if want := `["it's", '\'"\\', 'é\t\x1b\xa0\u200b']`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
