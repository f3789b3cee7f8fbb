package transport

import (
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// silent never answers.
type silent struct{}

func (silent) RoundTrip(req *http.Request) (*http.Response, error) {
	<-req.Context().Done()
	return nil, req.Context().Err()
}

func TestTheTimeoutForMetadataGrows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := &http.Client{Transport: &growingTimeout{next: silent{}, timeout: firstMetadataTimeout}}
		var got []float64
		for range 6 {
			began := time.Now()
			req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://metadata.test", nil)
			if _, err := Call(client, req); !retry.IsTransient(err) {
				t.Fatalf("got %v, want a transient error", err)
			}
			got = append(got, time.Since(began).Seconds())
		}
		if want := []float64{2, 4, 8, 16, 30, 30}; !slices.Equal(got, want) {
			t.Errorf("got timeouts of %v s, want %v", got, want)
		}
	})
}
