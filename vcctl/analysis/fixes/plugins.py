"""Remedies for the filters of numa-aware, tdm and proportional reserves."""

from collections.abc import Iterator, Sequence
from math import floor

from vcctl.analysis.diagnosis.findings import Cause
from vcctl.analysis.fixes import configuration
from vcctl.analysis.fixes.changes import Operation, put
from vcctl.analysis.fixes.pods import Podlike, annotate
from vcctl.analysis.fixes.steps import Case, Harm, Remedy, Step
from vcctl.objects import keys, quantity
from vcctl.objects.quantity import CPU, UNIT
from vcctl.objects.resources import phrase
from vcctl.scheduler import settings
from vcctl.scheduler.api import filters


def _be_revocable(case: Case, cause: Cause) -> Iterator[Step]:
    if not cause.subject:
        return
    summary = f"Let its pods run in revocable zone {cause.subject}"
    if case.job and keys.REVOCABLE_ZONE in case.job.annotations:  # which the controller writes over the template's
        edit = [put(["metadata", "annotations", keys.REVOCABLE_ZONE], "*")]
        steps = case.resubmit(Harm.OWN_MISTAKE, summary, edit)
    else:
        steps = case.edit_pods(Harm.GIVE_UP_RULE, summary, lambda each: annotate(case, each, keys.REVOCABLE_ZONE, "*"))
    for step in steps:
        step.caveat = "They can be evicted when the zone closes."
        yield step


def _other_policy(case: Case, cause: Cause) -> Iterator[Step]:
    """The nodes' own policy if they have one, or else none."""
    policy = cause.subject or "none"
    harm = Harm.GIVE_UP_RULE if policy in ("none", "best-effort") else Harm.RELAX
    summary = "Ask for no NUMA policy" if policy == "none" else f"Ask for the NUMA policy {policy}"
    tasks = case.job.spec.tasks if case.job else []
    if stated := [i for i, task in enumerate(tasks) if task.topology_policy not in ("", "none")]:
        yield from case.resubmit(harm, summary, [put(["spec", "tasks", i, "topologyPolicy"], policy) for i in stated])
        return

    def edit(each: Podlike) -> list[Operation]:
        return annotate(case, each, keys.NUMA_POLICY, policy) if keys.NUMA_POLICY in each.metadata.annotations else []

    yield from case.edit_pods(harm, summary, edit)


def _fewer_cores(case: Case, cause: Cause) -> Iterator[Step]:
    """Both request and limit, so that the pod stays Guaranteed. A job that only waits for cores keeps its size."""
    most, needed = cause.available or 0, cause.needed or 0
    if not case.is_stuck or not 0 < most < needed:
        return

    def edit(each: Podlike) -> list[Operation]:
        return [
            put(["spec", "containers", i, "resources", side, CPU], quantity.render(CPU, most))
            for i, container in enumerate(each.spec.containers)
            for side, stated in (("requests", container.resources.requests), ("limits", container.resources.limits))
            if most < quantity.amounts(stated).get(CPU, 0) <= needed
        ]

    harm = Harm.RELAX if most * 10 >= needed * 9 else Harm.SHRINK
    yield from case.edit_pods(harm, f"Request {phrase(CPU, most)} per container", edit)


def _lower_proportion(case: Case, cause: Cause) -> Iterator[Step]:
    """To the highest rate, in tenths, that leaves room for all the pods that the reserve applies to."""
    table, device, resource = case.node_table, cause.subject, cause.resource or CPU
    tasks = [task for task in case.needed if filters.PROPORTIONAL in case.simulation.inter_pod_constraints(task)]
    if not (tasks and device and cause.needed):
        return
    shape, rates = case.simulation.shape(tasks[0]), list[float]()
    for node in table.fitting(shape.request, case.room, shape.eligible()).nonzero()[0][:200]:
        free, idle = (int(case.room[table.row[each], node]) for each in (resource, device))
        counts = range(1, min(len(tasks), free // cause.needed) + 1)
        rates += ((free - count * cause.needed) / idle if idle > 0 else float("inf") for count in counts)
    rate = sorted(rates)[-len(tasks)] / (1 if resource == CPU else 10**9) if len(rates) >= len(tasks) else -1
    if 0 <= rate < float("inf"):
        rate = floor(rate * 10) / 10
        kept = phrase(CPU, round(rate * UNIT)) if resource == CPU else f"{rate:g} GB of memory"
        summary = f"Keep only {kept} for each idle {device}"
        yield from configuration.set_value(case, summary, f"proportional.{device}.{resource}", settings.written(rate))


REMEDIES: dict[str, Sequence[Remedy]] = {
    filters.REVOCABLE: [_be_revocable],
    filters.NUMA_POLICY: [_other_policy],
    filters.NUMA_CORES: [_fewer_cores],
    filters.PROPORTIONAL: [_lower_proportion],
}
