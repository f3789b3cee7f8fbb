package transport

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// LoadAWS reads the usual AWS settings, for clients that use this Transport
// and leave retries to package retry. The instance's role comes from metadata;
// where that is nil, the credential chain contacts no metadata address.
// A region that is not empty replaces that of the settings, also for the calls to STS that a profile needs.
func (t *Transport) LoadAWS(ctx context.Context, metadata *imds.Client, region string) (aws.Config, error) {
	onEC2 := metadata != nil
	if !onEC2 {
		metadata = imds.New(imds.Options{ClientEnableState: imds.ClientDisabled})
	}
	own := awshttp.NewBuildableClient().WithTransportOptions(func(tr *http.Transport) {
		tr.Proxy = t.Proxy
		tr.ResponseHeaderTimeout = replyTimeout
	})
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(region),
		config.WithHTTPClient(own),
		config.WithLogger(logging.Nop{}),
		config.WithDefaultsMode(aws.DefaultsModeLegacy), // "auto" asks the metadata service
		config.WithRetryer(func() aws.Retryer { return aws.NopRetryer{} }),
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = metadata }))
	if err != nil {
		return cfg, bootstrap.Failf(bootstrap.CredentialsUnavailable, "read the AWS settings: %w", err)
	}
	// The SDK's own client stays only where AWS_CA_BUNDLE gave it CAs of its own.
	built, ok := cfg.HTTPClient.(*awshttp.BuildableClient)
	if !ok || built.GetTransport().TLSClientConfig.RootCAs == nil {
		cfg.HTTPClient = t.Client()
	}
	cfg.Credentials = credentialChain{next: cfg.Credentials, onEC2: onEC2}
	cfg.APIOptions = append(cfg.APIOptions, forgetExpired(cfg))
	return cfg, nil
}

// credentialChain gives the errors of the SDK's chain their reason.
type credentialChain struct {
	next  aws.CredentialsProvider
	onEC2 bool
}

func (c credentialChain) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := c.next.Retrieve(ctx)
	return credentials, credentialsError(err, c.onEC2)
}

// ForgetIfExpired has the next call with some settings get new credentials, if an error says that they have expired.
func ForgetIfExpired(cfg aws.Config, err error) {
	chain, _ := cfg.Credentials.(credentialChain)
	if cache, ok := chain.next.(*aws.CredentialsCache); ok && retry.IsExpiredToken(err) {
		cache.Invalidate()
	}
}

// forgetExpired does that for every client of the SDK.
func forgetExpired(cfg aws.Config) func(*middleware.Stack) error {
	handle := func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (
		middleware.InitializeOutput, middleware.Metadata, error,
	) {
		out, metadata, err := next.HandleInitialize(ctx, in)
		ForgetIfExpired(cfg, err)
		return out, metadata, err
	}
	return func(stack *middleware.Stack) error {
		return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("ForgetExpired", handle), middleware.Before)
	}
}

func credentialsError(err error, onEC2 bool) error {
	if err == nil {
		return nil
	}
	if call, ok := errors.AsType[*smithy.OperationError](err); ok && call.ServiceID == imds.ServiceID {
		if !onEC2 {
			return retry.Permanent(bootstrap.Failf(bootstrap.CredentialsUnavailable,
				"no AWS credentials in the environment or in ~/.aws, and this machine is not on EC2"))
		}
		// A role's credentials can be missing for the first seconds of a boot.
		return retry.Transient(bootstrap.Failf(bootstrap.CredentialsUnavailable,
			"the metadata service has no AWS credentials: %w", AWSError(err)))
	}
	return bootstrap.Failf(bootstrap.CredentialsUnavailable, "no AWS credentials: %w", AWSError(err))
}

// AWSError strips an error of the SDK down to what went wrong: a
// *bootstrap.Failure of the credentials, a *StatusError, or a network error.
func AWSError(err error) error {
	if err == nil {
		return nil
	}
	mark := retry.Permanent
	if retry.IsTransient(err) || closedEarly(err) {
		mark = retry.Transient
	}
	if failure, ok := errors.AsType[*bootstrap.Failure](err); ok {
		return mark(failure)
	}
	// The SDK keeps only the text of a failure to get a metadata token. 403 is a service that is turned off.
	if _, cause, ok := strings.Cut(err.Error(), "ec2imds: getToken, "); ok {
		tokenErr := errors.New("no IMDSv2 token: " + cause)
		if strings.Contains(cause, "StatusCode: 403") {
			return retry.Permanent(tokenErr)
		}
		return retry.Transient(tokenErr)
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return mark(wrapped.Err)
	}
	reply, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || reply.HTTPStatusCode() < http.StatusMultipleChoices {
		return mark(err)
	}
	refusal := Refusal(reply.Response.Response)
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		refusal.Code = api.ErrorCode()
		if message := api.ErrorMessage(); message != refusal.Reason && message != refusal.Code {
			refusal.Message = message
		}
	}
	return AWSRefusal(refusal)
}

// deniedCodes are the denials that some of AWS's protocols send with 400 or 401, and not with 403.
var deniedCodes = []string{"AccessDeniedException", "UnrecognizedClientException", "AuthFailure"}

// AWSRefusal marks a refusal of AWS if it is a denial.
func AWSRefusal(refusal *StatusError) error {
	if refusal.Status == http.StatusForbidden || slices.Contains(deniedCodes, refusal.Code) {
		return retry.Denied(refusal)
	}
	return refusal
}

// ErrNoRegion is the failure of an AWS call for which no region is known. None is ever guessed.
var ErrNoRegion = retry.Permanent(bootstrap.Failf(bootstrap.ConfigInvalid, "no AWS region is known").
	WithHint("Set cluster.region in the config, or AWS_REGION in the environment."))

// Optional returns nil for the empty string, which is how the AWS SDK leaves a field out.
func Optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
