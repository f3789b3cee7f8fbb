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
	// FindBy is the tag that has the run id, where other programs hand an instance from one run to another.
	FindBy string

	RunID, Image, Type, Key, Profile string
	SecurityGroups                   []string
	Tags                             map[string]string
	UserData                         []byte

	// RootGiB replaces the size of the image's root volume. DataGiB and SwapGiB are volumes at /dev/sdb and /dev/sdc.
	// Each that is not 0 is encrypted, with VolumeType and KMSKey.
	RootGiB, DataGiB, SwapGiB int32
	VolumeType, KMSKey        string
	// RetypeRoot gives the root volume VolumeType, and KMSKey if there is one, and keeps the image's size.
	RetypeRoot bool
	root       types.BlockDeviceMapping

	Spot     bool
	MaxPrice string

	Zone, Interface string
	// Subnets are those that are allowed. Without any, it is all in the security groups' VPC, or else the default ones.
	Subnets []string
	// OnlyDefaultSubnets passes over the security groups' VPC.
	OnlyDefaultSubnets bool
	// ZoneIsOptional allows the other zones if Zone has no usable subnet.
	ZoneIsOptional bool
	Dedicated, EFA bool

	// ReadsTagsByAPI is set for an instance whose metadata shows no tags in any case.
	ReadsTagsByAPI bool

	// Edit, if set, changes each request before it is sent.
	Edit func(*ec2.RunInstancesInput)
}

// request is the call that launches the instance into a subnet, which is empty for a given interface.
func (s Spec) request(place subnet) *ec2.RunInstancesInput {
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
		NetworkInterfaces:   []types.InstanceNetworkInterfaceSpecification{s.networkInterface(place)},
		BlockDeviceMappings: s.volumes(),
	}
	if place.ipv6Only {
		in.MetadataOptions.HttpProtocolIpv6 = "enabled"
	}
	if s.hiddenTag() != "" {
		in.MetadataOptions.InstanceMetadataTags = "disabled" // EC2 would refuse the launch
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
	s.tag(in)
	if s.Edit != nil {
		s.Edit(in)
	}
	return in
}

func (s Spec) volumes() []types.BlockDeviceMapping {
	var volumes []types.BlockDeviceMapping
	if s.root.DeviceName != nil {
		volumes = append(volumes, s.root)
	}
	if s.DataGiB > 0 {
		volumes = append(volumes, s.volume("/dev/sdb", s.DataGiB))
	}
	if s.SwapGiB > 0 {
		volumes = append(volumes, s.volume("/dev/sdc", s.SwapGiB))
	}
	return volumes
}

// rootVolume is what replaces an image's own.
func (s Spec) rootVolume(image types.Image) types.BlockDeviceMapping {
	device := aws.ToString(image.RootDeviceName)
	if s.RootGiB > 0 {
		return s.volume(device, s.RootGiB)
	}
	ebs := &types.EbsBlockDevice{VolumeType: types.VolumeType(s.VolumeType)}
	for _, own := range image.BlockDeviceMappings {
		if aws.ToString(own.DeviceName) == device && own.Ebs != nil {
			ebs.VolumeSize = own.Ebs.VolumeSize
		}
	}
	if s.KMSKey != "" {
		ebs.Encrypted = aws.Bool(true)
		ebs.KmsKeyId = &s.KMSKey
	}
	return types.BlockDeviceMapping{DeviceName: &device, Ebs: ebs}
}

func (s Spec) networkInterface(place subnet) types.InstanceNetworkInterfaceSpecification {
	nic := types.InstanceNetworkInterfaceSpecification{DeviceIndex: aws.Int32(0)}
	if s.Interface != "" {
		nic.NetworkInterfaceId = &s.Interface
		return nic
	}
	nic.SubnetId = &place.id
	nic.Groups = s.SecurityGroups
	nic.DeleteOnTermination = aws.Bool(true)
	if place.ipv6Only {
		nic.Ipv6AddressCount = aws.Int32(1)
	}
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

// hiddenTag returns a key that EC2 cannot show in the metadata, and that so keeps all tags out of it, or "".
func (s Spec) hiddenTag() string {
	for _, key := range slices.Sorted(maps.Keys(s.Tags)) {
		if !metadataTagKey.MatchString(key) || key == "." || key == ".." || key == "_index" {
			return key
		}
	}
	return ""
}

// allTags returns the user's tags and ours.
func (s Spec) allTags() map[string]string {
	all := map[string]string{"Name": s.RunID}
	maps.Copy(all, s.Tags)
	all[runTag] = s.RunID
	delete(all, clusterTag)
	if s.Cluster != "" {
		all[clusterTag] = s.Cluster
	}
	return all
}

func (s Spec) tag(in *ec2.RunInstancesInput) {
	tags := TagList(s.allTags())
	in.TagSpecifications = []types.TagSpecification{
		{ResourceType: types.ResourceTypeInstance, Tags: tags},
		{ResourceType: types.ResourceTypeVolume, Tags: tags},
	}
}

// TagList returns tags as EC2 takes them, in the order of their keys.
func TagList(tags map[string]string) []types.Tag {
	var list []types.Tag
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		list = append(list, types.Tag{Key: &key, Value: aws.String(tags[key])})
	}
	return list
}
