package lab

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// metadataMock is AWS's own mock of the metadata service, in IMDSv2 mode.
type metadataMock struct {
	address string
	config  string
	process *exec.Cmd
}

// aDay, in seconds, puts off the instance's end, which the mock would announce at once.
const aDay = "86400"

// metadata starts the node's metadata service, and returns its URL.
func metadata(tb testing.TB, n *Node, spec Spec) string {
	tb.Helper()
	config := WriteFile(tb, filepath.Join(n.dir, "metadata.json"), fmt.Sprintf(`{
		"metadata": {"values": {"local-hostname": "ip-%s.ec2.internal", "iam-security-credentials":
			{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": %q,
			"Token": "", "Expiration": "2099-01-01T00:00:00Z"}}},
		"dynamic": {"values": {"instance-identity-document":
			{"instanceId": %q, "privateIp": %q, "instanceType": %q,
			"region": "us-east-1", "availabilityZone": "us-east-1a"}}},
		"userdata": {"values": {"userdata": %q}}}`,
		strings.ReplaceAll(n.IP, ".", "-"), AccessKey, SecretKey, n.ID, n.IP, cmp.Or(spec.InstanceType, "m5.large"),
		base64.StdEncoding.EncodeToString([]byte(spec.UserData))))
	n.metadata = &metadataMock{address: Address(), config: config}
	n.metadata.start(tb, aDay)
	tb.Cleanup(func() { Stop(n.metadata.process) })
	return "http://" + n.metadata.address
}

func (m *metadataMock) start(tb testing.TB, spotDelay string) {
	tb.Helper()
	_, port, _ := strings.Cut(m.address, ":")
	m.process = Serve(tb, m.address, nil, "ec2-metadata-mock", "--imdsv2", "--hostname", Host, "--port", port,
		"--config-file", m.config, "--mock-delay-sec", spotDelay, "--asg-termination-delay-sec", aDay)
}

// AnnounceSpotEnd returns once the node's metadata service has a spot notice.
func (n *Node) AnnounceSpotEnd() {
	n.tb.Helper()
	Stop(n.metadata.process)
	n.metadata.start(n.tb, "0")
}
