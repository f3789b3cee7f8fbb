package driver

import (
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
)

func TestWhichPowerOffIsNoTeardown(t *testing.T) {
	for _, tc := range []struct {
		target  string
		reached bootstrap.State
		want    bool
	}{
		{"", bootstrap.Ready, false},
		{"InService", bootstrap.Ready, false},
		{"Terminated", bootstrap.Ready, false},
		{"Warmed:Stopped", bootstrap.Warm, true},
		{"Warmed:Stopped", bootstrap.Ready, true},
		{"Warmed:Terminated", bootstrap.Warm, false},
		{"", bootstrap.Warm, true},
	} {
		if got := stopsIntoWarmPool(tc.target, tc.reached); got != tc.want {
			t.Errorf("the target %q of a node that is %s: got %t, want %t", tc.target, tc.reached, got, tc.want)
		}
	}
}
