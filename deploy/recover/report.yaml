# With read.yaml: `notify`, `publish` and --leader-elect. It grants no right over a pod or a workload.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vcctl-report
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vcctl-report
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vcctl-report}
subjects:
  - {kind: ServiceAccount, name: vcctl-recover, namespace: vcctl}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vcctl-lease
  namespace: vcctl
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [vcctl-recover]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vcctl-lease
  namespace: vcctl
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: vcctl-lease}
subjects:
  - {kind: ServiceAccount, name: vcctl-recover, namespace: vcctl}
