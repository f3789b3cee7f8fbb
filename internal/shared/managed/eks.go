package managed

import (
	"cmp"
	"context"
	"encoding/base64"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

func (f Finder) eks(ctx context.Context, c config.EKSCluster) (*api.Config, error) {
	cfg, err := f.Machine.AWS(ctx)
	if err != nil {
		return nil, err
	}
	cfg.Region = cmp.Or(c.Region, cfg.Region)
	if cfg.Region == "" {
		return nil, transport.ErrNoRegion
	}
	out, err := eks.NewFromConfig(cfg).DescribeCluster(ctx, &eks.DescribeClusterInput{Name: &c.Name})
	if err != nil {
		return nil, transport.AWSError(err)
	}
	cluster := cmp.Or(out.Cluster, new(types.Cluster))
	switch cluster.Status {
	case types.ClusterStatusActive, types.ClusterStatusUpdating:
	case types.ClusterStatusCreating, types.ClusterStatusPending:
		return nil, notYet(c.Name, string(cluster.Status))
	default:
		return nil, unusable(c.Name, string(cluster.Status))
	}
	authority := cmp.Or(cluster.CertificateAuthority, new(types.Certificate))
	ca, err := base64.StdEncoding.DecodeString(aws.ToString(authority.Data))
	if err != nil {
		return nil, err
	}
	return f.kubeconfig(c.Name, aws.ToString(cluster.Endpoint), ca, "eks", c.Name, cfg.Region)
}

// EKSToken is a presigned call to STS, which the cluster makes to learn who we are.
// It is valid for 15 minutes, whatever X-Amz-Expires says.
func EKSToken(ctx context.Context, machine *cloud.Machine, name, region string) (cloud.Token, error) {
	cfg, err := machine.InRegion(region).RegionalAWS(ctx)
	if err != nil {
		return cloud.Token{}, err
	}
	client := sts.NewFromConfig(cfg, sts.WithAPIOptions(
		smithyhttp.SetHeaderValue("X-K8s-Aws-Id", name),
		smithyhttp.SetHeaderValue("X-Amz-Expires", "60"),
	))
	presigned, err := sts.NewPresignClient(client).PresignGetCallerIdentity(ctx, nil)
	if err != nil {
		return cloud.Token{}, transport.AWSError(err)
	}
	return cloud.Token{
		Value:   "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString([]byte(presigned.URL)),
		Expires: time.Now().Add(15 * time.Minute),
	}, nil
}
