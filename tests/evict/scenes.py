"""Running work for the tests of this folder."""

from tests.support import build

RESTART = [{"event": "PodEvicted", "action": "RestartJob"}]
HOLD = "vcctl.volcano.sh/hold"


def running_job(create, name, size=2, *, on="gpu-0", hours=0, **options):
    """A Volcano Job with its podgroup and pods. `create` is `cluster.create`, or `collect(objects)` for a file."""
    made = create(build.job(name, size, phase="Running", **options))
    create(build.job_members(made, on=on, hours=hours))
    return made


def collect(objects):
    def create(*made):
        objects.extend(build.flatten(made))
        return objects[-1]

    return create


def replica_set(name="web", **meta):
    template = {"metadata": {"labels": {"app": name}}, "spec": build.pod_spec(restartPolicy="Always")}
    return build.obj(
        "ReplicaSet", name, spec={"selector": {"matchLabels": {"app": name}}, "template": template}, **meta
    )


def web(cluster, count=1, **options):
    """Pods web-0, web-1, ... of a ReplicaSet."""
    owner = cluster.create(replica_set())
    options = {"node": "gpu-0", "owner": owner, "labels": {"app": "web"}} | options
    return [cluster.create(build.pod(f"web-{number}", **options)) for number in range(count)]


def leaving(cluster):
    return sorted(pod["metadata"]["name"] for pod in cluster.items("Pod") if "deletionTimestamp" in pod["metadata"])


def held(cluster, *kinds):
    """Names of the objects that carry a hold."""
    items = (item for kind in kinds or ("Job", "PodGroup", "Pod", "Node", "Queue") for item in cluster.items(kind))
    staying = (item["metadata"] for item in items if "deletionTimestamp" not in item["metadata"])
    return sorted(meta["name"] for meta in staying if HOLD in meta.get("annotations", {}))


RANKS = [build.priority_class(name, value) for name, value in (("low", 10), ("mid", 100), ("high", 1000))]
