package config

import (
	"encoding/json"
	"net/netip"
	"strings"
)

// CloudSettings are the keys that eks, gke and aks share.
type CloudSettings struct {
	Name            string            `key:"name" doc:"The cluster's name at the cloud. Default: the file's name."`
	Version         string            `key:"version" doc:"The version of Kubernetes, such as 1.34. Default: the cloud's."`
	Tags            map[string]string `key:"tags" doc:"Tags for the cluster and its pools. GKE calls them resource labels."`
	ServiceCIDR     CIDR              `key:"serviceCIDR" doc:"The range for the addresses of Services."`
	Private         bool              `key:"private" doc:"The API server has only a private endpoint. On GKE, the nodes have no public address either."`
	AuthorizedCIDRs []CIDR            `key:"authorizedCIDRs,single" doc:"The only ranges that may reach the API server."`
	Extra           Extra             `key:"extra" doc:"Laid over the request that creates the cluster."`
}

// EKSSettings describe a cluster of EKS.
type EKSSettings struct {
	CloudSettings
	Region         string   `key:"region" doc:"Default: that of the usual AWS settings."`
	Role           string   `key:"role" doc:"The ARN of the cluster's IAM role. Needed to create it."`
	Subnets        []string `key:"subnets" doc:"The ids of its subnets, in two zones or more. Needed to create it."`
	SecurityGroups []string `key:"securityGroups,single" doc:"The ids of more security groups for the control plane."`
}

// GKESettings describe a cluster of GKE.
type GKESettings struct {
	CloudSettings
	Project        string   `key:"project,required" doc:"The id of the project."`
	Region         string   `key:"region,required" doc:"The cluster's region, or its zone."`
	Network        string   `key:"network" doc:"The name of its network. Default: default."`
	Subnet         string   `key:"subnet" doc:"The name of its subnetwork."`
	PodCIDR        CIDR     `key:"podCIDR" doc:"The range for the addresses of pods."`
	ServiceAccount string   `key:"serviceAccount" doc:"The address of the nodes' service account. Default: that of Compute Engine."`
	Scopes         []string `key:"scopes,single" doc:"The nodes' OAuth scopes, as URLs or by their last part. Default: cloud-platform with a serviceAccount, and otherwise those for images, logs and metrics."`
}

// AKSSettings describe a cluster of AKS.
type AKSSettings struct {
	CloudSettings
	Subscription     string            `key:"subscription,required" doc:"The id of the subscription."`
	ResourceGroup    string            `key:"resourceGroup,required" doc:"A resource group that exists."`
	Region           string            `key:"region" doc:"Its location, such as westeurope. Needed to create it."`
	Subnet           string            `key:"subnet" doc:"The resource id of the nodes' subnet. Default: a network that AKS makes."`
	PodCIDR          CIDR              `key:"podCIDR" doc:"The range for the addresses of pods, in an overlay network."`
	Identity         string            `key:"identity" doc:"The resource id of a user-assigned managed identity. Default: a system-assigned one."`
	ServicePrincipal *ServicePrincipal `key:"servicePrincipal" doc:"In place of a managed identity."`
	Admin            bool              `key:"admin" doc:"Request admin credentials instead of user credentials."`
}

// ServicePrincipal is an identity of Microsoft Entra ID with a secret.
type ServicePrincipal struct {
	ClientID string `key:"clientId,required" doc:"The id of its application."`
	Secret   string `key:"secret,required" doc:"Its secret. Write $(env.NAME), to keep it out of the file."`
}

// CIDR is a range of addresses, such as 10.0.0.0/16.
type CIDR string

func (c *CIDR) parse(text string) error {
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return notA(text, "a range of addresses, such as 10.0.0.0/16")
	}
	if prefix != prefix.Masked() {
		return notA(text, "the start of its range, which is "+prefix.Masked().String())
	}
	*c = CIDR(text)
	return nil
}

// Extra is a part of a cloud's own request.
type Extra struct {
	// JSON is an object, or empty if there is none.
	JSON json.RawMessage
	at   position
}

func (e *Extra) decodeNode(d *decoder, n *node, f field) {
	if d.expect(n, mapping, f) && !d.shapeOnly {
		e.JSON = kubeletValue(d, n, f.key, nil)
		e.at = n.position
	}
}

// Invalid returns the Findings for an Extra that does not fit the request.
func (e Extra) Invalid(why error) error { return Findings{e.at.finding("extra: %v", why)} }

var (
	cloudName      = lazyRegexp(`^[A-Za-z0-9][\w-]{0,62}$`)
	clusterVersion = lazyRegexp(`^1\.\d+(\.\d+(-[\w.]+)?)?$`)
	roleARN        = lazyRegexp(`^arn:[\w-]+:iam::\d{12}:role/\S+$`)
	// pathSegment is a name that becomes a part of a URL.
	pathSegment = lazyRegexp(`^[\pL\pN_(][\pL\pN_.():-]*$`)
	googleLabel = lazyRegexp(`^[\p{Ll}\p{Lo}\pN_-]{0,63}$`)
)

func (c *CloudSettings) checkShared(at place) {
	checkCloudName(at, c.Name)
	if c.Version != "" && !clusterVersion().MatchString(c.Version) {
		at.fail("version", "%v", notA(c.Version, "a version of Kubernetes, such as 1.34"))
	}
	for key := range c.Tags {
		if strings.HasPrefix(strings.ToLower(key), "nodeboot-") {
			at.failEntry("tags", key, "keys that start with nodeboot- are set by up itself")
		}
	}
}

func checkCloudName(at place, name string) {
	if name != "" && !cloudName().MatchString(name) {
		at.fail("name", "%.80q is not valid: use at most 63 letters, digits, - and _", name)
	}
}

func checkPathSegment(at place, key, value string) {
	if value != "" && !pathSegment().MatchString(value) {
		at.fail(key, "%v", notA(value, "a valid name"))
	}
}

func checkRole(at place, role string) {
	if at.node.get("role") != nil && !roleARN().MatchString(role) {
		at.fail("role", "%v", notA(role, "the ARN of a role, such as arn:aws:iam::123456789012:role/NAME"))
	}
}

func checkIDs(at place, key, prefix string, ids []string) {
	if list := at.node.get(key); list != nil && len(ids) == 0 {
		at.fail(key, "is empty")
	}
	for i, id := range ids {
		if !strings.HasPrefix(id, prefix) {
			at.failItem(key, i, "%v", notA(id, "an id that starts with "+prefix))
		}
	}
}

func (c *CloudSettings) checkOneEndpoint(at place) {
	if c.Private && len(c.AuthorizedCIDRs) > 0 {
		at.fail("authorizedCIDRs", "limits the public endpoint, and with private there is none")
	}
}

func (e *EKSSettings) check(at place) {
	e.checkShared(at)
	e.checkOneEndpoint(at)
	checkPathSegment(at, "region", e.Region)
	checkRole(at, e.Role)
	checkIDs(at, "subnets", "subnet-", e.Subnets)
	checkIDs(at, "securityGroups", "sg-", e.SecurityGroups)
}

func (g *GKESettings) check(at place) {
	g.checkShared(at)
	checkPathSegment(at, "project", g.Project)
	checkPathSegment(at, "region", g.Region)
	for key, value := range g.Tags {
		if !googleLabel().MatchString(key) || !googleLabel().MatchString(value) {
			at.failEntry("tags", key, "GKE takes at most 63 lower-case letters, digits, - and _ in a key or a value")
		}
	}
}

func (a *AKSSettings) check(at place) {
	a.checkShared(at)
	a.checkOneEndpoint(at)
	checkPathSegment(at, "subscription", a.Subscription)
	checkPathSegment(at, "resourceGroup", a.ResourceGroup)
	at.atMostOne("identity", "servicePrincipal")
	for key, id := range map[string]string{"subnet": a.Subnet, "identity": a.Identity} {
		if id != "" && !strings.HasPrefix(id, "/subscriptions/") {
			at.fail(key, "%v", notA(id, "a resource id, which starts with /subscriptions/"))
		}
	}
}
