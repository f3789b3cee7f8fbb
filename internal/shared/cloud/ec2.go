package cloud

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

func newIMDS() *imds.Client {
	options := imds.Options{
		HTTPClient:            bounded{transport.Direct()},
		Retryer:               aws.NopRetryer{},
		EnableFallback:        aws.FalseTernary,
		DisableDefaultTimeout: true, // the client has its own, which grows
	}
	if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"), "IPv6") {
		options.EndpointMode = imds.EndpointModeStateIPv6
	}
	return imds.New(options)
}

// bounded cuts a reply just past what user data may be, since the SDK reads it all into memory.
type bounded struct{ client *http.Client }

func (b bounded) Do(req *http.Request) (*http.Response, error) {
	resp, err := b.client.Do(req)
	if err == nil {
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.LimitReader(resp.Body, userdata.MaxSize+1), resp.Body}
	}
	return resp, err
}

// ec2 reads IMDSv2.
type ec2 struct{ client *imds.Client }

func (e ec2) facts(ctx context.Context) (Facts, error) {
	identity, err := e.client.GetInstanceIdentityDocument(ctx, nil)
	if absent(err) {
		return Facts{}, retry.Transient(transport.AWSError(err)) // every instance has one, if not in its first moments
	} else if err != nil {
		return Facts{}, transport.AWSError(err)
	}
	address := identity.PrivateIP
	if address == "" { // as in an IPv6-only subnet
		address, err = e.item(ctx, "ipv6")
	}
	if err != nil && !absent(err) {
		return Facts{}, err
	}
	hostname, err := e.item(ctx, "local-hostname")
	if absent(err) {
		hostname, err = os.Hostname()
	}
	if err != nil {
		return Facts{}, err
	}
	lifeCycle, err := e.item(ctx, "instance-life-cycle")
	if err != nil && !absent(err) {
		return Facts{}, err
	}
	return Facts{
		ID:       identity.InstanceID,
		Type:     identity.InstanceType,
		Zone:     identity.AvailabilityZone,
		Region:   identity.Region,
		Address:  address,
		Hostname: hostname,
		Name:     identity.InstanceID,
		Account:  identity.AccountID,
		Image:    identity.ImageID,
		Market:   marketOf(strings.TrimSpace(lifeCycle) == "spot"),
	}, nil
}

func (e ec2) userData(ctx context.Context) ([]byte, error) {
	out, err := e.client.GetUserData(ctx, nil)
	if err != nil {
		return nil, transport.AWSError(err)
	}
	defer out.Content.Close()
	var data bytes.Buffer
	_, err = io.Copy(&data, out.Content) // one allocation, where ReadAll would grow
	return data.Bytes(), err
}

func (e ec2) tag(ctx context.Context, key string) (string, error) {
	if strings.Contains(key, "/") || strings.Trim(key, ".") == "" {
		return "", ErrAbsent // the metadata shows no such key, and as a path it would lead to other items
	}
	return e.item(ctx, "tags/instance/"+key)
}

func (e ec2) blockDevices(ctx context.Context) (map[string]string, error) {
	names, err := e.item(ctx, "block-device-mapping/")
	if err != nil {
		return nil, err
	}
	mapping := map[string]string{}
	for _, name := range strings.Fields(names) {
		device, err := e.item(ctx, "block-device-mapping/"+name)
		if err != nil {
			return nil, err
		}
		mapping[name] = strings.TrimSpace(device)
	}
	return mapping, nil
}

func (e ec2) item(ctx context.Context, path string) (string, error) {
	out, err := e.client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if err != nil {
		return "", transport.AWSError(err)
	}
	defer out.Content.Close()
	value, err := io.ReadAll(out.Content)
	return string(value), err
}
