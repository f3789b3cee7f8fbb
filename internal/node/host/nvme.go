package host

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// This file asks an NVMe controller who it is. sysfs lacks the vendor's field, in which EBS keeps a volume's name.

const (
	// nvmeAdminIoctl is NVME_IOCTL_ADMIN_CMD of linux/nvme_ioctl.h.
	nvmeAdminIoctl = 0xC0484E41
	identifyOpcode = 0x06
	// aboutController is the value of CNS that selects the controller's data.
	aboutController = 1
	identifySize    = 4096

	amazonVendor = 0x1D0F
	ebsModel     = "Amazon Elastic Block Store"
)

// adminCommand is struct nvme_passthru_cmd, with names for the fields that identify needs.
type adminCommand struct {
	opcode  uint8
	_       [23]byte
	address uint64
	_       uint32
	length  uint32
	dword10 uint32
	_       [28]byte
}

// controller is what an NVMe disk says of itself.
type controller struct {
	path, model string
	// attachedAs is the name of an EBS volume, such as /dev/sdb, and otherwise empty.
	attachedAs string
}

func (c controller) String() string {
	return fmt.Sprintf("%s (%s)", c.path, cmp.Or(c.attachedAs, c.model))
}

func identifyController(root layout.Root, path string) (controller, error) {
	device, err := os.Open(root.Path(path))
	if err != nil {
		return controller{}, err
	}
	defer device.Close()
	data := new([identifySize]byte)
	var pinner runtime.Pinner // the kernel gets its address as a number
	pinner.Pin(data)
	defer pinner.Unpin()
	command := adminCommand{
		opcode:  identifyOpcode,
		address: uint64(uintptr(unsafe.Pointer(data))),
		length:  identifySize,
		dword10: aboutController,
	}
	status, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), nvmeAdminIoctl, uintptr(unsafe.Pointer(&command)))
	if errno != 0 {
		return controller{}, fmt.Errorf("identify %s: %w", path, errno)
	}
	if status != 0 {
		return controller{}, fmt.Errorf("identify %s: NVMe status %#x", path, status)
	}
	return parseIdentify(path, data), nil
}

// parseIdentify reads the Identify Controller data structure of the NVMe specification.
func parseIdentify(path string, data *[identifySize]byte) controller {
	text := func(from, to int) string { return strings.Trim(string(data[from:to]), " \x00") }
	c := controller{path: path, model: text(24, 64)}
	name := text(3072, 3104)
	if binary.LittleEndian.Uint16(data[:]) == amazonVendor && c.model == ebsModel && name != "" {
		// A volume of the launch has its name without /dev/, and one that was attached later has it with.
		c.attachedAs = "/dev/" + strings.TrimPrefix(name, "/dev/")
	}
	return c
}
