# A worker in an Auto Scaling group. nodebootctl controller, or readiness-rule.yaml, lifts its taint.
apiVersion: nodeboot/v1
cluster: {name: batch}
node: {role: worker, pool: gpu}
secrets:
  join: ssm:/batch/join-token
join:
  kubeadm:
    endpoint: api.batch.internal:6443
    token: $(secret.join)
    caCertHashes: ["sha256:2c26b46b68ffc68ff99b453c1d30413413422d706483bfa0f98a5e886266e7ae"]
  labels: {pool: $(node.pool), example.com/bootstrap: nodeboot}
  taints: ["readiness.k8s.io/nodeboot=pending:NoSchedule"]
  reserved:
    kube: {cpu: 300m, memory: {ratio: 0.025, min: 256Mi, max: 1Gi}}
ready:
  checks:
    - run: nvidia-smi
report:
  - s3: s3://acme-boot/status/
  - autoscaling: {group: batch-workers, hook: launch}
