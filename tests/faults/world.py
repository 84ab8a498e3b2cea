"""One busy cluster, and a command line for everything that vcctl can be asked about it."""

import json
import re

from tests.diagnosis.scenes import rack
from tests.evict.scenes import HOLD
from tests.pressure import scenes as pressure
from tests.support import build
from vcctl.sources import demo

LOOKING = [
    *("status", "queue list", "queue get research", "queue describe", "queue tree"),
    *("podgroup list -A", "podgroup describe train", "podgroup stats -A", "pod list -A", "pod list -q research"),
    *("job list -A", "job list --causes", "job view train", "job view detect"),
    *("jobflow list -A", "jobflow get nightly", "jobtemplate list -A", "jobtemplate get step"),
    *("gpu nodes", "gpu cards", "gpu pods -A"),
    *("diagnose pending -A", "diagnose pending job/finetune", "diagnose fit -f job.json", "diagnose cluster"),
    *("diagnose failed -A", "diagnose failed distill", "job view ablate"),
    *("diagnose evicted sweep-a", "diagnose evicted -A", "usage -A", "usage --by job", "usage -A --by label:app"),
    "simulate -f job.json -f queue.json --add-nodes 1:h100-1 --remove-nodes a100-1",
]
PLANNING = [
    f"{line} --dry-run"
    for line in (
        *("queue create new --guarantee nvidia.com/gpu=8", "queue delete research", "queue operate vision -a close"),
        *("job run -f job.json", "job suspend detect", "job resume paused", "job delete detect"),
        """job resubmit eval --patch '[{"op": "replace", "path": "/spec/queue", "value": "batch"}]'""",
        *("jobflow create -f flow.json", "jobflow delete nightly"),
        *("jobtemplate create -f template.json", "jobtemplate delete step"),
        *("evict pod sweep-a-worker-0", "evict pod segment-worker-0", "evict job detect", "evict job embed --hold"),
        *("evict podgroup loose", "evict node h100-3", "evict node a100-2", "evict pressure --max-age 99999h"),
        *("evict node h100-3 a100-1 --after 1h", "scheduler set overcommit-factor=1.5"),
        *("reserve finetune", "defrag finetune", "defrag --free-nodes 1", "defrag"),
        *("preempt finetune", "release -A --stale-after 0s", "recover -A --after 0s --allow suspend,clean,preempt"),
    )
]
WITH_FORMATS = [*LOOKING, *PLANNING]
OWN_FORMAT = [
    *("jobflow describe nightly", "jobtemplate describe step", "metrics", "snapshot -", "snapshot - --anonymize"),
]
LIVE_ONLY = ["job wait detect --for running --timeout 2s", "job logs eval"]
NEED_NO_CLUSTER = ["completion", "version"]

GUARDED = {"segment-worker-0", "notebook-worker-0", "embed-worker-0"}
"""Pods that no plan may take: for a budget, an annotation, and a policy that would end their job."""
EMPTY_LISTS = [{"apiVersion": version, "kind": f"{kind}List", "items": []} for kind, version in build.KINDS.items()]
"""With these, a kind that a file lacks is known to have no objects."""
JOBS = "jobs.batch.volcano.sh"


def held(kind, lever, *changes, **more):
    record = {"version": 1, "kind": kind, "lever": lever, "changes": changes, "since": "2020-01-01T00:00:00Z"}
    return {HOLD: json.dumps(record | more)}


def objects():
    """The demo, and the things that it lacks."""
    here = {"namespace": demo.NAMESPACE}
    scaled = {"path": ["spec", "tasks", "worker", "replicas"], "before": 2, "held": 0}
    added = build.flatten(
        [
            build.disruption_budget("keep", {"volcano.sh/job-name": "segment"}, **here),
            build.obj("ResourceQuota", "cap", spec={"hard": {"pods": "99"}}, status={"hard": {"pods": "99"}}, **here),
            [rack("r0", 1, "Node", "h100-1", "h100-2"), rack("r1", 1, "Node", "h100-3", "h100-4")],
            rack("spine", 2, "HyperNode", "r0", "r1"),
            build.job("paused", phase="Aborted", **here),
            left := build.job("left", 0, phase="Running", annotations=held(JOBS, "scale", scaled), **here),
            build.job_members(left, phase="Running"),
            build.obj("JobTemplate", "step", spec=build.job("step")["spec"], **here),
            owner := build.obj("StatefulSet", "loose", spec=_set_of("loose"), **here),
            build.gang("loose", gpus=0, cpu=0, memory=0, on="cpu-1", owner=owner, restartPolicy="Always", **here),
        ]
    )
    made = json.loads(json.dumps([*demo.manifests(), *added]).replace(build.ago(), "2026-09-20T00:00:00Z"))
    embed = next(each for each in made if (each["kind"], each["metadata"]["name"]) == ("Job", "embed"))
    embed["spec"]["policies"] = [{"event": "PodEvicted", "action": "TerminateJob"}]
    for each in made:
        if each["kind"] == "Queue" and each["metadata"]["name"] in ("root", "default"):  # they hold `loose` too
            each["status"]["allocated"]["pods"] = str(int(each["status"]["allocated"]["pods"]) + 1)
    return made


def heading(namespace=demo.NAMESPACE):
    """What tells a file's reader the time and the default namespace."""
    head = {"apiVersion": "vcctl.volcano.sh/v1", "kind": "Snapshot", "formatVersion": 1, "kinds": []}
    return head | {"namespace": namespace, "captured": "2026-09-21T14:13:20Z"}


def _set_of(app):
    template = {"metadata": {"labels": {"app": app}}, "spec": build.pod_spec(restartPolicy="Always")}
    return {"replicas": 1, "selector": {"matchLabels": {"app": app}}, "template": template}


def install(cluster, made):
    """Create the objects, owners first, with the UIDs that the server gives wherever the old ones were."""
    uids = {}
    waiting = sorted(made, key=lambda each: {"PriorityClass": 0, "ResourceQuota": 2, "Event": 2}.get(each["kind"], 1))
    unborn = {each["metadata"]["uid"] for each in waiting}
    while waiting:
        each = next(e for e in waiting if unborn.isdisjoint(o["uid"] for o in e["metadata"].get("ownerReferences", ())))
        waiting.remove(each)
        unborn.discard(old := each["metadata"].pop("uid"))
        if each["kind"] == "NodeMetric":
            each["status"]["updateTime"] = pressure.stamp()
        if each["kind"] not in ("Namespace", "GpuReading"):
            text = re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}", lambda uid: uids.get(uid[0], uid[0]), json.dumps(each))
            uids[old] = cluster.create(json.loads(text))["metadata"]["uid"]


def write_files(folder):
    def save(file, made):
        (folder / file).write_text(json.dumps(made | {"metadata": {"name": "new"}}))

    save("job.json", build.job("new", 2, gpus=2, queue="research"))
    save("queue.json", build.queue("new", guarantee=build.amounts(8), deserved=build.amounts(8)))
    save("template.json", build.obj("JobTemplate", "new", spec=build.job("new")["spec"]))
    save("flow.json", build.obj("JobFlow", "new", spec={"flows": [{"name": "step"}]}))
