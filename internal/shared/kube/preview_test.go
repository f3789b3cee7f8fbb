package kube

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

func TestWhichRefusalsStopAnUpBeforeItsFirstChange(t *testing.T) {
	for _, tc := range []struct {
		kind    string
		status  int
		message string
		want    bool
	}{
		{"Service", 422, "spec.ports[0].port: Invalid value: 99999", true},
		{"Ingress.networking.k8s.io", 500, "failed to create typed patch object", true},
		{"Pod", 500, "failed to create typed patch object", true},
		{"Pod", 422, "must be less than or equal to memory limit", false},
		{"Service", 422, "provided port is already allocated", false},
		{"Gateway.gateway.networking.k8s.io", 500, "failed to create typed patch object", false},
		{"Service", 400, "admission webhook denied the request", false},
		{"Service", 404, "namespaces not found", false},
		{"Service", 500, "failed calling webhook", false},
	} {
		err := &transport.StatusError{Status: tc.status, Message: tc.message}
		if got := isBeyondRepair(schema.ParseGroupKind(tc.kind), err); got != tc.want {
			t.Errorf("%+v: got %t", tc, got)
		}
	}
}

func TestARefusedChangeQuotesNoValue(t *testing.T) {
	for _, message := range []string{
		"spec: Forbidden: pod updates may not change fields other than image\n- \"Value\": \"CANARY\"",
		`[spec: Invalid value: {"env": "CANARY"}: field is immutable, spec.selector: Required value]`,
	} {
		got := invalid(&transport.StatusError{Status: 422, Message: message}).Error()
		if !strings.HasSuffix(got, "spec: field is immutable") {
			t.Errorf("%s: got %q", message, got)
		}
	}
}
