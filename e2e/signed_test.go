//go:build e2e

package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/kms/types"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/testing/keys"
)

// ctlPrints runs a nodebootctl that must succeed, and returns its result.
func ctlPrints(tb testing.TB, stdin string, args ...string) string {
	tb.Helper()
	var stderr strings.Builder
	cmd := lab.Ctl(tb, args...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("nodebootctl %v: %v\n%s", args, err, stderr.String())
	}
	return string(out)
}

// keyInKMS makes a key in moto, and returns its name for --key.
func keyInKMS(t *testing.T, spec types.KeySpec, usage types.KeyUsageType) string {
	client := kms.NewFromConfig(lab.AWS(t, lab.Moto))
	made, err := client.CreateKey(t.Context(), &kms.CreateKeyInput{KeySpec: spec, KeyUsage: usage})
	lab.Must(t, err)
	return "awskms:" + *made.KeyMetadata.Arn
}

func keyFile(tb testing.TB) string {
	return lab.WriteFile(tb, tb.TempDir()+"/release", keys.New("release").File)
}

func TestSSHKeygenAcceptsWhatKMSHasSigned(t *testing.T) {
	t.Parallel()
	const verify = `cd "$1"
		sed -n 's/^  - "\(.*\)"/release \1/p' policy.yaml >signers
		sed -n '/^# -----BEGIN SSH SIGNATURE/,$s/^# //p' signed.yaml >armour
		sed '/^# -----BEGIN SSH SIGNATURE/,$d' signed.yaml | ssh-keygen -Y verify -n nodeboot -f signers -I release -s armour`
	for _, spec := range []types.KeySpec{types.KeySpecEccNistP256, types.KeySpecEccNistP384, types.KeySpecRsa2048} {
		key := keyInKMS(t, spec, types.KeyUsageTypeSignVerify)
		dir := t.TempDir()
		lab.WriteFile(t, dir+"/policy.yaml", ctlPrints(t, "", "policy", "--key", key))
		lab.WriteFile(t, dir+"/signed.yaml", ctlPrints(t, header, "sign", "--key", key, "-"))
		contains(t, lab.Shell(t, verify, dir), `Good "nodeboot" signature`)
	}
	forEncryption := keyInKMS(t, types.KeySpecRsa2048, types.KeyUsageTypeEncryptDecrypt)
	out, _ := lab.Ctl(t, "policy", "--key", forEncryption).CombinedOutput()
	contains(t, string(out), "SIGN_VERIFY")
}

func TestAnObjectThatIsChangedInTheBucketRunsNothing(t *testing.T) {
	c := newController(t)
	key := keyInKMS(t, types.KeySpecEccNistP256, types.KeyUsageTypeSignVerify)
	const script = "echo $V >>/ran"
	scriptURL := lab.Put(t, "signed/a.sh", script)
	const include = "s3://boot/signed/base.yaml"
	publish := func(version string) string {
		const format = "env: {V: %s}\nactions: {preinstall: [{script: '%s'}], postupdate: [{script: '%[2]s'}]}"
		locked := ctlPrints(t, header+fmt.Sprintf(format, version, scriptURL), "lock", "-")
		text := ctlPrints(t, locked, "sign", "--key", key, "--for", include, "-")
		lab.Put(t, "signed/base.yaml", text)
		return text
	}
	first := publish("one")
	spec := lab.Spec{
		UserData: ctlPrints(t, c.config("include: ["+include+"]"), "userdata", "--key", key, "-"),
		Files:    quickTimer(),
	}
	spec.Files["etc/nodeboot/policy.yaml"] = ctlPrints(t, "", "policy", "--key", key, "--source", "s3://boot/signed/")
	running := lab.Boot(t, spec)
	c.outcome(bootstrap.Ready)
	contains(t, running.Run("nodeboot status"), include+": signed by "+key)

	hears := func(what string, event func(bootstrap.Status) *bootstrap.Event, n *lab.Node) {
		t.Helper()
		lab.Eventually(t, what, func() bool {
			failure := event(c.Latest(n.ID).Status)
			return failure != nil && failure.Detail.Reason == bootstrap.Untrusted && strings.Contains(failure.Message, what)
		})
	}
	ofUpdate := func(status bootstrap.Status) *bootstrap.Event {
		if status.State != bootstrap.Ready || status.Update == nil {
			return nil
		}
		return status.Update.Error
	}
	lab.Put(t, "signed/base.yaml", strings.Replace(first, "V: one", "V: evil", 1))
	hears(include+" has changed since it was signed", ofUpdate, running)
	fresh := lab.Boot(t, spec)
	hears(include+" has changed since it was signed", bootstrap.Status.Failure, fresh)

	lab.Put(t, "signed/base.yaml", first)
	lab.Put(t, "signed/a.sh", "echo evil >>/ran")
	fresh.Run("! nodeboot run --retry")
	hears("a pinned source has changed", bootstrap.Status.Failure, fresh)
	fresh.Run("! test -e /ran")
	// While a tick of the timer has the lock, this does nothing and exits with 3.
	running.Await("code=0; nodeboot update --force || code=$?; [ $code = 1 ]")
	hears("a pinned source has changed", ofUpdate, running)
	// A tick that tried it again would run the script, once that is put back.
	lab.Eventually(t, "the last attempt", func() bool {
		update := c.Latest(running.ID).Update
		return update.State == bootstrap.UpdateFailed && update.Attempts == bootstrap.MaxUpdateAttempts
	})

	lab.Put(t, "signed/a.sh", script)
	publish("two")
	running.Await("grep -q two /ran")
	lab.Put(t, "signed/base.yaml", first)
	hears(include+" is older", ofUpdate, running)
	prints(t, running, "cat /ran", "one two")
}

func TestASignedRolloutGoesThroughAndIsUndone(t *testing.T) {
	t.Parallel()
	a := newSignedAgents(t, "signed-fleet", 10, keyFile(t))
	a.finish(a.start("two", "--key", a.key), 0)
	a.checkAllOn("two")
	a.tick()
	signers := ctlJSON[fleet.Summary](t, "status", a.prefix()).Signers
	if signers[keys.New("release").Fingerprint()] != 10 {
		t.Errorf("got the signers %v, want one for all nodes", signers)
	}
	done := lab.Get(t, a.name+"/live.yaml")
	ctlPrints(t, "", "rollout", "undo", a.channel(), "--key", a.key)
	a.tick()
	a.checkAllOn("one")

	lab.Put(t, a.name+"/live.yaml", done)
	a.tick()
	if _, count := a.having("app", "one"); count != 10 {
		t.Errorf("%d nodes have kept their config when an older channel came back, want all", count)
	}
	contains(t, a.finish(a.start("three", "--key", a.key), 1), "is older than it has been")
}

func TestCloudInitRunsUserDataUnlessTheImageSwitchesThatOff(t *testing.T) {
	onEachRelease(t, func(t *testing.T, release lab.Release) {
		c := startController(t)
		key := keyFile(t)
		part := lab.WriteFile(t, t.TempDir()+"/part", "#cloud-config\nbootcmd: [touch /bootcmd]\n")
		hook := lab.WriteFile(t, t.TempDir()+"/hook", "#cloud-boothook\n#!/bin/sh\ntouch /boothook\n")
		policy := ctlPrints(t, "", "policy", "--key", key)
		config := c.config("actions: {preinstall: [{run: touch /signed}]}")
		n := lab.Boot(t, lab.Spec{
			Release:  release,
			UserData: ctlPrints(t, config, "userdata", "--key", key, "--part", part, "--part", hook, "-"),
			Files:    map[string]string{"etc/nodeboot/policy.yaml": policy, "policy.yaml": policy},
		})
		first := c.outcome(bootstrap.Ready)
		n.Await(cloudInitDone + " && ! systemctl is-active nodeboot")
		contains(t, n.Run("! nodeboot doctor"), "it runs user data")

		n.Copy(lab.Repo()+"/packaging/image/policy.sh", "/policy.sh")
		n.Run("sh /policy.sh /policy.yaml ignore-user-data")
		n.Run("systemctl stop nodeboot-update.timer nodeboot-update.service")
		n.Run("rm /bootcmd /boothook /signed && nodeboot clean --yes && cloud-init clean")
		n.Reboot()
		c.outcomeAfter(first, bootstrap.Ready)
		n.Await(cloudInitDone)
		n.Run("test -e /signed && ! test -e /bootcmd && ! test -e /boothook")
		contains(t, n.Run("nodeboot doctor"), "ignores user data")
	})
}
