"""The interface to the model: a cluster as one scheduler sees it, questions about it, and changes that can be undone.

Other layers read what it shows, and change it only through its methods. To ask about other objects, make a snapshot
with `controllers.what_if` and simulate that.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

from vcctl.objects import clock
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import Meta
from vcctl.objects.quantity import Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import HYPERNODE, QUEUE, NodeGroups, PodGroup, PodGroupSpec, Queue
from vcctl.scheduler import cycles, lookahead, timeline, variations
from vcctl.scheduler.actions import allocate, evicting, placement
from vcctl.scheduler.actions.enqueue import Gates
from vcctl.scheduler.actions.placement import Placement
from vcctl.scheduler.api import packing
from vcctl.scheduler.api.filters import Reserved
from vcctl.scheduler.api.gangs import ALLOCATED, BOUND, GONE, LOST, NOWHERE, PENDING, RELEASING, UNBORN, Gang, Task
from vcctl.scheduler.api.node_table import Ints, Mask
from vcctl.scheduler.api.queues import QueueState
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.framework import order, votes
from vcctl.scheduler.framework.session import OWN_GATE, QueueCharge, Session
from vcctl.scheduler.framework.session import STEPS as STEPS
from vcctl.scheduler.hindsight import Hindsight
from vcctl.scheduler.installation import Scheduler
from vcctl.scheduler.plugins import fairshare, nodegroup, queue_tree
from vcctl.scheduler.plugins.network_topology_aware import Network

_STUCK_SECONDS = 300
"""A pod this far past its grace period is taken not to be leaving."""


class Simulation:
    def __init__(
        self, snapshot: Snapshot, scheduler: Scheduler | None = None, *, steps: float = STEPS, ties: int = 0
    ) -> None:
        """After `steps`, searches give up and set `timed_out`. Each value of `ties` settles ties its own way."""
        self._session = session = Session(snapshot, scheduler, steps=steps, ties=ties)
        self.snapshot, self.scheduler, self.config = snapshot, session.scheduler, session.config
        self.node_table, self.queues, self.devices = session.node_table, session.queues, session.devices
        self.inter_pod, self.admission, self.filters_off = session.inter_pod, session.admission, session.filters_off
        self.controller_is_down, self.all_or_nothing = session.controller_is_down, session.all_or_nothing
        self.shape, self.shapes, self.is_gated = session.shape, session.shapes, session.is_gated
        self.inter_pod_constraints = session.constraints
        self.gangs: Mapping[tuple[str, str], Gang] = session.gangs
        self._first_gangs = list(session.gangs.values())
        self.active_gangs: Collection[Gang] = session.active_gangs
        self.ungrouped_tasks: Sequence[Task] = session.ungrouped_tasks
        self.residents: Sequence[Collection[Task]] = session.residents
        self.charges: Mapping[Gang, QueueCharge] = session.charges
        self.evicted: Sequence[tuple[Task, Gang, str]] = session.evicted
        self.unsure: Mapping[Gang, str] = session.unsure
        self.undecided = 0
        """How often `packs` has said no only because it gave up."""

    @property
    def timed_out(self) -> bool:
        return self._session.timed_out

    @property
    def network(self) -> Network:
        return self._session.network

    # Questions. None of them leaves anything changed.

    def unplaced(self, gang: Gang) -> list[Task]:
        """In the scheduler's order, every pod that the gang has or will have that lacks a node."""
        return placement.unplaced(self._session, gang)

    def needed(self, gang: Gang) -> list[Task]:
        """The first of those pods that make up its minimum; all of them, once it has that."""
        return placement.needed(self._session, gang)

    def fits(self, gang: Gang, lifted: Collection[str] = (), *, queue: bool = False) -> int:
        """NO, SOON or NOW for the gang's minimum, without the filters that are lifted."""
        return placement.fits(self._session, gang, lifted, queue=queue)

    def constraints(self, gang: Gang, tasks: Sequence[Task]) -> set[str]:
        return placement.constraints(self._session, gang, tasks)

    def is_barred(self, gang: Gang) -> bool:
        return allocate.is_barred(self._session, gang)

    def uses_own_gate(self, task: Task) -> bool:
        """Whether the pod asks for Volcano's own gate, and no other gate holds it."""
        return task.pod.annotations.get(OWN_GATE) == "true" and not self.is_gated(task)

    def has_unknown_scores(self, pods: Collection[Pod]) -> bool:
        return variations.has_unknown_scores(self._session, pods)

    def start_times(
        self, wanted: Collection[Gang], time_left: Callable[[Task], float], steps: float
    ) -> dict[Gang, timeline.Start]:
        """When these gangs start as jobs end one after another, as far as `steps` reach."""
        with self.supposing(steps):
            return timeline.run(self._session, wanted, time_left)

    def lowest_priorities(self) -> dict[str, int]:
        """By queue, among the gangs that have nodes in the snapshot."""
        placed = (gang for gang in self._first_gangs if any(task.pod.holds_room for task in gang.tasks))
        return {gang.queue: gang.priority for gang in sorted(placed, key=lambda gang: -gang.priority)}

    def gates(self) -> Gates:
        return Gates(self._session)

    def lines(self, gangs: Iterable[Gang]) -> dict[QueueState, list[Gang]]:
        return order.lines(self._session, gangs)

    def node_groups(self, queue: str) -> tuple[NodeGroups, NodeGroups]:
        return nodegroup.node_groups(self.snapshot, self.config, queue)

    def orders_by_past_use(self, queue: str) -> bool:
        return fairshare.orders(self.scheduler, queue)

    def eviction_obstacle(self, gang: Gang, action: str) -> str:
        return evicting.obstacle(self._session, gang, action)

    def may_reclaim(self, gang: Gang, request: Amounts) -> bool:
        return evicting.is_entitled(self._session, gang, request)

    def candidates(self, gang: Gang, tasks: Iterable[Task], action: str) -> Iterator[Task]:
        """Those that an action offers to the plugins' vote."""
        return (task for task in tasks if evicting.is_candidate(gang, task, action))

    def voters(self, action: str) -> list[list[Plugin]]:
        return votes.voters(self._session, action)

    def victims(self, claimant: Task, offered: Sequence[Task], action: str, plugin: str = "") -> list[Task]:
        """Those that the plugins let go, or that one plugin does."""
        if plugin:
            return votes.allowed_by(self._session, plugin, claimant, offered, action)
        return votes.victims(self._session, claimant, offered, action)

    def network_fault(self) -> str:
        """What is wrong with the HyperNodes, whether or not the scheduler uses them."""
        return Network(self.snapshot.all(HYPERNODE), self.node_table).broken

    def queue_tree_faults(self) -> Iterator[tuple[str, str]]:
        return queue_tree.faults(self.snapshot.all(QUEUE))

    def tasks(self, pods: Iterable[Pod]) -> list[Task]:
        """Of those pods that still hold resources."""
        found = (self._placed_at_first.get(pod.key) for pod in pods)
        return [task for task in found if task and task.state in (*ALLOCATED, LOST)]

    def open_to(self, gang: Gang, task: Task, lifted: Collection[str]) -> Mask:
        """The nodes that pass every filter but free resources, cards and those lifted."""
        return Placement(self._session, gang, lifted=lifted).open_to(task, self.node_table.everywhere)

    def with_cards_for(self, gang: Gang, task: Task, nodes: Mask) -> int:
        return sum(1 for _ in Placement(self._session, gang).best_first(task, nodes.nonzero()[0]))

    def nodes_for(self, gang: Gang) -> Mask:
        """Where the gang's minimum would go now, whatever its queue allows."""
        attempt = Placement(self._session, gang, trial=True, queue=False)
        attempt.place(deque(self.unplaced(gang)))
        nodes = self.node_table.only(task.node for task, _ in attempt.done)
        attempt.undo()
        return nodes

    def packs(self, pod_sets: Sequence[packing.PodSet], room: Ints) -> bool:
        """Whether any assignment of the pods to nodes has the resources."""
        answer = None if self._session.is_late else packing.exists(self.node_table, pod_sets, room)
        self.undecided += answer is None
        return bool(answer)

    # Changes.

    @contextmanager
    def supposing(self, steps: float | None = None) -> Iterator[None]:
        """All that is changed inside is undone at the end. With `steps`, it has a limit of its own on work."""
        session = self._session
        undo = cycles.checkpoint(session)
        if steps is not None:
            session.assign(session, "timed_out", session.timed_out)
            session.assign(session, "steps_left", steps)
        try:
            yield
        finally:
            undo()

    def settle(self, until: Gang | None = None) -> None:
        """Run cycles until nothing moves, or that gang has started."""
        if until:
            self._touch([until])  # its controller tries again for any pods that a quota refused
        cycles.settle(self._session, lambda: until is not None and until.has_started)

    def cycle(self) -> None:
        """Run one cycle."""
        if not self.scheduler.is_down:
            cycles.cycle(self._session)

    def settle_in_doubt(self, watched: Collection[Gang]) -> dict[Gang, str]:
        """As `settle`. Returns the gangs whose start depends on something that is not modelled, and on what."""
        return variations.settle(self._session, watched)

    def rest(self) -> None:
        """Play out all that is under way. Others get their turn while pods still terminate, as in the cluster."""
        self.settle()
        if self.finish_terminating():
            self.settle()

    def look_ahead(
        self, wanted: Collection[Gang], passes_through: Callable[[Gang], bool], hung: Collection[Task] = ()
    ) -> Hindsight:
        """End all work that can run, and note the gangs that got to start."""
        return lookahead.run(self._session, wanted, passes_through, hung)

    def finish_terminating(self) -> bool:
        """Let the pods that are terminating go. Says whether there were any."""
        now, terminating = self.snapshot.now, (t for t in self._first_tasks if t.state == RELEASING)
        leaving = [
            t for t in terminating if now - (clock.moment(t.pod.metadata.deletion_timestamp) or now) < _STUCK_SECONDS
        ]
        self.remove(leaving)
        return bool(leaving)

    def terminate(self, tasks: Sequence[Task], *, replaced: bool) -> None:
        """The pods begin to leave. If `replaced`, their controllers want others."""
        for task in tasks:
            self._session.move(task, RELEASING, task.node)
            if replaced:
                self._session.replace(task)
        self._touch(task.gang for task in tasks)

    def remove(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            self._session.discard(task)
        self._touch(task.gang for task in tasks)

    def put(self, task: Task, node: int | None) -> None:
        """Bind it to a node, whatever the filters say; with None, take it away."""
        self._session.move(task, GONE if node is None else BOUND, NOWHERE if node is None else node)

    def trim(self, gang: Gang) -> None:
        """It is scaled down to the pods that it has on nodes."""
        self.remove(gang.having(PENDING, UNBORN))

    def hide(self, gang: Gang) -> None:
        """It is held, or has lost all its pods: it asks for nothing and reserves nothing."""
        self.terminate(gang.having(*ALLOCATED), replaced=False)
        self.trim(gang)
        self._session.set_phase(gang, "Completed")
        self._session.recharge(gang)
        self._session.assign(gang, "queue_state", None)

    def admit(self, gang: Gang) -> None:
        if gang.phase == "Pending":
            self._session.set_phase(gang, "Inqueue")
        self._touch([gang])
        cycles.create_pods(self._session, gang)
        self.queues.refresh()

    def reserve(self, reserved: Reserved) -> None:
        self._session.assign(self._session, "reserved", reserved)

    def amend(self, queue: Queue) -> None:
        """The queue has another guarantee, deserved share or weight."""
        self._session.amend(queue)

    def gang_of_one(self, pod: Pod) -> Gang:
        """For a pod of another scheduler, which knows no queues or gangs."""
        gang = Gang(PodGroup(Meta(pod.name, pod.namespace), PodGroupSpec(1)), "", 0, job=None, sub_groups=False)
        ignored = self.devices.ignored(pod)
        gang.adopt(task := Task(pod, {r: n for r, n in pod.requests.items() if r not in ignored}, gang))
        self._session.move(task, UNBORN)
        return gang

    def close(self) -> None:
        """Free it now. Its parts point at each other, so otherwise only the garbage collector would."""
        for gang in self._first_gangs:
            gang.tasks.clear()
        vars(self._session).clear()

    @cached_property
    def _first_tasks(self) -> list[Task]:
        return [*self.ungrouped_tasks, *(task for gang in self.gangs.values() for task in gang.tasks)]

    @cached_property
    def _placed_at_first(self) -> dict[tuple[str, str], Task]:
        return {task.pod.key: task for task in self._first_tasks if task.pod.spec.node_name}

    def _touch(self, gangs: Iterable[Gang | None]) -> None:
        for gang in dict.fromkeys(filter(None, gangs)):
            self._session.changed[gang] = None
            self._session.recharge(gang)
