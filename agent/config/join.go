package config

import (
	"net"
	"slices"
	"strings"
	"time"
)

// Join says how the node joins its cluster. Exactly one of Kubeadm, EKS and Command is set.
type Join struct {
	Definition
	Kubeadm  *Kubeadm          `key:"kubeadm" doc:"Join with the image's kubeadm."`
	EKS      *EKS              `key:"eks" doc:"Join with the AMI's nodeadm. With {}, its own units read the NodeConfig in the user data."`
	Command  []string          `key:"command" doc:"Join with any other program, given as argv."`
	Env      map[string]Text   `key:"env" doc:"Variables for the program that joins, over those of env."`
	Labels   map[string]string `key:"labels" doc:"Set at registration. A command gets them as NODEBOOT_NODE_LABELS."`
	Taints   []Taint           `key:"taints" doc:"KEY[=VALUE]:EFFECT, set at registration. A command gets them as NODEBOOT_NODE_TAINTS."`
	Reserved Reserved          `key:"reserved" doc:"CPU and memory that pods do not get."`
	Timeout  time.Duration     `key:"timeout" doc:"Ends an attempt. Default: 5m."`
	Retries  int               `key:"retries" doc:"How many more attempts to make after a failure. Default: 0."`
}

// Kubeadm is a join by bootstrap token.
type Kubeadm struct {
	Endpoint     string            `key:"endpoint,required" doc:"The API server, as HOST:PORT."`
	Token        Text              `key:"token,required" doc:"A bootstrap token, best as $(secret.NAME)."`
	CACertHashes []string          `key:"caCertHashes" doc:"Pins the cluster's CA, as sha256:HEX of its public key."`
	Unpinned     bool              `key:"unsafeSkipCAVerification" doc:"Join without caCertHashes, and so trust whoever answers and knows the token."`
	CRISocket    string            `key:"criSocket" doc:"The container runtime. Default: the one that kubeadm finds."`
	Ignore       []string          `key:"ignorePreflightErrors" doc:"Checks of kubeadm whose failure is only a warning."`
	KubeletArgs  map[string]string `key:"kubeletArgs" doc:"More flags for the kubelet, without their dashes."`
}

// EKS describes the cluster for nodeadm. It is empty where the user data does that.
type EKS struct {
	Name                 string `key:"name" doc:"The cluster's name."`
	Endpoint             string `key:"endpoint" doc:"The API server's URL."`
	CertificateAuthority string `key:"certificateAuthority" doc:"The cluster's CA, in base64 as EKS gives it."`
	CIDR                 string `key:"cidr" doc:"The range of the cluster's services."`
}

// Reserved is what the kubelet keeps from pods.
type Reserved struct {
	Kube   Reservation `key:"kube" doc:"For the kubelet and the container runtime."`
	System Reservation `key:"system" doc:"For everything else on the machine."`
}

// Reservation is some CPU and memory.
type Reservation struct {
	CPU    string `key:"cpu" doc:"Cores, such as 0.5 or 300m."`
	Memory Amount `key:"memory" doc:"A size, or a ratio of RAM with a floor and a ceiling."`
}

// Taint is KEY[=VALUE]:EFFECT.
type Taint string

// Split returns the parts of a taint.
func (t Taint) Split() (key, value, effect string) {
	pair, effect, _ := strings.Cut(string(t), ":")
	key, value, _ = strings.Cut(pair, "=")
	return key, value, effect
}

var (
	labelName      = lazyRegexp(`^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$`)
	dnsName        = lazyRegexp(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$`)
	bootstrapToken = lazyRegexp(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
	caHash         = lazyRegexp(`^sha256:[0-9a-fA-F]{64}$`)
	cores          = lazyRegexp(`^(\d+m|\d+(\.\d{1,3})?)?$`)
	kubeletFlag    = lazyRegexp(`^[a-z][a-z0-9-]*$`)
)

func (j *Join) check(at place) {
	at.exactlyOne("kubeadm", "eks", "command")
	checkEnv(at, j.Env)
	if at.has("command") && at.has("reserved") {
		at.fail("reserved", "applies only to kubeadm and eks")
	}
	for key, value := range j.Labels {
		switch {
		case !isQualified(key):
			at.failEntry("labels", key, "%.80q is not the name of a label", key)
		case !kubeletMaySet(key):
			at.failEntry("labels", key, "a kubelet that is given %q exits; set that one from the controller", key)
		case !labelName().MatchString(value):
			at.failEntry("labels", key, "%.80q is not a label's value: at most 63 letters, digits, - _ and .", value)
		}
	}
	seen := map[string]bool{}
	for i, taint := range j.Taints {
		key, value, effect := taint.Split()
		if !isQualified(key) || !labelName().MatchString(value) || !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
			at.failItem("taints", i, "%.80q is not KEY[=VALUE]:EFFECT with NoSchedule, PreferNoSchedule or NoExecute", taint)
		} else if seen[key+":"+effect] {
			at.failItem("taints", i, "%s:%s is there twice, which keeps a node from registering", key, effect)
		}
		seen[key+":"+effect] = true
	}
}

func isQualified(key string) bool {
	prefix, name, hasPrefix := strings.Cut(key, "/")
	if !hasPrefix {
		prefix, name = "x", key
	}
	return name != "" && labelName().MatchString(name) && len(prefix) <= 253 && dnsName().MatchString(prefix)
}

// kubeletMaySet follows the kubelet's own check of --node-labels.
func kubeletMaySet(key string) bool {
	prefix, _, hasPrefix := strings.Cut(key, "/")
	within := func(domain string) bool { return hasPrefix && strings.HasSuffix("."+prefix, "."+domain) }
	return !within("kubernetes.io") && !within("k8s.io") || within("kubelet.kubernetes.io") || within("node.kubernetes.io") ||
		slices.Contains([]string{
			"kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch",
			"beta.kubernetes.io/os", "beta.kubernetes.io/arch", "beta.kubernetes.io/instance-type",
			"topology.kubernetes.io/zone", "topology.kubernetes.io/region",
			"failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region",
		}, key)
}

func (k *Kubeadm) check(at place) {
	if k.Endpoint != "" && !isHostPort(k.Endpoint) {
		at.fail("endpoint", "must be HOST:PORT, without a scheme")
	}
	if k.Token != "" && !k.Token.HasSecret() && !bootstrapToken().MatchString(string(k.Token)) {
		at.fail("token", "is not a bootstrap token: 6 characters, a dot and 16 more")
	}
	for i, hash := range k.CACertHashes {
		if !caHash().MatchString(hash) {
			at.failItem("caCertHashes", i, "must be sha256: and 64 hexadecimal digits")
		}
	}
	if len(k.CACertHashes) == 0 && !k.Unpinned {
		at.missing("caCertHashes", "unsafeSkipCAVerification: true")
	} else if len(k.CACertHashes) > 0 && k.Unpinned {
		at.fail("unsafeSkipCAVerification", "cannot be combined with caCertHashes")
	}
	for name, value := range k.KubeletArgs {
		if !kubeletFlag().MatchString(name) || strings.ContainsAny(value, " \t\n\"'\\") {
			at.failEntry("kubeletArgs", name, "needs a name without dashes in front, and a value without spaces or quotes")
		} else if slices.Contains([]string{"hostname-override", "node-labels", "register-with-taints", "kube-reserved", "system-reserved"}, name) {
			at.failEntry("kubeletArgs", name, "%s is set by node.name, labels, taints or reserved", name)
		}
	}
}

func isHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	return err == nil && host != "" && !strings.ContainsAny(host, "/ @?#") && port != "" && strings.Trim(port, "0123456789") == ""
}

func (e *EKS) check(at place) {
	if *e != (EKS{}) {
		for _, key := range []string{"name", "endpoint", "certificateAuthority", "cidr"} {
			at.require(key)
		}
	}
}

func (r *Reservation) check(at place) {
	if !cores().MatchString(r.CPU) {
		at.fail("cpu", "%.40q is not a number of cores, such as 0.5 or 300m", r.CPU)
	}
}

// defaultName is the node's name where the config gives none. EKS knows a node
// by its private DNS name, whatever domain the VPC's DHCP options hand out.
func (in Instance) defaultName(tree *node) string {
	if tree.get("join", "eks") == nil || in.Region == "" {
		return in.Name
	}
	host, _, _ := strings.Cut(in.Hostname, ".")
	if in.Region == "us-east-1" {
		return host + ".ec2.internal"
	}
	return host + "." + in.Region + ".compute.internal"
}
