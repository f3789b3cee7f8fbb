# nodebootctl controller, with the least rights that it needs. Set the image, the taint and the probe.
apiVersion: v1
kind: Namespace
metadata:
  name: nodeboot
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller, namespace: nodeboot}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeboot-controller}
rules: [{apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeboot-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeboot-controller}
subjects: [{kind: ServiceAccount, name: controller, namespace: nodeboot}]
---
# This role and its binding are only for --probe.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: probes, namespace: nodeboot}
rules: [{apiGroups: [""], resources: [pods], verbs: [list, watch, create, delete]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: probes, namespace: nodeboot}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: probes}
subjects: [{kind: ServiceAccount, name: controller, namespace: nodeboot}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: nodeboot}
spec:
  replicas: 2
  selector: {matchLabels: {app.kubernetes.io/name: nodeboot-controller}}
  template:
    metadata: {labels: {app.kubernetes.io/name: nodeboot-controller}}
    spec:
      serviceAccountName: controller
      priorityClassName: system-cluster-critical
      # It must be able to start on a Node that it has yet to admit.
      tolerations: [{key: example.com/starting, operator: Exists}]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: nodeboot-controller}}
      containers:
        - name: controller
          image: registry.example/nodebootctl:VERSION
          args:
            - controller
            - --untaint=example.com/starting
            # Without arguments this image exits with 0, so it serves as a probe too.
            - --probe=registry.example/nodebootctl:VERSION
            - --metrics=:8080
          ports: [{name: metrics, containerPort: 8080}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
