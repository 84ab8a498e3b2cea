"""`defrag`: room that is made by moving jobs, each of which runs again at once on nodes reserved for it."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, floor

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
from vcctl.analysis.preemption import places, planner, refusals, reservation, solver
from vcctl.analysis.preemption import search as searching
from vcctl.analysis.preemption.candidates import Choice
from vcctl.analysis.preemption.entitlement import ANY_QUEUE, Reach
from vcctl.analysis.preemption.movable import Movable
from vcctl.analysis.preemption.move_search import Goal, Moves, MoveSearch
from vcctl.analysis.preemption.preemption import Costs, Preemption
from vcctl.analysis.preemption.search import VictimSearch
from vcctl.errors import VcctlError
from vcctl.objects import quantity, resources
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.selectors import LabelSelector
from vcctl.objects.meta import Meta
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored.holds import Hold
from vcctl.objects.volcano.scheduling import PodGroup
from vcctl.scheduler import installation
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.simulation import Simulation

_SEARCHES, _COSTS = 6, 4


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
        self._seconds, self._movable = seconds, Movable(simulation, rules, reach)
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
        self._unheld = sum(each.free or 0 for each in accounts if each.node.name in sound) * quantity.UNIT

    def costs(self) -> Costs:
        """For one more whole node, two more, and so on, as far as there is a plan."""
        found, first = list[Preemption](), len(self._free_now) + 1
        for count in range(first, first + _COSTS):
            if (last := self.plan(count)).refusal:
                break
            found.append(last)
        return Costs(self._free_now, self._unheld, found, last.refusal, last.warnings)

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
            planner.keep_off_bad_nodes(result, simulation, ())
        if simulation.timed_out:
            raise VcctlError("the scheduler model did not finish in time, so no plan could be checked")
        result.warnings = list(
            dict.fromkeys([*result.warnings, *self._movable.warnings, *simulation.scheduler.warnings])
        )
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
        movable = Movable(simulation, rules, lack.reach, lack.is_own)
        _move(result, goal, movable, lack.seconds, f"start {label}", partial(planner.passes_others, result, lack))
        result.warnings = list(dict.fromkeys([*result.warnings, *movable.warnings]))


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


def _move(
    result: Preemption,
    goal: Goal,
    movable: Movable,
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
        why = f"The jobs in the way do not fit elsewhere{', or are spared' if result.spared else ''}."
        result.hint = sentences.join("\n", [why + _pieces(simulation), result.hint])
    else:
        result.refusal = f"no moves that {purpose} were found, though some may exist"
        result.hint = result.hint or "Try a longer --solver-timeout."


def _pieces(simulation: Simulation) -> str:
    accounts = simulation.snapshot.derived(accounting.accounts)
    if not (free := [each.usable for each in accounts if each.usable]):
        return ""
    return f" Free: {words.count(sum(free), 'GPU')} on {words.count(len(free), 'node')}, at most {max(free)} on one."


def _accept(
    result: Preemption, goal: Goal, movable: Movable, found: Moves, victims: Sequence[Victim], played: places.Played
) -> None:
    simulation, table = movable.simulation, movable.simulation.node_table
    keys = places.keys(found.places, found.freed)
    taints = [Hold(NODE, table.nodes[table.position[name]], "reserve", place=key) for name, key in keys.items()]
    if not planner.hold(result, simulation, played.outcome, taints, movable.rules, METHOD):
        return
    nodes = {place.work: place.nodes for place in found.places}
    victims = [replace(one, fits=True, destination=nodes[one.work]) for one in victims]
    for one in victims:
        old = _models(simulation, [pod.node for pod in one.going if resources.gpus(pod.requests)])
        if old and (other := sorted(_models(simulation, one.destination) - old)):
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
