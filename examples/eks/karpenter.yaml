apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: nodeboot}
spec:
  amiFamily: AL2023
  amiSelectorTerms: [{id: ami-0123456789abcdef0}] # the image with nodeboot
  role: KarpenterNodeRole-batch
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: batch}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: batch}}]
  kubelet:
    kubeReserved: {cpu: 300m}
  # From: nodebootctl userdata node.yaml
  userData: |
    Content-Type: multipart/mixed; boundary="nodeboot-f9e4c963cceab235"
    MIME-Version: 1.0

    --nodeboot-f9e4c963cceab235
    Content-Type: text/part-handler

    #part-handler
    def list_types():
        return ["application/vnd.nodeboot.config+yaml"]

    def handle_part(data, ctype, filename, payload):
        pass

    --nodeboot-f9e4c963cceab235
    Content-Type: application/vnd.nodeboot.config+yaml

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

    --nodeboot-f9e4c963cceab235--
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: nodeboot}
spec:
  template:
    metadata:
      labels: {example.com/image: nodeboot}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: nodeboot}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand, spot]}
  limits: {cpu: 100}
