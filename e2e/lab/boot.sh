#!/usr/bin/env bash
# boot.sh DIR NAME LOWER [NSPAWN-ARGS]: boot a node on an overlay, again whenever it reboots, and clean up when it is killed.
set -euo pipefail
dir=$1 name=$2
cd "$dir"
mkdir upper work root
mount -t overlay overlay -o "lowerdir=seed:$3,upperdir=upper,workdir=work" root

# One cgroup in each hierarchy, beneath ours so that our limits still hold. They become the node's roots.
cgroups=()
while IFS=: read -r _ controller path; do
	[ -n "$controller" ] || [ -e /sys/fs/cgroup/cgroup.controllers ] || controller=unified
	cgroup=/sys/fs/cgroup/${controller#name=}${path%/}/$name
	mkdir "$cgroup"
	cgroups+=("$cgroup")
	[ "$controller" != cpuset ] || for f in cpus mems; do cat "$cgroup/../cpuset.$f" >"$cgroup/cpuset.$f"; done
done </proc/self/cgroup
prune() { for _ in {1..50}; do find "${cgroups[@]}" "$@" -depth -type d -delete 2>/dev/null && break; sleep 0.1; done; }
trap prune EXIT

until [ -e stop ]; do
	code=0
	(
		echo "$BASHPID" >nspawn.pid
		for cgroup in "${cgroups[@]}"; do echo "$BASHPID" >"$cgroup/cgroup.procs"; done
		# With a namespace given, nspawn drops CAP_NET_ADMIN, which CNI needs.
		exec systemd-nspawn -q -D "$dir/root" -M "$name" --hostname=node --register=no --keep-unit \
			--network-namespace-path="/run/netns/$name" --console=read-only --resolv-conf=off --timezone=off \
			--link-journal=no --capability=CAP_NET_ADMIN --system-call-filter='@keyring bpf' \
			"${@:4}" /usr/local/sbin/lab-init
	) || code=$?
	[ "$code" = 133 ] || break # 133: the node asked for a reboot
	prune -mindepth 1
done
