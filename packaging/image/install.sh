#!/bin/sh
# install.sh RPM: installs nodeboot on the machine that an image is made from.
set -eu

# A new machine's own updates hold the lock of the rpm database: first cloud-init's, then those of other agents.
cloud-init status --wait >/dev/null || [ $? = 2 ] # 2 only means that it has warnings
tries=1
until rpm --upgrade --replacepkgs "$1"; do
	[ "$tries" -lt 30 ] || exit 1
	tries=$((tries + 1))
	sleep 2
done
