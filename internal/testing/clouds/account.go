// Package clouds has stand-ins for the APIs of EKS, GKE and AKS, on loopback. It is for tests.
//
// Their time is the count of calls, so a slow operation costs no waiting of its own.
package clouds

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
)

// OverQuota is a machine type of which no pool can be made: its operation fails after a while.
const OverQuota = "p4d.24xlarge"

// Account is what the three have in common. Set its fields through Change.
type Account struct {
	// Env has the variables that lead nodebootctl here, with credentials.
	Env []string
	// Slow is how many calls an operation lasts.
	Slow int
	// ThrottleEvery, unless it is 0, refuses each call whose number it divides.
	ThrottleEvery int
	// AfterCall is called when a call has taken effect, before its reply is sent.
	AfterCall func()
	// Accepted has each change that the cloud has accepted.
	Accepted []string
	// Token is what the identity service hands out, and the API accepts.
	Token string
	// Server and CA are those of the API server of every cluster.
	Server string
	CA     []byte

	mu         sync.Mutex
	calls      int
	operations []*operation
}

// operation is a change that is under way.
type operation struct {
	endsAt int
	// end makes the change, and returns why it has failed, or "".
	end      func() string
	hasEnded bool
	failure  string
}

func newAccount() *Account {
	return &Account{Slow: 2, Token: "CANARY-token-of-the-cloud", Server: "https://127.0.0.1:1"}
}

// Change is the only way to the state of a cloud that is in use.
func (a *Account) Change(edit func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit()
}

// Changes returns each change that the cloud has accepted since the last call, sorted.
func (a *Account) Changes() (changes []string) {
	a.Change(func() {
		changes = slices.Sorted(slices.Values(a.Accepted))
		a.Accepted = nil
	})
	return changes
}

// Calls counts all calls so far.
func (a *Account) Calls() (count int) {
	a.Change(func() { count = a.calls })
	return count
}

func (a *Account) start(change string, end func() string) *operation {
	started := &operation{endsAt: a.calls + a.Slow, end: end}
	a.Accepted = append(a.Accepted, change)
	a.operations = append(a.operations, started)
	return started
}

func (a *Account) isBusy() bool {
	return slices.ContainsFunc(a.operations, func(o *operation) bool { return !o.hasEnded })
}

func (a *Account) tick() {
	a.calls++
	for _, o := range a.operations {
		if !o.hasEnded && a.calls > o.endsAt {
			o.hasEnded = true
			o.failure = o.end()
		}
	}
}

// handler serves one call at a time.
func (a *Account) handler(api, throttle http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.tick()
		reply := httptest.NewRecorder()
		if a.ThrottleEvery > 0 && a.calls%a.ThrottleEvery == 0 {
			throttle.ServeHTTP(reply, r)
		} else {
			api.ServeHTTP(reply, r)
		}
		if a.AfterCall != nil {
			a.AfterCall()
		}
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = w.Write(reply.Body.Bytes()) // the caller may have been killed
	})
}

func serve(tb testing.TB, handler http.Handler, start func(*httptest.Server)) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	start(server)
	tb.Cleanup(server.Close)
	return server
}

// serveTLS has the Account's users trust the server.
func (a *Account) serveTLS(tb testing.TB, handler http.Handler) string {
	server := serve(tb, handler, (*httptest.Server).StartTLS)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	a.Env = append(a.Env, "SSL_CERT_FILE="+writeFile(tb, "ca.pem", certificate))
	return server.URL
}

// serveTokens answers in the form that Google's and Azure's token services share.
func (a *Account) serveTokens(tb testing.TB) string {
	return serve(tb, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		a.Change(func() { fmt.Fprintf(w, `{"access_token": %q, "expires_in": 3600}`, a.Token) })
	}), (*httptest.Server).Start).URL
}

func (a *Account) isAuthorized(r *http.Request) bool {
	return r.Header.Get("Authorization") == "Bearer "+a.Token
}

func writeFile(tb testing.TB, name string, content []byte) string {
	path := filepath.Join(tb.TempDir(), name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}
