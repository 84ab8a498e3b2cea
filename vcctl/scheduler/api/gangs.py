"""A podgroup and its pods as the scheduler counts them: when a gang is valid, ready and pipelined.

Mirrors job_info.go and sub_job_info.go.
"""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from vcctl.objects import keys, quantity
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import Object
from vcctl.objects.quantity import CPU, MEMORY, Amounts
from vcctl.objects.volcano.jobs import Job
from vcctl.objects.volcano.scheduling import NetworkTopology, PodGroup

if TYPE_CHECKING:
    from vcctl.scheduler.api.filters import Shape
    from vcctl.scheduler.api.queues import QueueState

UNBORN, PENDING, PIPELINED, BOUND, RUNNING, RELEASING, SUCCEEDED, FAILED, LOST, GONE = range(10)
"""A task's state. UNBORN is a pod that a controller has yet to create; LOST is pod phase Unknown."""
ALLOCATED = (BOUND, RUNNING)
NOWHERE = -1


def state_of(pod: Pod) -> int:
    phase = pod.status.phase
    if phase not in ("Running", "Pending"):
        return {"Succeeded": SUCCEEDED, "Failed": FAILED}.get(phase, LOST)
    if pod.metadata.deletion_timestamp is not None:
        return RELEASING
    return RUNNING if phase == "Running" else BOUND if pod.spec.node_name else UNBORN if pod.is_foreseen else PENDING


class Task:
    __slots__ = ("gang", "is_best_effort", "node", "part", "pod", "request", "role", "shape", "state", "turn")

    def __init__(self, pod: Pod, request: Amounts, gang: "Gang | None") -> None:
        self.pod, self.request, self.gang = pod, request, gang
        self.state, self.node = GONE, NOWHERE
        self.role = pod.role if gang else ""
        self.is_best_effort = len(request) == 1
        self.part: SubGroup | None = None
        self.shape: Shape | None = None
        self.turn: tuple[object, ...] = ()
        """Its place among its gang's pods, once `order.tasks` has worked it out."""

    @property
    def member_of(self) -> "Gang":
        """For a task that is known to have a gang, as every victim and claimant has."""
        assert self.gang
        return self.gang

    @property
    def queue_state(self) -> "QueueState":
        assert self.gang and self.gang.queue_state
        return self.gang.queue_state

    @property
    def priority(self) -> int:
        try:
            return int(self.pod.annotations[keys.TASK_PRIORITY])
        except (KeyError, ValueError):
            return 1 if self.pod.spec.priority is None else self.pod.spec.priority

    @property
    def rank(self) -> tuple[int, str, str]:
        """Order among pods of equal priority. Volcano reads an index only from a name of three parts or more."""
        meta = self.pod.metadata
        start, _, last = meta.name.rpartition("-")
        index = int(last) if "-" in start and last.isdecimal() and len(last) < 19 else 0
        return index, meta.creation_timestamp or "", meta.uid


class SubGroup:
    """A sub-group: pods that are placed together. Pods outside every sub-group form one with no policy."""

    __slots__ = ("index", "minimum", "occupied", "pipelined", "policy", "tasks", "topology")

    def __init__(self, policy: str | None, minimum: int, topology: NetworkTopology | None, index: int = 0) -> None:
        self.policy, self.minimum, self.topology, self.index = policy, minimum, topology, index
        self.tasks: list[Task] = []
        self.occupied = self.pipelined = 0


class Gang:
    __slots__ = (
        *(
            "queue_state",
            "allocated",
            "group",
            "job",
            "key",
            "minimum",
            "needs",
            "occupied",
            "parts",
            "phase",
            "policies",
        ),
        *(
            "priority",
            "pipelined",
            "queue",
            "role_minimums",
            "role_occupied",
            "role_pipelined",
            "states",
            "other_scheduler_pods",
        ),
        *("tasks", "seniority"),
    )

    def __init__(self, group: PodGroup, queue: str, priority: int, *, job: Job | None, sub_groups: bool) -> None:
        spec = group.spec
        self.group, self.queue, self.priority, self.job = group, queue, priority, job
        self.key = group.key
        self.seniority = f"{group.metadata.creation_timestamp or ''} {self.key[0]}/{self.key[1]}"
        """What orders gangs that the plugins find equal: age, then name."""
        self.phase = group.status.phase or "Pending"
        self.minimum = spec.min_member
        self.role_minimums = spec.min_task_member if sum(spec.min_task_member.values()) <= spec.min_member else {}
        self.policies = spec.sub_group_policy if sub_groups else []
        self.needs = None if spec.min_resources is None else _schedulable(tuple(spec.min_resources.items()))
        """What enqueue checks and reserves. None skips every gate."""
        self.queue_state: QueueState | None = None
        """None if its queue does not exist, and the scheduler then does not see it."""
        self.tasks: list[Task] = []
        self.other_scheduler_pods: list[Pod] = []
        """Members that name a scheduler other than this one."""
        self.parts: dict[tuple[str, ...], SubGroup] = {}
        self.states = [0] * (GONE + 1)
        self.allocated: Amounts = {}
        self.occupied: int = 0
        self.pipelined = 0
        """Tasks that count towards the minimum now, and pipelined ones."""
        self.role_occupied: dict[str, int] = {}
        self.role_pipelined: dict[str, int] = {}

    def adopt(self, task: Task) -> None:
        self.tasks.append(task)
        if self.policies:
            task.part = self._part_for(task.pod)
            task.part.tasks.append(task)

    def disown(self, task: Task) -> None:
        self.tasks.remove(task)
        if task.part:
            task.part.tasks.remove(task)

    def count(self, task: Task, sign: int) -> None:
        """Enter a task in its present state, or with -1 take it out."""
        state = task.state
        self.states[state] += sign
        if state in ALLOCATED or state == SUCCEEDED or (state == PENDING and task.is_best_effort):
            self.occupied += sign
            self.role_occupied[task.role] = self.role_occupied.get(task.role, 0) + sign
            if task.part:
                task.part.occupied += sign
        elif state == PIPELINED:
            self.pipelined += sign
            self.role_pipelined[task.role] = self.role_pipelined.get(task.role, 0) + sign
            if task.part:
                task.part.pipelined += sign

    def having(self, *states: int) -> list[Task]:
        for state in states:
            if self.states[state]:
                return [task for task in self.tasks if task.state in states]
        return []

    @property
    def bound(self) -> int:
        """Pods that have a node, or have succeeded on one."""
        return self.states[BOUND] + self.states[RUNNING] + self.states[SUCCEEDED]

    @property
    def has_topology(self) -> bool:
        return bool(self.group.spec.network_topology or any(policy.network_topology for policy in self.policies))

    @property
    def simply_runs(self) -> bool:
        """Whether it is as most gangs are, with all its pods running, so that a cycle has nothing to do for it."""
        return self.phase == "Running" and self.states[RUNNING] == len(self.tasks) >= (self.minimum or 1)

    @property
    def has_started(self) -> bool:
        """Whether its minimum has nodes."""
        if (bound := self.bound) < max(self.minimum, 1) or not self.is_ready():
            return False
        return self.occupied == bound or not self.short_roles(self.having(*ALLOCATED, SUCCEEDED))

    def is_ready(self, *, pipelined: bool = False) -> bool:
        """With `pipelined`, counting tasks that were promised room which is still being released."""
        if self.occupied + self.pipelined * pipelined < self.minimum:
            return False
        for role, minimum in self.role_minimums.items():
            if self.role_occupied.get(role, 0) + self.role_pipelined.get(role, 0) * pipelined < minimum:
                return False
        return not self.policies or not self.short_policies(
            part for part in self.parts.values() if part.occupied + part.pipelined * pipelined >= part.minimum
        )

    def parts_in_order(self) -> list[SubGroup]:
        """As they are tried: those that the gang cannot do without, then by priority, the unready, and index."""

        def rank(item: tuple[tuple[str, ...], SubGroup]) -> tuple[int, bool, int, tuple[str, ...]]:
            key, part = item
            return -max((t.priority for t in part.tasks), default=0), part.occupied >= part.minimum, part.index, key

        parts = [part for _, part in sorted(self.parts.items(), key=rank)]
        lacking = Counter[str | None]({policy.name: policy.min_sub_groups for policy in self.policies})
        lacking.subtract(part.policy for part in parts if part.occupied >= part.minimum)
        first, rest = list[SubGroup](), list[SubGroup]()
        for part in parts:
            required = part.occupied < part.minimum and lacking[part.policy] > 0
            lacking[part.policy] -= required
            (first if required else rest).append(part)
        return first + rest

    def short_policies(self, parts: Iterable[SubGroup]) -> list[tuple[str, int, int]]:
        """Name, count and minimum of each sub-group policy that `parts` do not satisfy."""
        have = Counter(part.policy for part in parts)
        return [(p.name, have[p.name], p.min_sub_groups) for p in self.policies if have[p.name] < p.min_sub_groups]

    def short_roles(self, tasks: Iterable[Task]) -> list[tuple[str, int, int]]:
        roles = [task.role for task in tasks]
        return [
            (role, have, least) for role, least in self.role_minimums.items() if (have := roles.count(role)) < least
        ]

    @property
    def valid_tasks(self) -> list[Task]:
        return self.having(PENDING, PIPELINED, BOUND, RUNNING, SUCCEEDED)

    @property
    def is_valid(self) -> bool:
        """Whether enough pods exist for the scheduler to try at all."""
        if self.bound + self.states[PENDING] + self.states[PIPELINED] < self.minimum:
            return False
        if self.role_minimums and self.short_roles(self.valid_tasks):
            return False
        return not self.policies or not self.short_policies({task.part for task in self.valid_tasks if task.part})

    def closing_phase(self, *, gang_plugin: bool) -> str:
        """The phase that the scheduler writes at the end of a cycle."""
        states = self.states
        if gang_plugin and states[RUNNING] and self.occupied < self.minimum:
            return "Unknown"
        if self.bound + states[FAILED] >= self.minimum:
            return "Running" if states[BOUND] or states[RUNNING] else "Completed"
        return "Inqueue" if self.phase == "Inqueue" else "Pending"

    def _part_for(self, pod: Pod) -> SubGroup:
        for policy in self.policies:
            values = tuple(pod.labels.get(key, "") for key in policy.match_label_keys)
            if values and all(values) and (not policy.label_selector or policy.label_selector.matches(pod.labels)):
                index = int(values[0]) if values[0].isdecimal() and len(values[0]) < 19 else 0
                part = SubGroup(policy.name, policy.sub_group_size, policy.network_topology, index)
                return self.parts.setdefault((policy.name, *values), part)
        return self.parts.setdefault((), SubGroup(None, 1, self.group.spec.network_topology))


@lru_cache(maxsize=16384)
def _schedulable(stated: tuple[tuple[str, quantity.Quantity], ...]) -> Amounts:
    """Of `minResources`, what the queue and overcommit gates compare: no pod count and no quota-style keys."""
    return {
        resource: amount
        for resource, amount in quantity.amounts(dict(stated)).items()
        if amount > 0
        and not resource.startswith(("requests.", "limits.", "count/"))
        and (resource in (CPU, MEMORY, "ephemeral-storage") or "/" in resource or resource.startswith("hugepages-"))
    }


def counted(group: PodGroup, members: Iterable[tuple[Pod, int]], job: Job | None = None) -> Gang:
    """A podgroup as the scheduler would count it with these pods in these states, outside any session."""
    gang = Gang(group, group.spec.queue, 0, job=job, sub_groups=True)
    for pod, state in members:
        gang.adopt(task := Task(pod, pod.requests, gang))
        task.state = state
        gang.count(task, 1)
    return gang


def demand(tasks: Iterable[Task]) -> Amounts:
    return quantity.total(task.request for task in tasks)


def placed_on(members: Iterable[Task]) -> list[int]:
    return [task.node for task in members if task.node != NOWHERE and task.state in ALLOCATED]


def is_preemptable(pod: Object) -> bool:
    """Absent means yes, and a value that Go cannot read as a boolean means no."""
    return pod.mark(keys.PREEMPTABLE) in (None, "1", "t", "T", "true", "True", "TRUE")
