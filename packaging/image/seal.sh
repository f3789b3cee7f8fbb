#!/bin/sh
# Removes what belongs to the machine that an image is made from. Run it last of all.
set -eu

nodeboot clean --yes
cloud-init clean --logs
rm -f /etc/ssh/ssh_host_* /root/.ssh/authorized_keys /home/*/.ssh/authorized_keys /var/lib/systemd/random-seed
# With an empty file, each machine makes an id of its own, and systemd leaves the units enabled as they are.
: >/etc/machine-id
[ -L /var/lib/dbus/machine-id ] || rm -f /var/lib/dbus/machine-id
