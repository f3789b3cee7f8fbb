// Package bucket talks to S3 buckets in whichever region they turn out to be.
package bucket

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// Parse splits s3://BUCKET/KEY. The key is taken as it is written, without any decoding.
func Parse(location string) (name, key string, err error) {
	scheme, rest, _ := strings.Cut(location, "://")
	name, key, _ = strings.Cut(rest, "/")
	if !strings.EqualFold(scheme, "s3") || name == "" || strings.ContainsAny(name, "?#@:% ") {
		return "", "", errors.New("it names no bucket: write s3://BUCKET/KEY")
	}
	return name, key, nil
}

// Join returns the URL of a name beneath a prefix, which may or may not end in a slash.
// One that ends in a colon gets none, so that a key can be IAM's ROLE-ID:INSTANCE-ID.
func Join(prefix, name string) string {
	if strings.HasSuffix(prefix, ":") {
		return prefix + name
	}
	return strings.TrimSuffix(prefix, "/") + "/" + name
}

// callTimeout bounds a request for a small object, or for a page of a list.
const callTimeout = 30 * time.Second

// Client makes single attempts, whose errors are those of transport.AWSError.
type Client struct {
	api *s3.Client

	mu      sync.Mutex
	regions map[string]string // of the buckets that are not in the configured one
}

// NewClient returns a Client for the endpoint and region of cfg.
func NewClient(cfg aws.Config) (*Client, error) {
	api := s3.NewFromConfig(cfg, func(o *s3.Options) {
		// Other implementations of S3 seldom have a DNS name for each bucket, or regions.
		o.UsePathStyle = o.BaseEndpoint != nil
		if o.UsePathStyle && o.Region == "" {
			o.Region = "us-east-1"
		}
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	if api.Options().Region == "" {
		return nil, transport.ErrNoRegion
	}
	return &Client{api: api, regions: map[string]string{}}, nil
}

// Get starts to read an object.
func (c *Client) Get(ctx context.Context, in *s3.GetObjectInput) (object *s3.GetObjectOutput, err error) {
	err = c.inRegion(*in.Bucket, func(region func(*s3.Options)) error {
		object, err = c.api.GetObject(ctx, in, region)
		return err
	})
	return object, err
}

// GetAnonymously is Get without a signature, for a public object.
func (c *Client) GetAnonymously(ctx context.Context, in *s3.GetObjectInput) (object *s3.GetObjectOutput, err error) {
	unsigned := func(o *s3.Options) { o.Credentials = nil }
	err = c.inRegion(*in.Bucket, func(region func(*s3.Options)) error {
		object, err = c.api.GetObject(ctx, in, region, unsigned)
		return err
	})
	return object, err
}

// Put writes the object at an s3:// URL.
func (c *Client) Put(ctx context.Context, location, contentType string, body []byte) error {
	return c.put(ctx, location, contentType, body, func(*s3.PutObjectInput) {})
}

// Replace is Put for an object that must still have an ETag, or with "" must not exist. See IsConflict.
func (c *Client) Replace(ctx context.Context, location, contentType string, body []byte, etag string) error {
	return c.put(ctx, location, contentType, body, func(in *s3.PutObjectInput) {
		if etag == "" {
			in.IfNoneMatch = aws.String("*")
		} else {
			in.IfMatch = &etag
		}
	})
}

// IsConflict reports whether Replace has failed because somebody else has written the object.
func IsConflict(err error) bool {
	return retry.Status(err) == http.StatusPreconditionFailed || retry.Status(err) == http.StatusConflict
}

// IsMissing reports whether the bucket is there, and the object is not.
func IsMissing(err error) bool {
	return retry.Status(err) == http.StatusNotFound && retry.Code(err) != "NoSuchBucket"
}

// Open starts to read the object at an s3:// URL.
func (c *Client) Open(ctx context.Context, location string) (*s3.GetObjectOutput, error) {
	name, key, err := Parse(location)
	if err != nil {
		return nil, err
	}
	return c.Get(ctx, &s3.GetObjectInput{Bucket: &name, Key: &key})
}

// ErrTooLarge is the error of Read for an object beyond its limit.
var ErrTooLarge = errors.New("it is too large")

// Read returns the object at an s3:// URL, with its ETag.
func (c *Client) Read(ctx context.Context, location string, limit int64) (body []byte, etag string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	object, err := c.Open(ctx, location)
	if err != nil {
		return nil, "", err
	}
	defer object.Body.Close()
	if aws.ToInt64(object.ContentLength) > limit {
		return nil, "", ErrTooLarge
	}
	body, err = io.ReadAll(io.LimitReader(object.Body, limit+1))
	if int64(len(body)) > limit {
		return nil, "", ErrTooLarge
	}
	return body, aws.ToString(object.ETag), err
}

func (c *Client) put(
	ctx context.Context, location, contentType string, body []byte, condition func(*s3.PutObjectInput),
) error {
	name, key, err := Parse(location)
	if err != nil {
		return err
	}
	// A bucket with Object Lock takes no object without a checksum, and MD5 is the one that every S3 knows.
	sum := md5.Sum(body)
	return c.inRegion(name, func(region func(*s3.Options)) error {
		in := &s3.PutObjectInput{
			Bucket:      &name,
			Key:         &key,
			ContentType: &contentType,
			ContentMD5:  aws.String(base64.StdEncoding.EncodeToString(sum[:])),
			Body:        bytes.NewReader(body),
		}
		condition(in)
		_, err := c.api.PutObject(ctx, in, region)
		return err
	})
}

// Object is what a list says of one.
type Object struct {
	Location, ETag string
	Modified       time.Time
}

// List calls visit with each object directly under a prefix. Unlike the other calls, it retries.
func (c *Client) List(ctx context.Context, prefix string, visit func(Object)) error {
	name, key, err := Parse(prefix)
	if err != nil {
		return err
	}
	in := &s3.ListObjectsV2Input{Bucket: &name, Prefix: &key, Delimiter: aws.String("/")}
	for {
		page, err := retry.Value(ctx, retry.DefaultTimeout, func() (*s3.ListObjectsV2Output, error) {
			return c.listPage(ctx, in)
		})
		if err != nil {
			return err
		}
		for _, object := range page.Contents {
			location := "s3://" + name + "/" + aws.ToString(object.Key)
			visit(Object{location, aws.ToString(object.ETag), aws.ToTime(object.LastModified)})
		}
		if !aws.ToBool(page.IsTruncated) {
			return nil
		}
		in.ContinuationToken = page.NextContinuationToken
	}
}

func (c *Client) listPage(ctx context.Context, in *s3.ListObjectsV2Input) (page *s3.ListObjectsV2Output, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err = c.inRegion(*in.Bucket, func(region func(*s3.Options)) error {
		page, err = c.api.ListObjectsV2(ctx, in, region)
		return err
	})
	return page, err
}

// inRegion makes a call, and makes it once more if S3 answers that the bucket is elsewhere.
func (c *Client) inRegion(name string, call func(func(*s3.Options)) error) error {
	var used string
	region := func(o *s3.Options) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if known := c.regions[name]; known != "" {
			o.Region = known
		}
		used = o.Region
	}
	err := call(region)
	if actual := redirectRegion(err); actual != "" && actual != used {
		c.mu.Lock()
		c.regions[name] = actual
		c.mu.Unlock()
		err = call(region)
	}
	return transport.AWSError(err)
}

// redirectRegion reads the region from a wrong-region reply. It becomes part of a host name, so it is checked.
func redirectRegion(err error) string {
	reply, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if status := retry.Status(err); !ok || status < http.StatusMovedPermanently || status > http.StatusBadRequest {
		return ""
	}
	region := reply.Response.Header.Get("X-Amz-Bucket-Region")
	if _, expected, ok := strings.Cut(err.Error(), "expecting '"); ok && region == "" {
		region, _, _ = strings.Cut(expected, "'")
	}
	if !regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)*$`).MatchString(region) {
		return ""
	}
	return region
}
