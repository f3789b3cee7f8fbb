package steps

import (
	"strings"
	"testing"
)

func TestPlanMount(t *testing.T) {
	for name, tc := range map[string]struct {
		facts mountFacts
		want  mountAction
	}{
		"a new one":                 {mountFacts{wanted: "a"}, mountNow},
		"over files, at a boot":     {mountFacts{wanted: "a", hasFiles: true, everReady: true}, mountNow},
		"over files, in an update":  {mountFacts{wanted: "a", hasFiles: true, isUpdate: true}, atNextBoot},
		"an update adds one":        {mountFacts{wanted: "a", isUpdate: true, everReady: true}, mountNow},
		"its line, but not mounted": {mountFacts{wanted: "a", mountedBy: "a"}, mountNow},
		"systemd has mounted it":    {mountFacts{wanted: "a", isMounted: true, mountedBy: "a"}, keepMount},
		"changed on a new node":     {mountFacts{wanted: "b", isMounted: true, mountedBy: "a"}, replaceMount},
		"changed on a working node": {mountFacts{wanted: "b", isMounted: true, mountedBy: "a", everReady: true}, atNextBoot},
		"dropped on a new node":     {mountFacts{isMounted: true, mountedBy: "a"}, replaceMount},
		"dropped on a working node": {mountFacts{isMounted: true, mountedBy: "a", everReady: true}, atNextBoot},
		"dropped, and gone":         {mountFacts{mountedBy: "a", hasFiles: true, isUpdate: true}, keepMount},
		"dropped, now another's":    {mountFacts{isMounted: true, hasOtherLine: true}, keepMount},
		"dropped, now storage's":    {mountFacts{isMounted: true, mountedBy: "a", hasOtherLine: true}, keepMount},
		"another's":                 {mountFacts{wanted: "a", isMounted: true}, refuseMount},
		"another's, of the same":    {mountFacts{wanted: "a", isMounted: true, hasWantedSource: true}, keepMount},
		"another's line":            {mountFacts{wanted: "a", hasOtherLine: true}, refuseMount},
	} {
		if got := planMount(tc.facts); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestMountsComeBeforeTheFilesThatTheyWouldHide(t *testing.T) {
	const mounts = "host:\n  mounts: [{source: a, path: /home}, {source: b, path: /data}]\n  files: "
	for files, want := range map[string]string{
		"[{path: /etc/key, content: a}]": "/etc/key, mount /home, mount /data",
		"[{path: /etc/key, content: a}, {path: /data/b, content: b}, {path: /c, content: c}]": "/etc/key, " +
			"/c, mount /home, mount /data, /data/b",
		"[{path: /, source: /a.tar, unpack: true}, {path: /c, content: c}]": "mount /home, mount /data, /, /c",
	} {
		var names []string
		for _, step := range planOf(t, mounts+files) {
			names = append(names, step.Name)
		}
		if got := strings.Join(names, ", "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
