# nodeadm's own config. Take the values from: aws eks describe-cluster --name batch
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster:
    name: batch
    apiServerEndpoint: https://0123456789ABCDEF.gr7.us-east-1.eks.amazonaws.com # cluster.endpoint
    certificateAuthority: cmVwbGFjZSB0aGlz # cluster.certificateAuthority.data
    cidr: 172.20.0.0/16 # cluster.kubernetesNetworkConfig.serviceIpv4Cidr
