package launch

import (
	"encoding/base64"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// The tags by which a run's instance is found again.
const (
	runTag     = "nodeboot:run-id"
	clusterTag = "nodeboot:cluster"
)

// Spec is the instance that is wanted.
type Spec struct {
	// Cluster keeps apart the run ids of two deployments in one account.
	Cluster string

	RunID, Image, Type, Key, Profile string
	SecurityGroups                   []string
	Tags                             map[string]string
	UserData                         []byte

	// DataGiB and SwapGiB are encrypted volumes at /dev/sdb and /dev/sdc, unless they are 0.
	DataGiB, SwapGiB   int32
	VolumeType, KMSKey string

	Spot     bool
	MaxPrice string

	Zone, Interface string
	// Subnets are those that are allowed. Without any, it is all in the security groups' VPC, or else the default ones.
	Subnets        []string
	Dedicated, EFA bool
}

// request is the call that launches the instance into a subnet, which is empty for a given interface.
func (s Spec) request(subnet string) *ec2.RunInstancesInput {
	in := &ec2.RunInstancesInput{
		MinCount:     aws.Int32(1),
		MaxCount:     aws.Int32(1),
		ImageId:      &s.Image,
		InstanceType: types.InstanceType(s.Type),
		KeyName:      transport.Optional(s.Key),
		UserData:     aws.String(base64.StdEncoding.EncodeToString(s.UserData)),
		MetadataOptions: &types.InstanceMetadataOptionsRequest{
			HttpTokens:              "required",
			HttpPutResponseHopLimit: aws.Int32(2), // the second hop is for containers
			InstanceMetadataTags:    "enabled",
		},
		NetworkInterfaces: []types.InstanceNetworkInterfaceSpecification{s.networkInterface(subnet)},
	}
	if strings.HasPrefix(s.Profile, "arn:") {
		in.IamInstanceProfile = &types.IamInstanceProfileSpecification{Arn: &s.Profile}
	} else if s.Profile != "" {
		in.IamInstanceProfile = &types.IamInstanceProfileSpecification{Name: &s.Profile}
	}
	if s.Dedicated {
		in.Placement = &types.Placement{Tenancy: types.TenancyDedicated}
	}
	if s.Spot {
		in.InstanceMarketOptions = &types.InstanceMarketOptionsRequest{
			MarketType: types.MarketTypeSpot,
			SpotOptions: &types.SpotMarketOptions{
				MaxPrice:         transport.Optional(s.MaxPrice),
				SpotInstanceType: types.SpotInstanceTypeOneTime,
			},
		}
	}
	if s.DataGiB > 0 {
		in.BlockDeviceMappings = append(in.BlockDeviceMappings, s.volume("/dev/sdb", s.DataGiB))
	}
	if s.SwapGiB > 0 {
		in.BlockDeviceMappings = append(in.BlockDeviceMappings, s.volume("/dev/sdc", s.SwapGiB))
	}
	s.tag(in)
	return in
}

func (s Spec) networkInterface(subnet string) types.InstanceNetworkInterfaceSpecification {
	nic := types.InstanceNetworkInterfaceSpecification{DeviceIndex: aws.Int32(0)}
	if s.Interface != "" {
		nic.NetworkInterfaceId = &s.Interface
		return nic
	}
	nic.SubnetId = &subnet
	nic.Groups = s.SecurityGroups
	nic.DeleteOnTermination = aws.Bool(true)
	if s.EFA {
		nic.InterfaceType = aws.String("efa")
	}
	return nic
}

func (s Spec) volume(device string, gib int32) types.BlockDeviceMapping {
	return types.BlockDeviceMapping{
		DeviceName: &device,
		Ebs: &types.EbsBlockDevice{
			VolumeSize:          &gib,
			VolumeType:          types.VolumeType(s.VolumeType),
			DeleteOnTermination: aws.Bool(true),
			Encrypted:           aws.Bool(true),
			KmsKeyId:            transport.Optional(s.KMSKey),
		},
	}
}

var metadataTagKey = regexp.MustCompile(`^[\w+=,.:@-]+$`)

func (s Spec) tag(in *ec2.RunInstancesInput) {
	all := map[string]string{"Name": s.RunID}
	maps.Copy(all, s.Tags)
	all[runTag] = s.RunID
	delete(all, clusterTag)
	if s.Cluster != "" {
		all[clusterTag] = s.Cluster
	}
	var tags []types.Tag
	for _, key := range slices.Sorted(maps.Keys(all)) {
		tags = append(tags, types.Tag{Key: &key, Value: aws.String(all[key])})
		if !metadataTagKey.MatchString(key) {
			in.MetadataOptions.InstanceMetadataTags = "disabled" // EC2 would refuse the launch
		}
	}
	in.TagSpecifications = []types.TagSpecification{
		{ResourceType: types.ResourceTypeInstance, Tags: tags},
		{ResourceType: types.ResourceTypeVolume, Tags: tags},
	}
}
