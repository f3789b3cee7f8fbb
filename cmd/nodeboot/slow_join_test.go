package main

import (
	"os"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

const joinToken = "aaaaaa.aaaaaaaaaaaaaaaa"

func TestTheReasonDoesNotDependOnKubeadmsSpeed(t *testing.T) {
	n := newTrial(t, kubeadmJoin)
	n.write("/token", joinToken)
	// The child keeps the pipes open after the kill, as long as the test lasts.
	standIn(n, "kubeadm", "sh -c 'while [ -d $DIR ]; do sleep 0.1; done'")
	n.exits(1, "run")
	n.failed(bootstrap.APIServerUnreachable, "connection refused")
}

func TestAFailedJoinDoesNotWaitForKubeadmToExit(t *testing.T) {
	n := newTrial(t, kubeadmJoin)
	n.write("/token", joinToken)
	standIn(n, "kubeadm", "[ $1 = version ] && exit; trap 'touch $DIR/grace' TERM; while :; do sleep 0.1; done")
	n.exits(1, "run")
	n.failed(bootstrap.APIServerUnreachable)
	if _, err := os.Stat(n.dir + "/grace"); err == nil {
		t.Error("kubeadm got SIGTERM and a grace period, want SIGKILL at once")
	}
}

func TestASilentAPIServerIsUnreachable(t *testing.T) {
	n := newTrial(t, "")
	n.configure(strings.Replace(kubeadmJoin, "127.0.0.1:1", strings.TrimPrefix(n.Origin, "https://"), 1))
	n.write("/token", joinToken)
	standIn(n, "kubeadm", "[ $1 = version ] || sleep 60")
	n.Hook("/api/v1/namespaces/kube-public/configmaps/cluster-info", world.Always("hang"))
	n.exits(1, "run")
	n.failed(bootstrap.APIServerUnreachable, "has not answered")
}
