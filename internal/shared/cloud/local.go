package cloud

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// local reads what cloud-init left, and asks the machine itself for the rest.
type local struct{ root layout.Root }

func (l local) facts(context.Context) (Facts, error) {
	var data struct {
		V1 struct {
			InstanceID string `json:"instance_id"`
			Hostname   string `json:"local_hostname"`
			Region     string `json:"region"`
			Zone       string `json:"availability_zone"`
		} `json:"v1"`
	}
	if text, err := os.ReadFile(l.root.Path("/run/cloud-init/instance-data.json")); err == nil {
		_ = json.Unmarshal(text, &data) // the other sources stand in
	}
	hostname, _ := os.Hostname()
	return Facts{
		ID: cmp.Or(data.V1.InstanceID, readLine(l.root.Path("/var/lib/cloud/data/instance-id")),
			readLine(l.root.Find("/etc/machine-id")), hostname),
		Hostname: cmp.Or(data.V1.Hostname, hostname), Region: data.V1.Region, Zone: data.V1.Zone, Address: ownAddress(),
	}, nil
}

func (l local) userData(context.Context) ([]byte, error) {
	data, err := os.ReadFile(l.root.Path("/var/lib/cloud/instance/user-data.txt"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrAbsent
	}
	return data, err
}

func (local) tag(context.Context, string) (string, error) { return "", ErrAbsent }

// ownAddress returns the address of the interface with the default route, or else of any that has one.
func ownAddress() string {
	addresses, _ := net.InterfaceAddrs()
	for line := range strings.Lines(readLine("/proc/net/route")) {
		if route := strings.Fields(line); len(route) > 1 && route[1] == "00000000" {
			if device, err := net.InterfaceByName(route[0]); err == nil {
				preferred, _ := device.Addrs()
				addresses = append(preferred, addresses...)
				break
			}
		}
	}
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			return network.IP.String()
		}
	}
	return ""
}
