# What node.yaml adds for a node with a GPU.
apiVersion: nodeboot/v1
node: {pool: gpu}
actions:
  preinstall:
    - {name: drivers, script: drivers-amd64.sh, when: {instance.arch: amd64}}
    - {name: drivers, script: drivers-arm64.sh, when: {instance.arch: arm64}}
join:
  labels: {example.com/gpu: "true"}
  taints: ["nvidia.com/gpu=true:NoSchedule"]
