package main

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// The fleet here is Statuses that the test writes. e2e has one of real agents.

const (
	channel   = "s3://boot/live.yaml"
	startLine = "rollout start " + channel + " next.yaml --status s3://boot/status --soak 0s"
	oldConfig = header + "env: {V: old}"
	newConfig = header + "env: {V: new}"
)

func documentsOf(config string) []bootstrap.Document {
	return []bootstrap.Document{{Digest: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(config)))}, {Source: channel}}
}

func follower(config string) bootstrap.Status {
	status := ready("i-0")
	status.Cohort = new(0)
	status.Documents = documentsOf(config)
	return status
}

// withChannel has a channel that a person has written, and one node on it.
func withChannel(t *testing.T) fixture {
	t.Parallel()
	a := setup(t)
	a.Put("live.yaml", []byte(oldConfig))
	a.write("next.yaml", newConfig)
	a.report(follower(oldConfig))
	return a
}

// onWrite calls react after each write of the channel.
func onWrite(a fixture, react func()) {
	a.Hook("/boot/live.yaml", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(w, r)
		if r.Method == http.MethodPut {
			react()
		}
	})
}

func checkChannelHas(a fixture, config string) {
	a.t.Helper()
	sum := sha256.Sum256([]byte(config))
	want := fmt.Sprintf("include:\n  - {source: \"%s.d/%x.yaml\", sha256: \"%[2]x\"}\n", channel, sum)
	if got := string(a.Get("live.yaml")); !strings.HasSuffix(got, want) {
		a.t.Errorf("the channel is\n%s\nwant it to end with\n%s", got, want)
	}
	if got := string(a.Get(fmt.Sprintf("live.yaml.d/%x.yaml", sum))); got != config {
		a.t.Errorf("the config that it names is %q, want %q", got, config)
	}
}

func TestARolloutEndsAsOneIncludeAndCanBeUndone(t *testing.T) {
	a := withChannel(t)
	a.exits(1, "rollout undo "+channel, "has no rollout")
	updated := follower(newConfig)
	updated.Update = &bootstrap.Update{State: bootstrap.UpdateDone, Documents: updated.Documents}
	onWrite(a, func() { a.report(updated) })
	contains(t, singleSpaced(a.exits(0, startLine)), "Rollout done", "0-4 passed 1 0")
	checkChannelHas(a, newConfig)
	a.exits(0, startLine, "has this config already")

	a.Hook("/boot/live.yaml", nil)
	a.exits(0, "rollout undo "+channel)
	a.exits(0, "rollout undo "+channel, "taken back already")
	checkChannelHas(a, oldConfig)
	contains(t, a.exits(0, "rollout status "+channel+" --json"), `"state": "undone"`)
}

func TestAFailureStopsARolloutAndSaysWhy(t *testing.T) {
	a := withChannel(t)
	failed := follower(oldConfig)
	failed.Update = &bootstrap.Update{State: bootstrap.UpdateRolledBack, Attempts: 1, Documents: documentsOf(newConfig)}
	failed.Update.Error = failedOn("i-0", "no such user\n").Error
	onWrite(a, func() { a.report(failed) })
	contains(t, a.exits(1, startLine, "1 node failed, and --max-failed is 0"), "1 × ScriptFailed", "no such user", "i-0")
	checkChannelHas(a, oldConfig)
	a.exits(1, startLine, "i-0 still shows its failure with this config")
	a.report(follower(oldConfig))
	contains(t, a.exits(0, "rollout status "+channel), "such as i-0, with ScriptFailed")
}

func TestANewChannelGetsItsConfigAtOnce(t *testing.T) {
	a := setup(t)
	a.write("next.yaml", newConfig)
	a.exits(1, startLine+" --status s3://nonesuch", "NoSuchBucket")
	a.report(follower(oldConfig))
	a.exits(0, startLine, "at once", "Is the name right?")
	checkChannelHas(a, newConfig)
	a.exits(1, "rollout undo "+channel, "no earlier config")
}

func TestWhatIsRefusedLeavesTheChannelAsItWas(t *testing.T) {
	t.Parallel()
	const elsewhere = `{"state": "ready", "cohort": 0}`
	config := func(keys string) func(fixture) { return func(a fixture) { a.write("next.yaml", header+keys) } }
	refuses := func(method string) world.Hook {
		return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.Method == method {
				world.Always("403")(w, r, next)
			} else {
				next.ServeHTTP(w, r)
			}
		}
	}
	for words, change := range map[string]func(fixture){
		`unknown key "evn"`:                   config("evn: {}"),
		"script: is not pinned":               config("actions: {postupdate: [{script: 's3://boot/a.sh'}]}"),
		"next.yaml:2:11: source: is relative": config("include: [other.yaml]"),
		"does not know when":                  func(a fixture) { a.report(ready("i-old")) },
		"no living node":                      func(a fixture) { a.Put("status/i-0.json", []byte(elsewhere)) },
		"write " + channel + ":":              func(a fixture) { a.Hook("/boot/live.yaml", refuses(http.MethodPut)) },
		"read " + channel + ":":               func(a fixture) { a.Hook("/boot/live.yaml", refuses(http.MethodGet)) },
		"read s3://boot/status/i-0":           func(a fixture) { a.Hook("/boot/status/i-0.json", refuses(http.MethodGet)) },
		"inner.yaml:2:33: script: is not pinned": func(a fixture) {
			inner := header + "actions: {postupdate: [{script: a.sh}]}"
			a.Put("inner.yaml", []byte(inner))
			config(fmt.Sprintf("include: [{source: 's3://boot/inner.yaml', sha256: '%x'}]", sha256.Sum256([]byte(inner))))(a)
		},
	} {
		t.Run(words, func(t *testing.T) {
			a := withChannel(t)
			change(a)
			a.exits(1, startLine, words)
			if got := string(a.Get("live.yaml")); got != oldConfig {
				t.Errorf("the channel is %q, want it as it was", got)
			}
		})
	}
}

func TestARolloutWarnsOfAFileThatWasOverwritten(t *testing.T) {
	a := withChannel(t)
	withScript := func(digit string) string {
		return header + "actions: {postupdate: [{script: 's3://boot/a.sh', sha256: " + strings.Repeat(digit, 64) + "}]}"
	}
	a.Put("live.yaml", []byte(withScript("a")))
	a.write("next.yaml", withScript("b"))
	onWrite(a, func() { a.Put("live.yaml", []byte(oldConfig)) }) // which ends it
	a.exits(1, startLine, "s3://boot/a.sh has another sha256 in the old config")
}

func TestAStoreThatCannotBeReached(t *testing.T) {
	a := withChannel(t)
	a.env = []string{"AWS_ENDPOINT_URL_S3=http://127.0.0.1:1"}
	a.exits(1, startLine, "read "+channel, "connection refused")
}

func TestTwoRolloutsCannotCross(t *testing.T) {
	a := withChannel(t)
	const theirs = header + "env: {V: theirs}"
	a.Hook("/boot/live.yaml", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut {
			a.Put("live.yaml", []byte(theirs))
		}
		next.ServeHTTP(w, r)
	})
	a.exits(1, startLine, "somebody else has just changed it")
	if got := string(a.Get("live.yaml")); got != theirs {
		t.Errorf("the channel is %q, want the other writer's", got)
	}
}

func TestWrongFlagsOfARolloutAndOfTheController(t *testing.T) {
	a := withChannel(t)
	a.exits(2, startLine+" --waves 25,5", "growing percentages")
	a.exits(2, "rollout status s3://boot/", "is not a channel")
	a.exits(2, "rollout stop", "unknown command")
	a.exits(2, "controller", "nothing to do")
	a.exits(2, "controller --untaint a:NoSchedule", "is not the key of a taint")
	a.exits(2, "controller --untaint a", "give --kubeconfig")
}
