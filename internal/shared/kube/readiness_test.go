package kube

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func objectOf(t *testing.T, fields string) *unstructured.Unstructured {
	t.Helper()
	const start = `{"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a", "generation": 2}, `
	return &parse[unstructured.Unstructured](t, start+fields+"}")[0]
}

func verdictText(err error) string {
	switch {
	case err == nil:
		return "up"
	case isNotYet(err):
		return "wait: " + err.Error()
	}
	return "fail: " + err.Error()
}

func TestWhenAnObjectIsUp(t *testing.T) {
	status := func(conditions string) string { return `"status": {"conditions": [` + conditions + `]}` }
	const (
		ready    = `{"type": "Ready", "status": "True"}`
		notReady = `{"type": "Ready", "status": "False", "message": "no issuer"}`
		none     = `"spec": {}`
	)
	for _, tc := range []struct {
		how    readiness
		isNew  bool
		fields string
		want   string
	}{
		{how: readyIsPromised, fields: none, want: "wait: Thing a has no Ready condition"},
		{how: readyIsPromised, fields: status(ready), want: "up"},
		{how: readyMayCome, isNew: true, fields: none, want: "wait: Thing a has no Ready condition"},
		{how: readyMayCome, isNew: true, fields: status(`{"type": "Accepted"}`), want: "up"},
		{how: readyMayCome, fields: none, want: "up"},
		{how: readyIfShown, isNew: true, fields: none, want: "up"},
		{how: readyIfShown, fields: `"status": "fine"`, want: "up"},
		{how: readyIfShown, fields: status(notReady), want: "wait: Thing a is not Ready: no issuer"},
		{
			how: readyIsPromised, fields: status(`{"type": "Ready", "status": "True", "observedGeneration": 1}`),
			want: "wait: Thing a has not been seen by its controller",
		},
		{
			how: readyIsPromised, fields: status(notReady + `, {"type": "Stalled", "status": "True", "message": "bad URL"}`),
			want: "fail: Thing a has stalled: bad URL",
		},
		{how: byAddress, fields: `"spec": {"clusterIP": "10.0.0.1"}`, want: "wait: Thing a has no address"},
		{how: byAddress, fields: `"status": {"loadBalancer": {"ingress": [{"hostname": "a.test"}]}}`, want: "up"},
		{how: byPod, fields: `"status": {"phase": "Running"}`, want: "wait: Thing a is not ready"},
		{how: byPod, fields: status(ready), want: "up"},
		{how: byPod, fields: `"status": {"phase": "Succeeded"}`, want: "up"},
		{how: byPod, fields: `"status": {"phase": "Failed"}`, want: "fail: Thing a has failed"},
	} {
		object := objectOf(t, tc.fields)
		check := readinessCheck{target: target{Object: Object{*object}}, how: tc.how, pulls: failingPulls{}}
		if tc.isNew {
			check.began = time.Now().Add(time.Hour)
		}
		if got := verdictText(check.check(object)); got != tc.want {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}

func TestWhatACRDSaysOfItsReadyCondition(t *testing.T) {
	const column = `"additionalPrinterColumns": [{"jsonPath": ".status.conditions[?(@.type == 'Ready')].status"}]`
	for version, want := range map[string]readiness{
		`{"name": "v1", ` + column + `}`:                 readyIsPromised,
		`{"name": "v1", "subresources": {"status": {}}}`: readyMayCome,
		`{"name": "v1"}, {"name": "v2", ` + column + `}`: readyIfShown,
	} {
		if got := readinessByCRD(objectOf(t, `"spec": {"versions": [`+version+`]}`), "v1"); got != want {
			t.Errorf("%s: got %d, want %d", version, got, want)
		}
	}
}

func TestWhatAnOwnerHasMade(t *testing.T) {
	const (
		withLabel = `"fieldsV1": {"f:metadata": {"f:labels": {"f:nodeboot-managed": {}}}}`
		withData  = `"fieldsV1": {"f:data": {}}`
	)
	for _, tc := range []struct {
		label, manager, fields string
		want                   bool
	}{
		{"batch", "nodebootctl/batch", withLabel, true},
		{"other", "nodebootctl/other", withLabel, false},
		{"batch", "kube-controller-manager", withLabel, false}, // a copy of the label
		{"batch", "nodebootctl/batch", withData, false},        // such a copy, which a manifest has named since
		{"", "nodebootctl/batch", withLabel, false},
	} {
		const format = `{"apiVersion": "v1", "kind": "Thing", "metadata": {"labels": {"nodeboot-managed": %q},
			"managedFields": [{"manager": %q, %s}]}}`
		object := parse[unstructured.Unstructured](t, fmt.Sprintf(format, tc.label, tc.manager, tc.fields))[0]
		if got := Owner("batch").Made(&object); got != tc.want {
			t.Errorf("%+v: got %t", tc, got)
		}
	}
}

func TestADeploymentThatWasPastItsDeadlineGetsItAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := parse[workload](t, `{"spec": {"progressDeadlineSeconds": 600}, "status": {"replicas": 2, "updatedReplicas": 1,
			"availableReplicas": 1, "conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]}}`)[0]
		r := &rollout{target: target{Object: Object{*objectOf(t, `"spec": {}`)}}}
		r.noteOldDeadline(w)
		for _, want := range []string{
			"wait: Thing a has 0 of 1 replicas up to date and available, and 1 of an earlier version",
			"fail: Thing a is past its progress deadline",
		} {
			time.Sleep(6 * time.Minute)
			if got := verdictText(r.checkDeployment(w)); !strings.HasPrefix(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}
