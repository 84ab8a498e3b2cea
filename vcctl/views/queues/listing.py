"""Queues with their podgroups counted."""

from collections.abc import Callable, Mapping

from vcctl.analysis.queues import census
from vcctl.analysis.queues.census import Census, QueueCount
from vcctl.objects import quantity, resources
from vcctl.objects.quantity import CPU, MEMORY
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE, Queue
from vcctl.views.render import cells
from vcctl.views.render.view import Column, View

PHASE_COLUMNS = ("Inqueue", "Pending", "Running", "Unknown", "Completed")
"""In upstream's order."""


def listing(
    snapshot: Snapshot, tally: Mapping[tuple[str, str], int] | None = None, *, every_queue: bool = True
) -> View[QueueCount]:
    """The snapshot's queues. Unless it holds `every_queue`, podgroups of other queues are not orphans."""
    taken = census.take(snapshot, tally)
    if not every_queue:
        taken.orphans = {}
    orphans = [{"queue": name, "podGroups": c.data(), "otherPodGroups": c.other} for name, c in taken.orphans.items()]
    return View(
        rows=taken.queues,
        columns=columns(snapshot.now),
        name=lambda row: f"queue/{row.queue.name}",
        data=lambda: {"items": [item(row) for row in taken.queues], "orphans": orphans},
        warnings=[*snapshot.warnings(QUEUE, PODGROUP), *_remarks(taken)],
    )


def columns(now: float) -> list[Column[QueueCount]]:
    def count(phase: str) -> Callable[[QueueCount], object]:
        def cell(row: QueueCount) -> object:
            if row.counts is None or not (row.whole or row.counts.phases[phase]):
                return cells.UNKNOWN
            return row.counts.phases[phase] if row.whole else f"{row.counts.phases[phase]}+"

        return cell

    return [
        Column("Name", lambda row: row.queue.name),
        Column("Weight", lambda row: row.queue.spec.weight),
        Column("State", lambda row: row.queue.status.state, style=lambda row: cells.style(row.queue.status.state)),
        Column("Parent", lambda row: row.queue.spec.parent),
        *(Column(phase, count(phase)) for phase in PHASE_COLUMNS),
        Column("GPUs", lambda row: _of(cells.gpus(row.queue.allocated), _gpu_limit(row.queue))),
        Column("AllocatedGPUs", lambda row: cells.gpus(row.queue.allocated), wide=True),
        Column("GuaranteedGPUs", lambda row: cells.gpus(row.queue.guarantee), wide=True),
        Column("MaxGPUs", lambda row: _gpu_limit(row.queue), wide=True),
        Column("CPU", lambda row: _use(row.queue, CPU), wide=True),
        Column("Memory", lambda row: _use(row.queue, MEMORY), wide=True),
        Column("Priority", lambda row: row.queue.spec.priority, wide=True),
        Column("Reclaimable", lambda row: str(row.queue.spec.reclaimable).lower(), wide=True),
        Column("Age", lambda row: cells.age(row.queue.created, now), wide=True),
    ]


def item(row: QueueCount) -> dict[str, object]:
    """A queue in JSON."""
    queue, counts = row.queue, row.counts
    return {
        "name": queue.name,
        "state": queue.status.state or None,
        "weight": queue.spec.weight,
        "parent": queue.spec.parent or None,
        "priority": queue.spec.priority,
        "reclaimable": queue.spec.reclaimable,
        "podGroups": counts.data() if counts and row.whole else None,
        "otherPodGroups": counts.other if counts and row.whole else None,
        **({"readablePodGroups": counts.data()} if counts and not row.whole else {}),
        "allocated": quantity.numbers(queue.allocated),
        "guarantee": quantity.numbers(queue.guarantee),
        "capability": quantity.numbers(queue.capability),
    }


def _gpu_limit(queue: Queue) -> int | float | None:
    """None unless every kind of GPU that it holds is capped."""
    capped = {name for name in queue.capability if resources.is_gpu(name)}
    held = {name for name, amount in queue.allocated.items() if amount and resources.is_gpu(name)}
    return cells.gpus(queue.capability) if capped and held <= capped else None


def _use(queue: Queue, name: str) -> object:
    limit = resources.figure(name, queue.capability[name]) if name in queue.capability else None
    return _of(resources.figure(name, queue.allocated.get(name, 0)), limit)


def _of(held: object, limit: object) -> object:
    return held if limit is None else f"{held}/{limit}"


def _remarks(taken: Census) -> list[str]:
    def some(count: int, singular: str, plural: str) -> str:
        return f"1 podgroup {singular}" if count == 1 else f"{count} podgroups {plural}"

    remarks = [
        f"{some(counts.phases.total(), 'names', 'name')} queue {name!r}, which does not exist."
        for name, counts in taken.orphans.items()
    ]
    if other := sum(row.counts.other for row in taken.queues if row.counts):
        remarks.append(f"{some(other, 'is', 'are')} in no column, having no phase yet or one that is not Volcano's.")
    if taken.unqueued and any(row.queue.name == census.DEFAULT_QUEUE for row in taken.queues):
        remarks.append(
            f"{some(taken.unqueued, 'names no queue and is', 'name no queue and are')} counted in 'default'."
        )
    return remarks
