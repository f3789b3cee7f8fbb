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
	const status = `{"status": {"nodeInfo": {"bootID": %q}, "conditions": [{"type": "X", "status": "True"}, {"type": "Ready", "status": %q, "message": "no CNI"}]}}`
	for text, want := range map[string]string{
		"": "does not exist", fmt.Sprintf(status, "old", "True"): "since this boot",
		fmt.Sprintf(status, "new", "False"): "is not Ready: no CNI", fmt.Sprintf(status, "new", "True"): "<nil>",
	} {
		if got := fmt.Sprint(judgeNode(parse[node](t, text), "n", "new")); !strings.HasSuffix(got, want) {
			t.Errorf("%s: %s", text, got)
		}
	}
}

func TestAPodOfAnEarlierBootIsNotReady(t *testing.T) {
	found := parse[pod](t, `{"status": {"phase": "Succeeded"}}, {"status": {"conditions": [{"type": "Ready", "status": "True"}],
		"containerStatuses": [{"ready": true, "state": {"running": {"startedAt": "2020-01-01T00:00:00Z"}}}]}}`)
	if now, stale := judgeSystemPods(found, nil, time.Time{}), judgeSystemPods(found, nil, time.Now()); now != nil || !goesOn(stale) {
		t.Error(now, stale)
	}
}

func TestAPullFailsOnlyWhenItKeepsFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pulls := failingPulls{}
		check := func(reason, message string) error {
			time.Sleep(pullPatience / 2)
			return pulls.check(parse[pod](t, fmt.Sprintf(`{"status": {"containerStatuses": [{"state": {"waiting": {"reason": %q, "message": %q}}}]}}`, reason, message))[0])
		}
		for _, reason := range []string{"ErrImagePull", "ImagePullBackOff", "", "ErrImagePull", "ImagePullBackOff"} {
			if err := check(reason, "cause of "+reason); err != nil {
				t.Fatal(err)
			}
		}
		if err := check("ImagePullBackOff", "backing off"); !strings.HasSuffix(fmt.Sprint(err), "cause of ErrImagePull") {
			t.Error(err)
		}
	})
}

func TestParseManifest(t *testing.T) {
	const object = `{apiVersion: v1, kind: A, metadata: {name: x}, spec: {list: [x, 1], x: 9007199254740993}}`
	expand := func(text string) (string, error) { return strings.ReplaceAll(text, "x", "y: z"), nil }
	objects, err := ParseManifest([]byte("\ufeff# c\r\n---\r\n"+object+"\n---\n---\n{kind: List, items: ["+object+"]}"), expand)
	if err != nil || len(objects) != 2 || string(encode(objects[1].Object["spec"])) != `{"list":["y: z",1],"x":9007199254740993}` {
		t.Error(objects, err)
	}
	for text, want := range map[string]string{"": "no object", object + "\n---\nkind: A": "document 2: an object needs", "a: [": "document 1"} {
		if _, err := ParseManifest([]byte(text), nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestWhoseNodeItIs(t *testing.T) {
	for text, want := range map[string]bool{
		`{"metadata": {"name": "i-1"}}`:                                                                                              true,
		`{"spec": {"providerID": "aws:///zone/i-1"}}`:                                                                                true,
		`{"status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.1"}]}}`:                                                 true,
		`{"metadata": {"name": "worker"}, "status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.2"}]}}`:                 false,
		`{"metadata": {"name": "i-1"}, "status": {"conditions": [{"type": "NodeBootstrapped", "message": "ready (instance i-2)"}]}}`: false,
	} {
		var n node
		if err := json.Unmarshal([]byte(text), &n); err != nil || n.belongsTo("i-1", "10.0.0.1") != want {
			t.Error(text, err)
		}
	}
}
