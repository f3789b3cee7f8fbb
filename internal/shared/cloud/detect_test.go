package cloud

import (
	"testing"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

func TestDetect(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "")
	for _, tc := range []struct {
		dmi  map[string]string
		want Kind
	}{
		{nil, None},
		{map[string]string{"product_name": "Google Compute Engine"}, GCE},
		{map[string]string{"chassis_asset_tag": "7783-7084-3265-9085-8269-3286-77"}, Azure},
		{map[string]string{"sys_vendor": "Amazon EC2\n"}, AWS},
		{map[string]string{"sys_vendor": "Xen", "product_uuid": "EC2E1916-9099-7CAF-FD21-012345ABCDEF"}, AWS},
		{map[string]string{"sys_vendor": "QEMU", "product_uuid": "ec2e1916-9099-7caf-fd21-012345abcdef"}, None},
	} {
		root := layout.Root(t.TempDir())
		for name, value := range tc.dmi {
			if err := atomicfile.WriteUnsynced(root.Path("/sys/class/dmi/id", name), []byte(value), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := Detect("", root); got != tc.want || err != nil {
			t.Errorf("%v: %s, %v", tc.dmi, got, err)
		}
	}
}
