"""What a change to a queue would do to the gangs: the scheduler model is run with it and without it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from vcctl import sentences
from vcctl.analysis.diagnosis import pending
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.diagnosis.scope import EVERYTHING, Key
from vcctl.analysis.fixes import changes, whatif
from vcctl.objects import ownership
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import QUEUE
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.gangs import RUNNING, Gang
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text

Kind = Literal["starts", "stalls", "reclaimable", "unknown"]
_PROSPECTS = {"stuck": 0, "waiting": 1, "starting": 2}


class Effect(Struct):
    target: str
    namespace: str
    queue: str | None
    effect: Kind
    reason: Text


class Effects(Struct):
    items: list[Effect] | None
    """None if too little could be read to tell."""
    warnings: Sequence[Text]


def with_spec(snapshot: Snapshot, name: str, patch: Mapping[str, Any]) -> Snapshot:
    """With a merge patch applied to the queue's spec. A queue that is not there is created, and opened."""
    queue = snapshot.get(QUEUE, name)
    change = changes.patch(QUEUE, queue, {"spec": patch}) if queue else changes.create(QUEUE, name, spec=patch)
    return whatif.applied(snapshot, [change])


def with_state(snapshot: Snapshot, name: str, state: Literal["Open", "Closed"]) -> Snapshot:
    action = "OpenQueue" if state == "Open" else "CloseQueue"
    return whatif.applied(snapshot, [changes.order(action, QUEUE, snapshot.require(QUEUE, name))])


def without(snapshot: Snapshot, name: str) -> Snapshot:
    return whatif.applied(snapshot, [changes.delete(QUEUE, snapshot.require(QUEUE, name))])


def effects(before: Snapshot, after: Snapshot, *, version: str = "") -> Effects:
    old, new = (pending.Examination(each, EVERYTHING, version=version) for each in (before, after))
    if old.is_blind:
        return Effects(None, old.warnings)
    exposed_before, exposed = _exposed(old), _exposed(new)
    was = {_identity(finding): finding for finding in old.looking_ahead().items}
    now = new.looking_ahead()
    found = [effect for finding in now.items if (effect := _compared(was.get(_identity(finding)), finding))]
    for key, (gang, is_taken) in sorted(exposed.items()):
        if key not in exposed_before or is_taken > exposed_before[key][1]:
            fate = "It may be evicted at once" if is_taken else "It could be evicted"
            label = ownership.label_of(after, gang.group)
            found.append(Effect(label, key[0], gang.queue, "reclaimable", f"{fate} for another queue's jobs."))
    return Effects(found, now.warnings)


def _identity(finding: Finding) -> tuple[str, str, str]:
    return finding.namespace, finding.target, finding.group.name if finding.group else ""


def _compared(old: Finding | None, new: Finding) -> Effect | None:
    def effect(kind: Kind, reason: Text) -> Effect:
        return Effect(new.target, new.namespace, new.queue, kind, reason)

    if old is None or old.verdict == new.verdict:
        return None
    if "unknown" in (old.verdict, new.verdict):
        return effect("unknown", sentences.join(" ", [f"From {old.verdict} to {new.verdict}.", *new.notes, *old.notes]))
    if _PROSPECTS[new.verdict] > _PROSPECTS[old.verdict]:
        return effect("starts", "In the next cycles." if new.verdict == "starting" else "When other jobs end.")
    until = "until other jobs end" if new.verdict == "waiting" else "permanently"
    return effect(
        "stalls", sentences.join(" ", [f"It would wait {until}.", new.main_cause.message if new.main_cause else ""])
    )


def _exposed(examination: pending.Examination) -> dict[Key, tuple[Gang, bool]]:
    """The running gangs that reclaim may take pods from, and whether the model's scheduler does."""
    found: dict[Key, tuple[Gang, bool]] = {}
    for simulation in examination.simulations:
        found |= {gang.key: (gang, False) for gang in _at_risk(simulation)}
        taken = (task.gang for task, _, action in simulation.evicted if task.gang and action.endswith("reclaim"))
        found |= {gang.key: (gang, True) for gang in taken}
    return found


def _at_risk(simulation: Simulation) -> Iterator[Gang]:
    """The claimant is taken to want what the victim holds."""
    for action in {"reclaim", "gangreclaim"}.intersection(simulation.config.actions):
        for gang in simulation.gangs.values():
            running = [task for task in gang.having(RUNNING) if task.pod.node and gangs.is_preemptable(task.pod)]
            may_give = running and gang.queue_state and gang.queue_state.queue.spec.reclaimable
            if may_give and simulation.victims(running[0], running, action):
                yield gang
