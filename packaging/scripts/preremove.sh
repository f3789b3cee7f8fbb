#!/bin/sh
# dpkg says "remove" and rpm 0 unless this is an upgrade.
case $1 in
remove | 0)
	systemctl --no-reload disable nodeboot.service nodeboot-update.timer || true
	if [ -d /run/systemd/system ]; then
		systemctl stop nodeboot.service nodeboot-update.timer nodeboot-update.service nodeboot-watch.service || true
	fi
	;;
esac
