# What nodebootctl needs in a cluster: launch, wait and terminate, with --in-cluster or --kubeconfig.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodebootctl, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodebootctl}
rules:
  - apiGroups: [""]
    resources: [nodes]
    # get and patch are for --label and --untaint, and delete is for the Node of a terminated instance.
    verbs: [list, watch, get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodebootctl}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodebootctl}
subjects: [{kind: ServiceAccount, name: nodebootctl, namespace: default}]
