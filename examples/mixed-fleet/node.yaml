# One config for GPU and plain nodes of both architectures. Put it in a bucket beside gpu.yaml,
# containerd.toml and your scripts, and give the nodes user data that includes it.
apiVersion: nodeboot/v1
include:
  - {source: gpu.yaml, when: {instance.type: ["g*", "p*"]}}
  - {source: "pools/$(tag.pool:-default).yaml", optional: true}
cluster: {name: batch}
secrets:
  join: secretsmanager:batch/join#token
host:
  modules: [br_netfilter]
  sysctl: {net.ipv4.ip_forward: 1}
  mounts:
    - {source: "fs-0abc.efs.us-east-1.amazonaws.com:/", path: /home, type: nfs4, options: nfsvers=4.1}
  registries:
    - {host: docker.io, mirrors: ["https://mirror.internal"]}
  cfnconfig: {}
  files:
    - {path: /etc/containerd/config.toml, source: containerd.toml, restart: [containerd.service]}
    - {path: /data, directory: true, owner: nobody}
actions:
  preinstall:
    - name: size
      after: []
      run: echo "pods=$(($(nproc) * 8))" >>"$NODEBOOT_OUTPUT"
    - {name: dataset, script: dataset.sh, after: [], before: ready, onFailure: warn, user: nobody, cwd: /data}
services:
  images: [{image: "docker.io/library/busybox:1", required: true}]
join:
  kubeadm:
    endpoint: api.batch.internal:6443
    token: $(secret.join)
    caCertHashes: ["sha256:2c26b46b68ffc68ff99b453c1d30413413422d706483bfa0f98a5e886266e7ae"]
  labels: {example.com/market: $(instance.market)}
  kubelet:
    config:
      maxPods: $(steps.size.pods)
      evictionHard: {memory.available: 200Mi}
