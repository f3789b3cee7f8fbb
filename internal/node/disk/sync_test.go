package disk

import (
	"errors"
	"slices"
	"syscall"
	"testing"
)

func TestOnlyWritableLocalFilesystemsAreSynced(t *testing.T) {
	const mountInfo = `21 1 259:1 / / rw,relatime shared:1 - ext4 /dev/nvme0n1p1 rw
22 21 0:5 / /proc rw,nosuid - proc proc rw
23 21 259:2 / /mnt/fast\040disk rw,noatime shared:7 master:2 - xfs /dev/md0 rw
24 21 259:1 /srv /bind rw,relatime - ext4 /dev/nvme0n1p1 rw
25 21 0:50 / /home rw - nfs4 files.internal:/ rw
26 21 0:51 / /bucket rw - fuse.mountpoint-s3 bucket rw
27 21 7:0 / /image ro,relatime - ext4 /dev/loop0 ro
28 21 259:9 / /var/lib/kubelet/pods/1/volumes/data rw - ext4 /dev/nvme2n1 rw
29 21 0:60 / /run/containerd/task/rootfs rw - overlay overlay rw
30 21 259:3 / /data rw - xfs /dev/nvme3n1 rw
31 21 259:3 /opt /opt rw - xfs /dev/nvme3n1 rw
32 21 259:1 /var /var rw - ext4 /dev/nvme0n1p1 rw
cut off
`
	want := []string{"/", "/mnt/fast disk", "/opt"}
	if got := localMounts(mountInfo); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyTheSystemsDiskFailsASync(t *testing.T) {
	for broken, wantOther := range map[string]bool{"/": false, "/usr": false, "/data": true} {
		var synced []string
		err := syncMounts([]string{"/data", "/gone", broken}, func(mountPoint string) error {
			synced = append(synced, mountPoint)
			return map[string]error{broken: syscall.EIO, "/gone": syscall.ENOENT}[mountPoint]
		})
		if !errors.Is(err, syscall.EIO) || errors.Is(err, ErrOtherDisk) != wantOther || len(synced) != 3 {
			t.Errorf("with %s broken: got %v after %q, want ErrOtherDisk to be %v", broken, err, synced, wantOther)
		}
	}
}
