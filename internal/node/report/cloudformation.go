package report

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// maxSignal is what a wait condition takes, together with the URL of its handle.
const maxSignal = 4096

// stackSignal tells a CloudFormation stack of the outcome.
type stackSignal struct {
	config.CloudFormation
	env    Env
	client *cloudformation.Client // kept, since it remembers the correction for a wrong clock
}

func (s *stackSignal) Send(ctx context.Context, status bootstrap.Status) error {
	outcome := "SUCCESS"
	if status.State == bootstrap.Failed {
		outcome = "FAILURE"
	}
	if s.Handle != "" {
		return s.toHandle(ctx, status, outcome)
	}
	if err := s.connect(ctx); err != nil {
		return err
	}
	_, err := s.client.SignalResource(ctx, &cloudformation.SignalResourceInput{
		StackName:         &s.Stack,
		LogicalResourceId: &s.Resource,
		UniqueId:          &status.InstanceID,
		Status:            types.ResourceSignalStatus(outcome),
	})
	return transport.AWSError(err)
}

func (s *stackSignal) connect(ctx context.Context) error {
	cfg, err := s.env.Machine.RegionalAWS(ctx)
	if err == nil && s.client == nil {
		s.client = cloudformation.NewFromConfig(cfg)
	}
	return err
}

func (s *stackSignal) Reach(ctx context.Context) error {
	if s.Handle != "" {
		return s.env.reach(ctx, s.Handle)
	}
	if err := s.connect(ctx); err != nil {
		return err
	}
	_, err := s.client.DescribeStacks(ctx, &cloudformation.DescribeStacksInput{StackName: &s.Stack})
	return ignoreRefusal(transport.AWSError(err))
}

func (s *stackSignal) toHandle(ctx context.Context, status bootstrap.Status, outcome string) error {
	reason := "the node is ready"
	if status.Error != nil {
		reason = string(status.Error.Detail.Reason) + ": " + status.Error.Message
	}
	encode := func() []byte {
		body, _ := json.Marshal(map[string]string{ // strings always encode
			"Status":   outcome,
			"UniqueId": cmp.Or(status.InstanceID, status.BootID),
			"Reason":   reason,
			"Data":     status.NodeName,
		})
		return body
	}
	for reason != "" && len(encode())+len(s.Handle) > maxSignal {
		reason = strings.ToValidUTF8(reason[:len(reason)*9/10], "")
	}
	// There must be no Content-Type, since the URL is signed without one.
	req, err := s.env.request(ctx, http.MethodPut, s.Handle, encode())
	if err != nil {
		return err
	}
	_, err = transport.Call(s.env.HTTP, req)
	return err
}
