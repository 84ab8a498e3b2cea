"""A reservation in the scheduler model: nodes that only one gang may use, its queue's share, and the evictions."""

from collections import deque
from collections.abc import Mapping, Sequence

from msgspec import Struct

from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.eviction.rehearsal import Rehearsal
from vcctl.analysis.preemption import shares
from vcctl.objects.holds import Hold
from vcctl.objects.nodes import NODE
from vcctl.objects.volcano import Queue
from vcctl.scheduler import placement
from vcctl.scheduler.filters import Reserved
from vcctl.scheduler.fleet import Mask
from vcctl.scheduler.gangs import ALLOCATED, Gang, Task
from vcctl.scheduler.placement import Placement
from vcctl.scheduler.session import Session

_RAISES = 8
"""How often the share is secured again after work of the same queue has used it."""


class Outcome(Struct):
    starts: bool
    queues: Sequence[Hold]
    """What secures the share, parents first."""
    winners: Sequence[Gang]
    """The other gangs that were given nodes, or else admitted."""
    doubt: str
    """Why the share may not be secure."""


def nodes_for(session: Session, gang: Gang) -> Mask:
    """Where the gang's minimum goes, in a session from which the victims are gone."""
    attempt = Placement(session, gang, trial=True, queue=False)
    attempt.place(deque(placement.unplaced(session, gang)))
    nodes = session.fleet.only(task.node for task, _ in attempt.done)
    attempt.undo()
    return nodes


def taints(session: Session, nodes: Mask) -> list[Hold]:
    return [Hold(NODE, node, "reserve") for node in session.fleet.named(nodes)]


def can_have_pods(stage: Rehearsal, gang: Gang) -> bool:
    """Whether its pods can exist before anything goes. A Job whose pods are refused again and again is terminated."""
    with stage.supposing():
        stage.admit(gang)
        return gang.is_valid


def play(stage: Rehearsal, reserved: Reserved, victims: Sequence[Victim]) -> Outcome:
    """The victims begin to leave, and then are gone. The scheduler runs after each step."""
    session, gang, has_pods = stage.session, reserved.gang, can_have_pods(stage, reserved.gang)
    stored = {name: account.queue for name, account in session.queues.accounts.items()}
    raised, doubts = dict[str, Hold](), list[str]()

    def settle() -> None:
        for turn in range(_RAISES):
            secured = shares.secured(session, gang)
            doubts.append(secured.doubt)
            if turn and not secured.queues:
                return
            for queue in secured.queues:
                session.queues.amend(queue)
                raised[queue.name] = shares.hold(stored[queue.name], queue)
            stage.settle(until=gang)

    with stage.supposing():
        session.filters.reserved = reserved
        try:
            leaving = [task for victim in victims for task in _terminate(stage, victim)]
            before, evicted = {g: (g.bound, g.phase) for g in session.gangs.values()}, len(session.evicted)
            if has_pods:
                stage.admit(gang)
            settle()
            stage.remove(leaving)
            stage.finish_terminating()
            stage.admit(gang)
            settle()
        finally:
            session.filters.reserved = None
            for name in raised:
                session.queues.amend(stored[name])
        # A start that takes further evictions by the scheduler itself is not the plan that was shown.
        starts = gang.has_started and not any(each is gang for _, each, _ in session.evicted[evicted:])
        placed = [each for each, (bound, _) in before.items() if each.bound > bound]
        admitted = [each for each, (_, phase) in before.items() if (phase, each.phase) == ("Pending", "Inqueue")]
        winners = [each for each in placed or admitted if each is not gang]
    return Outcome(
        starts, sorted(raised.values(), key=lambda hold: _depth(stored, hold.subject.name)), winners, max(doubts)
    )


def _depth(queues: Mapping[str, Queue], name: str) -> int:
    line = set[str]()
    while name in queues and name not in line:
        line.add(name)
        name = queues[name].spec.parent
    return len(line)


def _terminate(stage: Rehearsal, victim: Victim) -> list[Task]:
    going = {pod.uid for pod in victim.going}
    tasks = [task for task in stage.tasks(victim.going) if task.pod.uid in going]
    stage.terminate(tasks, replaced=not (victim.hold or victim.consequence.ends))
    if victim.hold:
        own = (stage.session.gangs.get(group.key) for group in victim.work.groups.values())
        for gang in filter(None, own):
            (stage.trim if gang.having(*ALLOCATED) else stage.hide)(gang)
    return tasks
