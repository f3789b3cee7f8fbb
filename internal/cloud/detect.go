package cloud

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/layout"
)

// Kind is a cloud.
type Kind string

// The clouds.
const (
	AWS  Kind = "aws"
	None Kind = "none"
)

// Kinds lists what a user may choose.
func Kinds() []string { return []string{string(AWS), string(None)} }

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
	case dmi("sys_vendor") == "amazon ec2", strings.HasSuffix(dmi("product_version"), ".amazon"):
		return AWS, nil
	// One random UUID in 4,096 starts like EC2's, so that counts only on Xen.
	case strings.HasPrefix(readLine(root.Path("/sys/hypervisor/uuid")), "ec2"),
		strings.HasPrefix(dmi("product_uuid"), "ec2") && slices.Contains([]string{"", "xen"}, dmi("sys_vendor")):
		return AWS, nil
	}
	return None, nil
}

// readLine returns the content of a small file, or "" if it cannot be read.
func readLine(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}
