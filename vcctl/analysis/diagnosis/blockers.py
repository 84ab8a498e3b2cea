"""Everything that blocks a gang in one state of the model, in the order that the scheduler meets it."""

from collections.abc import Iterator, Sequence

from vcctl.analysis.diagnosis import membership, partial_view, roots
from vcctl.analysis.diagnosis.catalogue import RANK
from vcctl.analysis.diagnosis.findings import IGNORED, Cause
from vcctl.analysis.diagnosis.fit import Fit
from vcctl.analysis.diagnosis.holders import Holders
from vcctl.analysis.diagnosis.limits import Limits
from vcctl.errors import nearest
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE
from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.config import Config
from vcctl.scheduler.simulation import Simulation

WHOLE = (NODE, POD, PODGROUP, QUEUE)
"""The kinds that the model must see all of."""


def is_blind(snapshot: Snapshot) -> bool:
    return not all(map(snapshot.sees, WHOLE))


def missing_queue(snapshot: Snapshot, name: str) -> Cause:
    near = nearest(name, (queue.name for queue in snapshot.all(QUEUE)))
    return Cause(
        "queue-missing",
        f"Queue {name} does not exist." + (f" There is one named {near}." if near else ""),
        subject=name,
    )


def without_allocate(config: Config) -> str:
    placed = (
        "only pods without requests are placed, by backfill" if "backfill" in config.actions else "it places nothing"
    )
    return f"The scheduler's actions lack allocate, so {placed}."


class Blockers:
    """Valid while nothing in the session moves."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation, self.holders = simulation, Holders(simulation)
        self.limits = Limits(simulation, self.holders, blind=is_blind(simulation.snapshot))
        self._on_nodes: dict[object, list[Cause]] = {}

    def of(self, gang: Gang) -> list[Cause]:
        simulation, needed = self.simulation, self.simulation.needed(gang)
        early = [*self._scheduler(gang), *self.limits.causes(gang, needed)]
        if simulation.snapshot.sees(POD, gang.group.namespace):
            early += membership.causes(simulation, gang, needed)
        early.sort(key=lambda cause: RANK[cause.code])
        late = [cause for cause in early if cause.code == "backfill-disabled"]
        first = [*self._state(gang), *(cause for cause in early if cause not in late)]
        causes = merged(first, [*self.on_nodes(gang, needed), *late]) or list(membership.being_replaced(gang))
        return roots.traced(simulation, self.holders, gang, needed, causes)

    def on_nodes(self, gang: Gang, needed: Sequence[Task]) -> list[Cause]:
        """None after a search that gave up, as that makes any gang seem too large."""
        if not needed or not self.simulation.snapshot.sees(NODE) or self.simulation.timed_out:
            return []
        if self.limits.blind and not partial_view.can_judge_nodes(self.simulation, gang):
            return []
        fit = Fit(self.simulation, self.holders, gang, needed, is_partial=self.limits.blind)
        likeness = fit.likeness
        if likeness is None or likeness not in self._on_nodes:
            undecided, causes = self.simulation.undecided, list(fit.causes())
            self._on_nodes[likeness] = causes if self.simulation.undecided == undecided else []
        return [] if self.simulation.timed_out else self._on_nodes[likeness]

    def _scheduler(self, gang: Gang) -> Iterator[Cause]:
        scheduler, snapshot = self.simulation.scheduler, self.simulation.snapshot
        if not gang.queue_state and snapshot.sees(QUEUE):
            yield missing_queue(snapshot, gang.queue)
        if scheduler.is_down:
            yield Cause("scheduler-down", "Volcano's scheduler has no ready replica.")
        if scheduler.invalid:
            message = f"Volcano ignores its configuration, because {scheduler.invalid}."
            yield Cause("scheduler-config-invalid", message, subject=IGNORED)
        elif "allocate" not in scheduler.config.actions:
            yield Cause("scheduler-config-invalid", without_allocate(scheduler.config))

    def _state(self, gang: Gang) -> Iterator[Cause]:
        if gang.has_started:
            yield membership.above_minimum(self.simulation, gang)
        elif gang.allocated.get("pods") and self.simulation.all_or_nothing:
            yield Cause(
                "gang-broken",
                f"It has nodes for only {gang.bound} of the {gang.minimum} pods that it needs.",
            )


def merged(first: list[Cause], more: list[Cause]) -> list[Cause]:
    """Without repeats of one cause."""
    causes: dict[tuple[str, str], Cause] = {}
    for cause in first + more:
        code = "namespace-quota" if cause.code == "pod-creation-refused" and cause.subject else cause.code
        causes.setdefault((code, "" if code == "cluster-too-small" else cause.subject), cause)
    return list(causes.values())
