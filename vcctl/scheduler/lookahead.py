"""Looking ahead: which waiting gangs start by themselves as other work ends, and which never do."""

from collections.abc import Callable, Collection

from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.actions import allocate, placement
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.filters import NOW
from vcctl.scheduler.api.gangs import ALLOCATED, FAILED, NOWHERE, PENDING, RELEASING, Gang, Task
from vcctl.scheduler.backlog import Backlog
from vcctl.scheduler.controllers import needs, operators
from vcctl.scheduler.framework.session import Session
from vcctl.scheduler.hindsight import Hindsight

_SOME_DAY = 1e18
"""By then every waiting time of the sla plugin has run out, and every zone of tdm has opened."""


def run(
    session: Session, wanted: Collection[Gang], passes_through: Callable[[Gang], bool], hung: Collection[Task] = ()
) -> Hindsight:
    """End all work that can run, and note the gangs that got to start. The session is left with what never ends.

    `passes_through` picks gangs whose pods the model cannot place, but which are taken to run and end once admitted.
    The work of `hung` tasks ends last, which shows who depends on that.
    """
    hindsight = Hindsight(session, wanted)
    started, awaited = hindsight.started, list(wanted)
    # What the gates end up refusing shows whose admission was luck, however few gangs were asked about.
    plays_on = any(gang.phase == "Pending" for gang in wanted)
    growing = {gang: [(t, t.state, t.node) for t in gang.tasks] for gang in wanted if _is_growing(gang)}
    stalled = {gang for gang in growing if needs.unmet(session.snapshot, gang)}

    def note_ended(tasks: Collection[Task]) -> None:
        hindsight.ran.update((task, task.node) for task in tasks if task.state in ALLOCATED and task.node != NOWHERE)

    def end_loose(tasks: Collection[Task]) -> None:
        for task in tasks:
            if task not in spared and (task.state == RELEASING or not operators.never_ends(session.snapshot, task.pod)):
                note_ended([task])
                session.discard(task)

    spared = {task.gang or task for task in hung}
    end_loose(session.ungrouped_tasks)
    for gang in session.active_gangs:
        for task in gang.having(RELEASING):
            session.discard(task)
            session.changed[gang] = None

    def sweep(candidates: Collection[Gang]) -> bool:
        """Note those that have started, and end them."""
        before = len(session.gangs)
        for gang in candidates:
            if (has_started := gang.has_started) and needs.unmet(session.snapshot, gang):
                continue
            through = gang.phase != "Pending" and not has_started and passes_through(gang)
            if through or (has_started and (gang in stalled or gang not in growing)):
                started.add(gang)
            if through or ((has_started or _has_run(gang)) and gang not in spared and not _never_ends(session, gang)):
                note_ended(gang.tasks)
                session.remove(gang)
        return len(session.gangs) < before

    def is_over() -> bool:
        while awaited and awaited[-1] in started:
            awaited.pop()
        return not (awaited or plays_on) or session.is_late

    def play() -> None:
        backlog = Backlog(session)
        backlog.settle()
        while sweep(list(session.active_gangs)) and not is_over():
            backlog.settle()
        backlog.close()

    def play_out() -> None:
        sweep(list(session.gangs.values()))
        play()
        if any(map(session.config.plugin, ("sla", "tdm"))) and not is_over():
            session.now = _SOME_DAY
            play()
        for gang, tasks in growing.items():
            if gang not in stalled and _would_grow(session, gang, tasks):
                started.add(gang)

    session.assign(session, "is_passing", lambda gang: gang not in spared and not _never_ends(session, gang))
    play_out()
    if spared:
        sure = started.copy()
        spared.clear()
        end_loose([task for task in hung if not task.gang])
        play_out()
        hindsight.after_hung = started - sure
    session.assign(session, "is_passing", None)
    return hindsight


def can_end(snapshot: Snapshot, gang: Gang) -> bool:
    """Whether it has all that it needs to run to its end, if it has one."""
    return _has_run(gang) and not needs.unmet(snapshot, gang)


def _has_run(gang: Gang) -> bool:
    return gang.has_started or (
        gang.bound + gang.states[FAILED] >= gang.minimum
        and not gang.states[PENDING]
        and gang.phase != "Pending"
        and bool(gang.bound + gang.states[FAILED])
    )


def _is_growing(gang: Gang) -> bool:
    """It has its minimum, and further pods wait."""
    return gang.has_started and gang.states[PENDING] > 0


def _never_ends(session: Session, gang: Gang) -> bool:
    return bool(gang.tasks) and operators.never_ends(session.snapshot, gang.tasks[0].pod)


def _would_grow(session: Session, gang: Gang, tasks: list[tuple[Task, int, int]]) -> bool:
    """Whether a running gang's surplus would fit beside its present pods, with all other work gone."""
    ended = gang.key not in session.gangs
    if not ended and not gang.states[PENDING]:
        return True
    mark = session.mark()
    for task, state, node in tasks if ended else ():
        if state != RELEASING:
            session.move(task, state, node)
    waiting = gangs.demand(gang.having(PENDING))
    unbooked = gangs.demand(gang.having(PENDING, *ALLOCATED)) if ended else None
    grows = (
        gang.queue_state is not None
        and not allocate.is_barred(session, gang)
        and not any(map(session.is_gated, gang.having(PENDING)))
        and not next(session.queues.allocation(gang.queue_state, waiting, unbooked), None)
        and placement.fits(session, gang) == NOW
    )
    session.rollback(mark)
    return grows
