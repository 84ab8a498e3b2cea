# What a tenant needs in their own namespace. Bind it there, never cluster-wide:
#   kubectl -n ml create rolebinding vcctl --clusterrole=vcctl-tenant --group=team-ml
# Whoever may create a job may run any pod in the namespace, and so mount its Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vcctl-tenant
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete] # create: a dry run has the server check a job's pods
  - apiGroups: [""]
    resources: [pods/log] # job logs, diagnose failed
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create]
  - apiGroups: [""]
    resources: [resourcequotas, limitranges]
    verbs: [get, list, watch]
  # A job's file may have these beside it.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, configmaps]
    verbs: [get, list, watch, create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  # Read only: a podgroup carries the diagnosis that recover publishes.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get, list, watch]
  # Every kind of job.
  - apiGroups: [batch.volcano.sh, batch]
    resources: [jobs, cronjobs]
    verbs: &manage [get, list, watch, create, patch, update, delete]
  - apiGroups: [flow.volcano.sh]
    resources: [jobflows, jobtemplates]
    verbs: *manage
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: *manage
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get, list, watch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, mpijobs, xgboostjobs, paddlejobs, jaxjobs]
    verbs: *manage
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: *manage
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainingruntimes]
    verbs: [get, list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: *manage
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs]
    verbs: *manage
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications]
    verbs: *manage
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: *manage
  - apiGroups: [workload.serving.volcano.sh]
    resources: [modelservings]
    verbs: *manage
  - apiGroups: [elastic.iml.github.io]
    resources: [elasticjobs]
    verbs: *manage
