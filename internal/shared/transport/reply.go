package transport

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// StatusError is a reply that refuses a request.
type StatusError struct {
	Status int
	// Reason is the phrase of the status line.
	Reason string
	// Code and Message are the service's error code and message, if it sends any.
	Code, Message string
}

// Refusal describes a reply by its status line.
func Refusal(resp *http.Response) *StatusError {
	_, reason, _ := strings.Cut(resp.Status, " ")
	return &StatusError{Status: resp.StatusCode, Reason: reason}
}

func (e *StatusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.Status, e.Reason))
	if e.Code != "" {
		text += " (" + e.Code + ")"
	}
	if e.Message != "" {
		text += ": " + e.Message
	}
	return text
}

// HTTPStatusCode is the method by which the AWS SDK's errors give their status too.
func (e *StatusError) HTTPStatusCode() int { return e.Status }

// ErrorCode is the method by which the AWS SDK's errors give their code too.
func (e *StatusError) ErrorCode() string { return e.Code }

// Do sends a request. Its error leaves the URL out, which may hold a credential.
func Do(client *http.Client, req *http.Request) (*http.Response, error) {
	resp, err := client.Do(req)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if err != nil && closedEarly(err) {
		err = retry.Transient(err)
	}
	return resp, err
}

// closedEarly recognises the transient errors for which net/http exports no error value.
func closedEarly(err error) bool {
	text := err.Error()
	return strings.Contains(text, "server closed idle connection") || strings.Contains(text, "connection broken")
}

// maxReply bounds what Call reads: the largest user data, and then some.
const maxReply = 32 << 20

// Call sends a request and returns the reply's body. Any status but 2xx is a *StatusError.
func Call(client *http.Client, req *http.Request) ([]byte, error) {
	resp, err := Do(client, req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if resp.StatusCode/100 != 2 {
		return body, Refusal(resp)
	}
	return body, err
}
