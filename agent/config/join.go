package config

import (
	"encoding/base64"
	"net"
	"slices"
	"strings"
	"time"
)

// Join says how the node joins its cluster. Exactly one of Kubeadm, EKS and Command is set.
type Join struct {
	Definition
	Kubeadm    *Kubeadm          `key:"kubeadm" doc:"Join with the image's kubeadm."`
	EKS        *EKS              `key:"eks" doc:"Join with the AMI's nodeadm. With {}, its own units read the NodeConfig in the user data."`
	Command    []string          `key:"command" doc:"Join with any other program, given as argv."`
	Env        map[string]Text   `key:"env" doc:"Environment variables for the join program. They override the top-level env."`
	Labels     map[string]string `key:"labels" doc:"Set at registration. A command gets them as NODEBOOT_NODE_LABELS."`
	Taints     []Taint           `key:"taints" doc:"KEY[=VALUE]:EFFECT, set at registration. A command gets them as NODEBOOT_NODE_TAINTS."`
	Kubelet    Kubelet           `key:"kubelet" doc:"Settings of the kubelet."`
	Reserved   Reserved          `key:"reserved" doc:"CPU and memory that the kubelet reserves, and pods cannot use."`
	Timeout    time.Duration     `key:"timeout" doc:"The time limit of each attempt. Default: 5m."`
	Retries    int               `key:"retries" doc:"How many times to retry after a failure. Default: 0."`
	RetryDelay *time.Duration    `key:"retryDelay" doc:"The pause between attempts. Default: 2s, doubling up to 30s."`
}

// Kubeadm is a join by bootstrap token.
type Kubeadm struct {
	Endpoint     string            `key:"endpoint,required" doc:"The API server, as HOST:PORT."`
	Token        Text              `key:"token,required" doc:"A bootstrap token. Prefer $(secret.NAME) to a literal."`
	CACertHashes []string          `key:"caCertHashes" doc:"Pins the cluster's CA, as sha256:HEX of its public key."`
	Unpinned     bool              `key:"unsafeSkipCAVerification" doc:"Join without caCertHashes. This trusts any server that knows the token."`
	CRISocket    string            `key:"criSocket" doc:"The container runtime. Default: the one that kubeadm finds."`
	Ignore       []string          `key:"ignorePreflightErrors" doc:"Preflight checks of kubeadm whose failures are only warnings."`
	KubeletArgs  map[string]string `key:"kubeletArgs" doc:"More flags for the kubelet, without their dashes."`
}

// EKS describes the cluster for nodeadm. It is empty where the user data does that.
type EKS struct {
	Name                 string `key:"name" doc:"The cluster's name."`
	Endpoint             string `key:"endpoint" doc:"The API server's URL."`
	CertificateAuthority string `key:"certificateAuthority" doc:"The cluster's CA, in base64 as EKS gives it."`
	CIDR                 string `key:"cidr" doc:"The cluster's service CIDR."`
}

// Reserved is what the kubelet keeps from pods.
type Reserved struct {
	Kube   Reservation `key:"kube" doc:"For the kubelet and the container runtime."`
	System Reservation `key:"system" doc:"For everything else on the machine."`
}

// Reservation is some CPU and memory.
type Reservation struct {
	CPU    string `key:"cpu" doc:"Cores, such as 0.5 or 300m."`
	Memory Amount `key:"memory" doc:"A size, or a fraction of RAM with a minimum and a maximum."`
}

var (
	bootstrapToken = lazyRegexp(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
	caHash         = lazyRegexp(`^sha256:[0-9a-fA-F]{64}$`)
	cores          = lazyRegexp(`^(\d+m|\d+(\.\d{1,3})?)?$`)
	kubeletFlag    = lazyRegexp(`^[a-z][a-z0-9-]*$`)
	wordStart      = lazyRegexp(`([a-z0-9])([A-Z])`)
)

func (j *Join) check(at place) {
	at.exactlyOne("kubeadm", "eks", "command")
	checkEnv(at, j.Env)
	if at.has("command") && at.has("reserved") {
		at.fail("reserved", "applies only to kubeadm and eks")
	}
	checkKubelet(at)
	checkLabels(at, j.Labels)
	checkTaints(at, j.Taints)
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
	pinned := len(k.CACertHashes) > 0
	if !pinned && !k.Unpinned {
		at.missing("caCertHashes", "unsafeSkipCAVerification: true")
	}
	if pinned && k.Unpinned {
		at.fail("unsafeSkipCAVerification", "cannot be combined with caCertHashes")
	}
	checkKubeletArgs(at, k.KubeletArgs)
}

// managedKubeletFlags are those that nodeboot sets from other keys.
var managedKubeletFlags = []string{
	"hostname-override", "node-labels", "register-with-taints", "kube-reserved", "system-reserved",
}

func checkKubeletArgs(at place, args map[string]string) {
	for name, value := range args {
		asFlag := strings.ToLower(wordStart().ReplaceAllString(name, "$1-$2"))
		asFlag = strings.ReplaceAll(asFlag, "_", "-")
		switch {
		case asFlag != name && kubeletFlag().MatchString(asFlag):
			at.failEntry("kubeletArgs", name,
				"%s is not a flag of the kubelet: write %s, or put it in join.kubelet.config", name, asFlag)
		case !kubeletFlag().MatchString(name) || strings.ContainsAny(value, " \t\n\"'\\"):
			at.failEntry("kubeletArgs", name,
				"needs a name without leading dashes, and a value without spaces or quotes")
		case slices.Contains(managedKubeletFlags, name):
			at.failEntry("kubeletArgs", name, "%s is set by node.name, labels, taints or reserved", name)
		}
	}
}

func isHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return false
	}
	validHost := host != "" && !strings.ContainsAny(host, "/ @?#")
	validPort := port != "" && strings.Trim(port, "0123456789") == ""
	return validHost && validPort
}

func (e *EKS) check(at place) {
	if *e != (EKS{}) {
		for _, key := range []string{"name", "endpoint", "certificateAuthority", "cidr"} {
			at.require(key)
		}
	}
	_, err := base64.StdEncoding.DecodeString(e.CertificateAuthority)
	switch {
	case strings.Contains(e.CertificateAuthority, "-----BEGIN"):
		at.fail("certificateAuthority", "is PEM, and nodeadm needs that in base64, as aws eks describe-cluster gives it")
	case err != nil:
		at.fail("certificateAuthority", "is not base64")
	}
}

func (r *Reservation) check(at place) {
	if !cores().MatchString(r.CPU) {
		at.fail("cpu", "%.40q is not a number of cores, such as 0.5 or 300m", r.CPU)
	}
}
