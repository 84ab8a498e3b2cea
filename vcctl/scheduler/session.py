"""One scheduler's view of the cluster, which the actions then change. The snapshot itself is left alone."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from vcctl.objects import ownership, pods, quantity
from vcctl.objects.core import PRIORITY_CLASS
from vcctl.objects.jobs import JOB, Job
from vcctl.objects.nodes import NODE
from vcctl.objects.pods import POD, Pod
from vcctl.objects.quantity import CPU, MEMORY, PODS, UNIT, Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano import HYPERNODE, PODGROUP, QUEUE, PodGroup
from vcctl.scheduler import controllers, gangs, installation, volumes
from vcctl.scheduler import ties as lots
from vcctl.scheduler.admission import Admission
from vcctl.scheduler.class_quota import ClassQuota
from vcctl.scheduler.devices import Devices
from vcctl.scheduler.filters import Filters, Shape
from vcctl.scheduler.fleet import Fleet, Ints
from vcctl.scheduler.gangs import (
    BOUND,
    GONE,
    LOST,
    NOWHERE,
    PENDING,
    PIPELINED,
    RELEASING,
    RUNNING,
    UNBORN,
    Gang,
    Task,
)
from vcctl.scheduler.hypernodes import Network
from vcctl.scheduler.installation import Scheduler
from vcctl.scheduler.neighbours import Neighbours
from vcctl.scheduler.queues import Account, Queues
from vcctl.scheduler.scoring import Scoring

OWN_GATE = "scheduling.volcano.sh/queue-allocation-gate"
_ROOM = {BOUND: (1, 1), RUNNING: (1, 1), LOST: (1, 1), RELEASING: (1, 0), PIPELINED: (0, 1)}
"""How often a task in each state is taken from its node's idle and future idle room."""
_CHARGED = (BOUND, RUNNING, PIPELINED)


class Booking(Struct):
    """What a gang adds to its queue's account besides its allocation, and to the overcommit plugin's."""

    requested: Amounts = {}
    reserved: Amounts = {}
    elastic: Amounts = {}
    admitted: Amounts = {}


class CrowdedOut(Struct):
    """Gangs for which allocate found too little room. They need no new try until room grows or their own pods move."""

    room: Ints
    now: float
    gangs: set[Gang] = set()


_NOTHING = Booking()


class Session:
    def __init__(
        self, snapshot: Snapshot, scheduler: Scheduler | None = None, *, seconds: float = 60, ties: int = 0
    ) -> None:
        """After `seconds`, searches give up and set `timed_out`. Each value of `ties` settles ties its own way."""
        self.lot = lots.lot(ties)
        self.snapshot = snapshot
        self.scheduler = scheduler = scheduler or installation.schedulers(snapshot)[0]
        self.config = scheduler.config
        self.now = snapshot.now + 1
        """When the next cycle runs, for waiting times that run out."""
        self.deadline, self.timed_out = time.monotonic() + seconds, False
        nodes = (n for n in snapshot.all(NODE) if scheduler.sees(n.labels) and (n.is_ready or scheduler.since(11)))
        self._attach_limits = volumes.attach_limits(snapshot)
        self.class_quota = ClassQuota(snapshot, scheduler)
        self.fleet = Fleet(nodes, self._attach_limits | {r: {} for r in self.class_quota.limited}, self.lot)
        self.queues = Queues(snapshot.all(QUEUE), scheduler, self.fleet.total)
        deviceshare = self.config.plugin("deviceshare")
        self.devices = Devices(snapshot, deviceshare.arguments if deviceshare else None)
        self.filters = Filters(snapshot, scheduler, self.fleet, self.devices)
        self.neighbours = Neighbours(snapshot, self.fleet)
        self.scoring = Scoring(self.config, self.filters, self.neighbours)
        self.admission = Admission(snapshot)
        self.gangs: dict[tuple[str, str], Gang] = {}
        self.astir: dict[Gang, None] = {}
        """The gangs that a cycle has to look at: all but those that simply run and whose pods have never moved."""
        self.crowded_out = CrowdedOut(self.fleet.allocatable, self.now)
        self.exposed: dict[str, dict[Gang, list[Task]]] = {}
        """By eviction action, what it may take of each gang. A gang's entry goes when one of its pods moves."""
        self.loose: list[Task] = []
        """Pods that hold room and belong to no podgroup."""
        self.residents: list[dict[Task, None]] = [{} for _ in self.fleet.nodes]
        self.bookings: dict[Gang, Booking] = {}
        self.admitted: Amounts = {}
        """What the overcommit plugin counts as admitted and not yet running."""
        self.changed: dict[Gang, None] = {}
        """Gangs whose phase and booking the end of the cycle must look at."""
        self.promised: list[Task] = []
        """Tasks that hold room until the end of this cycle without being bound."""
        self.nominated: dict[Task, int] = {}
        """While cycles run, the node that was cleared for a task."""
        self.unsure: dict[Gang, str] = {}
        """Gangs whose outcome hangs on timing that the model cannot know, and why."""
        self.barred: set[Gang] = set()
        """While cycles run, gangs that may evict no more, because they evict the same pods again and again."""
        self.evicted: list[tuple[Task, Gang, str]] = []
        """Victim, beneficiary and action, for each eviction that the scheduler itself would make."""
        self.controller_is_down = installation.controller_is_down(snapshot)
        self.all_or_nothing = self.config.plugin("gang", "enableJobReady") is not None
        self.orders_tasks = self.config.plugin("priority", "enableTaskOrder") is not None
        self.pipelining = [{p.name for p in tier} for tier in self.config.voters("enableJobPipelined", "gang", "sla")]
        self.starving = [
            p.name for p in next(filter(None, self.config.voters("enableJobStarving", "gang", "priority")), [])
        ]
        """The plugins that say whether a gang may evict."""
        self._load()

    @cached_property
    def network(self) -> Network:
        aware = self.config.plugin("network-topology-aware", "enabledHyperNodeGradient") and self.scheduler.since(12)
        return Network(
            self.snapshot.all(HYPERNODE) if aware else (), self.fleet, self.lot, soft_binds=self.scheduler.since(14, 4)
        )

    @property
    def is_late(self) -> bool:
        self.timed_out = self.timed_out or time.monotonic() > self.deadline
        return self.timed_out

    @contextmanager
    def aside(self, seconds: float) -> Iterator[None]:
        """For a side question, which has a time limit of its own and whose doubts do not stick."""
        kept = self.deadline, self.timed_out, dict(self.unsure)
        self.deadline = time.monotonic() + seconds
        try:
            yield
        finally:
            self.deadline, self.timed_out, self.unsure = kept
            self.neighbours.look()

    def move(self, task: Task, state: int, node: int = NOWHERE) -> None:
        """The one way in which a task changes: every account follows."""
        was = task.node if task.state in _ROOM else NOWHERE
        self._enter(task, -1)
        task.state, task.node = state, node if state in _ROOM else NOWHERE
        self._enter(task, 1)
        if task.gang:
            self._stir(task.gang)
        if was != task.node:
            if was != NOWHERE:
                self.devices.give_back(task.pod, self.fleet.nodes[was].name)
            if task.node != NOWHERE:
                self.devices.take(task.pod, self.fleet.nodes[node].name)

    def start(self, task: Task, gang: Gang) -> None:
        """A bound task begins to run. This is no move, as every account treats the two states alike."""
        gang.states[BOUND] -= 1
        gang.states[RUNNING] += 1
        task.state = RUNNING
        self._stir(gang)

    def _stir(self, gang: Gang) -> None:
        """Forget what was worked out about the gang."""
        self.crowded_out.gangs.discard(gang)
        for known in self.exposed.values():
            known.pop(gang, None)
        if gang not in self.astir and self.gangs.get(gang.key) is gang:
            self.astir[gang] = None

    def _enter(self, task: Task, sign: int) -> None:
        self._enter_node(task, sign)
        gang = task.gang
        if gang and task.state != GONE:
            gang.count(task, sign)
            if task.state in _CHARGED:
                quantity.add(gang.allocated, task.request, sign)
                for account in gang.account.chain if gang.account else ():
                    quantity.add(account.allocated, task.request, sign)
                    account.share = None

    def _enter_node(self, task: Task, sign: int) -> None:
        if (node := task.node) != NOWHERE:
            idle, future = _ROOM[task.state]
            self.fleet.charge(
                node, self._on_node(task) if self._attach_limits else task.request, idle * sign, future * sign
            )
            self.neighbours.enter(task, node, sign)
            if sign > 0:
                self.residents[node][task] = None
            else:
                del self.residents[node][task]

    def _on_node(self, task: Task) -> Amounts:
        if not self._attach_limits or not task.pod.spec.volumes:
            return task.request
        attached = volumes.attachments(self.snapshot, task.pod)
        limited = {name: count for name, count in attached.items() if name in self._attach_limits}
        return task.request | limited if limited else task.request

    def shape(self, task: Task) -> Shape:
        if task.shape is None:
            ignored = self.devices.ignored(task.pod)
            request = {r: amount for r, amount in self._on_node(task).items() if r not in ignored}
            task.shape = self.filters.shape(task.pod, task.gang.queue if task.gang else "", request)
        return task.shape

    def shapes(self, tasks: Iterable[Task]) -> dict[Shape, int]:
        """How many of the tasks have each shape."""
        counts: dict[Shape, int] = {}
        for task in tasks:
            shape = task.shape or self.shape(task)
            counts[shape] = counts.get(shape, 0) + 1
        return counts

    def constraints(self, task: Task) -> list[str]:
        """The filters in force that tie a task to other pods."""
        return [name for name in self.neighbours.constraints(task.pod) if name not in self.filters.off]

    def is_gated(self, task: Task) -> bool:
        """Volcano may lift its own gate once the queue has room, and then that one holds nothing back for long."""
        if not (gates := task.pod.spec.scheduling_gates):
            return False
        lifted = self.scheduler.lifts_own_gate and task.pod.annotations.get(OWN_GATE) == "true"
        return not lifted or any(gate.name != OWN_GATE for gate in gates)

    def nominee(self, task: Task) -> int | None:
        """The node that an eviction has cleared for a task."""
        return self.nominated.get(task, self.fleet.position.get(task.pod.status.nominated_node_name))

    def rebook(self, gang: Gang, *, reserves: bool = True) -> None:
        """Bring the accounts up to date with a gang's phase and pods."""
        old = self.bookings.pop(gang, _NOTHING)
        if not gang.account:
            return
        new = self._booking(gang)
        new = self.bookings[gang] = new if reserves else replace(new, reserved={})
        if old != new:
            self._book(gang.account, old, -1)
            self._book(gang.account, new, 1)

    def _book(self, leaf: Account, booking: Booking, times: int) -> None:
        if booking is not _NOTHING:
            quantity.add(self.admitted, booking.admitted, times)
            for account in leaf.chain:
                quantity.add(account.requested, booking.requested, times)
                quantity.add(account.reserved, booking.reserved, times)
                quantity.add(account.elastic, booking.elastic, times)

    def _booking(self, gang: Gang) -> Booking:
        waiting, needs, held = gang.having(PENDING), gang.needs, gang.allocated
        if not (waiting or held.get(PODS) or gang.phase in ("Inqueue", "Running")):
            return _NOTHING
        booking = Booking(quantity.add(gangs.demand(waiting), held) if waiting else dict(held))
        booking.elastic = quantity.excess(held, needs or {})
        running = gang.phase == "Running" and gang.states[BOUND] + gang.states[RUNNING] >= gang.minimum
        if needs and (gang.phase == "Inqueue" or (running and quantity.excess(needs, held))):
            shut = (t for t in waiting if any(gate.name != OWN_GATE for gate in t.pod.spec.scheduling_gates))
            gated = gangs.demand(shut) if self.scheduler.since(10) else {}
            lacking, whole = quantity.excess(quantity.excess(needs, held), gated), quantity.excess(needs, gated)
            booking.admitted = lacking if running else whole
            booking.reserved = lacking if running or self.scheduler.since(15) else whole
            if self.scheduler.release == (1, 15, 0):  # this release counts reserved scalars at a thousandth
                booking.reserved = {r: n if r in (CPU, MEMORY) else n // UNIT for r, n in booking.reserved.items()}
        return booking

    def remove(self, gang: Gang) -> None:
        """The gang ends: its pods and its podgroup go."""
        del self.gangs[gang.key]
        for task in gang.tasks:
            self.discard(task)
        gang.phase = "Completed"
        if gang.account:
            self._book(gang.account, self.bookings.pop(gang, _NOTHING), -1)
            gang.account.gangs -= 1
        self.astir.pop(gang, None)
        self.changed.pop(gang, None)

    def discard(self, task: Task) -> None:
        if task.state not in (UNBORN, GONE) and not task.pod.is_finished:
            self.admission.count(task.pod, -1)
        self.move(task, GONE)

    def _load(self) -> None:
        snapshot, served = self.snapshot, self.scheduler.names
        for group, job in self._groups():
            self._add_gang(group, job)
        everyone = snapshot.all(POD)
        if self.class_quota.limited:  # a shared claim is charged to a pod that runs, if there is one
            everyone = sorted(everyone, key=lambda pod: (not pod.holds_room, not pod.is_unscheduled, pod.key))
        for pod in everyone:
            ours, name = (pod.spec.scheduler_name or "default-scheduler") in served, pod.group
            gang = self.gangs.get((pod.metadata.namespace, name))
            if ours and not name and pod.is_unscheduled and not self.controller_is_down:
                gang = self.gangs.get((pod.namespace, controllers.implied_group(pod)))
                gang = gang or self._add_gang(controllers.podgroup_for_pod(snapshot, pod), None)
            if gang and not ours and not pod.spec.node_name:
                gang.strays += [pod] if pod.is_unscheduled else []
            elif gang or pod.holds_room:
                self._add_task(pod, gang, gangs.state_of(pod))
        for gang in self.gangs.values():
            for pod in self._unborn(gang):
                if pod.spec.scheduler_name in served:
                    self._add_task(pod, gang, UNBORN)
                else:
                    gang.strays.append(pod)
        self._open_accounts()
        self.changed = dict(self.astir)
        self.queues.link()
        self.queues.refresh()

    def _unborn(self, gang: Gang) -> Iterable[Pod]:
        """The pods that its controller has yet to create.

        An operator that has made none for an admitted podgroup may be down or refused, so those are not foreseen.
        """
        snapshot, job = self.snapshot, gang.job
        if job and not gang.bound == len(gang.tasks) == job.replicas and controllers.is_active(job):
            existing = [*(task.pod for task in gang.tasks), *gang.strays]
            return controllers.missing_pods(snapshot, job, gang.group.name, existing, ranked=self.scheduler.since(11))
        has_none = gang.phase == "Pending" and not gang.strays and gang.states[RELEASING] == len(gang.tasks)
        if has_none and not job and snapshot.sees(POD, gang.key[0]):
            return controllers.operators_pods(snapshot, gang.group)
        return ()

    def _open_accounts(self) -> None:
        """Most gangs simply run, and those that are alike share one booking, which is entered once for a queue."""
        known: dict[object, tuple[Booking, Counter[Account]]] = {}
        for gang in self.gangs.values():
            if not gang.account:
                self.astir[gang] = None
            elif gang.simply_runs and not gang.strays:
                if (likeness := (id(gang.needs), *gang.allocated.items())) not in known:
                    known[likeness] = self._booking(gang), Counter()
                self.bookings[gang], accounts = known[likeness]
                accounts[gang.account] += 1
            else:
                self.astir[gang] = None
                quantity.add(gang.account.allocated, gang.allocated)
                self.rebook(gang)
        for booking, accounts in known.values():
            for account, count in accounts.items():
                quantity.add(account.allocated, booking.requested, count)
                self._book(account, booking, count)

    def _groups(self) -> Iterator[tuple[PodGroup, Job | None]]:
        """The podgroups that exist, and those that the job controller is about to create."""
        snapshot, jobs = self.snapshot, dict[tuple[str, str], Job]()
        for job in snapshot.all(JOB):
            if group := ownership.group_of(snapshot, job):
                jobs[group.key] = job
            elif (
                controllers.is_active(job)
                and not self.controller_is_down
                and snapshot.sees(PODGROUP, job.namespace)
                and (snapshot.get(QUEUE, job.spec.queue) or not snapshot.sees(QUEUE))
                and not controllers.missing_claims(snapshot, job)
                and not self.admission.setup_failure(job)
            ):
                yield controllers.podgroup_for_job(snapshot, job), job
        yield from ((group, jobs.get(group.key)) for group in snapshot.all(PODGROUP))

    def _add_gang(self, group: PodGroup, job: Job | None) -> Gang:
        queue = group.spec.queue or self.scheduler.default_queue
        priority = self._priorities.get(group.spec.priority_class_name, self._priorities[""])
        gang = self.gangs[group.key] = Gang(group, queue, priority, job=job, sub_groups=self.scheduler.since(14))
        if account := self.queues.accounts.get(queue):
            gang.account = account
            account.gangs += 1
        return gang

    def _add_task(self, pod: Pod, gang: Gang | None, state: int) -> None:
        """Its queue is charged later, for the whole gang at once."""
        task = Task(pod, pod.requests if self.scheduler.release >= (1, 15, 0) else self._older_request(pod), gang)
        task.state = state
        if state in _ROOM:
            task.node = self.fleet.position.get(pod.spec.node_name, NOWHERE)
        if gang:
            if pod.spec.resource_claims and self.class_quota.limited:
                task.request = task.request | self.class_quota.charge(pod, gang.queue)
            gang.adopt(task)
            gang.count(task, 1)
            if state in _CHARGED:
                quantity.add(gang.allocated, task.request)
        else:
            self.loose.append(task)
        self._enter_node(task, 1)

    def _older_request(self, pod: Pod) -> Amounts:
        """Pod-level resources count from v1.15, a resize from v1.14, and sidecars from v1.10."""
        spec, since = replace(pod.spec, resources=None) if pod.spec.resources else pod.spec, self.scheduler.since
        return pods.requests(spec, pod.status if since(14) else None, sidecars=since(10))

    @cached_property
    def _priorities(self) -> dict[str, int]:
        """By class name. The empty name gives the priority of a podgroup whose class is unset or missing."""
        classes = self.snapshot.all(PRIORITY_CLASS) if self.scheduler.uses_priority_classes else ()
        return {c.name: c.value for c in classes} | {"": min((c.value for c in classes if c.global_default), default=0)}
