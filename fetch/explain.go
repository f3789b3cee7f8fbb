package fetch

import (
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// explain gives an error its source, its reason and the best hint that we have.
func explain(source string, err error) error {
	if err == nil {
		return nil
	}
	failure := bootstrap.AsFailure(err, reasonFor(err))
	failure.Err = fmt.Errorf("%s: %w", redact.URL(source), err)
	if refusal, ok := errors.AsType[*transport.StatusError](err); ok {
		failure.Cause = bootstrap.Cause{StatusCode: refusal.Status, StatusReason: refusal.Reason, Code: refusal.Code}
	}
	if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
		failure.Hint = "Add the server's CA to network.trust, or to the image's trust store."
	} else if failure.Reason == bootstrap.DownloadDenied {
		failure.Hint = hintForDenial(source, failure.Hint)
	}
	return failure
}

func hintForDenial(source, general string) string {
	switch {
	case uri.IsGit(source):
		return "Give the credentials in headers or in the URL, as $(secret.NAME). For ssh://, root needs a key."
	case uri.Scheme(source) == "s3" && strings.Contains(source, "?versionId="):
		return "Allow s3:GetObjectVersion on this object to the machine's role."
	case uri.Scheme(source) == "s3":
		return "Allow s3:GetObject on this object to the machine's role. " +
			"Without s3:ListBucket, S3 also answers 403 for a key that does not exist."
	case uri.Scheme(source) == "gs" || strings.Contains(source, ".blob.core.windows.net/"):
		return "Let the machine's identity read this object: " +
			"Storage Object Viewer on GCE, Storage Blob Data Reader on Azure."
	case isUnsignedS3(source):
		return "An https:// URL is sent unsigned. Write s3://BUCKET/KEY to use the machine's role."
	case !strings.Contains(source, "?"):
		return general + " For an object in S3, write s3://BUCKET/KEY: only that form is signed."
	}
	return general
}

func isUnsignedS3(source string) bool {
	return strings.Contains(source, ".amazonaws.com") && !strings.Contains(source, "?")
}
