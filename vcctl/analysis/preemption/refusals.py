"""Why no plan exists, and how much is missing."""

from collections import Counter
from collections.abc import Iterator, Sequence

from vcctl.analysis import words
from vcctl.analysis.eviction.plans import Spared
from vcctl.analysis.preemption.choices import Choice
from vcctl.analysis.preemption.room import Room
from vcctl.objects import ownership, resources
from vcctl.scheduler.gangs import ALLOCATED, Gang
from vcctl.scheduler.queues import Shortage


def is_hopeless(room: Room) -> bool:
    """Whether the gang would not start even with all other work gone."""
    stage, gang = room.stage, room.gang
    with stage.supposing():
        others = [each for each in room.session.gangs.values() if each is not gang]
        stage.remove([*room.session.loose, *(task for each in others for task in each.having(*ALLOCATED))])
        for each in others:
            stage.hide(each)
        stage.settle(until=gang)
        return not gang.has_started


def missing(room: Room, choices: Sequence[Choice]) -> list[str]:
    """What is still missing with everything gone that may be evicted."""
    with room.stage.supposing():
        room.vacate(choices)
        found = [*_on_nodes(room), *(f"{limit(each)}." for each in worst(room))]
    if found:
        return ["Even with that work gone:", *(f"  {sentence}" for sentence in found)]
    need = resources.phrase(room.resource, room.need.get(room.resource, 0))
    if over := room.rights.excess:
        over_by = resources.phrase(room.resource, over)
        return [f"It needs {need}, which would take queue {room.gang.queue} {over_by} above its share."]
    return [f"It needs {need}. Queue shares, guarantees or disruption budgets let too little be evicted together."]


def worst(room: Room) -> list[Shortage]:
    """The largest shortage of each limit."""
    by_gap = sorted(room.shortages(), key=lambda each: (each.gap, each.gate != "share"))
    return list(
        {(each.account, each.quota, each.resource): each for each in by_gap if each.account or each.quota}.values()
    )


def limit(shortage: Shortage) -> str:
    """`The share of queue a is 8 GPUs short`."""
    gap = resources.phrase(shortage.resource.removeprefix("requests."), shortage.gap)
    if not shortage.account:
        return f"ResourceQuota {shortage.quota} is {gap} short"
    return (
        f"The {'share' if shortage.gate == 'share' else 'capability'} of queue {shortage.account.name} is {gap} short"
    )


def flags(spared: Sequence[Spared]) -> list[str]:
    counts = Counter(each.flag for each in spared if each.flag)
    return [f"These flags would let more go: {', '.join(flag for flag, _ in counts.most_common())}."] if counts else []


def named(room: Room, gangs: Sequence[Gang]) -> str:
    snapshot = room.session.snapshot
    return words.few(f"{ownership.label_of(snapshot, each.group)} ({each.group.namespace})" for each in gangs)


def _on_nodes(room: Room) -> Iterator[str]:
    """For pods of 8 GPUs, a node with 6 free lacks 2, and one with 8 free lacks nothing."""
    fleet = room.session.fleet
    for shape, count in room.counts.items():
        nodes = fleet.fitting(shape.request, fleet.allocatable, room.open[shape])
        for resource in sorted(shape.request.keys() & fleet.row.keys(), key=resources.importance):
            want, row = shape.request[resource], fleet.row[resource]
            places = (
                min(max(want * nth - free, 0), want)
                for free, whole in zip(
                    fleet.idle[row][nodes].tolist(), fleet.allocatable[row][nodes].tolist(), strict=True
                )
                for nth in range(1, min(whole // want, count) + 1)
            )
            if lacking := [gap for gap in sorted(places)[:count] if gap]:
                short = resources.phrase(resource, sum(lacking))
                yield f"The nodes are {short} short, for {words.count(len(lacking), 'pod')} of {count}."
                break
