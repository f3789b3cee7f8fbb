package retry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

type status int

func (s status) Error() string       { return "a reply" }
func (s status) HTTPStatusCode() int { return int(s) }

func TestIsTransient(t *testing.T) {
	for err, want := range map[error]bool{
		status(403): false, status(404): false, status(408): true, status(429): true, status(503): true,
		&net.DNSError{IsNotFound: true}:            true,
		&net.OpError{Op: "dial", Err: io.EOF}:      true,
		fmt.Errorf("cut: %w", io.ErrUnexpectedEOF): true,
		os.ErrPermission:                           false,
		Transient(status(404)):                     true,
		Permanent(status(503)):                     false,

		&tls.CertificateVerificationError{Err: x509.UnknownAuthorityError{}}:                       false,
		&tls.CertificateVerificationError{Err: x509.CertificateInvalidError{Reason: x509.Expired}}: true,
	} {
		if got := IsTransient(err); got != want {
			t.Errorf("IsTransient(%#v) = %v, want %v", err, got, want)
		}
	}
}

func TestDoGivesUpAfterItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var calls, notices int
		ctx := WithNotice(t.Context(), func(error) { notices++ })
		err := Do(ctx, DefaultTimeout, func() error { calls++; return status(503) })
		if took := time.Since(start); Status(err) != 503 || took < DefaultTimeout || took > DefaultTimeout+maxPause {
			t.Errorf("gave up after %v with %v, want status 503 after about %v", took, err, DefaultTimeout)
		}
		if calls < 24 || calls > 110 || notices != 1 {
			t.Errorf("got %d calls and %d notices, want 24 to 110 calls and 1 notice", calls, notices)
		}
	})
}

func TestDoKeepsTheLastErrorWhenTheContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	calls := 0
	err := Do(ctx, DefaultTimeout, func() error {
		calls++
		if calls == 1 {
			return status(503)
		}
		cancel()
		return ctx.Err()
	})
	if !errors.Is(err, status(503)) {
		t.Errorf("got %v, want status 503", err)
	}
}
