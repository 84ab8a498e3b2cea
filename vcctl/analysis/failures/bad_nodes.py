"""Bad nodes: those that report a fault, and those on which different programs fail that run well elsewhere.

A program is an image in a namespace. It counts once for a node however often it fails there, so one bug in a sweep of
a hundred jobs is one piece of evidence. And since failing, fixing the bug and succeeding elsewhere is every user's
day, the failures must also be too many for chance, given how often programs fail on the other nodes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from vcctl import sentences
from vcctl.objects import clock, keys, resources
from vcctl.objects.integrations import node_health
from vcctl.objects.kubernetes import exits
from vcctl.objects.kubernetes.exits import Exit
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import Condition
from vcctl.objects.snapshot import Snapshot
from vcctl.sentences import Sentence

CODE = "bad-node"
_FEWEST_PROGRAMS = 3
_OUTNUMBER = 3
"""How many programs must fail on a node for each that runs well. A node for debugging sees many of both."""
_WINDOW = 24 * 3600
_FALSE_ALARMS = 0.02
"""How likely it may be that chance alone flags any node of the cluster."""
_STEADY = 300
"""Seconds after which a pod that still runs is taken to run well."""
_SAME_CODE = 60
"""A run that began this much earlier than another is taken to have had the same code and data."""

Program = tuple[str, str]


class BadNode(Struct):
    name: str
    conditions: Sequence[Condition] = ()
    failures: Sequence[Exit] = ()
    """Of the programs that run well elsewhere, the earliest first."""
    is_cordoned: bool = False

    @property
    def programs(self) -> int:
        return len({program(each.pod) for each in self.failures})

    @property
    def evidence(self) -> str:
        """A clause that follows the node's name. It names no tenant's work."""
        found = [f"has the condition {each.type} from {node_health.reporter(each)}" for each in self.conditions[:2]]
        if self.failures:
            span = clock.age(max((self.failures[-1].time or 0) - (self.failures[0].time or 0), 1))
            found.append(
                f"failed {len(self.failures)} jobs within {span}: {self.programs} programs that run well on other nodes"
            )
        return ", and ".join(found)

    @property
    def cordon(self) -> Sentence:
        return sentences.kubectl("cordon", self.name)

    def explains(self, end: Exit) -> bool:
        """Whether it was bad by then. A monitor reports a fault some minutes late."""
        since = [clock.moment(each.last_transition_time) for each in self.conditions]
        since += (each.started or each.time for each in self.failures[:1])
        return any(began is None or end.time is None or began - _STEADY <= end.time for began in since)


class _Run(Struct):
    """A pod that succeeded, or has run steadily."""

    pod: Pod
    started: float
    until: float


def of(snapshot: Snapshot) -> Mapping[str, BadNode]:
    """By name. A what-if has those of the cluster as it was read: deleting the evidence repairs nothing."""
    return snapshot.original.derived(_find)


def program(pod: Pod) -> Program:
    return pod.namespace, pod.spec.containers[0].image if pod.spec.containers else ""


def has_suspects(snapshot: Snapshot) -> bool:
    """Whether so much has failed on one node that it is worth reading all pods. Needs only that node's failed pods."""
    ends = (exits.of(pod) for pod in snapshot.all(POD) if pod.node and _may_have_failed(pod))
    places = {(end.pod.node, program(end.pod)) for end in ends if end and _may_be_the_nodes(end, snapshot.now)}
    return max(Counter(node for node, _ in places).values(), default=0) >= _FEWEST_PROGRAMS


def ran_well_since(snapshot: Snapshot, end: Exit) -> bool:
    """Whether a job has done well on the same node at that time or later, on GPUs if this pod had any."""
    neighbours = (pod for pod in snapshot.all(POD) if pod.node == end.pod.node and _job(pod) != _job(end.pod))
    runs = (_run(pod, snapshot.now) for pod in neighbours if _has_gpus(pod) or not _has_gpus(end.pod))
    return any(run and run.until >= (end.time or 0) for run in runs)


def _find(snapshot: Snapshot) -> dict[str, BadNode]:
    failing, found = dict(_failing(snapshot)), {}
    for node in snapshot.all(NODE):
        if (conditions := node_health.faults(node)) or node.name in failing:
            found[node.name] = BadNode(node.name, conditions, failing.get(node.name, ()), node.spec.unschedulable)
    if not snapshot.sees(NODE):
        found |= {name: BadNode(name, failures=ends) for name, ends in failing.items() if name not in found}
    return found


def _failing(snapshot: Snapshot) -> Iterator[tuple[str, list[Exit]]]:
    by_job, by_node = defaultdict[object, list[Exit]](list), defaultdict[str, list[Exit]](list)
    for pod in snapshot.all(POD):
        if _may_have_failed(pod) and (end := exits.of(pod)) and pod.node:
            by_job[_job(pod)].append(end)
    for ends in by_job.values():
        if (first := _first(ends)) and _may_be_the_nodes(first, snapshot.now):
            by_node[first.pod.node].append(first)
    suspects = [node for node, ends in by_node.items() if len({program(e.pod) for e in ends}) >= _FEWEST_PROGRAMS]
    if suspects:
        runs = (_run(pod, snapshot.now) for pod in snapshot.all(POD) if pod.node and _job(pod) not in by_job)
        comparison = _Comparison(by_node, [run for run in runs if run and snapshot.now - run.until < _WINDOW])
        for name in suspects:
            if ends := comparison.against(name, _fresh_since(snapshot.get(NODE, name))):
                yield name, ends


class _Comparison:
    def __init__(self, failures: Mapping[str, list[Exit]], runs: Sequence[_Run]) -> None:
        self._failures = failures
        self._by_program, self._by_node = defaultdict[Program, list[_Run]](list), defaultdict[str, list[_Run]](list)
        for run in runs:
            self._by_program[program(run.pod)].append(run)
            self._by_node[run.pod.node].append(run)
        self._failed = {node: {program(end.pod) for end in ends} for node, ends in failures.items()}
        self._places = Counter(each for programs in self._failed.values() for each in programs)
        """By program, on how many nodes it failed."""
        self._tests = max(len(self._failed.keys() | self._by_node.keys()), self._places.total())
        """Every failure on every node is a chance for a false alarm to begin."""
        # Pods that simply run would make failure look rarer than it is, as DaemonSets and services far outnumber jobs.
        self._ended = Counter[str]()
        for node, there in self._by_node.items():
            self._ended[node] = len({program(run.pod) for run in there if run.pod.group or run.pod.is_finished})

    def against(self, node: str, since: float) -> list[Exit]:
        """The failures that show the node to be bad; none if they do not. Any of them may be when it broke."""
        ends = sorted((end for end in self._failures[node] if (end.time or 0) > since), key=lambda end: end.time or 0)
        is_one_tenant = len({end.pod.namespace for end in ends}) == 1
        telling = {end for end in ends if self._runs_elsewhere(end, is_one_tenant)}
        failed = self._places.total() - len(self._failed[node])
        rate = (failed + 1) / (failed + self._ended.total() - self._ended[node] + 2)
        needs_gpus = all(_has_gpus(end.pod) for end in telling)
        here = [run for run in self._by_node[node] if _has_gpus(run.pod) or not needs_gpus]
        for at, onset in enumerate(ends if telling else ()):
            well = {program(run.pod) for run in here if run.started >= (onset.started or onset.time or 0)}
            since_then = [end for end in ends[at:] if program(end.pod) not in well]
            count, shown = len({program(end.pod) for end in since_then}), [e for e in since_then if e in telling]
            if len({program(end.pod) for end in shown}) < _FEWEST_PROGRAMS or count < _OUTNUMBER * len(well):
                continue
            if _chance(count, count + len(well), rate) * self._tests <= _FALSE_ALARMS:
                return shown
        return []

    def _runs_elsewhere(self, end: Exit, is_one_tenant: bool) -> bool:
        """A success from before the failure says little: a shared library or file server may have broken since."""
        own, began = program(end.pod), end.started or end.time or 0
        nodes = {
            run.pod.node
            for run in self._by_program[own]
            if (run.started >= began - _SAME_CODE if is_one_tenant else run.until >= began)
            if run.pod.is_finished or run.until - run.started > (end.time or 0) - began
        }
        return len(nodes - {end.pod.node}) >= self._places[own]


def _chance(failed: int, tried: int, rate: float) -> float:
    """Of at least so many failures. In logarithms, as the binomial coefficient can be too large for a float."""
    terms = (
        math.log(math.comb(tried, k)) + k * math.log(rate) + (tried - k) * math.log1p(-rate)
        for k in range(failed, tried + 1)
    )
    return sum(map(math.exp, terms))


def _fresh_since(node: Node | None) -> float:
    """Failures from before a restart or a repair are forgotten."""
    if not node:
        return 0
    ready = (each.last_transition_time for each in node.status.conditions if each.type == "Ready" and node.is_ready)
    return max(clock.moment(stamp) or 0 for stamp in (*ready, node.annotations.get(keys.REPAIRED)))


def _may_have_failed(pod: Pod) -> bool:
    """A quick test, for it is made of every pod."""
    status = pod.status
    if status.phase != "Running":
        return status.phase != "Succeeded"
    return any(each.restart_count or not each.state.running for each in status.container_statuses)


def _job(pod: Pod) -> object:
    """Equal for pods that can take each other down."""
    owner = pod.controller if pod.spec.restart_policy != "Always" else None
    return pod.namespace, pod.group or (owner.uid if owner else (pod.name,))


def _first(ends: Sequence[Exit]) -> Exit | None:
    """None if it is not clear on which node a job's trouble began, or if any pod of it gives another explanation."""
    first = min(ends, key=lambda end: end.time or 0)
    rivals = (end for end in ends if (end.time or 0) <= (first.time or 0) or end.restarts > 1)
    is_clear = all(end.pod.node == first.pod.node for end in rivals)
    return first if is_clear and not any(end.reason == exits.OUT_OF_MEMORY or end.is_evicted for end in ends) else None


def _may_be_the_nodes(end: Exit, now: float) -> bool:
    if now - (end.time or 0) > _WINDOW or exits.has_recovered(end, now):
        return False
    if end.is_rejected:
        return end.reason == "UnexpectedAdmissionError"  # a device plugin's; the others are races or the pod's wishes
    is_own = end.reason in (exits.OUT_OF_MEMORY, exits.DEADLINE) or end.code in exits.NOT_RUNNABLE
    return not (is_own or end.is_evicted or end.was_stopped or end.lost_its_node)


def _run(pod: Pod, now: float) -> _Run | None:
    statuses = pod.status.container_statuses
    starts = (clock.moment(s.started_at) for each in statuses if (s := each.state.running or each.state.terminated))
    started = max(filter(None, starts), default=pod.started or pod.created or now)
    if pod.status.phase == "Succeeded":
        ends = (clock.moment(each.state.terminated.finished_at) for each in statuses if each.state.terminated)
        return _Run(pod, started, max(filter(None, ends), default=started))
    is_steady = pod.status.phase == "Running" and now - started >= _STEADY and all(s.state.running for s in statuses)
    return _Run(pod, started, now) if is_steady else None


def _has_gpus(pod: Pod) -> bool:
    return bool(pod.spec.resource_claims) or any(map(resources.is_gpu, pod.requests))
