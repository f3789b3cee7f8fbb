package kube

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func parse[T any](t *testing.T, text string) (objects []T) {
	t.Helper()
	if err := json.Unmarshal([]byte("["+text+"]"), &objects); err != nil {
		t.Fatal(err)
	}
	return objects
}

func TestANodeIsReadyByTypeAndOnThisBoot(t *testing.T) {
	const status = `{"status": {"nodeInfo": {"bootID": %q},
		"conditions": [{"type": "X", "status": "True"}, {"type": "Ready", "status": %q, "message": "no CNI"}]}}`
	for text, want := range map[string]string{
		"":                                  "does not exist",
		fmt.Sprintf(status, "old", "True"):  "since this boot",
		fmt.Sprintf(status, "new", "False"): "is not Ready: no CNI",
		fmt.Sprintf(status, "new", "True"):  "<nil>",
	} {
		if got := fmt.Sprint(checkNodeReady(parse[node](t, text), "n", "new")); !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %q, want it to end with %q", text, got, want)
		}
	}
}

func TestAPodOfAnEarlierBootIsNotReady(t *testing.T) {
	found := parse[pod](t, `{"status": {"phase": "Succeeded"}},
		{"status": {"conditions": [{"type": "Ready", "status": "True"}],
		"containerStatuses": [{"ready": true, "state": {"running": {"startedAt": "2020-01-01T00:00:00Z"}}}]}}`)
	if err := checkSystemPods(found, nil, time.Time{}); err != nil {
		t.Errorf("started on this boot: got %v, want nil", err)
	}
	if err := checkSystemPods(found, nil, time.Now()); !isNotYet(err) {
		t.Errorf("started on an earlier boot: got %v, want notYet", err)
	}
}

func TestAPullFailsOnlyWhenItKeepsFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pulls := failingPulls{}
		check := func(reason, message string) error {
			const status = `{"status": {"containerStatuses": [{"state": {"waiting": {"reason": %q, "message": %q}}}]}}`
			time.Sleep(pullRetryTimeout / 2)
			return pulls.check(parse[pod](t, fmt.Sprintf(status, reason, message))[0])
		}
		for _, reason := range []string{"ErrImagePull", "ImagePullBackOff", "", "ErrImagePull", "ImagePullBackOff"} {
			if err := check(reason, "cause of "+reason); err != nil {
				t.Fatalf("after %q: got %v, want nil", reason, err)
			}
		}
		const want = "cause of ErrImagePull"
		if err := check("ImagePullBackOff", "backing off"); !strings.HasSuffix(fmt.Sprint(err), want) {
			t.Errorf("got %v, want it to end with %q", err, want)
		}
	})
}

func TestTheLogIsThatOfTheRunThatCrashed(t *testing.T) {
	const (
		running = `"state": {"running": {"startedAt": "2020-01-01T00:00:00Z"}}`
		crashed = `"restartCount": 1, "lastState": {"terminated": {"exitCode": 3}}, `
	)
	for status, wantPrevious := range map[string]bool{
		`"state": {"waiting": {"reason": "ContainerCreating"}}`:          false,
		crashed + `"state": {"waiting": {"reason": "CrashLoopBackOff"}}`: true,
		crashed + `"state": {"terminated": {"exitCode": 3}}`:             false,

		running:                               false,
		crashed + running:                     true,
		crashed + running + `, "ready": true`: false,
	} {
		if got := parse[container](t, "{"+status+"}")[0].needsPreviousLog(); got != wantPrevious {
			t.Errorf("%s: got %v, want %v", status, got, wantPrevious)
		}
	}
}

func TestParseManifest(t *testing.T) {
	const object = `{apiVersion: v1, kind: A, metadata: {name: x}, spec: {list: [x, 1], x: 9007199254740993}}`
	expand := func(text string) (string, error) { return strings.ReplaceAll(text, "x", "y: z"), nil }
	manifest := "\ufeff# c\r\n---\r\n" + object + "\n---\n---\n{kind: List, items: [" + object + "]}"
	objects, err := ParseManifest([]byte(manifest), expand)
	if err != nil || len(objects) != 2 {
		t.Fatalf("got %v (error %v), want 2 objects", objects, err)
	}
	const want = `{"list":["y: z",1],"x":9007199254740993}`
	if got := string(encode(objects[1].Object["spec"])); got != want {
		t.Errorf("got spec %s, want %s", got, want)
	}
	for text, want := range map[string]string{
		"":                        "no object",
		object + "\n---\nkind: A": "document 2: an object needs",
		"a: [":                    "document 1",
	} {
		if _, err := ParseManifest([]byte(text), nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
}
