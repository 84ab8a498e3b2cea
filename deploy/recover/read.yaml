# Reading only: enough for `diagnose pending --watch`, and for `recover` with nothing allowed or with --dry-run.
apiVersion: v1
kind: Namespace
metadata:
  name: vcctl
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vcctl-recover
  namespace: vcctl
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vcctl-read
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, resourcequotas, limitranges, persistentvolumeclaims, persistentvolumes, events]
    verbs: [list, watch]
  # The settings of the scheduler and of GPU sharing, under their usual names. No other ConfigMap, and no Secret.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [volcano-scheduler-configmap, volcano-vgpu-device-config, hami-scheduler-device]
    verbs: [get, list, watch]
  # Whether the scheduler's leader is alive.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [volcano]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups, queues]
    verbs: [list, watch]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs, cronjobs]
    verbs: [list, watch]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch]
  - apiGroups: [nodeinfo.volcano.sh]
    resources: [numatopologies]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [authorization.k8s.io]
    resources: [selfsubjectaccessreviews]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims, resourceclaimtemplates, deviceclasses, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  # Owners of pods. A job of a kind that is not listed is still diagnosed, but never cleaned or suspended.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list, watch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, mpijobs, xgboostjobs, paddlejobs, jaxjobs]
    verbs: [list, watch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs, trainingruntimes, clustertrainingruntimes]
    verbs: [list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs]
    verbs: [list, watch]
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [workload.serving.volcano.sh]
    resources: [modelservings]
    verbs: [list, watch]
  - apiGroups: [elastic.iml.github.io]
    resources: [elasticjobs]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vcctl-read
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vcctl-read}
subjects:
  - {kind: ServiceAccount, name: vcctl-recover, namespace: vcctl}
