package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestWaits(t *testing.T) {
	for name, tc := range map[string]struct {
		steps []string
		// want has the indexes that each script waits for.
		want string
	}{
		"in order":        {[]string{"run: a", "run: b", "run: c"}, "[] [0] [1]"},
		"side by side":    {[]string{"run: a", "run: b, after: []", "run: c"}, "[] [] [0 1]"},
		"one with before": {[]string{"run: a", "run: b, before: ready", "run: c"}, "[] [0] [0]"},
		"by name":         {[]string{"run: a, after: b", "name: b, run: b, after: [cloud-init]"}, "[1] []"},
		"past a disabled": {[]string{"run: a", "name: b, disabled: true", "run: c, after: [b]"}, "[] [0]"},
		"a skipped":       {[]string{"name: a, run: a, when: {tag.no: x}", "run: b, after: [a]"}, "[] [0]"},
		"not a skipped twin": {
			[]string{"name: a, run: a", "name: a, run: b, when: {tag.no: x}", "run: c, after: [a]"}, "[] [0] [0]",
		},
	} {
		var got []string
		for _, step := range mustMerge(t, preinstall(tc.steps...)).Actions.Preinstall {
			var indexes []int
			for _, id := range step.Waits() {
				indexes = append(indexes, id.Index)
			}
			got = append(got, fmt.Sprint(indexes))
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestMistakesInTheOrder(t *testing.T) {
	const late = "  postinstall: [{name: late, run: b}]\n  postupdate: [{name: update, run: c}]"
	checkFindings(t, map[string]string{
		preinstall("name: drivers, run: a", "run: b, after: [drivres]"): `5:22: after: no script that can run by then ` +
			`is named "drivres": did you mean "drivers"?`,
		preinstall("name: a, run: a, after: [b]", "name: b, run: b"): "4:30: after: this is a cycle: a waits for b, " +
			"which waits for a",
		preinstall("name: a, run: a, after: [late]") + late: "4:30: after: this is a cycle: a waits for late, " +
			"which waits for the phase postinstall",

		preinstall("name: a, run: a, after: a"):                             "4:30: after: this is a cycle: a waits for a",
		preinstall("run: a, after: [cloudinit]"):                            `4:22: after: no script that can run by then`,
		preinstall("run: a, after: [update]") + late:                        `4:22: after: no script that can run by then`,
		preinstall("name: cloud-init, run: a", "run: b, after: cloud-init"): "5:21: after: cloud-init is a reserved name",
		preinstall("run: a, when: {tag.a: ! b}"):                            "4:28: when: YAML drops this !",
		preinstall("run: a, before: host"):                                  `4:22: before: "host" is not one of`,
		preinstall("run: a, onFailure: ignore"):                             `4:25: onFailure: "ignore" is not one of`,
		preinstall("run: a, retryDelay: 10"):                                `4:26: retryDelay: "10" is not a duration`,

		"actions: {postinstall: [{run: a, before: join}]}": "2:42: before: only ready comes after postinstall",
		preinstall("run: a, ignoreErrors: true"):           `4:14: unknown key "ignoreErrors": did you mean "onFailure"?`,
		"actions: {postupdate: [{run: a, before: ready}]}": "2:41: before: an update has no later phase",
	})
}

func TestWhenAStepRunsIsNotPartOfItsIdentity(t *testing.T) {
	steps := mustMerge(t, preinstall("run: a", "run: a, after: [], before: ready, onFailure: warn, retryDelay: 1s"))
	if a := steps.Actions.Preinstall; a[0].Identity() != a[1].Identity() {
		t.Error("the identities differ")
	}
}
