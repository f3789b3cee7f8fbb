# A GPU worker whose scripts were written for ParallelCluster.
apiVersion: nodeboot/v1
include:
  - s3://acme-boot/base.yaml
cluster: {name: batch, scheduler: slurm}
node: {role: ComputeFleet, pool: gpu}
timeout: 20m
env: {STAGE: $(tag.stage)}
actions:
  preinstall:
    - name: drivers
      script: s3://acme-boot/$(node.pool)/drivers.sh
      args: [--gpus, 4]
      timeout: 10m
      retries: 2
      reboot: true
  postinstall:
    - name: mount-data
      run: mountpoint -q /data || mount -t nfs files.internal:/data /data
      every: boot
    - run: systemctl enable --now slurmd
report:
  - webhook:
      url: https://controller.internal/nodes
      secret: whsec_cmVwbGFjZS10aGlzLXdpdGgtMzItcmFuZG9tLWJ5dGVz
