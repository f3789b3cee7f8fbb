#!/bin/sh
# Enables the units and starts nothing: the machine that builds an image must not bootstrap.
set -e
if [ -e /var/lib/nodeboot.enable ] && command -v systemctl >/dev/null; then
	systemctl --no-reload enable nodeboot.service nodeboot-update.timer
fi
rm -f /var/lib/nodeboot.enable
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	# The watcher of an earlier release may not be able to read this one's state.
	systemctl try-restart --job-mode=ignore-dependencies nodeboot-watch.service || true
fi
