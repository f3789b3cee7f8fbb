package join

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/systemd"
)

const (
	// maxTokens bounds the attempts with a token that is being rotated.
	maxTokens = 3
	// staleNodeTimeout is well past the 50 s after which a silent Node is no longer Ready.
	staleNodeTimeout = 90 * time.Second
	staleNodePause   = 5 * time.Second
)

// WithKubeadm joins the node, unless it has joined already. It reports whether kubeadm joined it now.
func (j Joiner) WithKubeadm(ctx context.Context) (joinedNow bool, err error) {
	if _, err := j.Find("kubeadm"); err != nil {
		return false, err
	}
	var rejectedToken string
	var failure error
	for range maxTokens {
		joined, err := j.resolveEarlierJoin(ctx)
		if err != nil {
			return false, err
		}
		if joined {
			return false, j.startKubelet(ctx)
		}
		token, err := j.Reveal(ctx, j.Kubeadm.Token)
		if err != nil {
			return false, err
		}
		if token == rejectedToken {
			break
		}
		failure = j.attemptOnceTheNameIsFree(ctx, token)
		if failure == nil {
			return true, nil
		}
		if reasonOf(failure) != bootstrap.JoinRejected || ctx.Err() != nil {
			break
		}
		rejectedToken = token
	}
	return false, failure
}

func reasonOf(err error) bootstrap.Reason {
	return bootstrap.AsFailure(err, bootstrap.JoinFailed).Reason
}

// resolveEarlierJoin carries out planJoin. It leaves the node joined, or ready for a join.
func (j Joiner) resolveEarlierJoin(ctx context.Context) (joined bool, err error) {
	mark, marked := readMark(j.Root)
	found := evidence{
		marked:       marked,
		thisInstance: mark.Instance == j.InstanceID,
		finished:     mark.Joined,
		credentials:  j.exists(kubeletConf),
	}
	found.kubeletFilesLost = !j.exists(kubeletConfig) && !j.exists(kubeletCertificate)
	var apiErr error
	if planJoin(found) == askAPIServer {
		if err := stopKubelet(ctx, j.Runner); err != nil {
			return false, err
		}
		found.answer, apiErr = j.tryCredentials(ctx)
	}
	switch planJoin(found) {
	case joinNow:
		return false, nil
	case useOurs:
		return true, nil
	case useForeign:
		return true, j.checkForeignJoin()
	case finishOurs:
		return true, mark.finish(j.Root)
	case tryTokenFirst:
		if err := j.checkToken(ctx); err != nil {
			return false, fmt.Errorf("the kubelet's files are gone, and it cannot join again: %w", err)
		}
		return false, Leave(ctx, j.Runner)
	case discardThenJoin:
		return false, Leave(ctx, j.Runner)
	default:
		return false, apiErr
	}
}

func (j Joiner) checkToken(ctx context.Context) error {
	token, err := j.Reveal(ctx, j.Kubeadm.Token)
	if err != nil {
		return err
	}
	probe := &Probe{Kubeadm: *j.Kubeadm, Token: token, Proxy: j.Transport.Proxy}
	return retry.Do(ctx, retry.DefaultTimeout, func() error { return probe.Check(ctx) })
}

func (j Joiner) tryCredentials(ctx context.Context) (answer, error) {
	client, err := kube.Open(j.Root.Path(kubeletConf), j.Transport.Proxy)
	if err != nil {
		return refused, err
	}
	err = client.Accepted(ctx, j.Name)
	switch {
	case err == nil:
		return accepted, nil
	case ctx.Err() != nil || reasonOf(err) == bootstrap.APIServerUnreachable:
		return noAnswer, err
	}
	return refused, err
}

// checkForeignJoin accepts a join that somebody else made if it is to our cluster.
func (j Joiner) checkForeignJoin() error {
	client, err := kube.Open(j.Root.Path(kubeletConf), nil)
	if err == nil && (client.Server() == "https://"+j.Kubeadm.Endpoint || j.trustsPinnedCA()) {
		return nil
	}
	const message = "%s is from a join that nodeboot did not make, and not for this cluster"
	return bootstrap.Failf(bootstrap.JoinFailed, message, kubeletConf).
		WithHint("Run kubeadm reset before the image is made.")
}

func (j Joiner) startKubelet(ctx context.Context) error {
	if !j.HasSystemd() {
		return nil
	}
	return j.Systemd(ctx, func(m *systemd.Manager) error { return m.Start(ctx, kubelet) })
}

// attemptOnceTheNameIsFree waits out kubeadm's refusal of a name whose Node is Ready. The Node
// of a machine that has just stopped, this one or one before it, stays so for about a minute.
func (j Joiner) attemptOnceTheNameIsFree(ctx context.Context, token string) error {
	giveUp := time.Now().Add(staleNodeTimeout)
	for {
		err := j.attempt(ctx, token)
		if err == nil || time.Now().After(giveUp) {
			return err
		}
		stderr := bootstrap.AsFailure(err, bootstrap.JoinFailed).Cause.Stderr
		if !strings.Contains(stderr, `and status "Ready" already exists`) {
			return err
		}
		j.Note("the Node " + j.Name + " is still Ready from before; trying again")
		if leaveErr := Leave(ctx, j.Runner); leaveErr != nil || retry.Sleep(ctx, staleNodePause) != nil {
			return errors.Join(err, leaveErr)
		}
	}
}

// attempt runs kubeadm once. The probe starts first, so that the reason does not depend on kubeadm's speed.
func (j Joiner) attempt(ctx context.Context, token string) error {
	probe := &Probe{Kubeadm: *j.Kubeadm, Token: token, Proxy: j.Transport.Proxy}
	join := func(ctx context.Context) error { return j.runKubeadm(ctx, token) }
	err := Watching(ctx, join, probe.watch, j.WatchKubelet)
	if err == nil {
		return nil
	}
	failure := bootstrap.AsFailure(err, bootstrap.JoinFailed)
	switch {
	case ctx.Err() != nil && probe.lastFailure != nil:
		return probe.lastFailure
	case failure.Reason == bootstrap.JoinFailed && blamesToken(failure.Cause.Stderr):
		return errRejected().WithStderr(failure.Cause.Stderr)
	}
	return err
}

func (j Joiner) runKubeadm(ctx context.Context, token string) error {
	kubeadm, err := j.Find("kubeadm")
	if err != nil {
		return err
	}
	version, _ := j.Output(ctx, "kubeadm", "version", "-o", "short") // without it, assume a recent one
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if j.Kubelet.Config != "" && isBefore(version, firstWithKubeletPatches) {
		return bootstrap.Failf(bootstrap.ConfigInvalid, "kubeadm %s would ignore join.kubelet.config", version).
			WithHint("Use kubeadm 1.25 or later, or join.kubeadm.kubeletArgs.")
	}
	path, memory, err := program.InMemory(j.joinConfiguration(version, token))
	if err != nil {
		return err
	}
	defer memory.Close()
	mark, err := j.beginMark(ctx)
	if err != nil {
		return err
	}
	if err := writeKubeletPatch(j.Root, j.Kubelet.Config); err != nil {
		return err
	}
	// kubeadm does not clean up on SIGTERM, so waiting for it would only delay the report.
	command := actions.Command{Path: kubeadm, Args: []string{"join", "--config", path}, KillAtOnce: true}
	if err := j.Exec(ctx, command); err != nil {
		return fmt.Errorf("kubeadm %w", err)
	}
	return mark.finish(j.Root)
}

func blamesToken(stderr string) bool {
	phrases := []string{"JWS signature", "Unauthorized", "invalid for this cluster", "bootstrap token"}
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(stderr, phrase) })
}
