"""One scheduler's view of the cluster, which the actions then change. The snapshot itself is left alone.

Mirrors session.go. Each change to a task, gang or queue is noted, as in statement.go, so that `rollback` can undo it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from vcctl.objects import ownership, quantity
from vcctl.objects.kubernetes import pods
from vcctl.objects.kubernetes.core import PRIORITY_CLASS
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.quantity import CPU, MEMORY, PODS, UNIT, Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import HYPERNODE, PODGROUP, QUEUE, PodGroup, Queue
from vcctl.scheduler import installation, plugins
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.class_quota import ClassQuota
from vcctl.scheduler.api.devices.claims import Heeded
from vcctl.scheduler.api.devices.state import Devices
from vcctl.scheduler.api.filters import Reserved, Shape
from vcctl.scheduler.api.gangs import (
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
from vcctl.scheduler.api.node_table import Ints, NodeTable
from vcctl.scheduler.api.queues import Queues, QueueState
from vcctl.scheduler.api.ties import tie_breaker
from vcctl.scheduler.controllers import job_controller, operators, podgroup_controller
from vcctl.scheduler.controllers.admission import Admission
from vcctl.scheduler.framework.scoring import Scoring
from vcctl.scheduler.framework.shapes import Shapes
from vcctl.scheduler.installation import Scheduler
from vcctl.scheduler.plugins.both_shares import BothShares
from vcctl.scheduler.plugins.network_topology_aware import Network
from vcctl.scheduler.plugins.predicates import static, volumes
from vcctl.scheduler.plugins.predicates.inter_pod import InterPodFilters

STEPS = 6_000_000
"""The work that a session may do. A step is about what it takes to look at one gang or node once."""
_STEPS_OF_A_TRY = 5
OWN_GATE = "scheduling.volcano.sh/queue-allocation-gate"
_ROOM = {BOUND: (1, 1), RUNNING: (1, 1), LOST: (1, 1), RELEASING: (1, 0), PIPELINED: (0, 1)}
"""How often a task in each state is taken from its node's idle and future idle room."""
_CHARGED = (BOUND, RUNNING, PIPELINED)


class QueueCharge(Struct):
    """What a gang adds to its queue besides its allocation, and to the overcommit plugin's."""

    requested: Amounts = {}
    reserved: Amounts = {}
    elastic: Amounts = {}
    admitted: Amounts = {}


class NoFitCache(Struct):
    """Gangs for which allocate found too little room. They need no new try until room grows or their own pods move."""

    room: Ints
    now: float
    gangs: set[Gang] = set()


_NOTHING = QueueCharge()


class Session:
    def __init__(
        self, snapshot: Snapshot, scheduler: Scheduler | None = None, *, steps: float = STEPS, ties: int = 0
    ) -> None:
        """After `steps`, searches give up and set `timed_out`. Each value of `ties` settles ties its own way."""
        self.tie_breaker = tie_breaker(ties)
        self.reclaim_order: Ints | None = None
        """By node, its place in the order in which reclaim takes them, if that is not the table's."""
        self._undo: list[tuple[Any, ...]] = []
        """Each entry is a function and its arguments."""
        self.snapshot = snapshot
        self.scheduler = scheduler = scheduler or installation.schedulers(snapshot)[0]
        self.config = scheduler.config
        self.now = snapshot.now + 1
        """When the next cycle runs, for waiting times that run out."""
        self.steps_left, self.timed_out = steps, False
        nodes = (
            n
            for n in snapshot.all(NODE)
            if scheduler.sees(n.labels) and (n.is_ready or scheduler.has("sees-unready-nodes"))
        )
        self._attach_limits = volumes.attach_limits(snapshot)
        self.class_quota = ClassQuota(snapshot, scheduler)
        self.node_table: NodeTable = NodeTable(
            nodes, self._attach_limits | {r: {} for r in self.class_quota.limited}, self.tie_breaker
        )
        plugin, queues = next(iter(plugins.enabled(self.config, "", lambda hooks: hooks.queues)), (None, Queues))
        queues = BothShares if self.config.plugin("proportion") and self.config.plugin("capacity") else queues
        self.queues = queues(snapshot.all(QUEUE), scheduler, self.node_table.total, plugin)
        self.queues.is_blind = not (self.node_table.size and all(map(snapshot.sees, (NODE, POD, PODGROUP, QUEUE))))
        deviceshare = self.config.plugin("deviceshare")
        heeded = Heeded(scheduler.heeds_device_taints, scheduler.heeds_taint_rules)
        self.devices = Devices(snapshot, deviceshare.arguments if deviceshare else None, scheduler.release, heeded)
        self.filters_off = static.switched_off(self.config)
        self.reserved: Reserved | None = None
        self._shapes = Shapes(self)
        self.inter_pod = InterPodFilters(snapshot, self.node_table, self._shapes.filters)
        self.scoring = Scoring(self)
        self.admission = Admission(snapshot)
        self.gangs: dict[tuple[str, str], Gang] = {}
        self.active_gangs: dict[Gang, None] = {}
        """The gangs that a cycle has to look at: all but those that simply run and whose pods have never moved."""
        self.no_fit_cache = NoFitCache(self.node_table.allocatable, self.now)
        self.exposed: dict[str, dict[Gang, list[Task]]] = {}
        """By eviction action, what it may take of each gang. A gang's entry goes when one of its pods moves."""
        self.ungrouped_tasks: list[Task] = []
        """Pods that hold room and belong to no podgroup."""
        self.residents: list[dict[Task, None]] = [{} for _ in self.node_table.nodes]
        self.charges: dict[Gang, QueueCharge] = {}
        self.admitted: Amounts = {}
        """What the overcommit plugin counts as admitted and not yet running."""
        self.changed: dict[Gang, None] = {}
        """Gangs whose phase and booking the end of the cycle must look at."""
        self.pipelined: list[Task] = []
        """Tasks that hold room until the end of this cycle without being bound."""
        self.nominated: dict[Task, int] = {}
        """While cycles run, the node that was cleared for a task."""
        self.unsure: dict[Gang, str] = {}
        """Gangs whose outcome depends on timing that the model cannot know, and why."""
        self.barred: set[Gang] = set()
        """While cycles run, gangs that may evict no more, because they evict the same pods again and again."""
        self.evicted: list[tuple[Task, Gang, str]] = []
        """Victim, beneficiary and action, for each eviction that the scheduler itself would make."""
        self.is_passing: Callable[[Gang], bool] | None = None
        """In a look-ahead, whether a gang ends as soon as it has started."""
        self.controller_is_down = installation.controller_is_down(snapshot)
        self.all_or_nothing = self.config.plugin("gang", "enableJobReady") is not None
        self.orders_tasks = self.config.plugin("priority", "enableTaskOrder") is not None
        self.pipelining = [{p.name for p in tier} for tier in self.config.voters("enableJobPipelined", "gang", "sla")]
        starving = plugins.tiers(self.config, "enableJobStarving", lambda hooks: hooks.job_starving)
        self.starving = [is_starving for _, is_starving in next(filter(None, starving), [])]
        """What says whether a gang may evict."""
        self._counts_whole_pods = scheduler.has("pod-level-requests")
        self._load()
        self._undo.clear()

    @cached_property
    def network(self) -> Network:
        built_in = self.scheduler.has("network-topology") and not self.scheduler.has("topology-is-a-plugin")
        aware = built_in or (
            self.scheduler.has("network-topology")
            and self.config.plugin("network-topology-aware", "enabledHyperNodeGradient")
        )
        return Network(
            self.snapshot.all(HYPERNODE) if aware else (),
            self.node_table,
            self.tie_breaker,
            soft_binds=self.scheduler.has("soft-topology-binds"),
            has_top=not built_in,
        )

    @property
    def is_late(self) -> bool:
        """Searches ask before each try, and that counts the try. No clock is read, so answers repeat."""
        self.steps_left -= _STEPS_OF_A_TRY
        self.timed_out = self.timed_out or self.steps_left < 0
        return self.timed_out

    def mark(self) -> int:
        return len(self._undo)

    def rollback(self, mark: int) -> None:
        """The one way in which changes are taken back: all since `mark`."""
        while len(self._undo) > mark:
            undo, *arguments = self._undo.pop()
            undo(*arguments)

    def assign(self, target: object, field: str, value: object) -> None:
        """Set a field so that `rollback` sets it back."""
        self._undo.append((setattr, target, field, getattr(target, field)))
        setattr(target, field, value)

    def set_phase(self, gang: Gang, phase: str) -> None:
        self._undo.append((setattr, gang, "phase", gang.phase))
        gang.phase = phase

    def amend(self, queue: Queue) -> None:
        self._undo.append((self.queues.amend, self.queues.queue_states[queue.name].queue))
        self.queues.amend(queue)

    def move(self, task: Task, state: int, node: int = NOWHERE) -> None:
        """The one way in which a task changes: its node, gang and queue follow."""
        if task.gang and task.gang not in self.active_gangs:
            self.activate(task.gang)
        self._undo.append((self._move, task, task.state, task.node))
        self._move(task, state, node)

    def _move(self, task: Task, state: int, node: int) -> None:
        was = task.node if task.state in _ROOM else NOWHERE
        self._enter(task, -1)
        task.state, task.node = state, node if state in _ROOM else NOWHERE
        if state != GONE:
            self._enter(task, 1)
        if task.gang:
            self._forget(task.gang)
        if was != task.node:
            if was != NOWHERE:
                self.devices.give_back(task.pod, self.node_table.nodes[was].name)
            if task.node != NOWHERE:
                self.devices.take(task.pod, self.node_table.nodes[node].name)

    def start(self, task: Task, gang: Gang) -> None:
        """A bound task begins to run. This is no move, as nodes and queues treat the two states alike."""
        self.activate(gang)
        self._undo.append((self._move, task, BOUND, task.node))
        gang.states[BOUND] -= 1
        gang.states[RUNNING] += 1
        task.state = RUNNING
        self._forget(gang)

    def activate(self, gang: Gang) -> None:
        if gang not in self.active_gangs and self.gangs.get(gang.key) is gang:
            self._undo.append((self.active_gangs.pop, gang))
            self.active_gangs[gang] = None

    def deactivate(self, gang: Gang) -> None:
        """Cycles pass it over until one of its pods moves. What it asks of its queue still counts."""
        if gang in self.active_gangs:
            self._undo.append((self.active_gangs.__setitem__, gang, self.active_gangs.pop(gang)))

    def _forget(self, gang: Gang) -> None:
        """What was worked out about the gang."""
        self.no_fit_cache.gangs.discard(gang)
        for known in self.exposed.values():
            known.pop(gang, None)

    def _enter(self, task: Task, sign: int) -> None:
        self._enter_node(task, sign)
        gang = task.gang
        if gang and task.state != GONE:
            gang.count(task, sign)
            if task.state in _CHARGED:
                quantity.add(gang.allocated, task.request, sign)
                for queue_state in gang.queue_state.chain if gang.queue_state else ():
                    quantity.add(queue_state.allocated, task.request, sign)
                    queue_state.share = None

    def _enter_node(self, task: Task, sign: int) -> None:
        if (node := task.node) != NOWHERE:
            idle, future = _ROOM[task.state]
            self.node_table.charge(
                node, self._on_node(task) if self._attach_limits else task.request, idle * sign, future * sign
            )
            self.inter_pod.enter(task, node, sign)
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
            task.shape = self._shapes.of(task.pod, task.gang.queue if task.gang else "", request)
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
        return [name for name in self.inter_pod.constraints(task.pod) if name not in self.filters_off]

    def is_gated(self, task: Task) -> bool:
        """Volcano may lift its own gate once the queue has room, and then that one holds nothing back for long."""
        if not (gates := task.pod.spec.scheduling_gates):
            return False
        lifted = self.scheduler.lifts_own_gate and task.pod.annotations.get(OWN_GATE) == "true"
        return not lifted or any(gate.name != OWN_GATE for gate in gates)

    def nominee(self, task: Task) -> int | None:
        """The node that an eviction has cleared for a task."""
        return self.nominated.get(task, self.node_table.position.get(task.pod.status.nominated_node_name))

    def recharge(self, gang: Gang, *, reserves: bool = True) -> None:
        """Bring its queue up to date with a gang's phase and pods."""
        new = self._charge_of(gang) if gang.queue_state else None
        self._charge(gang, new if reserves or not new else replace(new, reserved={}))

    def _charge(self, gang: Gang, new: QueueCharge | None) -> None:
        if gang.queue_state and (old := self.charges.get(gang)) != new:
            self._undo.append((self._swap_charge, gang, gang.queue_state, new, old))
            self._swap_charge(gang, gang.queue_state, old, new)

    def _swap_charge(self, gang: Gang, leaf: QueueState, old: QueueCharge | None, new: QueueCharge | None) -> None:
        if old:
            self._add_charge(leaf, old, -1)
        if new:
            self._add_charge(leaf, new, 1)
            self.charges[gang] = new
        else:
            del self.charges[gang]

    def _add_charge(self, leaf: QueueState, charge: QueueCharge, times: int) -> None:
        if charge is not _NOTHING:
            quantity.add(self.admitted, charge.admitted, times)
            for queue_state in leaf.chain:
                quantity.add(queue_state.requested, charge.requested, times)
                quantity.add(queue_state.reserved, charge.reserved, times)
                quantity.add(queue_state.elastic, charge.elastic, times)

    def _charge_of(self, gang: Gang) -> QueueCharge:
        waiting, needs, held = gang.having(PENDING), gang.needs, gang.allocated
        if not (waiting or held.get(PODS) or gang.phase in ("Inqueue", "Running")):
            return _NOTHING
        charge = QueueCharge(quantity.add(gangs.demand(waiting), held) if waiting else dict(held))
        charge.elastic = quantity.excess(held, needs or {})
        if not self.scheduler.has("elastic-in-each-resource") and charge.elastic.keys() < {
            CPU,
            MEMORY,
            *held,
            *(needs or ()),
        }:
            charge.elastic = {}
        running = gang.phase == "Running" and gang.states[BOUND] + gang.states[RUNNING] >= gang.minimum
        if needs and (gang.phase == "Inqueue" or (running and quantity.excess(needs, held))):
            shut = (t for t in waiting if any(gate.name != OWN_GATE for gate in t.pod.spec.scheduling_gates))
            gated = gangs.demand(shut) if self.scheduler.has("gated-pods-reserve-nothing") else {}
            lacking, whole = quantity.excess(quantity.excess(needs, held), gated), quantity.excess(needs, gated)
            if not self.scheduler.has("reserves-devices-in-full"):  # they count a thousandth
                lacking = {r: n if r in (CPU, MEMORY) else n // UNIT for r, n in lacking.items()}
            charge.admitted = lacking if running else whole
            charge.reserved = lacking if running or self.scheduler.has("inqueue-reserves-only-the-rest") else whole
        return charge

    def remove(self, gang: Gang) -> None:
        """The gang ends: its pods and its podgroup go."""
        self._undo.append((self.gangs.__setitem__, gang.key, self.gangs.pop(gang.key)))
        if gang.simply_runs and not gang.policies:
            self._discard_running(gang)
        else:
            for task in gang.tasks:
                self.discard(task)
        self.set_phase(gang, "Completed")
        self._charge(gang, None)
        if gang.queue_state:
            self.assign(gang.queue_state, "gangs", gang.queue_state.gangs - 1)
        self.deactivate(gang)
        self.changed.pop(gang, None)

    def _discard_running(self, gang: Gang) -> None:
        """As `discard` of each pod, with the gang and its queues settled once. A look-ahead ends thousands."""
        nodes, has_devices = self.node_table.nodes, self.devices.are_in_use
        for task in gang.tasks:
            self._count(task.pod, -1)
            self._undo.append((self._move, task, RUNNING, task.node))
            self._enter_node(task, -1)
            if has_devices and task.node != NOWHERE:
                self.devices.give_back(task.pod, nodes[task.node].name)
            task.state, task.node = GONE, NOWHERE
        for queue_state in gang.queue_state.chain if gang.queue_state else ():
            quantity.add(queue_state.allocated, gang.allocated, -1)
            queue_state.share = None
        gang.allocated = dict.fromkeys(gang.allocated, 0)
        gang.states[RUNNING], gang.occupied, gang.role_occupied = 0, 0, {}
        self._forget(gang)

    def create(self, task: Task) -> None:
        self._count(task.pod, 1)
        self.move(task, PENDING)

    def discard(self, task: Task) -> None:
        if task.state not in (UNBORN, GONE) and not task.pod.is_finished:
            self._count(task.pod, -1)
        self.move(task, GONE)

    def replace(self, task: Task) -> None:
        """Its controller, if it has one, wants another pod."""
        if task.gang:
            self.changed[task.gang] = None
            if successor := operators.replacement(self.snapshot, task):
                self._undo.append((task.gang.disown, successor))
                task.gang.adopt(successor)
                self.move(successor, UNBORN)

    def _count(self, pod: Pod, sign: int) -> None:
        if pod.metadata.namespace in self.admission.quotas:
            self._undo.append((self.admission.count, pod, -sign))
            self.admission.count(pod, sign)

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
                gang = self.gangs.get((pod.namespace, podgroup_controller.implied_group(pod)))
                gang = gang or self._add_gang(podgroup_controller.podgroup_for_pod(snapshot, pod), None)
            if gang and not ours and not pod.spec.node_name:
                gang.other_scheduler_pods += [pod] if pod.is_unscheduled else []
            elif gang or pod.holds_room:
                self._add_task(pod, gang, gangs.state_of(pod))
        for gang in self.gangs.values():
            for pod in self._unborn(gang):
                if pod.spec.scheduler_name in served:
                    self._add_task(pod, gang, UNBORN)
                else:
                    gang.other_scheduler_pods.append(pod)
        self._charge_queues()
        self.changed = dict(self.active_gangs)
        self.queues.link()
        self.queues.refresh()

    def _unborn(self, gang: Gang) -> Iterable[Pod]:
        """The pods that its controller has yet to create.

        An operator that has made none for an admitted podgroup may be down or refused, so those are foreseen only
        where a quota explains it.
        """
        snapshot, job = self.snapshot, gang.job
        if job and not gang.bound == len(gang.tasks) == job.replicas and job_controller.is_active(job):
            existing = [*(task.pod for task in gang.tasks), *gang.other_scheduler_pods]
            return job_controller.missing_pods(
                snapshot, job, gang.group.name, existing, ranked=self.scheduler.has("pods-inherit-job-priority")
            )
        has_none = not gang.other_scheduler_pods and gang.states[RELEASING] == len(gang.tasks)
        is_limited = gang.phase == "Inqueue" and gang.key[0] in self.admission.quotas
        if has_none and (gang.phase == "Pending" or is_limited) and not job and snapshot.sees(POD, gang.key[0]):
            pods = operators.operators_pods(snapshot, gang.group)
            return pods if not is_limited or all(map(self.admission.exceeds_quota, pods)) else ()
        return ()

    def _charge_queues(self) -> None:
        """Most gangs simply run, and those that are alike share one booking, which is entered once for a queue."""
        known: dict[object, tuple[QueueCharge, Counter[QueueState]]] = {}
        for gang in self.gangs.values():
            if not gang.queue_state:
                self.active_gangs[gang] = None
            elif gang.simply_runs and not gang.other_scheduler_pods:
                if (likeness := (id(gang.needs), *gang.allocated.items())) not in known:
                    known[likeness] = self._charge_of(gang), Counter()
                self.charges[gang], queue_states = known[likeness]
                queue_states[gang.queue_state] += 1
            else:
                self.active_gangs[gang] = None
                quantity.add(gang.queue_state.allocated, gang.allocated)
                self.recharge(gang)
        for charge, queue_states in known.values():
            for queue_state, count in queue_states.items():
                quantity.add(queue_state.allocated, charge.requested, count)
                self._add_charge(queue_state, charge, count)

    def _groups(self) -> Iterator[tuple[PodGroup, Job | None]]:
        """The podgroups that exist, and those that the job controller is about to create."""
        snapshot, jobs = self.snapshot, dict[tuple[str, str], Job]()
        for job in snapshot.all(JOB):
            if group := ownership.group_of(snapshot, job):
                jobs[group.key] = job
            elif (
                job_controller.is_active(job)
                and not self.controller_is_down
                and snapshot.sees(PODGROUP, job.namespace)
                and (snapshot.get(QUEUE, job.spec.queue) or not snapshot.sees(QUEUE))
                and not job_controller.missing_claims(snapshot, job)
                and not self.admission.setup_failure(job)
            ):
                by_task = self.scheduler.has("job-minimum-follows-tasks")
                yield job_controller.podgroup_for_job(snapshot, job, by_task=by_task), job
        yield from ((group, jobs.get(group.key)) for group in snapshot.all(PODGROUP))

    def _add_gang(self, group: PodGroup, job: Job | None) -> Gang:
        queue = group.spec.queue or self.scheduler.default_queue
        priority = self._priorities.get(group.spec.priority_class_name, self._priorities[""])
        gang = self.gangs[group.key] = Gang(
            group, queue, priority, job=job, sub_groups=self.scheduler.has("sub-groups")
        )
        gang.needs = gang.needs and self.devices.counted(gang.needs)
        if queue_state := self.queues.queue_states.get(queue):
            gang.queue_state = queue_state
            queue_state.gangs += 1
        return gang

    def _add_task(self, pod: Pod, gang: Gang | None, state: int) -> None:
        """Its queue is charged later, for the whole gang at once."""
        request = pod.requests if self._counts_whole_pods else self._older_request(pod)
        task = Task(pod, self.devices.counted(request), gang)
        task.state = state
        if state in _ROOM:
            task.node = self.node_table.position.get(pod.spec.node_name, NOWHERE)
        if gang:
            if pod.spec.resource_claims and self.class_quota.limited:
                task.request = task.request | self.class_quota.charge(pod, gang.queue)
            gang.adopt(task)
            gang.count(task, 1)
            if state in _CHARGED:
                quantity.add(gang.allocated, task.request)
        else:
            self.ungrouped_tasks.append(task)
        self._enter_node(task, 1)

    def _older_request(self, pod: Pod) -> Amounts:
        spec, has = replace(pod.spec, resources=None) if pod.spec.resources else pod.spec, self.scheduler.has
        return pods.requests(spec, pod.status if has("resized-requests") else None, sidecars=has("sidecar-requests"))

    @cached_property
    def _priorities(self) -> dict[str, int]:
        """By class name. The empty name gives the priority of a podgroup whose class is unset or missing."""
        classes = self.snapshot.all(PRIORITY_CLASS) if self.scheduler.uses_priority_classes else ()
        return {c.name: c.value for c in classes} | {"": min((c.value for c in classes if c.global_default), default=0)}
