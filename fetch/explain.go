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
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	switch denied := failure.Reason == bootstrap.DownloadDenied; {
	case untrusted:
		failure.Hint = "Add the server's CA to network.trust, or to the image's trust store."
	case denied && uri.IsGit(source):
		failure.Hint = "Give the credentials in headers or in the URL, as $(secret.NAME). For ssh://, root needs a key."
	case denied && uri.Scheme(source) == "s3" && strings.Contains(source, "?versionId="):
		failure.Hint = "Allow s3:GetObjectVersion on this object to the machine's role."
	case denied && uri.Scheme(source) == "s3":
		failure.Hint = "Allow s3:GetObject on this object to the machine's role. " +
			"Without s3:ListBucket, S3 also answers 403 for a key that does not exist."
	case denied && (uri.Scheme(source) == "gs" || strings.Contains(source, ".blob.core.windows.net/")):
		failure.Hint = "Let the machine's identity read this object: " +
			"Storage Object Viewer on GCE, Storage Blob Data Reader on Azure."
	case denied && isUnsignedS3(source):
		failure.Hint = "An https:// URL is sent unsigned. Write s3://BUCKET/KEY to use the machine's role."
	case denied && !strings.Contains(source, "?"):
		failure.Hint += " For an object in S3, write s3://BUCKET/KEY: only that form is signed."
	}
	return failure
}

func isUnsignedS3(source string) bool {
	return strings.Contains(source, ".amazonaws.com") && !strings.Contains(source, "?")
}
