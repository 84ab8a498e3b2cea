# With read.yaml and report.yaml: the remedies. Delete the rules for actions and kinds that your policy does not use.
# The right to patch a workload is the right to run anything in its namespace. To act in some namespaces only, replace
# the ClusterRoleBinding by a RoleBinding in each; reserve, defrag and preempt still need the rule for nodes and queues
# cluster-wide.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vcctl-act
rules:
  # clean
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [delete]
  # restart, defrag and preempt evict; all but clean wait for pods to terminate
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # defrag and preempt mark their victims; they and reserve add tolerations to the pods that they make room for
  - apiGroups: [""]
    resources: [pods, pods/status]
    verbs: [patch]
  # reserve, defrag and preempt taint nodes and raise queues' guarantees; any action releases such holds once expired
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [get, patch]
  # suspend, defrag and preempt abort a Job that cannot be scaled to 0, and withdraw a Command that still waits
  - apiGroups: [bus.volcano.sh]
    resources: [commands]
    verbs: [create, delete]
  # Every remedy records its attempt on the workload; shrink, suspend, defrag and preempt also change it.
  - apiGroups: [batch.volcano.sh, batch]
    resources: [jobs]
    verbs: [get, patch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get, patch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, mpijobs, xgboostjobs, paddlejobs, jaxjobs]
    verbs: [get, patch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [get, patch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, patch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs]
    verbs: [get, patch]
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications]
    verbs: [get, patch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, patch]
  - apiGroups: [workload.serving.volcano.sh]
    resources: [modelservings]
    verbs: [get, patch]
  - apiGroups: [elastic.iml.github.io]
    resources: [elasticjobs]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vcctl-act
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vcctl-act}
subjects:
  - {kind: ServiceAccount, name: vcctl-recover, namespace: vcctl}
