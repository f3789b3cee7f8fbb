#!/bin/sh
# dpkg says "install" and rpm 1 unless this is an upgrade, which must leave a disabled unit disabled.
set -e
case $1 in
install | 1) touch /var/lib/nodeboot.enable ;;
esac
