"""Cycles for a long line of alike gangs, at the cost of a short one.

A thousand jobs that run one at a time take a thousand rounds, and each cycle would look at them all. But once the
scheduler refuses a gang, it refuses the alike ones behind it. So those are set aside, and the outcome is the same.
"""

from collections import deque
from itertools import chain

import msgspec

from vcctl.scheduler import cycles
from vcctl.scheduler.actions import enqueue, placement
from vcctl.scheduler.api.gangs import PENDING, UNBORN, Gang
from vcctl.scheduler.framework import order
from vcctl.scheduler.framework.session import Session
from vcctl.scheduler.plugins import sla

_PLAIN_ROUNDS = 6
"""Most backlogs are gone after so many rounds, and sorting them would not pay."""
_SPARE = 2


class _Line:
    """Alike gangs, in the scheduler's order. Cycles see only those in `front`."""

    def __init__(self, gangs: list[Gang]) -> None:
        self.phase, self.front, self.rest, self.width = gangs[0].phase, list[Gang](), deque(gangs), _SPARE

    def unmoved(self) -> list[Gang]:
        return [gang for gang in self.front if gang.phase == self.phase and not gang.bound]


class Backlog:
    def __init__(self, session: Session) -> None:
        self._session, self._rounds, self._lines = session, 0, list[_Line]()
        self._ignored = [gang for gang in session.active_gangs if _is_ignored(gang) and gang not in session.changed]
        for gang in self._ignored:
            session.deactivate(gang)

    def settle(self) -> None:
        """Run cycles until nothing moves. If a line's whole front moved, more might have: try again with more."""
        self._rounds += 1
        if self._rounds == _PLAIN_ROUNDS + 1:
            self._set_aside()
        while True:
            self._bring_forward()
            undo = cycles.checkpoint(self._session)
            cycles.settle(self._session)
            if not (used_up := [line for line in self._lines if not line.unmoved()]):
                break
            undo()
            for line in used_up:
                line.width *= 2

    def close(self) -> None:
        """Cycles see every gang again."""
        for gang in chain(self._ignored, *(line.rest for line in self._lines)):
            self._session.activate(gang)

    def _bring_forward(self) -> None:
        for line in self._lines:
            line.front = line.unmoved()
            while line.rest and len(line.front) < line.width:
                line.front.append(line.rest.popleft())
                self._session.activate(line.front[-1])
        self._lines = [line for line in self._lines if line.rest]

    def _set_aside(self) -> None:
        session, gates, alike = self._session, enqueue.Gates(self._session), dict[object, list[Gang]]()
        for gang in sorted(session.active_gangs, key=order.gang_key(session)):
            alike.setdefault(_likeness(session, gates, gang), []).append(gang)
        self._lines = [_Line(gangs) for gangs in alike.values() if len(gangs) > _SPARE]
        for line in self._lines:
            for gang in line.rest:
                session.deactivate(gang)


def _is_ignored(gang: Gang) -> bool:
    return not gang.queue_state or (gang.phase != "Pending" and not gang.states[PENDING] + gang.states[UNBORN])


def _likeness(session: Session, gates: enqueue.Gates, gang: Gang) -> object:
    """Equal for gangs that the scheduler cannot tell apart, and whose refusal leaves nothing behind for others."""
    if gang.bound or gang in session.changed or session.reserved or placement.holds_any_part(session, gang):
        return gang
    wait = sla.deadline(session, gang) - (gang.group.created or 0)
    if gang.phase == "Pending":
        asked = gates.asked(gang)
        if "overcommit" in asked[1:] or ("resourcequota" in asked and gang.key[0] in session.admission.quotas):
            return gang  # an earlier gate would keep a reservation for it to the end of the pass
        return gang.queue, wait, msgspec.msgpack.encode((gang.needs, gates.devices(gang)))
    tasks = placement.unplaced(session, gang)
    if not 0 < len(tasks) == len(gang.tasks) == gang.states[PENDING] or gang.policies:
        return gang
    if any(session.constraints(t) or session.is_gated(t) or t.pod.status.nominated_node_name for t in tasks):
        return gang
    pods = tuple((session.shape(t), t.role, t.priority, t.pod.spec.preemption_policy) for t in tasks)
    terms = msgspec.msgpack.encode((gang.needs, gang.role_minimums, gang.group.spec.network_topology))
    return gang.queue, wait, gang.phase, gang.priority, gang.minimum, terms, pods
