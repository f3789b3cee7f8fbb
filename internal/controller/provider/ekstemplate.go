package provider

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/launch"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// The tags of a launch template, beside nodeboot-managed.
const (
	clusterTag = "nodeboot-cluster"
	poolTag    = "nodeboot-pool"
)

// ensureTemplate names the template by its content, so that a repeat finds it and no other content can have the name.
func (g *nodegroup) ensureTemplate(
	ctx context.Context, cluster types.Cluster,
) (*types.LaunchTemplateSpecification, error) {
	data, err := g.templateData(ctx, cluster)
	if err != nil {
		return nil, err
	}
	content, err := json.Marshal(data)
	if err != nil {
		return nil, err
	}
	const longestPrefix = 112 // of EC2's 128 characters
	e := g.cloud
	sum := sha256.Sum256(content)
	name := fmt.Sprintf("%.*s%x", longestPrefix, "nodeboot-"+e.name+"-"+g.pool.Name+"-", sum[:8])
	tags := withOwner(e.file.EKS.Tags, e.file.Name)
	tags[clusterTag] = e.name
	tags[poolTag] = g.pool.Name
	_, err = callAWS(ctx, e.ec2.CreateLaunchTemplate, &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: &name,
		LaunchTemplateData: data,
		TagSpecifications: []ec2types.TagSpecification{
			{ResourceType: ec2types.ResourceTypeLaunchTemplate, Tags: launch.TagList(tags)},
		},
	})
	if err != nil && retry.Code(err) != "InvalidLaunchTemplateName.AlreadyExistsException" {
		return nil, err
	}
	return &types.LaunchTemplateSpecification{Name: &name, Version: new("1")}, nil
}

func (g *nodegroup) templateData(
	ctx context.Context, cluster types.Cluster,
) (*ec2types.RequestLaunchTemplateData, error) {
	data := &ec2types.RequestLaunchTemplateData{
		ImageId: &g.pool.Image,
		MetadataOptions: &ec2types.LaunchTemplateInstanceMetadataOptionsRequest{
			HttpTokens:              ec2types.LaunchTemplateHttpTokensStateRequired,
			HttpPutResponseHopLimit: new(int32(2)), // the second hop is for containers
		},
	}
	tags := launch.TagList(withOwner(g.cloud.file.EKS.Tags, g.cloud.file.Name))
	data.TagSpecifications = []ec2types.LaunchTemplateTagSpecificationRequest{
		{ResourceType: ec2types.ResourceTypeInstance, Tags: tags},
		{ResourceType: ec2types.ResourceTypeVolume, Tags: tags},
	}
	userData, err := g.userData(ctx, g.config.text, accessOf(cluster))
	if err != nil {
		return nil, err
	}
	data.UserData = new(base64.StdEncoding.EncodeToString(userData))
	data.BlockDeviceMappings, err = g.rootVolume(ctx)
	return data, err
}

// rootVolume is nil for a pool that keeps the image's own.
func (g *nodegroup) rootVolume(ctx context.Context) ([]ec2types.LaunchTemplateBlockDeviceMappingRequest, error) {
	if g.pool.Disk == 0 {
		return nil, nil
	}
	out, err := callAWS(ctx, g.cloud.ec2.DescribeImages, &ec2.DescribeImagesInput{ImageIds: []string{g.pool.Image}})
	if err != nil {
		return nil, err
	}
	if len(out.Images) == 0 {
		return nil, bootstrap.Failf(bootstrap.CloudRefused, "%s has no image %s", g.cloud.region, g.pool.Image)
	}
	return []ec2types.LaunchTemplateBlockDeviceMappingRequest{{
		DeviceName: out.Images[0].RootDeviceName,
		Ebs: &ec2types.LaunchTemplateEbsBlockDeviceRequest{
			VolumeSize:          optionalCount(g.pool.DiskGiB()),
			VolumeType:          ec2types.VolumeTypeGp3,
			Encrypted:           new(true),
			DeleteOnTermination: new(true),
		},
	}}, nil
}

// templates returns the ids of those that this file has made, by their pool.
// A file in which no pool has an image works without the permission to see any.
func (e *eksCloud) templates(ctx context.Context) (map[string][]string, error) {
	byPool := map[string][]string{}
	in := &ec2.DescribeLaunchTemplatesInput{Filters: []ec2types.Filter{
		{Name: new("tag:" + kube.ManagedLabel), Values: []string{e.file.Name}},
	}}
	usesImage := slices.ContainsFunc(e.file.Pools, func(pool config.Pool) bool { return pool.Image != "" })
	for {
		out, err := callAWS(ctx, e.ec2.DescribeLaunchTemplates, in)
		if bootstrap.HasReason(err, bootstrap.CloudDenied) && !usesImage {
			return byPool, nil
		}
		for _, template := range out.LaunchTemplates {
			if pool := poolOfTemplate(template, e.file.Name, e.name); pool != "" {
				byPool[pool] = append(byPool[pool], aws.ToString(template.LaunchTemplateId))
			}
		}
		in.NextToken = out.NextToken
		if aws.ToString(in.NextToken) == "" {
			return byPool, err
		}
	}
}

// poolOfTemplate returns "" for a template that is not ours. EKS makes a copy of ours under a name of its own.
func poolOfTemplate(template ec2types.LaunchTemplate, owner, cluster string) string {
	tags := map[string]string{}
	for _, tag := range template.Tags {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	hasOurName := strings.HasPrefix(aws.ToString(template.LaunchTemplateName), "nodeboot-")
	if hasOurName && tags[kube.ManagedLabel] == owner && tags[clusterTag] == cluster {
		return tags[poolTag]
	}
	return ""
}

func (e *eksCloud) deleteTemplates(ctx context.Context, pool string) error {
	templates, err := e.templates(ctx)
	if err != nil {
		return err
	}
	for _, id := range templates[pool] {
		_, err := callAWS(ctx, e.ec2.DeleteLaunchTemplate, &ec2.DeleteLaunchTemplateInput{LaunchTemplateId: &id})
		if err != nil && !strings.Contains(retry.Code(err), "NotFound") {
			return err
		}
	}
	return nil
}
