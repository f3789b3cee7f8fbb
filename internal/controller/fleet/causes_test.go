package fleet

import (
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
)

func TestWhichLastLinesHaveOneCause(t *testing.T) {
	for _, tc := range []struct {
		a, b string
		same bool
	}{
		{"dpkg lock is held by process 812 (apt-get)", "dpkg lock is held by process 10433 (apt-get)", true},
		{"i-0123456789abcdef0 timed out after 3.5s", "i-0fedcba987654321f timed out after 120ms", true},
		{"10.0.3.7:443 on ip-10-0-3-7 refused", "10.0.12.200:443 on ip-10-0-12-200 refused", true},
		{"no UUID=7c1f0b2a-3d4e-4f50-8a6b-9c0d1e2f3a4b", "no UUID=abcdefab-cdef-4abc-8def-abcdefabcdef", true},
		{"/tmp/tmp.Xa9bQk: full", "/tmp/tmp.pLm2Zz: full", true},
		{"pod cilium-x7k2p is not ready", "pod cilium-9bzqw is not ready", true},
		{"dpkg lock is held", "no GPU was found", false},
		{"python3: not found", "python2: not found", false},
		{"pod cilium-x7k2p is not ready", "pod kube-proxy-x7k2p is not ready", false},
	} {
		causes := Causes{}
		for _, line := range []string{tc.a, tc.b} {
			causes.Add(Cause{Event: bootstrap.Event{Detail: bootstrap.Detail{Error: bootstrap.Cause{Stderr: "x\n" + line}}}})
		}
		if got := len(causes) == 1; got != tc.same {
			t.Errorf("%q and %q: got the groups %+v, want one: %t", tc.a, tc.b, causes.Sorted(), tc.same)
		}
	}
}
