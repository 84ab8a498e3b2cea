"""Counting podgroups. Since Volcano 1.11 nobody updates the counters in a Queue's status, so they are never read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct, field

from vcctl.objects import resources
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PHASES, PODGROUP, QUEUE, PodGroup, Queue

DEFAULT_QUEUE = "default"
"""Where the scheduler puts a podgroup that names no queue."""
WAITING = ("", "Pending", "Inqueue")


class Counts(Struct):
    phases: Counter[str] = field(default_factory=Counter)

    @property
    def other(self) -> int:
        """Podgroups with no phase yet, or one that Volcano does not define. `Unknown` is a real phase."""
        return sum(count for phase, count in self.phases.items() if phase not in PHASES)

    def data(self) -> dict[str, int]:
        return {phase.lower(): self.phases[phase] for phase in PHASES}


class QueueCount(Struct):
    queue: Queue
    counts: Counts | None
    """Its own podgroups, not its children's. None if no podgroups could be read."""
    whole: bool
    """False if only some namespaces could be read, so that the counts are lower bounds."""


class Census(Struct):
    queues: list[QueueCount]
    orphans: dict[str, Counts]
    """By the name of a queue that does not exist."""
    unqueued: int
    """How many name no queue, and are counted under the default one."""


class Stats(Counts):
    name: str = ""
    running_gpus: int = 0
    waiting_gpus: int = 0
    waiting_since: float | None = None


def queue_of(group: PodGroup) -> str:
    return group.spec.queue or DEFAULT_QUEUE


def take(snapshot: Snapshot, tally: Mapping[tuple[str, str], int] | None = None) -> Census:
    """`tally` counts podgroups by `spec.queue` and phase, in place of the snapshot's own."""
    if tally is None:
        tally = Counter((group.spec.queue, group.status.phase) for group in snapshot.all(PODGROUP))
    by_queue: dict[str, Counts] = defaultdict(Counts)
    for (queue, phase), count in sorted(tally.items()):
        by_queue[queue or DEFAULT_QUEUE].phases[phase] += count
    readable, whole = PODGROUP in snapshot.objects, snapshot.sees(PODGROUP)
    queues = [QueueCount(q, by_queue.pop(q.name, Counts()) if readable else None, whole) for q in snapshot.all(QUEUE)]
    unqueued = sum(count for (queue, _), count in tally.items() if not queue)
    return Census(queues, dict(by_queue) if snapshot.sees(QUEUE) else {}, unqueued)


def stats(groups: Iterable[PodGroup], by: Literal["queue", "namespace"]) -> list[Stats]:
    """GPUs are the gangs' minimums, which is all that a podgroup records."""
    rows: dict[str, Stats] = {}
    for group in groups:
        name, phase = queue_of(group) if by == "queue" else group.namespace, group.status.phase
        row = rows.get(name) or rows.setdefault(name, Stats(name=name))
        row.phases[phase] += 1
        if phase == "Running":
            row.running_gpus += resources.gpus(group.min_resources)
        elif phase in WAITING:
            row.waiting_gpus += resources.gpus(group.min_resources)
            row.waiting_since = min(filter(None, (row.waiting_since, group.created)), default=None)
    return [rows[name] for name in sorted(rows)]
