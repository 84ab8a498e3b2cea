"""`defrag`: room that is made by moving jobs, each of which runs again at once on nodes reserved for it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from math import ceil, floor

import msgspec
from msgspec.structs import replace

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis import blockers
from vcctl.analysis.eviction import plans
from vcctl.analysis.eviction.plans import Spared, Victim
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.gpu import accounting, stacks
from vcctl.analysis.preemption import candidates as offers
from vcctl.analysis.preemption import places, planner, refusals, reservation, solver, sparing
from vcctl.analysis.preemption import search as searching
from vcctl.analysis.preemption.candidates import Candidates, Choice
from vcctl.analysis.preemption.entitlement import ANY_QUEUE, Reach
from vcctl.analysis.preemption.move_search import Goal, Moves, MoveSearch
from vcctl.analysis.preemption.preemption import Costs, Preemption
from vcctl.analysis.preemption.search import VictimSearch
from vcctl.errors import VcctlError
from vcctl.objects import ownership, quantity, resources
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.selectors import LabelSelector
from vcctl.objects.meta import Meta
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored.holds import Hold
from vcctl.objects.volcano.scheduling import PodGroup
from vcctl.scheduler import installation
from vcctl.scheduler.api import filters, gangs
from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text

_SEARCHES, _COSTS = 6, 4
_DEFAULT_SCHEDULER = ("", "default-scheduler")


def method(selector: LabelSelector | None = None) -> planner.Method:
    """With a selector, the gang is given only nodes that match it."""

    def search(result: Preemption, lack: VictimSearch, rules: Rules, explain: bool) -> None:
        _for_gang(result, lack, rules, selector, explain)

    return planner.Method("defrag", "moving jobs", "moved", search)


METHOD = method()


def find(simulation: Simulation, gang: Gang, seconds: float = 1) -> Preemption | None:
    """The plan that `vcctl defrag TARGET` with no flags would carry out, if there is one.

    Where the cluster has less free than the gang needs, as it mostly has, the answer costs next to nothing.
    """
    is_possible = not _short(simulation, gangs.demand(reservation.lacking(simulation, gang)), soon=True)
    return planner.find(simulation, gang, seconds, METHOD) if is_possible else None


class WholeNodes:
    """Plans that leave some number of nodes with all their GPUs free."""

    def __init__(
        self,
        snapshot: Snapshot,
        selector: LabelSelector | None,
        rules: Rules,
        reach: Reach,
        seconds: float,
        version: str,
    ) -> None:
        plans.require_whole(snapshot, "plan a defragmentation", *blockers.WHOLE)
        self._simulation = simulation = Simulation(snapshot, installation.schedulers(snapshot, version)[0])
        simulation.rest()
        self._seconds, self._movable = seconds, _Movable(simulation, rules, reach)
        self._free = searching.free(simulation)
        usable = _selected(simulation, selector) & ~reservation.closed(simulation)
        accounts = snapshot.derived(accounting.accounts)
        sound = {
            each.node.name for each in accounts if each.sharing == stacks.NONE and not (each.closed or each.unhealthy)
        }
        nodes = (node for node in simulation.node_table.named(usable) if node.name in sound)
        sizes = {
            node.name: {r: n for r, n in node.allocatable.items() if n > 0 and resources.is_gpu(r)} for node in nodes
        }
        self._sizes = {name: size for name, size in sizes.items() if size}
        self._free_now = sorted(
            name for name, size in self._sizes.items() if not quantity.excess(size, self._free[name])
        )
        self._free_gpus = sum(max(resources.gpus(self._free.get(name, {})), 0) for name in sound)

    def costs(self) -> Costs:
        """For one more whole node, two more, and so on, as far as there is a plan."""
        found, first = list[Preemption](), len(self._free_now) + 1
        for count in range(first, first + _COSTS):
            if (last := self.plan(count)).refusal:
                break
            found.append(last)
        return Costs(self._free_now, self._free_gpus, found, last.refusal, last.warnings)

    def plan(self, count: int) -> Preemption:
        """Nodes that are free already count."""
        simulation, rules = self._simulation, self._movable.rules
        result = Preemption(
            target="", group=PodGroup(Meta()), snapshot=simulation.snapshot, scheduler=simulation.scheduler
        )
        goal, doubts = words.count(count, "whole node"), [*planner.model_doubts(simulation), ""]
        least = sum(sorted(map(resources.gpus, self._sizes.values()))[:count])
        if len(self._free_now) >= count:
            result.freed, result.optimal = self._free_now, True
            result.notes = [f"All GPUs of {words.few(self._free_now)} are free already, so nothing is moved."]
        elif len(self._sizes) < count:
            have = words.count(len(self._sizes), "such node")
            result.refusal = f"{goal} cannot be freed: the cluster has {have} in service with healthy, unshared GPUs"
        elif self._free_gpus < least:
            have, need = (resources.phrase("nvidia.com/gpu", amount) for amount in (self._free_gpus, least))
            result.refusal = f"{goal} would take {need}, but only {have} are free, and moving jobs frees none"
        elif simulation.scheduler.is_down or simulation.controller_is_down:
            result.refusal = "no job can be moved while Volcano's scheduler or controller is down"
        elif doubt := planner.vetoed(result, rules, METHOD) or planner.doubted(doubts[0], rules, METHOD):
            result.refusal = "a moved job " + doubt
        else:
            largest = max(self._sizes.values(), key=resources.gpus)
            shape = solver.Shape(largest, count, dict.fromkeys(self._sizes, 1), self._sizes)
            wanted = Goal(lambda choices: solver.Problem([choice.option for choice in choices], [shape], self._free))
            _move(result, wanted, self._movable, self._seconds, f"free {goal}", lambda _: False)
        if simulation.timed_out:
            raise VcctlError("the scheduler model did not finish in time, so no plan could be checked")
        result.warnings = [*result.warnings, *simulation.scheduler.warnings]
        return result


def _for_gang(
    result: Preemption, lack: VictimSearch, rules: Rules, selector: LabelSelector | None, explain: bool
) -> None:
    simulation, label = lack.simulation, result.target
    if resource := _short(simulation, lack.need):
        free = simulation.node_table.summed(simulation.node_table.idle, resource, _schedulable(simulation))
        need, have = resources.phrase(resource, lack.need[resource], ceil), resources.phrase(resource, free, floor)
        result.refusal = f"{label} needs {need}, the cluster has {have} free, and moving jobs frees none"
        others = (sentences.vcctl(verb, label, "-n", result.group.namespace) for verb in ("reserve", "preempt"))
        result.hint = "To wait for more, or to evict: " + sentences.join(" or ", others)
    elif limits := refusals.worst(lack):
        result.refusal = f"{label} needs {refusals.limit(limits[0])}, and moving jobs does not change that"
        if all(each.gate == "share" for each in limits):
            result.hint = f"With {ANY_QUEUE}, it may have the free resources all the same."
    elif explain and not _could_fit(lack):
        result.refusal = f"moving jobs cannot help {label}, which would not start even if all other jobs ended"
        result.needs_diagnosis = True
    else:
        selected = _selected(simulation, selector)
        lack.open = {shape: nodes & selected for shape, nodes in lack.open.items()}
        goal = Goal(lack.problem, lack.gang, list(lack.counts), lack.is_plain, lack.closers)
        movable = _Movable(simulation, rules, lack.reach, lack.is_own)
        _move(
            result,
            goal,
            movable,
            lack.seconds,
            f"start {label}",
            lambda chosen: planner.passes_others(result, lack, chosen),
        )


def _could_fit(lack: VictimSearch) -> bool:
    table = lack.simulation.node_table
    return all(
        table.takes(shape.request, table.allocatable, lack.open[shape], count) == count
        for shape, count in lack.counts.items()
    )


def _schedulable(simulation: Simulation) -> Mask:
    return ~simulation.node_table.cordoned


def _short(simulation: Simulation, need: quantity.Amounts, *, soon: bool = False) -> str:
    """The resource of which all nodes together have too little free; empty if there is none."""
    table, nodes = simulation.node_table, _schedulable(simulation)
    room = table.future if soon else table.idle
    short = (r for r, amount in need.items() if r in table.row and table.summed(room, r, nodes) < amount)
    return min(short, key=resources.importance, default="")


def _selected(simulation: Simulation, selector: LabelSelector | None) -> Mask:
    table = simulation.node_table
    nodes = table.only(at for at, node in enumerate(table.nodes) if not selector or selector.matches(node.labels))
    if selector and not nodes.any():
        raise VcctlError(f"no node of {simulation.snapshot.origin} matches the selector")
    return nodes


class _Movable:
    """The candidates, without the jobs that would not run again or could not be steered to their place."""

    def __init__(
        self, simulation: Simulation, rules: Rules, reach: Reach, is_own: Callable[[Work], bool] = lambda _: False
    ) -> None:
        self.simulation, self.reach, self._is_own = simulation, reach, is_own
        self.rules = rules
        self.candidates = Candidates(simulation.snapshot, self.rules)
        self._is_spared = sparing.matcher(simulation.snapshot, reach.spare)
        self._seen, self._spared = dict[tuple[str, str], Work](), list[Spared]()

    @property
    def spared(self) -> list[Spared]:
        """One reason for each job."""
        return list({(e.namespace, e.target): e for e in (*self._spared, *self.candidates.spared)}.values())

    def nodes_of(self, spared: Spared) -> set[str]:
        each = self._seen.get((spared.namespace, spared.target))
        return {pod.node for pod in each.placed} if each else set()

    def offer(self, each: Work) -> None:
        if each.key in self._seen or self._is_own(each):
            return
        self._seen[each.key] = each
        if not (why := next(self._obstacles(each), "")):
            self.candidates.add(each)
        elif any(resources.gpus(pod.requests) for pod in each.placed):
            self._spared.append(Spared(each.label, each.namespace, why))

    def _obstacles(self, each: Work) -> Iterator[Text]:
        simulation, snapshot = self.simulation, self.simulation.snapshot
        tasks = simulation.tasks(each.placed)
        if self._is_spared(each):
            yield f"{sparing.FLAG} names it"
        if not all(pod.controller for pod in each.placed):
            yield "no controller would re-create it"
        if each.owner and each.owner.kind.name in ("DaemonSet", "Node"):
            yield "it belongs to its node"
        if not all(link.found for pod in each.placed[:1] for link in [*ownership.chain(snapshot, pod)][:1]):
            yield "its owner is gone or cannot be read, so it might not be re-created"
        if each.owner and each.owner.found and each.owner.found.is_terminating:
            yield "it is being deleted"
        if len(tasks) < len(each.placed) or any(pod.is_unscheduled or pod.is_terminating for pod in each.pods):
            yield "some of its pods wait or are terminating"
        if any(map(filters.ignores_reservations, each.placed)):
            yield "it tolerates every taint, so it cannot be kept off the freed nodes"
        if _names_its_node(each):
            yield "its template names its node"
        if each.entry and not each.entry.hold_saves and plans.victim(snapshot, each, each.placed).consequence.ends:
            yield "moving it would end what runs in it"
        for task in {(task.gang, simulation.shape(task)): task for task in tasks}.values():
            yield from filter(None, [self._unschedulable(task), simulation.shape(task).doubt])

    def _unschedulable(self, task: Task) -> str:
        simulation, gang, spec = self.simulation, task.gang, task.pod.spec
        if not (
            spec.scheduler_name in simulation.scheduler.names if gang else spec.scheduler_name in _DEFAULT_SCHEDULER
        ):
            return f"vcctl cannot tell where {spec.scheduler_name or 'default-scheduler'} would put it"
        if not gang:
            may_preempt = spec.preemption_policy != "Never" and (spec.priority or 0) > self._lowest_priority
            return "the default scheduler might preempt other pods for its new ones" if may_preempt else ""
        if simulation.is_barred(gang):
            return f"queue {gang.queue} would not take it again"
        for each in gang.queue_state.chain if gang.queue_state else ():
            if any(
                each.allocated.get(r, 0) > simulation.queues.limit(each, r) for r in task.request if r != quantity.PODS
            ):
                return f"queue {each.name} is above its capability, and would not take it again"
        return ""

    @cached_property
    def _lowest_priority(self) -> int:
        return min(task.pod.spec.priority or 0 for tasks in self.simulation.residents for task in tasks)


def _names_its_node(each: Work) -> bool:
    if each.job:
        return any(task.template.spec.node_name for task in each.job.spec.tasks)
    with suppress(ValueError):
        if each.entry and each.owner and each.owner.found:
            manifest = msgspec.to_builtins(each.owner.found)
            return any((t := role.template(manifest)) and t.spec.node_name for role in each.entry.roles(manifest))
    return False


def _move(
    result: Preemption,
    goal: Goal,
    movable: _Movable,
    seconds: float,
    purpose: str,
    is_unfair: Callable[[Sequence[Choice]], bool],
) -> None:
    """A job that does not run again in the model is left alone in the next search."""
    simulation, banned = movable.simulation, dict[Work, str]()
    search = MoveSearch(simulation, goal, movable.candidates, movable.offer)
    for _ in range(_SEARCHES):
        found = search.run(seconds, banned)
        result.spared = [*(Spared(each.label, each.namespace, why) for each, why in banned.items()), *movable.spared]
        if not found:
            break
        if found.chosen and (hours := found.loss[0]) > movable.reach.max_gpu_hours:
            over = f"{hours:,.2f} GPU-hours, which is {hours - movable.reach.max_gpu_hours:,.2f} more"
            result.refusal = f"the least loss found to {purpose} is {over} than --max-gpu-hours allows"
            return
        if is_unfair(found.chosen):
            return
        victims = offers.victims(simulation.snapshot, found.chosen)
        played = places.play(simulation, goal.gang, victims, found.places, found.freed)
        failing = dict.fromkeys(played.stranded, "the scheduler would not start it again at once")
        failing |= {
            one.work: "it would not run again" for one in victims if one.consequence.ends or one.consequence.stops
        }
        failing |= dict.fromkeys(played.evicting, "Volcano would evict other jobs for its new pods")
        if not failing:
            _accept(result, goal, movable, found, victims, played)
            return
        banned |= failing
    result.hint = "\n".join(refusals.flags(result.spared))
    if search.is_exhaustive and not found:
        result.refusal = f"no jobs can be moved so as to {purpose}"
        why = "The free resources are in pieces too small for the jobs that would have to move, or those are spared."
        result.hint = sentences.join("\n", [why, result.hint])
    else:
        result.refusal = f"no moves that {purpose} were found, though some may exist"
        result.hint = result.hint or "Try a longer --solver-timeout."


def _accept(
    result: Preemption, goal: Goal, movable: _Movable, found: Moves, victims: Sequence[Victim], played: places.Played
) -> None:
    simulation, table = movable.simulation, movable.simulation.node_table
    keys = places.keys(found.places, found.freed)
    taints = [Hold(NODE, table.nodes[table.position[name]], "reserve", place=key) for name, key in keys.items()]
    if not planner.hold(result, simulation, played.outcome, taints, movable.rules, METHOD):
        return
    nodes = {place.work: place.nodes for place in found.places}
    victims = [replace(one, fits=True, destination=nodes[one.work]) for one in victims]
    for one in victims:
        old, new = (
            _models(simulation, names)
            for names in ([p.node for p in one.going if resources.gpus(p.requests)], one.destination)
        )
        if old and (other := sorted(new - old)):
            one.add_note(f"it gets another model of GPU, {words.few(other)}, which its spec allows")
    planner.take(result, simulation, found, victims, movable.rules)
    suitable = {name for shape in goal.problem([]).shapes for name in shape.nodes}
    result.spared = [each for each in result.spared if movable.nodes_of(each) & suitable]
    result.places, result.freed = found.places, found.freed
    quality = "This is the least loss." if found.optimal else f"Another plan might lose up to {found.gap:.1%} less."
    if result.target:
        end = f"{result.target} then starts on {words.few(nodes[None])}"
    else:
        end = f"all GPUs of {words.few(found.freed)} are then free for any job"
    result.notes = [*result.notes, f"In the scheduler model, every moved job runs again, and {end}. {quality}"]


def _models(simulation: Simulation, names: Sequence[str]) -> set[str]:
    return {stacks.model_of(node) for node in simulation.node_table.named(reservation.named(simulation, names))} - {""}
