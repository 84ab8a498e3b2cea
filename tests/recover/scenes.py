"""Small clusters in which one remedy is called for. `create` is `cluster.create`, or `collect(objects)` for a file."""

import json

from tests.evict.scenes import HOLD, RANKS, RESTART, collect, running_job
from tests.support import build

__all__ = ["HOLD", "RANKS", "RESTART", "collect", "running_job"]
OURS = "vcctl.volcano.sh/"
NOWHERE = {"nodeSelector": {"pool": "none"}}


def base(create, nodes=1, capability=8, **options):
    """Nodes of 8 GPUs, and queue `team`."""
    team = build.queue("team", capability=build.amounts(capability))
    create(build.volcano(**options), RANKS, build.nodes(nodes), team)


def waiting_job(create, name, size=1, *, admitted=False, hours=1, **options):
    """With its podgroup, and its pods if it is `admitted`."""
    made = create(build.job(name, size, **{"queue": "team", "phase": "Pending", "hours": hours} | options))
    group, *pods = build.job_members(made, phase="Inqueue" if admitted else "Pending", hours=hours)
    create(group, pods if admitted else [])
    return made


def hog(create, name="hog", gpus=8, **options):
    """A job that reserves the queue and can never run."""
    return waiting_job(create, name, admitted=True, tasks=[build.task(gpus=gpus, **NOWHERE)], **options)


def blocked(create, **options):
    """`hog` keeps `next` out of the queue."""
    base(create)
    hog(create, **options)
    waiting_job(create, "next", gpus=4)


def leak(name="leak", gpus=8, **options):
    gone = build.obj("PyTorchJob", name, apiVersion="kubeflow.org/v1")
    options = {"queue": "team", "phase": "Inqueue", "owner": gone, "hours": 1} | options
    return build.podgroup(name, needs=build.amounts(gpus), **options)


def broken_pod(pod, reason="CreateContainerError"):
    """The status of a pod that its node cannot start."""
    state = {"name": "main", "image": "x", "imageID": "", "ready": False, "restartCount": 0}
    pod["status"] = {"phase": "Pending", "containerStatuses": [state | {"state": {"waiting": {"reason": reason}}}]}
    return pod


def outcomes(report):
    """{(target, action): outcome}."""
    return {(item["target"], item["action"]): item["outcome"] for item in report["items"] if item["action"]}


def detail(report, target, action):
    (found,) = (item["detail"] for item in report["items"] if (item["target"], item["action"]) == (target, action))
    return found


def record(item, key):
    text = item["metadata"].get("annotations", {}).get(OURS + key)
    return text and json.loads(text)


def told(cluster, reason):
    """The names of the objects that got an Event of this reason, once for each Event."""
    return sorted(event["involvedObject"]["name"] for event in cluster.items("Event") if event["reason"] == reason)


def replicas(cluster, name, namespace="default"):
    return sum(task.get("replicas", 0) for task in cluster.get("Job", name, namespace)["spec"]["tasks"])


def running(cluster, name):
    pods = cluster.items("Pod", labelSelector=f"volcano.sh/job-name={name}")
    return sum(pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"] for pod in pods)


def lines(process):
    """The whole JSON lines so far."""
    return [json.loads(line) for line in process.stdout.split("\n")[:-1]]
