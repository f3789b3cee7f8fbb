package fetch

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// s3Client sets up S3 on first use, since most of a short run would otherwise go to that.
type s3Client struct {
	config func(context.Context) (aws.Config, error)

	mu     sync.Mutex
	client *bucket.Client
}

func (c *s3Client) connect(ctx context.Context) (*bucket.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client != nil {
		return c.client, nil
	}
	if c.config == nil {
		c.config = func(ctx context.Context) (aws.Config, error) { return transport.New().LoadAWS(ctx, nil, "") }
	}
	cfg, err := c.config(ctx)
	if err == nil {
		c.client, err = bucket.NewClient(cfg)
	}
	return c.client, err
}

func (c *s3Client) opener(source string) (opener, error) {
	source, versionID := uri.CutVersion(source, "versionId")
	name, key, err := bucket.Parse(source)
	if err != nil {
		return nil, err
	}
	if key == "" || strings.HasSuffix(key, "/") {
		return nil, errors.New("it names no object: write s3://BUCKET/KEY")
	}
	// A role that is denied is not tried anonymously: its policy may be what keeps the node from a stranger's bucket.
	hasNoCredentials := func(err error) bool {
		return bootstrap.AsFailure(err, "").Reason == bootstrap.CredentialsUnavailable
	}
	object := s3.GetObjectInput{Bucket: &name, Key: &key, VersionId: transport.Optional(versionID)}
	signed := c.openWith((*bucket.Client).Get, object)
	anonymous := c.openWith((*bucket.Client).GetAnonymously, object)
	return orAnonymous(signed, anonymous, hasNoCredentials), nil
}

type getObject func(*bucket.Client, context.Context, *s3.GetObjectInput) (*s3.GetObjectOutput, error)

func (c *s3Client) openWith(get getObject, which s3.GetObjectInput) opener {
	return func(ctx context.Context, cond condition) (*reply, error) {
		client, err := c.connect(ctx)
		if err != nil {
			return nil, err
		}
		object, err := get(client, ctx, &s3.GetObjectInput{
			Bucket:      which.Bucket,
			Key:         which.Key,
			VersionId:   which.VersionId,
			Range:       transport.Optional(cond.span),
			IfMatch:     transport.Optional(cond.etag),
			IfNoneMatch: transport.Optional(cond.unlessETag),
		})
		if err != nil {
			return nil, err
		}
		size := int64(-1)
		if object.ContentLength != nil {
			size = *object.ContentLength
		}
		return &reply{
			body:         object.Body,
			size:         size,
			etag:         aws.ToString(object.ETag),
			servesRanges: true,
			contentRange: aws.ToString(object.ContentRange),
			encoding:     aws.ToString(object.ContentEncoding),
		}, nil
	}
}
