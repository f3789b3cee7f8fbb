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

	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
)

// marked overrides how IsTransient classifies an error.
type marked struct {
	error
	transient bool
}

func (v marked) Unwrap() error { return v.error }

// Transient marks an error as transient.
func Transient(err error) error { return mark(err, true) }

// Permanent marks an error as not worth another attempt.
func Permanent(err error) error { return mark(err, false) }

func mark(err error, transient bool) error {
	if err == nil {
		return nil
	}
	return marked{error: err, transient: transient}
}

func isMarkedPermanent(err error) bool {
	v, ok := errors.AsType[marked](err)
	return ok && !v.transient
}

// clockCodes are the errors after which the SDK signs with the server's clock.
var clockCodes = []string{"RequestTimeTooSkewed", "RequestExpired", "RequestInTheFuture"}

// hasTransientCode recognises the errors that AWS sends with a 4xx although they are transient.
func hasTransientCode(err error) bool {
	code := Code(err)
	_, retryable := awsretry.DefaultRetryableErrorCodes[code]
	_, throttled := awsretry.DefaultThrottleErrorCodes[code]
	return retryable || throttled || slices.Contains(clockCodes, code) || IsExpiredToken(err)
}

// IsExpiredToken recognises credentials that are out of date. New ones help, where there are any.
func IsExpiredToken(err error) bool {
	return slices.Contains([]string{"ExpiredToken", "ExpiredTokenException", "InvalidToken"}, Code(err))
}

// IsTransient reports whether the same call may well succeed in a moment.
func IsTransient(err error) bool {
	if v, ok := errors.AsType[marked](err); ok {
		return v.transient
	}
	if hasTransientCode(err) {
		return true
	}
	if isRetryableBySDK(err) {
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
	return isNetworkError(err)
}

// isRetryableBySDK recognises what the AWS SDK would retry, such as
// an expired metadata token or a signature made with a wrong clock.
func isRetryableBySDK(err error) bool {
	sdk, ok := errors.AsType[interface {
		error
		RetryableError() bool
	}](err)
	return ok && sdk.RetryableError()
}

func isNetworkError(err error) bool {
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return true
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return true
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return true
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded)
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

// Code returns the service's error code in err, or "".
func Code(err error) string {
	if reply, ok := errors.AsType[interface {
		error
		ErrorCode() string
	}](err); ok {
		return reply.ErrorCode()
	}
	return ""
}
