#!/bin/sh
set -e
if [ "$1" = purge ]; then
	rm -rf /var/lib/nodeboot /var/lib/nodeboot-work /var/log/nodeboot
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
