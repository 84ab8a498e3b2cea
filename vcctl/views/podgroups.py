"""Podgroups: a list, one in detail, and counts."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from vcctl import sentences
from vcctl.analysis.queues import census
from vcctl.analysis.queues.census import Stats
from vcctl.objects import ownership, quantity
from vcctl.objects.kubernetes.core import EVENT, Event
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PHASES, PODGROUP, PodGroup
from vcctl.views import events, pods
from vcctl.views.render import cells, text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View


def listing(snapshot: Snapshot, groups: Sequence[PodGroup], *, namespaces: bool = False) -> View[PodGroup]:
    return View(
        rows=groups,
        columns=columns(snapshot.now, namespaces=namespaces),
        name=lambda group: f"podgroup/{group.name}",
        data=lambda: {"items": [item(group) for group in groups]},
        warnings=snapshot.warnings(PODGROUP),
    )


def columns(now: float, *, namespaces: bool = False) -> list[Column[PodGroup]]:
    return [
        *([Column[PodGroup]("Namespace", lambda group: group.namespace)] if namespaces else []),
        Column("Name", lambda group: group.name),
        Column("Queue", census.queue_of),
        Column("Phase", lambda group: group.status.phase, style=lambda group: cells.style(group.status.phase)),
        Column("Min", lambda group: group.spec.min_member),
        Column("Running", lambda group: group.status.running),
        Column("GPUs", lambda group: cells.gpus(group.min_resources) if group.spec.min_resources else None),
        Column("Age", lambda group: cells.age(group.created, now)),
        Column("Succeeded", lambda group: group.status.succeeded, wide=True),
        Column("Failed", lambda group: group.status.failed, wide=True),
        Column("PriorityClass", lambda group: group.spec.priority_class_name, wide=True),
        Column("Owner", owner, wide=True),
    ]


def owner(group: PodGroup) -> str | None:
    """What made it, such as `job/train`."""
    if not group.metadata.owner_references:
        return None
    link = next(ownership.chain(_NOTHING, group))
    return ownership.label(link.kind, link.reference.name)


_NOTHING = Snapshot({}, now=0)


def item(group: PodGroup) -> dict[str, object]:
    """A podgroup in JSON."""
    return {
        "name": group.name,
        "namespace": group.namespace,
        "queue": census.queue_of(group),
        "phase": group.status.phase or None,
        "owner": owner(group),
        "priorityClass": group.spec.priority_class_name or None,
        "created": group.metadata.creation_timestamp,
        "terminating": group.is_terminating,
        "minMember": group.spec.min_member,
        "minTaskMember": group.spec.min_task_member,
        "minResources": None if group.spec.min_resources is None else quantity.numbers(group.min_resources),
        "running": group.status.running,
        "succeeded": group.status.succeeded,
        "failed": group.status.failed,
    }


def description(snapshot: Snapshot, groups: Sequence[PodGroup]) -> View[PodGroup]:
    def screen(where: Screen) -> Iterator[Line]:
        for position, group in enumerate(groups):
            yield from [text.line()] * bool(position)
            yield from _describe(snapshot, group, where)

    view = listing(snapshot, groups)
    view.screen = screen
    view.data = lambda: {"items": [_detail(snapshot, group) for group in groups]}
    view.warnings = snapshot.warnings(PODGROUP, POD, EVENT)
    return view


def _events(snapshot: Snapshot, group: PodGroup) -> list[Event]:
    return [
        event
        for event in snapshot.all(EVENT)
        if (subject := event.involved_object).kind == PODGROUP.name
        and (event.namespace, subject.name) == group.key
        and subject.uid in ("", group.uid)
    ]


def _detail(snapshot: Snapshot, group: PodGroup) -> dict[str, object]:
    members = [pods.item(snapshot, pod) for pod in ownership.members(snapshot, group)]
    return item(group) | {
        "conditions": [
            {"type": c.type, "status": c.status, "reason": c.reason, "message": c.message}
            for c in group.status.conditions
        ],
        "pods": members if POD in snapshot.objects else None,
        "events": events.items(_events(snapshot, group)) if EVENT in snapshot.objects else None,
    }


def _describe(snapshot: Snapshot, group: PodGroup, screen: Screen) -> Iterator[Line]:
    spec, status, members = group.spec, group.status, ownership.members(snapshot, group)
    roles = ", ".join(f"{count} {role}" for role, count in spec.min_task_member.items())
    holding = quantity.total(pod.requests for pod in members if pod.holds_room)
    fields: list[tuple[str, object]] = [
        ("Name", group.name),
        ("Namespace", group.namespace),
        ("Owner", owner(group)),
        ("Queue", census.queue_of(group)),
        ("Phase", status.phase + " (being deleted)" * group.is_terminating),
        ("Priority class", spec.priority_class_name),
        ("Age", cells.age(group.created, snapshot.now)),
        ("Min members", f"{spec.min_member} ({roles})" if roles else spec.min_member),
        ("Min resources", cells.amounts(group.min_resources)),
        ("Holds", cells.amounts(holding) if POD in snapshot.objects else cells.UNKNOWN),
        ("Members", f"{status.running} running, {status.succeeded} succeeded, {status.failed} failed"),
    ]
    if topology := spec.network_topology:
        tier = topology.highest_tier_name or topology.highest_tier_allowed
        fields.append(("Topology", topology.mode + (f", up to tier {tier}" if tier is not None else "")))
    yield from text.fields(fields)
    yield text.line()
    yield from section("Conditions", conditions(group), known=True)
    yield text.line()
    table = pods.table(snapshot, members, wide=screen.wide) if members else []
    yield from section("Pods", table, known=POD in snapshot.objects)
    yield text.line()
    yield from section("Events", events.lines(_events(snapshot, group), snapshot.now), known=EVENT in snapshot.objects)
    if status.phase not in ("Running", "Completed"):
        target = ownership.label_of(snapshot, group)
        yield text.line()
        yield text.line("Why it waits: ", sentences.vcctl("diagnose", "pending", target, "-n", group.namespace))


def conditions(group: PodGroup) -> list[Line]:
    return [
        text.prose(f"{c.type}={c.status}  ", ": ".join(filter(None, (c.reason, c.message))), indent=2, hang=2)
        for c in group.status.conditions
    ]


def section(title: str, lines: Sequence[Line], *, known: bool) -> list[Line]:
    """Lines under a title. With none, it says whether there are none or they could not be read."""
    return [text.line((f"{title}:", "bold"), "" if lines else f" {text.NONE if known else cells.UNKNOWN}"), *lines]


def statistics(snapshot: Snapshot, groups: Sequence[PodGroup], by: Literal["queue", "namespace"]) -> View[Stats]:
    is_partial = by == "queue" and not snapshot.sees(PODGROUP)

    def shown(number: float) -> object:
        return cells.UNKNOWN if is_partial and not number else f"{number}+" if is_partial else number

    def count(phase: str) -> Callable[[Stats], object]:
        return lambda row: shown(row.phases[phase])

    def data(row: Stats) -> dict[str, object]:
        return {
            "name": row.name,
            "podGroups": row.data(),
            "otherPodGroups": row.other,
            "runningGpus": quantity.number(row.running_gpus),
            "waitingGpus": quantity.number(row.waiting_gpus),
            "oldestWaitingSeconds": cells.seconds(row.waiting_since, snapshot.now),
        }

    rows = census.stats(groups, by)
    return View(
        rows=rows,
        columns=[
            Column(by.title(), lambda row: row.name),
            *(Column(phase, count(phase)) for phase in PHASES),
            Column("Total", lambda row: shown(row.phases.total())),
            Column("WaitingGPUs", lambda row: shown(quantity.number(row.waiting_gpus))),
            Column("RunningGPUs", lambda row: shown(quantity.number(row.running_gpus)), wide=True),
            Column("OldestWaiting", lambda row: row.waiting_since and cells.age(row.waiting_since, snapshot.now), True),
            Column("Other", lambda row: shown(row.other), wide=True),
        ],
        name=lambda row: f"{by}/{row.name}",
        data=lambda: {"by": by, **({"partial": True} if is_partial else {}), "items": [data(row) for row in rows]},
        warnings=snapshot.warnings(PODGROUP),
    )
