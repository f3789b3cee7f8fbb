# A node cannot lift its own taint. With this rule, kubernetes-sigs/node-readiness-controller
# lifts that of kubeadm-worker.yaml once the node has published NodeBootstrapped=True.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: nodeboot
spec:
  nodeSelector:
    matchLabels: {example.com/bootstrap: nodeboot}
  conditions:
    - {type: NodeBootstrapped, requiredStatus: "True"}
  taint: {key: readiness.k8s.io/nodeboot, value: pending, effect: NoSchedule}
  # "continuous" would put the taint back while a node reboots.
  enforcementMode: bootstrap-only
