"""Why no plan exists, and how much is missing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import ceil

from vcctl.analysis import words
from vcctl.analysis.eviction.plans import Spared
from vcctl.analysis.preemption.candidates import Choice
from vcctl.analysis.preemption.search import VictimSearch
from vcctl.objects import ownership, resources
from vcctl.scheduler.api.gangs import ALLOCATED, Gang
from vcctl.scheduler.api.queues import Shortage
from vcctl.scheduler.simulation import Simulation


def is_hopeless(search: VictimSearch) -> bool:
    """Whether the gang would not start even if all other jobs ended."""
    simulation, gang = search.simulation, search.gang
    with simulation.supposing():
        others = [each for each in search.simulation.gangs.values() if each is not gang]
        simulation.remove(
            [*search.simulation.ungrouped_tasks, *(task for each in others for task in each.having(*ALLOCATED))]
        )
        for each in others:
            simulation.hide(each)
        simulation.settle(until=gang)
        return not gang.has_started


def missing(search: VictimSearch, choices: Sequence[Choice]) -> list[str]:
    """What is still missing with everything gone that may be evicted."""
    with search.simulation.supposing():
        search.vacate(choices)
        found = [*on_nodes(search), *(f"It needs {limit(each)}." for each in worst(search))]
    if found:
        return ["Even with all allowed victims evicted:", *(f"  {sentence}" for sentence in found)]
    need = resources.phrase(search.resource, search.need.get(search.resource, 0))
    if over := search.rights.excess:
        over_by = resources.phrase(search.resource, over, ceil)
        return [f"It needs {need}, which would take queue {search.gang.queue} {over_by} above its share."]
    return [f"It needs {need}. Queue shares, guarantees or disruption budgets let too little be evicted together."]


def worst(search: VictimSearch) -> list[Shortage]:
    """The largest shortage of each limit."""
    by_gap = sorted(search.shortages(), key=lambda each: (each.gap, each.gate != "share"))
    return list(
        {
            (each.queue_state, each.quota, each.resource): each for each in by_gap if each.queue_state or each.quota
        }.values()
    )


def limit(shortage: Shortage) -> str:
    """`8 GPUs more than the share of queue a allows`."""
    gap = resources.phrase(shortage.resource.removeprefix("requests."), shortage.gap, ceil)
    if not shortage.queue_state:
        return f"{gap} more than ResourceQuota {shortage.quota} allows"
    which = "share" if shortage.gate == "share" else "capability"
    return f"{gap} more than the {which} of queue {shortage.queue_state.name} allows"


def flags(spared: Sequence[Spared]) -> list[str]:
    counts = Counter(each.flag for each in spared if each.flag)
    return [f"These flags allow more victims: {', '.join(flag for flag, _ in counts.most_common())}."] if counts else []


def named(simulation: Simulation, gangs: Sequence[Gang]) -> str:
    snapshot = simulation.snapshot
    return words.few(f"{ownership.label_of(snapshot, each.group)} ({each.group.namespace})" for each in gangs)


def on_nodes(search: VictimSearch) -> Iterator[str]:
    """For pods of 8 GPUs, a node with 6 free lacks 2, and one with 8 free lacks nothing."""
    node_table = search.simulation.node_table
    for shape, count in search.counts.items():
        nodes = node_table.fitting(shape.request, node_table.allocatable, search.open[shape])
        for resource in sorted(shape.request.keys() & node_table.row.keys(), key=resources.importance):
            want, row = shape.request[resource], node_table.row[resource]
            places = (
                min(max(want * nth - free, 0), want)
                for free, whole in zip(
                    node_table.idle[row][nodes].tolist(), node_table.allocatable[row][nodes].tolist(), strict=True
                )
                for nth in range(1, min(whole // want, count) + 1)
            )
            if lacking := [gap for gap in sorted(places)[:count] if gap]:
                short = resources.phrase(resource, sum(lacking), ceil)
                yield f"The nodes lack {short}, for {len(lacking)} of its {words.count(count, 'pod')}."
                break
