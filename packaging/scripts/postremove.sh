#!/bin/sh
set -e
if [ "$1" = purge ]; then
	rm -rf /var/lib/nodeboot /var/lib/nodeboot-work /var/lib/nodeboot-backups /var/log/nodeboot
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
