package provider

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/controller/launch"
	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// revisionTag on a node group stands for all that its launch template was made from.
const revisionTag = "nodeboot-revision"

// nodeConfig is what the nodes of a pool with an image boot with.
type nodeConfig struct {
	// text is the file that config names. It is nil if there is none.
	text     []byte
	revision string
	// statusPrefix is where the nodes report to, or "".
	statusPrefix string
	// recovers says that a node which has failed tries again.
	recovers bool
	warnings []string
}

// clusterAccess is what nodeadm must know of a cluster. With an image of one's own, EKS does not tell it.
type clusterAccess struct {
	Name     string `json:"name"`
	Endpoint string `json:"apiServerEndpoint"`
	CA       string `json:"certificateAuthority"`
	CIDR     string `json:"cidr"`
}

func accessOf(cluster types.Cluster) clusterAccess {
	network := valueOf(cluster.KubernetesNetworkConfig)
	return clusterAccess{
		Name:     aws.ToString(cluster.Name),
		Endpoint: aws.ToString(cluster.Endpoint),
		CA:       aws.ToString(valueOf(cluster.CertificateAuthority).Data),
		CIDR:     cmp.Or(aws.ToString(network.ServiceIpv4Cidr), aws.ToString(network.ServiceIpv6Cidr)),
	}
}

// futureAccess takes the room of a cluster's that does not exist yet. Its CA compresses no better than a real one.
func futureAccess(name string) clusterAccess {
	ca := make([]byte, 1200)
	_, _ = rand.NewChaCha8([32]byte{}).Read(ca)
	return clusterAccess{name, "https://" + name + ".invalid", base64.StdEncoding.EncodeToString(ca), "172.20.0.0/16"}
}

// nodeadmPart gives the kubelet the labels and taints, so that the Node has them from its first moment.
func nodeadmPart(access clusterAccess, pool Pool) []byte {
	labels := []string{"eks.amazonaws.com/nodegroup=" + pool.Name}
	for _, key := range slices.Sorted(maps.Keys(pool.Labels)) {
		labels = append(labels, key+"="+pool.Labels[key])
	}
	flags := []string{"--node-labels=" + strings.Join(labels, ",")}
	if len(pool.Taints) > 0 {
		flags = append(flags, "--register-with-taints="+strings.Join(texts(pool.Taints), ","))
	}
	cluster, _ := json.Marshal(access) // strings always encode
	list, _ := json.Marshal(flags)
	const format = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  cluster: %s\n  kubelet: {flags: %s}\n"
	return fmt.Appendf(nil, format, cluster, list)
}

func (g *nodegroup) parts(text []byte, access clusterAccess) (*launch.UserData, error) {
	files := []launch.File{
		{Name: g.pool.Config, Data: text},
		{Name: "the NodeConfig of the pool " + g.pool.Name, Data: nodeadmPart(access, g.wanted())},
	}
	return launch.NewUserData(files...)
}

// userData is only the NodeConfig for a pool without a config, whose image may have one.
func (g *nodegroup) userData(ctx context.Context, text []byte, access clusterAccess) ([]byte, error) {
	if text == nil {
		return nodeadmPart(access, g.wanted()), nil
	}
	parts, err := g.parts(text, access)
	if err != nil {
		return nil, err
	}
	data, err := parts.Encode(ctx, "", nil)
	if err != nil {
		return nil, bootstrap.Failf(bootstrap.ConfigInvalid, "%s does not fit EC2's 16 KB of user data", g.pool.Config).
			WithHint("Keep the config in S3, and name it under include.")
	}
	return data, nil
}

// readNodeConfig finds what would fail on the nodes, before the cluster is created.
func readNodeConfig(ctx context.Context, g *nodegroup) (*nodeConfig, error) {
	c := new(nodeConfig)
	if g.pool.Config != "" {
		var err error
		c.text, err = os.ReadFile(g.pool.Config)
		if err != nil {
			return nil, bootstrap.Failf(bootstrap.ConfigInvalid, "the config of the pool %s: %w", g.pool.Name, err)
		}
		if err := c.check(ctx, g); err != nil {
			return nil, bootstrap.AsFailure(err, bootstrap.ConfigInvalid)
		}
	}
	c.revision = revisionOf(g.pool.Image, g.pool.DiskGiB(), g.wanted(), c.text)
	return c, nil
}

// revisionOf is stored on node groups, so it must give the same in every release.
func revisionOf(image string, diskGiB int, pool Pool, config []byte) string {
	text := strings.ReplaceAll(string(userdata.ToUTF8(config)), "\r\n", "\n")
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %q %q %s", image, diskGiB, pool.Labels, pool.Taints, text))
	return fmt.Sprintf("%s-%x", image, sum[:6])
}

func (c *nodeConfig) check(ctx context.Context, g *nodegroup) error {
	e := g.cloud
	access := futureAccess(e.name)
	parts, err := g.parts(c.text, access)
	if err != nil {
		return err
	}
	tags := withOwner(e.file.EKS.Tags, e.file.Name)
	tags["eks:cluster-name"] = e.name
	tags["eks:nodegroup-name"] = g.pool.Name
	spec := launch.Spec{Type: g.pool.Type, Profile: g.pool.Role, Tags: tags, ReadsTagsByAPI: true}
	preview := parts.Preview(ctx, spec, e.region, fetch.New(fetch.Options{AWS: e.machine.AWS}))
	if preview.Join != nil && preview.Join.EKS == nil {
		return errors.New(g.pool.Config + ": a node of EKS joins with join: {eks: {}}, and in no other way")
	}
	if err := preview.Check(); err != nil {
		return err
	}
	c.statusPrefix = preview.StatusPrefix()
	c.recovers = preview.Recovery != nil
	for _, finding := range slices.Concat(parts.Config.Exposed(), parts.Config.Warnings()) {
		c.warnings = append(c.warnings, finding.String())
	}
	for _, why := range preview.Unread {
		c.warnings = append(c.warnings, "an include was not checked: "+why)
	}
	_, err = g.userData(ctx, c.text, access)
	return err
}
