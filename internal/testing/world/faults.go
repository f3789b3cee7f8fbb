package world

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"
)

// Faults returns a Hook that answers the next requests with these faults in
// turn, and serves those after them. A fault is an HTTP status, "reset" (no
// reply), "hang" (no reply, ever), "cut" (half of the body) or "stall" (half, then silence).
func Faults(faults ...string) Hook {
	var count atomic.Int64
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		turn := int(count.Add(1)) - 1
		if turn < len(faults) {
			Always(faults[turn])(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

// Always returns a Hook that answers every request with one fault.
func Always(fault string) Hook {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if status, err := strconv.Atoi(fault); err == nil {
			w.WriteHeader(status)
			return
		}
		if fault == "cut" || fault == "stall" {
			whole := httptest.NewRecorder()
			next.ServeHTTP(whole, r)
			maps.Copy(w.Header(), whole.Header())
			w.WriteHeader(whole.Code)
			_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2])
			_ = http.NewResponseController(w).Flush()
		}
		if fault == "hang" || fault == "stall" {
			select {
			case <-r.Context().Done():
			case <-time.After(30 * time.Second):
			}
		}
		panic(http.ErrAbortHandler)
	}
}

// Slow returns a Hook that waits before each reply.
func Slow(delay time.Duration) Hook {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		time.Sleep(delay)
		next.ServeHTTP(w, r)
	}
}

func etag(content []byte) string { return fmt.Sprintf(`"%x"`, sha256.Sum256(content)) }

// Conditional returns a Hook that complains of a request that is not conditional.
func Conditional(complain func(...any)) Hook {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("If-None-Match") == "" {
			complain("an unconditional request for", r.URL.Path)
		}
		next.ServeHTTP(w, r)
	}
}
