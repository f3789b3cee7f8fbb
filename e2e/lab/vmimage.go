package lab

import (
	"path/filepath"
	"sync"
	"testing"
)

// shellPort is where a virtual machine runs scripts for the tests.
const shellPort = "7000"

// vmFiles is what makes Debian an image for EC2 that boots quickly under emulation.
var vmFiles = map[string]string{
	"etc/cloud/cloud.cfg.d/99-lab.cfg": `datasource_list: [Ec2]
network: {config: disabled}
locale: false
ssh_genkeytypes: []
cloud_init_modules: [bootcmd, write-files]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts-user]
`,
	"etc/fstab":                         "/dev/vda / ext4 defaults 0 1\n",
	"etc/hostname":                      "node\n",
	"etc/hosts":                         "127.0.0.1 localhost node\n",
	"etc/resolv.conf":                   "",
	"etc/systemd/network/10-en.network": "[Match]\nName=e*\n[Network]\nDHCP=ipv4\nLinkLocalAddressing=no\n",
	// No variable names the cloud or its metadata service: nodeboot has to go by DMI.
	"etc/default/nodeboot": "AWS_ENDPOINT_URL=http://" + vmHost + ":" + vmS3Port + "\n",
	// nodeboot logs as notice, and systemd's own chatter is below that.
	"etc/systemd/journald.conf.d/lab.conf": `[Journal]
ForwardToConsole=yes
MaxLevelConsole=notice
TTYPath=/dev/ttyS0`,
	"etc/systemd/system/lab-shell.socket": `[Socket]
ListenStream=` + shellPort + `
Accept=yes
[Install]
WantedBy=sockets.target`,
	"etc/systemd/system/lab-shell@.service": "[Service]\nExecStart=/usr/local/sbin/lab-shell\nStandardInput=socket\n",
	"usr/local/sbin/lab-shell": `#!/bin/bash
read -r script
set -a; . /etc/default/nodeboot
bash -ec "$(base64 -d <<<"$script")" </dev/null 2>&1
echo "` + exitMarker + `$?"
`,
}

var vmImageOnce sync.Once

// vmImage returns the root disk of all virtual machines, and makes it on first use.
func vmImage(tb testing.TB) string {
	dir := filepath.Join(scratch, "vm")
	vmImageOnce.Do(func() {
		for path, content := range vmFiles {
			WriteFile(tb, filepath.Join(dir, "seed", path), content)
		}
		const script = `cd "$1"; mkdir upper work root
			mount -t overlay overlay -o "lowerdir=seed:$2,upperdir=upper,workdir=work" root
			chroot root systemctl --quiet enable systemd-networkd systemd-networkd-wait-online lab-shell.socket
			chroot root systemctl --quiet mask nodeboot-update.timer serial-getty@ttyS0 getty@tty1 "${@:3}"
			mke2fs -q -t ext4 -d root root.img 3G; umount root`
		Shell(tb, script, append([]string{dir, Debian13.layers()}, masked...)...)
	})
	return filepath.Join(dir, "root.img")
}
