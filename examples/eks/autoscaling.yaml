# A layer over node.yaml for an Auto Scaling group with a launch lifecycle hook.
apiVersion: nodeboot/v1
report:
  - autoscaling: {group: batch-workers, hook: launch}
