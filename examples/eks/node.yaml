# A node of EKS. docs/eks.md says how to launch it.
apiVersion: nodeboot/v1
cluster: {name: batch}
host:
  storage: [{devices: instance-store, filesystem: xfs, mount: /var/lib/containerd, optional: true}]
actions:
  preinstall:
    - {name: drivers, script: s3://acme-boot/drivers.sh}
join:
  eks: {}
  labels: {example.com/image: nodeboot}
  reserved: {kube: {cpu: 300m}}
report:
  - s3: s3://acme-boot/status/
