package cluster

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
)

func TestTargetsAreReadOrRefused(t *testing.T) {
	targets, err := ParseTargets([]string{"pool/gpu=0", "Deployment/web/front=12"})
	if got := fmt.Sprint(targets, targets[1].Size, err); got != "[pool/gpu deployment/web/front] 12 <nil>" {
		t.Errorf("got %s", got)
	}
	for _, line := range []string{
		"pool/gpu", "pool/gpu=-1", "pool/=1", "pool/a/b=1", "deployment/front=1", "job/a/b=1", "pool/a=1 pool/a=2",
	} {
		if _, err := ParseTargets(strings.Fields(line)); err == nil {
			t.Errorf("%s: got no error", line)
		}
	}
}

func TestWhichSizesAPoolTakes(t *testing.T) {
	eks := &config.ClusterFile{EKS: new(config.EKSSettings)}
	gke := &config.ClusterFile{GKE: new(config.GKESettings)}
	aks := &config.ClusterFile{AKS: new(config.AKSSettings)}
	ranged := config.Pool{Min: 1, Max: 8}
	for name, tc := range map[string]struct {
		file    *config.ClusterFile
		written config.Pool
		have    provider.Pool
		size    int
		want    string
	}{
		"EKS, fixed":        {eks, config.Pool{}, poolOf(provider.Running, us, limited), 20, "[20] {20 20}"},
		"EKS, fixed, to 0":  {eks, config.Pool{}, poolOf(provider.Running, us, limited), 0, "[0] {0 1}"},
		"EKS, within":       {eks, ranged, poolOf(provider.Running, us, limited), 8, "[8] {1 8}"},
		"EKS, above":        {eks, ranged, poolOf(provider.Running, us, limited), 9, "9 is outside its limits of 1..8"},
		"GKE, autoscaled":   {gke, ranged, poolOf(provider.Running, us, limited, autoscaled), 3, "[3] {1 8}"},
		"AKS, autoscaled":   {aks, ranged, poolOf(provider.Running, us, limited, autoscaled), 3, "AKS lets only its"},
		"a pool that fails": {gke, config.Pool{}, poolOf(provider.Failed, us), 3, "the pool is FAILED"},
	} {
		target, err := resized(tc.file, tc.written, tc.have, tc.size)
		got := fmt.Sprint(target.Size, target.Limits)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestWhichClaimsReplicasCanShare(t *testing.T) {
	type modes = []corev1.PersistentVolumeAccessMode
	for _, tc := range []struct {
		asked, bound   modes
		readOnly, want bool
	}{
		{asked: modes{corev1.ReadWriteOnce}},
		{asked: modes{corev1.ReadWriteOnce}, readOnly: true},
		{asked: modes{corev1.ReadWriteOncePod}},
		{asked: modes{corev1.ReadWriteMany}, want: true},
		{asked: modes{corev1.ReadOnlyMany}, want: true},
		{asked: modes{corev1.ReadWriteOnce, corev1.ReadOnlyMany}},
		{asked: modes{corev1.ReadWriteOnce, corev1.ReadOnlyMany}, readOnly: true, want: true},
		{asked: modes{corev1.ReadWriteOnce}, bound: modes{corev1.ReadWriteOnce, corev1.ReadWriteMany}, want: true},
	} {
		var claim corev1.PersistentVolumeClaim
		claim.Spec.AccessModes = tc.asked
		claim.Status.AccessModes = tc.bound
		if got := canBeShared(claim, tc.readOnly); got != tc.want {
			t.Errorf("%+v: got %t", tc, got)
		}
	}
}
