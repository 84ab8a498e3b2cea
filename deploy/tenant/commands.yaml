# Optional: `job suspend` and `job resume` of Volcano Jobs. Bind it like vcctl-tenant.
# It is a role of its own because a Command in any namespace can also open or close any queue.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vcctl-tenant-commands
rules:
  - apiGroups: [bus.volcano.sh]
    resources: [commands]
    verbs: [create, delete]
