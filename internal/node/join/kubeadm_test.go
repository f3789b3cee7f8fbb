package join

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

func TestOnlyARefusalDiscardsAHalfJoin(t *testing.T) {
	for name, tc := range map[string]struct {
		// answers are the API server's, in order. After the last, time runs out.
		answers      []int
		joined, kept bool
	}{
		"accepted":       {[]int{http.StatusNotFound}, true, true},
		"a brief outage": {[]int{http.StatusServiceUnavailable, http.StatusNotFound}, true, true},
		"a lasting one":  {[]int{http.StatusServiceUnavailable}, false, true},
		"refused":        {[]int{http.StatusUnauthorized}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if len(tc.answers) == 0 {
					cancel()
					w.WriteHeader(http.StatusServiceUnavailable)
					return
				}
				w.WriteHeader(tc.answers[0])
				tc.answers = tc.answers[1:]
			}))
			defer api.Close()
			root := layout.Root(t.TempDir())
			j := Joiner{Runner: program.Runner{Root: root}, Name: "node", InstanceID: "i-1", Transport: transport.New()}
			kubeconfig := fmt.Appendf(nil, `current-context: c
contexts: [{name: c, context: {cluster: c}}]
clusters: [{name: c, cluster: {server: %q}}]`, api.URL)
			err := errors.Join(mark{Instance: "i-1"}.write(root), atomicfile.Write(root.Path(kubeletConf), kubeconfig, 0o600))
			if err != nil {
				t.Fatal(err)
			}
			joined, err := j.resolveEarlierJoin(ctx)
			if joined != tc.joined {
				t.Errorf("joined is %v, want %v", joined, tc.joined)
			}
			if kept := j.exists(kubeletConf); kept != tc.kept {
				t.Errorf("the credentials were kept: %v, want %v", kept, tc.kept)
			}
			if wantErr := tc.kept && !tc.joined; (err != nil) != wantErr {
				t.Errorf("got the error %v, want one: %v", err, wantErr)
			}
		})
	}
}
