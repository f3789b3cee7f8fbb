package main

import (
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// newChecked boots a node whose check fails while /app.conf says bad.
func newChecked(t *testing.T) *trial {
	n := newTrial(t, `include: [s3://boot/v.yaml]
env: {CONF: '@DIR@/root/app.conf'}
ready: {timeout: 5s, checks: [{name: app, run: '! grep -q bad $CONF'}]}`)
	n.publish("host: {files: [{path: /app.conf, content: one}]}")
	n.exits(0, "run")
	return n
}

func TestAnUpdateIsVerifiedAfterItsScripts(t *testing.T) {
	n := newTrial(t, `include: [s3://boot/v.yaml]
actions: {postupdate: [{run: sleep 0.2; echo slow >>$TRACE}, {run: 'true', after: []}]}
ready: {checks: [{run: echo check-$V >>$TRACE}]}`)
	n.publish("env: {V: one}")
	n.exits(0, "run")
	n.publish("env: {V: two}")
	n.exits(0, "update")
	n.ran("check-one slow check-two")
	n.updated(bootstrap.UpdateDone)

	n.publish("env: {V: three}\nupdate: {verify: false}")
	n.exits(0, "update")
	n.ran("check-one slow check-two slow")
}

func TestAnUpdateThatFailsItsChecksIsNotInForce(t *testing.T) {
	n := newChecked(t)
	before := n.status().ConfigDigest
	n.publish("host: {files: [{path: /app.conf, content: bad}]}")
	n.exits(1, "update")
	failure := n.updated(bootstrap.UpdateFailed).Error.Detail
	checkEqual(t, "reason", failure.Reason, bootstrap.CheckFailed)
	checkEqual(t, "step", failure.StepID, "ready/1")
	checkEqual(t, "the config in force", n.status().ConfigDigest, before)

	n.publish("host: {files: [{path: /app.conf, content: two}]}")
	n.exits(0, "update")
	n.updated(bootstrap.UpdateDone)
}
