package provider

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	scaling "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/launch"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

func TestWhatACloudsErrorMeans(t *testing.T) {
	for _, tc := range []struct {
		status        int
		code, message string
		want          string
	}{
		{429, "", "Too many operations: hits the concurrent operations quota 5", "retry"},
		{403, "", "Quota exceeded for quota metric 'Read requests' and limit 'Read requests per minute'", "retry"},
		{400, "Throttling", "Rate exceeded", "retry"},
		{503, "", "", "retry"},
		{400, "ResourceLimitExceededException", "You have too many clusters", "QuotaExceeded"},
		{403, "", "Insufficient regional quota to satisfy request", "QuotaExceeded"},
		{400, "ErrCode_InsufficientVCPUQuota", "", "QuotaExceeded"},
		{409, "OperationNotAllowed", "it results in exceeding approved Total Regional Cores quota", "QuotaExceeded"},
		{409, "OperationNotAllowed", "Another operation (Updating) is in progress", "wait"},
		{400, "", "Cluster is running incompatible operation operation-1.", "wait"},
		{400, "", "Operation 1 is currently upgrading cluster a. Please wait and try again once it is done.", "wait"},
		{409, "ResourceInUseException", "NodeGroup already exists", "wait"},
		{412, "PreconditionFailed", "", "wait"},
		{409, "ResourceInUseException", "Cluster has Fargate profiles attached", "CloudRefused"},
		{409, "ScopeLocked", "The scope cannot perform delete operation", "CloudRefused"},
		{403, "", "The API requires a quota project, which is not set", "CloudDenied"},
		{404, "NotFound", "Not found: node pool quota", "CloudRefused"},
		{409, "ResourceInUseException", "NodeGroup my-quota-pool is being updated", "wait"},
		{403, "AuthorizationFailed", "", "CloudDenied"},
		{400, "InvalidParameterException", "Subnets must be in two zones", "CloudRefused"},
	} {
		err := classify(&transport.StatusError{Status: tc.status, Code: tc.code, Message: tc.message})
		got := string(bootstrap.AsFailure(err, "").Reason)
		if retry.IsTransient(err) {
			got = "retry"
		} else if IsPending(err) {
			got = "wait"
		}
		if got != tc.want {
			t.Errorf("%+v: got %s", tc, got)
		}
	}
	if err := classify(errors.New("x509: unknown authority")); !bootstrap.HasReason(err, bootstrap.CloudUnreachable) {
		t.Errorf("got %v, want CloudUnreachable", err)
	}
}

func TestOnlyTheAPIsOwnWordSaysThatSomethingIsMissing(t *testing.T) {
	notFound := func(code string) error { return &transport.StatusError{Status: http.StatusNotFound, Code: code} }
	for name, tc := range map[string]struct {
		err  error
		want bool
	}{
		"EKS":                  {notFound("ResourceNotFoundException"), true},
		"AKS":                  {notFound("ResourceNotFound"), true},
		"a resource group":     {notFound("ResourceGroupNotFound"), false},
		"a subscription":       {notFound("SubscriptionNotFound"), false},
		"a proxy":              {notFound(""), false},
		"a machine's identity": {bootstrap.Failf(bootstrap.CredentialsUnavailable, "%w", notFound("NotFound")), false},
	} {
		if got := isMissing(classify(tc.err)); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}

func TestAPoolOfEKSHasItsSizeOnceItsInstancesHave(t *testing.T) {
	for states, isPending := range map[string]bool{
		"InService InService":                  false,
		"InService":                            true,
		"InService Pending":                    true,
		"InService InService Terminating:Wait": true,
	} {
		group := scaling.AutoScalingGroup{DesiredCapacity: new(int32(2))}
		for state := range strings.FieldsSeq(states) {
			group.Instances = append(group.Instances, scaling.Instance{LifecycleState: scaling.LifecycleState(state)})
		}
		if err := checkCount(Pool{}, group); IsPending(err) != isPending {
			t.Errorf("%s: got %v", states, err)
		}
	}
}

func TestWhichLaunchTemplatesAreOurs(t *testing.T) {
	for _, tc := range []struct{ name, owner, cluster, want string }{
		{"nodeboot-prod-gpu-1", "batch", "prod", "gpu"},
		{"eks-1234", "batch", "prod", ""},
		{"nodeboot-prod-gpu-1", "another", "prod", ""},
		{"nodeboot-prod-gpu-1", "batch", "staging", ""},
	} {
		tags := launch.TagList(map[string]string{"nodeboot-managed": tc.owner, clusterTag: tc.cluster, poolTag: "gpu"})
		got := poolOfTemplate(ec2types.LaunchTemplate{LaunchTemplateName: &tc.name, Tags: tags}, "batch", "prod")
		if got != tc.want {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}
