#!/bin/bash
# An init_script for EPAM Cloud Pipeline on an image with nodeboot, Docker and kubeadm 1.22 or later.
# It turns what the controller fills in into a nodeboot config, and runs that.
#
# The controller replaces each placeholder as plain text, so every one stands in a quoted
# here-document, where the shell makes nothing of it. One that it has no value for stays as it is.
set -euo pipefail
umask 077
dir=${NODEBOOT_ROOT:-}/etc/nodeboot/cloud-pipeline
mkdir -p "$dir"

# keep NAME stores its input in a file, or nothing if that is still a placeholder.
keep() { { grep -v '^@[A-Za-z_]*@$' || true; } >"$dir/$1"; }
# value NAME [DEFAULT] prints a value, and text prints one as YAML.
value() { local v; v=$(sed -n "s/^$1=//p" "$dir/values" | grep -v '^@.*@$' || true); echo "${v:-${2:-}}"; }
text() { local v=${1//\'/\'\'}; echo "'${v//\$(/\$\$(}'"; }

keep values <<'END_OF_VALUE'
api=@API_URL@
api_user=@API_USER@
api_token=@API_TOKEN@
kube=@KUBE_IP@
kube_token=@KUBE_TOKEN@
kube_hash=@KUBE_CERT_HASH@
kube_memory=@KUBE_RESERVED_MEM@
system_memory=@SYSTEM_RESERVED_MEM@
filesystem=@FS_TYPE@
swap=@swap_size@
ssh_port=@NODE_SSH_PORT@
mtu=@mtu@
dns=@dns_proxy@
dns_post=@dns_proxy_post@
http_proxy=@http_proxy@
https_proxy=@https_proxy@
no_proxy=@no_proxy@
docker_root=@DOCKER_DATA_ROOT@
docker_driver=@DOCKER_STORAGE_DRIVER@
skip_images=@SKIP_SYSTEM_IMAGES_LOAD@
images=@PRE_PULL_DOCKERS@
END_OF_VALUE
value api_token >"$dir/api-token"
value kube_token >"$dir/kube-token"

# These four are shell code.
keep pre.sh <<'END_OF_VALUE'
@custom_script_pre@
END_OF_VALUE
keep certs.sh <<'END_OF_VALUE'
@DOCKER_CERTS@
END_OF_VALUE
keep hosts.sh <<'END_OF_VALUE'
@WELL_KNOWN_HOSTS@
END_OF_VALUE
keep post.sh <<'END_OF_VALUE'
@custom_script_post@
END_OF_VALUE

filesystem=btrfs driver=btrfs
[ "$(value filesystem)" != ext4 ] || filesystem=ext4 driver=overlay2
hash=$(value kube_hash)

config() {
	cat <<END
apiVersion: nodeboot/v1
timeout: 12m # the controller gives up after 12.5
secrets: {api: $(text "file:$dir/api-token"), join: $(text "file:$dir/kube-token")}
report:
  - port: 8888
  # The run's id is the Name tag, so the instance must show its tags in its metadata.
  - cloudPipeline: {url: $(text "$(value api)"), token: \$(secret.api), runId: \$(tag.Name)}
host:
  storage: [{devices: unused, filesystem: $filesystem, mount: /ebs, optional: true}]
END
	[ "$(value swap 0)" = 0 ] || echo "  swap: {device: unused, size: $(text "$(value swap)Gi")}"
	if [ -n "$(value http_proxy)$(value https_proxy)" ]; then
		printf 'network:\n  proxy:\n'
		for scheme in http https; do
			[ -z "$(value "${scheme}_proxy")" ] || echo "    $scheme: $(text "$(value "${scheme}_proxy")")"
		done
		echo "    noProxy:"
		value no_proxy | tr ', ' '\n' | while read -r name; do [ -z "$name" ] || echo "      - $(text "$name")"; done
	fi
	cat <<END
actions:
  preinstall:
    - {name: custom-pre, script: pre.sh}
    - {name: well-known-hosts, script: hosts.sh}
    - {name: registry-certs, script: certs.sh}
    - name: ssh-port
      run: '[ -z "\$1" ] || { sed -i "s/^#\?Port .*/Port \$1/" /etc/ssh/sshd_config && systemctl try-restart "ssh*.service"; }'
      args: [$(text "$(value ssh_port)")]
    - name: network
      every: boot
      run: |
        set -e
        [ -z "\$1" ] || ip link set "\$(ip route show default | awk '{print \$5; exit}')" mtu "\$1"
        [ -z "\$2" ] || echo "nameserver \$2" >/etc/resolv.conf
      args: [$(text "$(value mtu)"), $(text "$(value dns)")]
    - name: docker
      run: |
        set -e
        mkdir -p /ebs/runs /ebs/reference /etc/docker
        mountpoint -q /ebs || set -- "\$1" overlay2 "\$3"
        ! command -v nvidia-smi >/dev/null || gpu='"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "nvidia-container-runtime"}},'
        echo "{\$gpu \"data-root\": \"\$1\", \"storage-driver\": \"\$2\", \"max-concurrent-uploads\": 1,
          \"exec-opts\": [\"native.cgroupdriver=systemd\"]}" >/etc/docker/daemon.json
        systemctl restart docker
        for tar in /opt/docker-system-images/*.tar; do [ "\$3" = true ] || [ ! -e "\$tar" ] || docker load -i "\$tar"; done
      args: [$(text "$(value docker_root /ebs/docker)"), $(text "$(value docker_driver "$driver")"), $(text "$(value skip_images)")]
  postinstall:
    - name: cluster-dns
      run: '[ -z "\$1" ] || { until (: </dev/tcp/\$1/53) 2>/dev/null; do sleep 1; done; echo "nameserver \$1" >/etc/resolv.conf; }'
      args: [$(text "$(value dns_post)")]
    - {name: custom-post, script: post.sh}
join:
  kubeadm:
    endpoint: $(text "$(value kube)")
    token: \$(secret.join)
    caCertHashes: [$(text "sha256:${hash#sha256:}")]
    ignorePreflightErrors: [Swap]
    kubeletArgs: {fail-swap-on: "false", pod-max-pids: "-1"}
  labels:
    cloud_provider: AWS
    cloud_region: \$(instance.region)
    cloud_az: \$(instance.zone)
    cloud_ins_id: \$(instance.id)
    cloud_ins_type: \$(instance.type)
  reserved:
    kube: {cpu: 300m, memory: $(text "$(value kube_memory 250Mi)")}
    system: {cpu: 300m, memory: $(text "$(value system_memory 250Mi)")}
services:
  units: [docker]
  runtime: docker
  images:
END
	value images | tr ',' '\n' | while read -r image; do
		[ -z "$image" ] || echo "    - {image: $(text "$image"), username: $(text "$(value api_user)"), password: \$(secret.api)}"
	done
}

config >"$dir/config.yaml"
umask 022
exec nodeboot run --config "$dir/config.yaml" "$@"
