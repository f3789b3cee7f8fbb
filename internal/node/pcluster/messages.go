package pcluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// The wording in this file is the original's: metric filters and people's searches depend on it.

func withAdvice(message string) string {
	return "fetch_and_run - " + message +
		" Please check /var/log/cfn-init.log in the head node, or check the cfn-init.log in CloudWatch logs." +
		" Please refer to https://docs.aws.amazon.com/parallelcluster/latest/ug/troubleshooting-v3.html" +
		"#troubleshooting-v3-get-logs for more details on ParallelCluster logs."
}

func (e *Executor) downloadFailure(step int, script actions.Call, err error) *failure {
	start := fmt.Sprintf("Failed to download %s script %d", e.flags.phase.Action(), step)
	withURL := start + " " + redact.URL(script.URL)
	reply := bootstrap.AsFailure(err, bootstrap.DownloadFailed).Cause
	f := &failure{step: step, stage: "downloading", cause: err}
	switch {
	case errors.Is(err, errScheme):
		f.message = withURL + ", URL must be an s3 or HTTPs."
		f.withoutURL = start + ", URL must be an s3 or HTTPs."
	case schemeOf(script.URL) == "s3":
		why := boto3Message(err)
		f.message = withURL + " using aws s3, cause: " + why + "."
		f.withoutURL = start + " using aws s3."
		f.detail = encode(e.redactor.String(why))
	case reply.StatusCode != 0:
		f.message = fmt.Sprintf("%s, HTTP status code %d.", withURL, reply.StatusCode)
		f.withoutURL = start + " via HTTP."
		f.detail = encode(httpDetail{StatusCode: reply.StatusCode, StatusReason: e.redactor.String(reply.StatusReason)})
	default:
		f.message = withURL + " via HTTP, cause: " + withoutSource(err) + "."
		f.withoutURL = start + " via HTTP."
		f.detail = encode(e.redactor.String(withoutSource(err)))
	}
	return f
}

// boto3Message describes a failed download from S3 as boto3 does.
func boto3Message(err error) string {
	cause := bootstrap.AsFailure(err, bootstrap.DownloadFailed)
	if cause.Reason == bootstrap.CredentialsUnavailable {
		return "Unable to locate credentials"
	}
	// boto3 sends HEAD first, whose reply has a status but no error code.
	if status := cause.Cause.StatusCode; status != 0 {
		return fmt.Sprintf("An error occurred (%d) when calling the HeadObject operation: %s",
			status, http.StatusText(status))
	}
	return withoutSource(err)
}

// withoutSource takes the URL off the front of an error of package fetch, since the error file must not have it.
func withoutSource(err error) string {
	if source, rest, ok := strings.Cut(err.Error(), ": "); ok && strings.Contains(source, "://") {
		return rest
	}
	return err.Error()
}

func (e *Executor) runFailure(step int, script actions.Call, err error, stderr string) *failure {
	f := &failure{step: step, stage: "executing"}
	var code int
	if exit, ok := errors.AsType[*actions.ExitError](err); ok {
		code = exit.Code
	} else {
		code = returnCodeFor(err)
		f.cause = fmt.Errorf("script %d: %w", step, err)
		stderr += e.redactor.String(err.Error()) + "\n"
	}
	start := fmt.Sprintf("Failed to execute %s script %d", e.flags.phase.Action(), step)
	end := fmt.Sprintf(", return code: %d.", code)
	f.message = start + " " + redact.URL(script.URL) + end
	f.withoutURL = start + end
	stderr = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(stderr)
	f.detail = encode(exitDetail{ExitCode: code, Stderr: stderr})
	return f
}

// returnCodeFor gives a return code to a script that has none of its own.
func returnCodeFor(err error) int {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return 127 // a shell's code for a missing interpreter
	case errors.Is(err, context.Canceled):
		return -15 // Python's code for SIGTERM
	}
	return 126 // a shell's code for a script that it cannot start
}
