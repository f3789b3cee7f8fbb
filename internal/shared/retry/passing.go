package retry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
)

// verdict overrules what Passing would make of an error.
type verdict struct {
	error
	passing bool
}

func (v verdict) Unwrap() error { return v.error }

// Again marks an error as passing.
func Again(err error) error { return mark(err, true) }

// Final marks an error as not worth another attempt.
func Final(err error) error { return mark(err, false) }

func mark(err error, passing bool) error {
	if err == nil {
		return nil
	}
	return verdict{err, passing}
}

// passingCodes are the errors that AWS sends with a 4xx although they pass.
// After the ones about time, the SDK signs with the server's clock.
var passingCodes = []string{
	"Throttling", "ThrottlingException", "RequestLimitExceeded", "SlowDown", "RequestTimeout",
	"RequestTimeTooSkewed", "RequestExpired", "RequestInTheFuture",
}

// Passing reports whether the same call may well succeed in a moment.
func Passing(err error) bool {
	if v, ok := errors.AsType[verdict](err); ok {
		return v.passing
	}
	if slices.Contains(passingCodes, Code(err)) {
		return true
	}
	// The AWS SDK says so of an expired metadata token, and of a signature made with a wrong clock.
	if sdk, ok := errors.AsType[interface {
		error
		RetryableError() bool
	}](err); ok && sdk.RetryableError() {
		return true
	}
	if status := Status(err); status >= http.StatusMultipleChoices {
		return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		// A clock that is not yet set makes every certificate look out of date.
		invalid, ok := errors.AsType[x509.CertificateInvalidError](err)
		return ok && invalid.Reason == x509.Expired
	}
	_, network := errors.AsType[*net.OpError](err)
	_, dns := errors.AsType[*net.DNSError](err)
	timeout, ok := errors.AsType[net.Error](err)
	return network || dns || ok && timeout.Timeout() ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded)
}

// Status returns the HTTP status that err carries, or 0.
func Status(err error) int {
	if reply, ok := errors.AsType[interface {
		error
		HTTPStatusCode() int
	}](err); ok {
		return reply.HTTPStatusCode()
	}
	return 0
}

// Code returns a service's own word for err, or "".
func Code(err error) string {
	if reply, ok := errors.AsType[interface {
		error
		ErrorCode() string
	}](err); ok {
		return reply.ErrorCode()
	}
	return ""
}
