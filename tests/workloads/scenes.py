"""A running job of each kind, with the owners and labels that its operator gives its pods.

Each builder returns the job first, then its other objects. The first pod is its leader, and the last a worker.
"""

from tests.support import build

VERSIONS = {
    **dict.fromkeys(("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob"), "kubeflow.org/v1"),
    "MPIJob": "kubeflow.org/v2beta1",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "RayJob": "ray.io/v1",
    "RayCluster": "ray.io/v1",
    "RayService": "ray.io/v1",
    "SparkApplication": "sparkoperator.k8s.io/v1beta2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "ModelServing": "workload.serving.volcano.sh/v1alpha1",
    "ElasticJob": "elastic.iml.github.io/v1alpha1",
    "Workflow": "argoproj.io/v1alpha1",
    "Rollout": "argoproj.io/v1alpha1",
    "Job": "batch/v1",
}
FIELDS = {"PyTorchJob": "pytorch", "TFJob": "tf", "MPIJob": "mpi", "XGBoostJob": "xgb", "PaddleJob": "paddle"}
FIELDS |= {"JAXJob": "jax"}
KUBEFLOW = "training.kubeflow.org/"


def owner(kind, name="j", **fields):
    return build.obj(kind, name, apiVersion=VERSIONS.get(kind, "apps/v1"), **fields)


def template(gpus=2, **spec):
    return {"spec": build.pod_spec(gpus=gpus, **spec)}


def pod(name, parent, labels=None, **options):
    options = {"group": "j", "node": "gpu-0", "gpus": 2, "hours": 10, "task": ""} | options
    return build.pod(name, owner=parent, labels=labels, **options)


def group(parent, minimum=1):
    return build.podgroup("j", minimum=minimum, phase="Running", owner=parent)


def training_job(kind="PyTorchJob", name="j", *, restart="Never", lead="Master", spec=None, pods=None, **meta):
    """`restart` is the policy of both roles, or of the leader and of the workers."""
    policies = [restart] * 2 if isinstance(restart, str) else restart
    roles = {
        role: {"replicas": replicas, "restartPolicy": policy, "template": pods or template()}
        for role, replicas, policy in zip((lead, "Worker"), (1, 2), policies, strict=True)
    }
    return owner(kind, name, spec={f"{FIELDS[kind]}ReplicaSpecs": roles} | (spec or {}), **meta)


def training(kind="PyTorchJob", *, lead="Master", minimum=1, **options):
    job, members = training_job(kind, lead=lead, **options), [(lead.lower(), 0), ("worker", 0), ("worker", 1)]
    pods = [pod(f"j-{role}-{n}", job, {KUBEFLOW + "replica-type": role}, task=role) for role, n in members]
    return [job, group(job, minimum), *pods]


def mpi_v2():
    job = training_job("MPIJob", lead="Launcher")
    launcher = owner("Job", "j-launcher", owner=job)
    workers = [pod(f"j-worker-{n}", job, {KUBEFLOW + "job-role": "worker"}) for n in range(2)]
    return [job, group(job), launcher, pod("j-launcher-x", launcher, {KUBEFLOW + "job-role": "launcher"}), *workers]


def batch_job(**spec):
    job = owner("Job", spec={"parallelism": 3, "completions": 9, "template": template()} | spec)
    return [job, group(job), *(pod(f"j-{n}", job) for n in range(3))]


def job_set(policy=None, *, status=None, above=None, **job):
    """Of two Jobs, `lead` with one pod and `node` with two."""
    sizes = {"lead": 1, "node": 2}
    listed = [{"name": k, "template": {"spec": {"parallelism": n, "template": template()}}} for k, n in sizes.items()]
    made = owner("JobSet", spec={"replicatedJobs": listed, "failurePolicy": policy}, status=status, owner=above)
    objects = [made, group(above or made)]
    for name, size in sizes.items():
        labels = {"jobset.sigs.k8s.io/replicatedjob-name": name}
        objects.append(part := owner("Job", f"j-{name}-0", spec={"backoffLimit": 0} | job, owner=made, labels=labels))
        objects += [pod(f"j-{name}-0-{n}", part, labels) for n in range(size)]
    return objects


def train_job(policy=None):
    return [top := owner("TrainJob", spec={}), *job_set(policy, above=top)]


RAY = {
    "headGroupSpec": {"template": template()},
    "workerGroupSpecs": [{"groupName": "gpu", "replicas": 2, "minReplicas": 1, "template": template()}],
}


def ray_cluster(name="j", above=None):
    made = owner("RayCluster", name, spec=RAY, owner=above)
    roles = (("j-head", "head"), ("j-gpu-a", "worker"), ("j-gpu-b", "worker"))
    return [made, group(above or made), *(pod(each, made, {"ray.io/node-type": role}) for each, role in roles)]


def ray_job(status=None, **spec):
    top = owner("RayJob", spec={"rayClusterSpec": RAY, "shutdownAfterJobFinishes": True} | spec, status=status)
    return [top, *ray_cluster("j-abcde", top)]


def spark_pods(parent=None):
    driver = pod("j-driver", parent, {"spark-role": "driver"})
    executors = [pod(f"j-exec-{n}", driver, {"spark-role": "executor"}) for n in (1, 2)]
    return [driver, group(parent or driver), *executors]


def spark(status=None, **spec):
    return [
        top := owner("SparkApplication", spec={"executor": {"instances": 2}} | spec, status=status),
        *spark_pods(top),
    ]


def leader_worker_set(**fields):
    top = owner(
        "LeaderWorkerSet",
        spec={"replicas": 1, "leaderWorkerTemplate": {"size": 3, "workerTemplate": template()} | fields},
    )

    def labels(index):
        return {"leaderworkerset.sigs.k8s.io/group-index": "0", "leaderworkerset.sigs.k8s.io/worker-index": str(index)}

    leaders = owner("StatefulSet", owner=top)
    workers = owner("StatefulSet", "j-0", owner=(leader := pod("j-0", leaders, labels(0))))
    return [top, leaders, leader, workers, group(leader), *(pod(f"j-0-{n}", workers, labels(n)) for n in (1, 2))]


def model_serving(**spec):
    roles = [
        {"name": "prefill", "entryTemplate": template()},
        {"name": "decode", "entryTemplate": template(), "workerReplicas": 1, "workerTemplate": template()},
    ]
    top, key = (
        owner("ModelServing", spec={"replicas": 1, "template": {"roles": roles}} | spec),
        "modelserving.volcano.sh/",
    )
    pods = [
        pod(
            f"j-0-{role}-0-{n}",
            top,
            {key + "role": role, key + "role-id": f"{role}-0", key + "entry": str(not n).lower()},
        )
        for role, n in (("prefill", 0), ("decode", 0), ("decode", 1))
    ]
    return [top, group(top), *pods]


def elastic_job(relaunches=0, **worker):
    roles = {"dlrover-master": {"template": template()}, "worker": {"replicas": 2, "template": template()} | worker}
    top, key = owner("ElasticJob", spec={"replicaSpecs": roles}), "elasticjob.dlrover/"
    pods = [
        pod(f"j-{role}-{n}", top, {key + "replica-type": role, key + "relaunch-count": str(relaunches)})
        for role, n in (("dlrover-master", 0), ("worker", 0), ("worker", 1))
    ]
    return [top, group(top), *pods]


def replicated(kind, above=None):
    top = owner(kind, spec={"replicas": 3, "template": template()}, owner=above)
    middle = [owner("ReplicaSet", "j-6d4", owner=top)] if kind == "Deployment" else []
    return [top, *middle, group(top), *(pod(f"j-{n}", (middle or [top])[0]) for n in range(3))]


def volcano_job(policies=None, workers=2, worker_policies=(), **options):
    tasks = [
        build.task("master", 1, gpus=2, minimum=0, fields={"policies": policies or []}),
        build.task("worker", workers, gpus=2, minimum=0, fields={"policies": list(worker_policies)}),
    ]
    job = build.job("j", tasks=tasks, phase="Running", minimum=1, **options)
    return [job, *build.job_members(job, on="gpu-0", hours=10)]


def unknown():
    return [top := owner("Workflow"), group(top), *(pod(f"j-{n}", top) for n in range(3))]


def pods_of(objects):
    return [each["metadata"]["name"] for each in objects if each["kind"] == "Pod"]
