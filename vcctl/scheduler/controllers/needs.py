"""Jobs that need more pods than their podgroup's minMember. Volcano counts them as running, but they cannot end."""

from typing import Literal

from msgspec import Struct

from vcctl.objects import ownership, workloads
from vcctl.objects.ownership import Link
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.workloads import spark
from vcctl.objects.workloads.kubeflow import TrainingJob
from vcctl.scheduler.api.gangs import ALLOCATED, PENDING, PIPELINED, SUCCEEDED, Gang
from vcctl.scheduler.controllers import podgroup_controller


class Need(Struct, frozen=True):
    why: Literal["executors", "no-gang"]
    """A Spark driver has no executor, or the podgroup is Volcano's own, which starts the pods one by one."""
    pods: int
    """How many must run, with those that do."""
    owner: Link | None = None


def unmet(snapshot: Snapshot, gang: Gang) -> Need | None:
    """What a gang that has its minimum still lacks, if it makes no progress without that."""
    if gang.job or not (gang.states[PENDING] or gang.states[PIPELINED]) or not gang.has_started:
        return None
    waiting, placed = gang.having(PENDING, PIPELINED), gang.having(*ALLOCATED)
    roles = {task.pod.labels.get(spark.ROLE) for task in placed}
    if roles == {"driver"} and any(task.pod.labels.get(spark.ROLE) == "executor" for task in waiting):
        return Need("executors", len(placed) + 1)
    pod = waiting[0].pod
    if gang.minimum > 1 or gang.states[SUCCEEDED] or gang.group.name != podgroup_controller.implied_group(pod):
        return None
    link = ownership.owner_of(snapshot, pod)
    pods = _fewest(link, len(placed) + len(waiting)) if link else 0
    return Need("no-gang", pods, link) if len(placed) < pods else None


def _fewest(link: Link, pods: int) -> int:
    """With how few of these pods the job can run; 0 if its pods do not depend on each other."""
    entry, job = workloads.of(link.kind), link.found
    if not isinstance(job, TrainingJob):
        return pods if entry and entry.needs_all_pods else 0
    policy = job.spec.run_policy.scheduling_policy
    stated = (policy and policy.min_available) or (entry and entry.fewest_workers(job))
    return 0 if job.spec.enable_dynamic_worker else min(stated or pods, pods)
