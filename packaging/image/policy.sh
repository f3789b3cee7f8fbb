#!/bin/sh
# policy.sh FILE [ignore-user-data]: bakes a policy into the machine that an image is made from.
# With the second argument, cloud-init no longer runs what user data holds. nodeboot still reads it.
set -eu

nodeboot validate --policy "$1"
install -D -m 644 "$1" /etc/nodeboot/policy.yaml
if [ "${2:-}" = ignore-user-data ]; then
	echo 'allow_userdata: false' >/etc/cloud/cloud.cfg.d/zz-nodeboot-no-user-data.cfg
fi
