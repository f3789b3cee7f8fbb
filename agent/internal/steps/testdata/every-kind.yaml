# One step of each kind. fingerprints.txt pins what the state knows each of them by.
apiVersion: nodeboot/v1
node: {name: worker-1}
secrets: {db: "ssm:/batch/db"}
network:
  hosts: [{ip: 10.0.0.1, names: [head]}]
  proxy: {https: "http://user:$(secret.db)@proxy.test:3128", noProxy: [.internal]}
  trust: [s3://boot/ca.pem]
host:
  storage: [{devices: instance-store, filesystem: xfs, mount: /scratch, options: noatime}]
  swap: {file: /scratch/swap, ratio: 0.5, max: 8Gi}
  files:
    - {path: /etc/db.conf, content: "password=$(secret.db)", mode: "0640", owner: root}
    - {path: /opt/tools, source: "https://files.test/tools.tar.gz?ref=v1", unpack: true}
    - {path: /opt/tools/site.conf, source: s3://boot/site.conf}
  registries: [{host: registry.test, ca: s3://boot/registry.pem}]
kubernetes:
  credentials: {eks: batch}
  manifests: [[s3://boot/crds.yaml], [{source: s3://boot/app.yaml, expand: true}]]
actions:
  preinstall:
    - {run: echo twice}
    - {run: echo twice}
    - {script: "https://files.test/a.sh?signature=1", args: [a b], timeout: 1m, retries: 2}
    - {script: s3://boot/mount.sh, every: boot}
  postinstall: [{name: driver, script: /opt/driver.sh, reboot: true}]
  postupdate: [{run: systemctl reload slurmd}]
services:
  units: [containerd]
  images: [registry.test/app:1]
join:
  kubeadm:
    endpoint: api.test:6443
    token: $(secret.db)
    unsafeSkipCAVerification: true
    kubeletArgs: {max-pods: "58"}
  labels: {pool: gpu}
  taints: ["gpu=true:NoSchedule"]
  reserved: {kube: {cpu: 300m, memory: 1Gi}}
ready:
  checks:
    - tcp: localhost:22
    - http: http://localhost/health
    - unit: slurmd
    - run: "true"
    - pod: {image: registry.test/probe:1}
report:
  - autoscaling: {hook: launch}
---
apiVersion: nodeboot/v1
join: {eks: {}, labels: {pool: gpu}}
---
apiVersion: nodeboot/v1
join: {command: [k3s, agent]}
---
apiVersion: nodeboot/v1
host:
  files:
    - {path: /etc/a, content: aGk=, encoding: base64, restart: [a]}
    - {path: /opt/b, source: "https://files.test/b.tar", unpack: true, strip: 1, headers: {Accept: "*/*"}}
    - {path: /opt/c, source: "git::https://git.test/c.git?ref=v1"}
    - {path: /opt/d, link: /opt/c}
    - {path: /opt/e, directory: true}
    - {path: /opt/f, content: $(steps.size.pods), phase: services}
actions: {preinstall: [{name: size, run: "true", user: batch, cwd: /data, after: [], onFailure: warn}]}
---
apiVersion: nodeboot/v1
cluster: {name: batch}
host:
  cfnconfig: {cfn_cluster_user: batch}
  mounts: [{source: "nfs.test:/", path: /home, type: nfs4, options: nfsvers=4.1}]
  modules: [br_netfilter]
  sysctl: {net.ipv4.ip_forward: 1}
  registries: [{host: docker.io, mirrors: ["https://mirror.test"]}]
join:
  kubeadm: {endpoint: "api.test:6443", token: aaaaaa.aaaaaaaaaaaaaaaa, unsafeSkipCAVerification: true}
  kubelet: {config: {maxPods: 58}}
---
apiVersion: nodeboot/v1
update: {prune: true}
host: {files: [{path: /etc/motd, content: hello}]}
actions: {preterminate: [{script: s3://boot/drain.sh}]}
