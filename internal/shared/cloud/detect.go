package cloud

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// Kind is a cloud.
type Kind string

// The clouds.
const (
	AWS   Kind = "aws"
	GCE   Kind = "gce"
	Azure Kind = "azure"
	None  Kind = "none"
)

// Kinds lists what a user may choose.
func Kinds() []string { return []string{string(AWS), string(GCE), string(Azure), string(None)} }

// Detect returns the cloud that the user chose, or else the one that the
// firmware names. It never probes: off a cloud, a metadata address is anybody's.
func Detect(choice string, root layout.Root) (Kind, error) {
	if choice != "" && !slices.Contains(Kinds(), choice) {
		return "", fmt.Errorf("the cloud %q is not one of %s", choice, strings.Join(Kinds(), ", "))
	}
	dmi := func(name string) string { return strings.ToLower(readLine(root.Path("/sys/class/dmi/id", name))) }
	switch {
	case choice != "":
		return Kind(choice), nil
	case os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT") != "":
		return AWS, nil
	case os.Getenv("GCE_METADATA_HOST") != "":
		return GCE, nil
	case os.Getenv("NODEBOOT_AZURE_METADATA_ENDPOINT") != "":
		return Azure, nil
	case dmi("product_name") == "google compute engine", strings.HasPrefix(dmi("product_serial"), "googlecloud-"):
		return GCE, nil
	case dmi("chassis_asset_tag") == "7783-7084-3265-9085-8269-3286-77":
		return Azure, nil
	case dmi("sys_vendor") == "amazon ec2", strings.HasSuffix(dmi("product_version"), ".amazon"):
		return AWS, nil
	// One random UUID in 4,096 starts like EC2's, so that counts only on Xen.
	case strings.HasPrefix(readLine(root.Path("/sys/hypervisor/uuid")), "ec2"),
		strings.HasPrefix(dmi("product_uuid"), "ec2") && slices.Contains([]string{"", "xen"}, dmi("sys_vendor")):
		return AWS, nil
	}
	return None, nil
}

// FirmwareID returns the instance id where DMI has it, as on EC2's Nitro, and otherwise "".
func FirmwareID(root layout.Root) string {
	if tag := readLine(root.Path("/sys/class/dmi/id/board_asset_tag")); strings.HasPrefix(tag, "i-") {
		return tag
	}
	return ""
}

// FirmwareUUID returns what tells this virtual machine from a copy of it, or "". Only root may read it.
func FirmwareUUID(root layout.Root) string {
	uuid := readLine(root.Path("/sys/class/dmi/id/product_uuid"))
	if strings.Trim(uuid, "0fF-") == "" {
		return "" // firmware that has none shows all zeros or all ones
	}
	return uuid
}

// readLine returns the content of a small file, or "" if it cannot be read.
func readLine(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}
