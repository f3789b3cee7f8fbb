#!/usr/bin/env bash
# setup.sh DIR: install what the end-to-end tests need. What is in DIR already is kept.
set -euo pipefail
lab=${1:?usage: setup.sh DIR}

die() {
	echo "e2e: $*" >&2
	exit 1
}
[ "$(id -u)" = 0 ] || die "the tests boot containers and need root: sudo make e2e"
mkdir -p "$lab/bin"

updated=
apt_get() {
	command -v apt-get >/dev/null || die "this needs a Debian 12 machine, for: apt-get $*"
	[ -n "$updated" ] || apt-get update -qq
	updated=yes
	DEBIAN_FRONTEND=noninteractive apt-get -qq -y "$@"
}

missing=()
for package in systemd-container mmdebstrap iproute2 rpm tinyproxy-bin curl time python3; do
	[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
[ ${#missing[@]} = 0 ] || apt_get install --no-install-recommends "${missing[@]}"

# Unpacked and not installed, since its package would start a server on this machine.
if [ ! -x "$lab/bin/docker-registry" ]; then
	scratch=$(mktemp -d)
	cd "$scratch"
	apt_get -o APT::Sandbox::User=root download docker-registry
	dpkg-deb -x ./*.deb . && mv usr/bin/docker-registry "$lab/bin/"
	cd - >/dev/null && rm -r "$scratch"
fi

if [ ! -x "$lab/bin/ec2-metadata-mock" ]; then
	CGO_ENABLED=0 GOBIN=$lab/bin go install github.com/aws/amazon-ec2-metadata-mock/cmd/ec2-metadata-mock@v1.13.0
fi

# stale NAME CONTENT succeeds if NAME was not built from CONTENT, and clears the way. built NAME CONTENT records it.
stale() { [ "$(cat "$lab/$1.built" 2>/dev/null)" != "$2" ] && rm -rf --one-file-system "${lab:?}/$1"; }
built() { echo "$2" >"$lab/$1.built"; }

# kubeadm is in kubernetes-node. Later kubelets are announced to refuse cgroup v1.
conda=(minio-server moto etcd kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34)
if stale conda "${conda[*]}"; then
	command -v micromamba >/dev/null || die "micromamba is missing: https://mamba.readthedocs.io says how to install it"
	micromamba create -q -y -p "$lab/conda" --override-channels -c conda-forge "${conda[@]}"
	built conda "${conda[*]}"
fi

debian=systemd,systemd-sysv,dbus,cloud-init,ca-certificates,logrotate,curl,procps,iproute2,iptables
debian+=,containerd,runc,containernetworking-plugins,busybox-static,e2fsprogs,xfsprogs,btrfs-progs,fdisk
if stale rootfs "$debian"; then
	apt_get check
	# shellcheck disable=SC2016 # $(REPO_URI) is apt's syntax
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sort -u | sed -n 1p)
	unshare --mount mmdebstrap --quiet --mode=root --variant=apt --include="$debian" \
		--dpkgopt=force-unsafe-io bookworm "$lab/rootfs" ${mirror:+"$mirror"}
	built rootfs "$debian"
fi
