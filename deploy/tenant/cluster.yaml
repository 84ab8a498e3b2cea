# Optional: queues, nodes and other objects that belong to no namespace. It shows no other tenant's jobs or pods.
#   kubectl create clusterrolebinding vcctl-team-ml --clusterrole=vcctl-tenant-cluster --group=team-ml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vcctl-tenant-cluster
rules:
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: &read [get, list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: *read
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: *read
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: *read
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: *read
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: *read
  - apiGroups: [nodeinfo.volcano.sh]
    resources: [numatopologies]
    verbs: *read
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, devicetaintrules]
    verbs: *read
  - apiGroups: [trainer.kubeflow.org]
    resources: [clustertrainingruntimes]
    verbs: *read
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [volcano-scheduler-configmap]
    verbs: *read
