package cloud

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"encoding/xml"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// awsSettings holds the credentials for AWS, which are bound to a transport.
type awsSettings struct {
	awsMu sync.Mutex
	// byRegion holds them for each region that was asked for, or "". A profile's role is assumed in that region.
	byRegion map[string]aws.Config
}

func newAWSSettings() *awsSettings { return &awsSettings{byRegion: map[string]aws.Config{}} }

// AWS returns the settings for an AWS client. Their region is empty where none is known.
func (m *Machine) AWS(ctx context.Context) (aws.Config, error) {
	m.awsMu.Lock()
	defer m.awsMu.Unlock()
	cfg, known := m.byRegion[m.region]
	if known {
		return cfg.Copy(), nil
	}
	cfg, err := m.loadAWS(ctx)
	if err != nil {
		return cfg, err
	}
	m.byRegion[m.region] = cfg
	return cfg.Copy(), nil
}

// loadAWS asks the metadata service for the region only if the settings have none, since that service may be down.
// They are then read again, because a profile's client of STS takes its region when it is made.
func (m *Machine) loadAWS(ctx context.Context) (aws.Config, error) {
	cfg, err := m.transport.LoadAWS(ctx, m.imds, m.region)
	if err != nil || cfg.Region != "" || m.Kind != AWS {
		return cfg, err
	}
	facts, err := m.Facts(ctx)
	if err != nil {
		return cfg, retry.Permanent(err)
	}
	return m.transport.LoadAWS(ctx, m.imds, facts.Region)
}

// RegionalAWS is AWS for a service that cannot do without a region.
func (m *Machine) RegionalAWS(ctx context.Context) (aws.Config, error) {
	cfg, err := m.AWS(ctx)
	if err == nil && cfg.Region == "" {
		err = transport.ErrNoRegion
	}
	return cfg, err
}

// awsCall is a request to a service for which the agent has no client of the SDK: EC2's alone would double its size.
type awsCall struct {
	// service is the name to sign with, and host the endpoint's name before the region.
	service, host string
	region        string
	header        http.Header
	body          []byte
}

// callAWS makes one attempt, and returns the reply's body.
func (m *Machine) callAWS(ctx context.Context, call awsCall) ([]byte, error) {
	cfg, err := m.AWS(ctx)
	if err != nil {
		return nil, err
	}
	credentials, err := cfg.Credentials.Retrieve(ctx)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, call.endpoint(cfg), bytes.NewReader(call.body))
	if err != nil {
		return nil, err
	}
	req.Header = call.header.Clone()
	sum := sha256.Sum256(call.body)
	skew, _ := m.transport.Skew()
	err = v4.NewSigner().SignHTTP(
		ctx, credentials, req, hex.EncodeToString(sum[:]), call.service, call.region, time.Now().Add(-skew))
	if err != nil {
		return nil, err
	}
	body, err := transport.Call(m.transport.Client(), req)
	if refusal, ok := errors.AsType[*transport.StatusError](err); ok {
		refusal.Code, refusal.Message = awsErrorIn(body)
		transport.ForgetIfExpired(cfg, refusal)
		return nil, transport.AWSRefusal(refusal)
	}
	return body, err
}

// endpoint follows the variables that the SDK does.
func (c awsCall) endpoint(cfg aws.Config) string {
	own := os.Getenv("AWS_ENDPOINT_URL_" + strings.ToUpper(c.service))
	if override := cmp.Or(own, aws.ToString(cfg.BaseEndpoint)); override != "" {
		return strings.TrimSuffix(override, "/") + "/"
	}
	isSet := func(name string) bool { return strings.EqualFold(os.Getenv(name), "true") }
	host := c.host
	if isSet("AWS_USE_FIPS_ENDPOINT") {
		host += "-fips"
	}
	domain := "amazonaws.com"
	switch {
	case strings.HasPrefix(c.region, "cn-"):
		domain = "amazonaws.com.cn"
	case isSet("AWS_USE_DUALSTACK_ENDPOINT"):
		domain = "api.aws"
		host = strings.TrimPrefix(host, "api.")
	}
	return "https://" + host + "." + c.region + "." + domain + "/"
}

// awsErrorIn reads an error of EC2's protocol or of the JSON one.
func awsErrorIn(body []byte) (code, message string) {
	var reply struct {
		Code    string `json:"__type"  xml:"Errors>Error>Code"`
		Message string `json:"message" xml:"Errors>Error>Message"`
	}
	if json.Unmarshal(body, &reply) != nil {
		_ = xml.Unmarshal(body, &reply) // without either, the status says enough
	}
	return reply.Code[strings.LastIndex(reply.Code, "#")+1:], reply.Message
}
