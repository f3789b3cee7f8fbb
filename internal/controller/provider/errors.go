package provider

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// callTimeout bounds one attempt.
const callTimeout = time.Minute

// Pending is no failure yet. It says what is awaited, and is the failure after a timeout.
type Pending struct{ Err error }

func (p Pending) Error() string { return p.Err.Error() }

func (p Pending) Unwrap() error { return p.Err }

// Pendingf returns a Pending with the reason that a timeout would have.
func Pendingf(reason bootstrap.Reason, format string, args ...any) error {
	return Pending{bootstrap.Failf(reason, format, args...)}
}

// IsPending reports whether an error only says to wait and look again.
func IsPending(err error) bool {
	_, ok := errors.AsType[Pending](err)
	return ok
}

// The clouds use one status, and often one code, for errors that call for different things. So these go by the text.
// They avoid what a user's own name for a cluster or a pool could match.
var (
	throttled = regexp.MustCompile(`(?i)rate limit|per minute`)
	overQuota = regexp.MustCompile(`(?i:(^|\s)quotas?(\s|[.,:]|$))|[a-zU]Quota|QuotaExceeded|QUOTA_EXCEEDED|` +
		`(Resource|Vcpu|Instance)LimitExceeded|MaxSpotInstanceCountExceeded`)
	busy = regexp.MustCompile(`(?i)in progress|in-progress |incompatible operation|wait and try again|currently being|` +
		`not in ACTIVE status|ResourceInUse`)
)

func isQuotaMessage(text string) bool {
	return overQuota.MatchString(strings.ReplaceAll(text, "quota project", ""))
}

// IsConflict reports whether a Pending says that what we saw was out of date. Unlike a busy cloud, that passes soon.
func IsConflict(err error) bool {
	exists := strings.Contains(strings.ToLower(err.Error()), "already exists")
	return retry.Status(err) == http.StatusPreconditionFailed || retry.Status(err) == http.StatusConflict && exists
}

// ReasonOf returns QuotaExceeded for a cloud's message about a quota, and otherwise the fallback.
func ReasonOf(message string, fallback bootstrap.Reason) bootstrap.Reason {
	if isQuotaMessage(message) {
		return bootstrap.QuotaExceeded
	}
	return fallback
}

// classify gives a reason to an error in the form of package transport.
func classify(err error) error {
	if _, hasReason := errors.AsType[*bootstrap.Failure](err); hasReason || err == nil {
		return err
	}
	as := func(reason bootstrap.Reason) error { return &bootstrap.Failure{Reason: reason, Err: err} }
	status := retry.Status(err)
	text := err.Error()
	switch {
	case retry.IsExpiredToken(err):
		return as(bootstrap.CredentialsUnavailable)
	case status == 0, retry.IsTransient(err):
		return as(bootstrap.CloudUnreachable)
	case status == http.StatusNotFound:
		return as(bootstrap.CloudRefused)
	case status == http.StatusForbidden && throttled.MatchString(text):
		return retry.Transient(as(bootstrap.CloudUnreachable))
	case isQuotaMessage(text):
		return as(bootstrap.QuotaExceeded)
	case status == http.StatusUnauthorized, status == http.StatusForbidden, retry.IsDenied(err):
		return as(bootstrap.CloudDenied)
	case IsConflict(err), isBusy(err):
		return Pending{as(bootstrap.CloudRefused)}
	}
	return as(bootstrap.CloudRefused)
}

// isBusy leaves out EKS's refusal to delete a cluster with something attached, which no wait would end.
func isBusy(err error) bool {
	return busy.MatchString(err.Error()) && !strings.Contains(err.Error(), " attached")
}

// call makes a request with retries. strip turns the errors of an SDK into those of package transport.
// A request that changes something is retried too: each names what it makes, so a repeat makes nothing twice.
func call[T any](
	ctx context.Context, what string, strip func(error) error, request func(context.Context) (T, error),
) (T, error) {
	return retry.Value(ctx, retry.DefaultTimeout, func() (T, error) {
		attempt, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		reply, err := request(attempt)
		if err == nil {
			return reply, nil
		}
		if ctx.Err() != nil {
			return reply, context.Cause(ctx)
		}
		return reply, fmt.Errorf("%s: %w", what, classify(strip(err)))
	})
}

// isMissing wants the API's own word. A 404 may also come from a proxy, or from the service that gives the credentials.
func isMissing(err error) bool {
	code := retry.Code(err)
	isWrongPlace := code == "SubscriptionNotFound" || code == "ResourceGroupNotFound"
	saysSo := strings.HasSuffix(strings.TrimSuffix(code, "Exception"), "NotFound") && !isWrongPlace
	return saysSo && retry.Status(err) == http.StatusNotFound && bootstrap.HasReason(err, bootstrap.CloudRefused)
}

func ignoreMissing(err error) error {
	if isMissing(err) {
		return nil
	}
	return err
}

func operationFailed(message string) error {
	return bootstrap.Failf(ReasonOf(message, bootstrap.CloudRefused), "the operation has failed: %s", message)
}

// unreadable is what an Operation returns when it cannot be read.
func unreadable(ctx context.Context) (hasEnded bool, err error) { return ctx.Err() == nil, nil }
