"""Playing evictions and holds in the scheduler model, and taking them back."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from vcctl.objects import clock, ownership
from vcctl.objects.pods import Pod, PodStatus
from vcctl.scheduler import cycles
from vcctl.scheduler.gangs import ALLOCATED, GONE, LOST, PENDING, RELEASING, UNBORN, Gang, Task
from vcctl.scheduler.session import Session

_STUCK_SECONDS = 300
"""A pod this far past its grace period is taken not to be leaving."""


class Rehearsal:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._tasks = [*session.loose, *(task for gang in session.gangs.values() for task in gang.tasks)]
        self._by_key = {task.pod.key: task for task in self._tasks if task.pod.spec.node_name}

    @contextmanager
    def supposing(self) -> Iterator[None]:
        """Whatever is played inside is taken back at the end, which is far quicker than a new session."""
        session, evicted, changed = self.session, len(self.session.evicted), dict(self.session.changed)
        gangs = [(gang, gang.phase, gang.account, len(gang.tasks)) for gang in session.gangs.values()]
        tasks = [*session.loose, *(task for gang in session.gangs.values() for task in gang.tasks)]
        states, nodes = [task.state for task in tasks], [task.node for task in tasks]
        try:
            yield
        finally:
            moved = [(t, s, n) for t, s, n in zip(tasks, states, nodes, strict=True) if t.state != s or t.node != n]
            touched = {task.gang for task, _, _ in moved if task.gang}
            for gang, phase, account, count in gangs:
                if gang.phase != phase or gang.account is not account or len(gang.tasks) != count:
                    gang.phase, gang.account = phase, account
                    for task in gang.tasks[count:]:
                        session.discard(task)
                        if task.part:
                            task.part.tasks.remove(task)
                    del gang.tasks[count:]
                    touched.add(gang)
            for task, _, _ in moved:
                session.discard(task)
            for task, state, node in moved:
                session.move(task, state, node)
                if state not in (UNBORN, GONE) and not task.pod.is_finished:
                    session.admission.count(task.pod, 1)
            for gang in touched:
                session.rebook(gang)
            del session.evicted[evicted:]
            session.changed = changed
            session.queues.refresh()

    def tasks(self, pods: Iterable[Pod]) -> list[Task]:
        """Of those pods that still hold room."""
        found = (self._by_key.get(pod.key) for pod in pods)
        return [task for task in found if task and task.state in (*ALLOCATED, LOST)]

    def settle(self, until: Gang | None = None) -> None:
        if until:
            self._touch(until)  # its controller tries again for any pods that a quota refused
        cycles.settle(self.session, lambda: until is not None and until.has_started)

    def rest(self) -> None:
        """Play out all that is under way. Others get their turn while pods still terminate, as in the cluster."""
        self.settle()
        if self.finish_terminating():
            self.settle()

    def finish_terminating(self) -> bool:
        """Let the pods that are terminating go. Says whether there were any."""
        now = self.session.snapshot.now
        leaving = [task for task in self._tasks if task.state == RELEASING]
        leaving = [
            task
            for task in leaving
            if now - (clock.moment(task.pod.metadata.deletion_timestamp) or now) < _STUCK_SECONDS
        ]
        self.remove(leaving)
        return bool(leaving)

    def terminate(self, tasks: Sequence[Task], *, replaced: bool) -> None:
        """The pods begin to leave. If `replaced`, controllers want others; one of the same name has to wait."""
        for task in tasks:
            self.session.move(task, RELEASING, task.node)
            if (gang := task.gang) and replaced and task.pod.controller:
                entry = ownership.workload_of(self.session.snapshot, task.pod)
                name = task.pod.name + ("" if gang.job or (entry and entry.keeps_names) else "x")
                pod = Pod(replace(task.pod.metadata, name=name), replace(task.pod.spec, node_name=""), PodStatus())
                gang.adopt(successor := Task(pod, task.request, gang))
                self.session.move(successor, UNBORN)
        self._touch(*{task.gang: None for task in tasks if task.gang})

    def remove(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            self.session.discard(task)
        self._touch(*{task.gang: None for task in tasks if task.gang})

    def trim(self, gang: Gang) -> None:
        """It is scaled down to the pods that it has on nodes."""
        self.remove(gang.having(PENDING, UNBORN))

    def hide(self, gang: Gang) -> None:
        """It is held, or has lost all its pods: it asks for nothing and reserves nothing."""
        self.terminate(gang.having(*ALLOCATED), replaced=False)
        self.trim(gang)
        gang.phase = "Completed"
        self.session.rebook(gang)
        gang.account = None

    def admit(self, gang: Gang) -> None:
        if gang.phase == "Pending":
            gang.phase = "Inqueue"
        self._touch(gang)
        cycles.create_pods(self.session, gang)
        self.session.queues.refresh()

    def _touch(self, *gangs: Gang) -> None:
        for gang in gangs:
            self.session.changed[gang] = None
            self.session.rebook(gang)
