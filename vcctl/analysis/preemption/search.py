"""The victims that make room at the least loss. A reservation then sees that the room goes to the gang."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from vcctl.analysis.eviction import work
from vcctl.analysis.eviction.plans import Spared
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.failures import avoidance
from vcctl.analysis.preemption import effort, entitlement, solver, sparing
from vcctl.analysis.preemption.candidates import Candidates, Choice
from vcctl.analysis.preemption.conflicts import FILTERS, Conflicts
from vcctl.analysis.preemption.entitlement import Entitlement, Limit, Reach
from vcctl.analysis.preemption.solver import Option, Problem, Row, Shape
from vcctl.objects import quantity, resources
from vcctl.objects.quantity import PODS, Amounts
from vcctl.scheduler.api import filters, gangs
from vcctl.scheduler.api.filters import NOW
from vcctl.scheduler.api.gangs import ALLOCATED, LOST, UNBORN, Gang, Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.api.queues import QueueState, Shortage
from vcctl.scheduler.controllers import admission
from vcctl.scheduler.simulation import Simulation

_EXPRESSED = {*FILTERS, filters.TOPOLOGY}
_ROUNDS, _TRIAL_SECONDS = 12, 1.0


class Found(Struct):
    chosen: list[Choice]
    optimal: bool
    gap: float | None
    """None if the plan came from trial and error, which gives no bound."""

    @property
    def loss(self) -> tuple[float, ...]:
        return tuple(map(sum, zip(*(choice.option.loss for choice in self.chosen), strict=True)))


class VictimSearch:
    """What one gang lacks, and the search for it."""

    def __init__(self, simulation: Simulation, gang: Gang, reach: Reach, seconds: float) -> None:
        self.simulation, self.gang = simulation, gang
        self.is_exhaustive = True
        """Whether finding nothing proves that there is nothing."""
        self.reach, self.seconds = reach, seconds
        self._is_spared = sparing.matcher(self.simulation.snapshot, reach.spare)
        self._needed = self.simulation.needed(gang)
        self.need = gangs.demand(self._needed)
        constraints = self.simulation.constraints(gang, self._needed)
        self._is_tied = bool(constraints - _EXPRESSED)
        self.is_plain = not constraints and not gang.policies
        """Whether its pods need nothing but free resources on eligible nodes."""
        self.counts = self.simulation.shapes(self._needed)
        kinds = {self.simulation.shape(task): task for task in self._needed}
        sound = ~avoidance.mask(simulation)
        self.open = {shape: simulation.open_to(gang, task, filters.CURABLE) & sound for shape, task in kinds.items()}
        self._conflicts = {
            shape: Conflicts(simulation, task, self.counts[shape], self.open[shape], f"no conflict {number}")
            for number, (shape, task) in enumerate(kinds.items())
        }
        self.shares = {} if reach.any_queue else self._shares()
        """Under proportion, what its queue deserves once the gang's pods exist."""
        held = gang.queue_state.allocated if gang.queue_state else {}
        self._ceilings = {r: max(share, held.get(r, 0)) for r, share in self.shares.items()}
        """Its queue may end up with its share, or with what it has now if that is more."""
        at_first = list(self.shortages())
        self._limited = {shortage.resource.removeprefix("requests.") for shortage in at_first}
        self._hard = [shortage for shortage in at_first if shortage.gate in ("queue", "quota")]
        self.resource = self._scarcest()
        with simulation.supposing():
            simulation.admit(gang)
            self.rights = Entitlement(self.simulation, gang, self.need, self.resource, reach)

    @cached_property
    def _deadline(self) -> float:
        """From the first program on: in a large cluster, listing the choices alone could use the time up."""
        return effort.now() + self.seconds

    def shortages(self) -> Iterator[Shortage]:
        """The limits of queues, overcommit and namespace quotas that the gang exceeds as things stand.

        What other waiting gangs were promised at enqueue does not count: no running work is evicted for their sake.
        """
        simulation, gang = self.simulation, self.gang
        simulation.queues.refresh()
        if gang.phase == "Pending":
            alone = (replace(each, reserved=0) for each in simulation.gates().shortages(gang))
            yield from (each for each in alone if each.gap > 0)
        unborn = [task for task in self._needed if task.state == UNBORN]
        usage = quantity.total(admission.quota_usage(task.pod.spec) for task in unborn)
        yield from simulation.admission.shortages(gang.group.namespace, usage, scoped=False)
        if queue_state := gang.queue_state:
            yield from (each for each in simulation.queues.allocation(queue_state, self.need) if each.gate != "share")
            for resource, ceiling in self._ceilings.items():
                need, used = self.need[resource], queue_state.allocated.get(resource, 0)
                if need + used > ceiling:
                    yield Shortage(
                        gate="share",
                        queue_state=queue_state,
                        resource=resource,
                        needed=need,
                        limit=ceiling,
                        allocated=used,
                    )

    def _shares(self) -> Amounts:
        queues, queue_state, unborn = (
            self.simulation.queues,
            self.gang.queue_state,
            gangs.demand(self.gang.having(UNBORN)),
        )
        if not (queue_state and queues.is_proportion and queues.checks_allocation):
            return {}
        queues.refresh()
        return {
            r: queues.deserved(queue_state, r, more=unborn.get(r, 0))
            for r in self.need
            if r in queues.total and r != PODS
        }

    def would_come_back(self, each: Work) -> bool:
        """Whether its new pods could take back what it frees, in spite of the reservation."""
        if any(map(filters.ignores_reservations, each.placed)) or (not each.queue and self.closers):
            return True
        queue_state, rank = self.simulation.queues.queue_states.get(each.queue), self.gang.priority
        own = (task.gang for task in self.simulation.tasks(each.placed))
        is_behind = queue_state is self.gang.queue_state and all(gang and gang.priority < rank for gang in own)
        return any(
            each.namespace == self.gang.group.namespace
            if shortage.gate == "quota"
            else bool(queue_state and shortage.queue_state in queue_state.chain and not is_behind)
            for shortage in self._hard
        )

    @cached_property
    def closers(self) -> set[tuple[str, str]]:
        """The pods whose ports or anti-affinity close a node to the gang."""
        return {key for each in self._conflicts.values() for key in each.closes}

    def priorities(self) -> dict[Work, int]:
        """Work that holds something that the gang lacks and has a right to, with its priority."""
        allowed, barred = dict[Work, int](), set[Work]()
        ranked = [(t, self._rank(t)) for t in self._holders()]
        verdicts = {rank: self.rights.against(*rank) for rank in {rank for _, rank in ranked}}
        ranks = {task.pod.key: rank[1] for task, rank in ranked if not verdicts[rank]}
        snapshot = self.simulation.snapshot
        for each, pods in work.by_work(snapshot, (t.pod for t, rank in ranked if not verdicts[rank])).items():
            allowed[each] = max(ranks[pod.key] for pod in pods)
            tasks = self.simulation.tasks(each.placed)
            if len(tasks) < len(each.placed) or any(self.rights.against(*rank) for rank in set(map(self._rank, tasks))):
                barred.add(each)
        barred |= {each for each in allowed if self.is_own(each) or self._is_spared(each)}
        return {each: priority for each, priority in allowed.items() if each not in barred}

    def named_as_spared(self) -> list[Spared]:
        works = (
            work.by_work(self.simulation.snapshot, (task.pod for task in self._holders())) if self.reach.spare else ()
        )
        return [
            Spared(each.label, each.namespace, f"{sparing.FLAG} names it") for each in works if self._is_spared(each)
        ]

    def is_own(self, each: Work) -> bool:
        """Another podgroup of the gang's own owner is no victim: holding it would stop the gang too."""
        return each.namespace == self.gang.group.namespace and self.gang.group.name in each.groups

    def out_of_reach(self) -> list[Spared]:
        """The rest of the work that holds what the gang lacks."""
        verdicts = {t.pod.key: (t.pod, why) for t in self._holders() if (why := self.rights.against(*self._rank(t)))}
        works = work.by_work(self.simulation.snapshot, (pod for pod, _ in verdicts.values()))
        listed = sorted(works.items(), key=lambda item: item[0].key)
        return [Spared(each.label, each.namespace, *verdicts[pods[0].key][1]) for each, pods in listed]

    def run(self, candidates: Candidates, priorities: dict[Work, int], most: float) -> Found | None:
        """The least loss at the lowest top priority that makes room for at `most` so many GPU-hours.

        With `any_priority`, the loss alone decides.
        """
        if self._check([]) is None:
            return Found([], True, 0.0)
        levels = dict.fromkeys(priorities, 0) if self.reach.any_priority else priorities
        ranked = sorted(levels, key=lambda each: (levels[each], each.key))
        bound = [Limit(lambda choice: choice.option.loss[0], most=most)] if math.isfinite(most) else []
        for _, level in itertools.groupby(ranked, key=levels.__getitem__):
            offered = len(candidates.choices)
            for each in level:
                candidates.add(each)
            if len(candidates.choices) > offered and (best := self.least_loss(candidates, bound)):
                return best
        return None

    def least_loss(self, candidates: Candidates, bound: Sequence[Limit] = ()) -> Found | None:
        """Among all the candidates."""
        results = [
            found for limits in self._regimes(candidates) if (found := self._solve(candidates, [*limits, *bound]))
        ]
        if best := min(results, key=lambda found: found.loss, default=None):
            best.optimal = self.is_exhaustive and all(found.optimal for found in results)
        return best

    def problem(self, choices: Sequence[Choice]) -> Problem:
        """Of making room on the nodes. Its shapes are in the order of `counts`."""
        return Problem(list(map(self._option, choices)), self._shapes(), self._free(), domains=self._domains())

    def vacate(self, chosen: Sequence[Choice]) -> None:
        """In the model, the victims are gone and do not come back."""
        tasks = self.simulation.tasks(pod for choice in chosen for pod in choice.pods)
        self.simulation.remove(tasks)
        for gang in {task.gang for task in tasks if task.gang and not task.gang.having(*ALLOCATED)}:
            self.simulation.hide(gang)

    def _regimes(self, candidates: Candidates) -> Iterator[list[Limit]]:
        """A queue above its share may still take from itself."""
        elsewhere = Limit(lambda choice: choice.queue != self.gang.queue, most=0)
        reclaims = any(map(elsewhere.weight, candidates.choices))
        if reclaims:
            yield list(self.rights.limits())
        if self.rights.excess or not reclaims:
            yield [elsewhere]

    def _solve(self, candidates: Candidates, limits: list[Limit]) -> Found | None:
        """Each limit that the model finds still exceeded becomes a further row, until it accepts the solution."""
        rows, problem = candidates.rows(), self.problem(candidates.choices)
        limits = [*limits, *(self._check([]) or ())]
        for _ in range(_ROUNDS):
            for limit in limits:
                weights = {n: float(w) for n, choice in enumerate(candidates.choices) if (w := limit.weight(choice))}
                rows.append(Row(weights, limit.least, limit.most))
            problem.rows = rows
            solution = solver.solve(problem, max(self._deadline - effort.now(), 0.5))
            if solution.taken is None:
                self.is_exhaustive &= solution.proved
                return None
            chosen = [candidates.choices[number] for number in solution.taken]
            unmet = self._check(chosen)
            if unmet is None:
                return Found(chosen, solution.proved, solution.gap)
            if not (limits := unmet):
                break
        return self._by_trial(candidates.choices, rows)

    def _check(self, chosen: Sequence[Choice]) -> list[Limit] | None:
        """None if the model then places the gang. Else the limits still exceeded; none if only the nodes refuse."""
        with self.simulation.supposing():
            self.vacate(chosen)
            weighted = [(self._weight(shortage), shortage.gap) for shortage in self.shortages()]
            if not weighted and self.simulation.fits(self.gang) == NOW:
                return None
        return [Limit(weight, least=sum(map(weight, chosen)) + gap) for weight, gap in weighted]

    def _weight(self, shortage: Shortage) -> Callable[[Choice], float]:
        """How much of a shortage each choice makes up."""
        simulation, resource, namespace = self.simulation, shortage.resource, self.gang.group.namespace
        freed = entitlement.freed_in(simulation, shortage.queue_state, resource)
        if shortage.gate == "quota":
            return lambda choice: sum(
                admission.quota_usage(pod.spec).get(resource, 0) for pod in choice.pods if pod.namespace == namespace
            )
        if not shortage.queue_state or shortage.allocated == shortage.queue_state.allocated.get(resource, 0):
            return freed

        def below_minimum(choice: Choice) -> float:
            """Enqueue already counts as free what gangs hold above their minimum."""
            held = {task.gang for task in self.simulation.tasks(choice.pods) if task.gang}
            elastic = sum(
                simulation.charges[gang].elastic.get(resource, 0) for gang in held if gang in simulation.charges
            )
            return 0 if choice.is_surplus else max(freed(choice) - elastic, 0)

        return below_minimum

    def _by_trial(self, choices: Sequence[Choice], rows: Sequence[Row]) -> Found | None:
        """For what the solver cannot express, such as spread and single cards.

        Take the cheapest until the model places the gang, then put back the dearest that turn out not to matter.
        """
        self.is_exhaustive = False
        by_loss = sorted(range(len(choices)), key=lambda number: choices[number].option.loss)

        def works(numbers: Sequence[int]) -> bool:
            taken = set(numbers)
            totals = ((row, sum(w for n, w in row.weights.items() if n in taken)) for row in rows)
            return all(row.least <= total <= row.most for row, total in totals) and (
                self._check([choices[number] for number in numbers]) is None
            )

        for order in (by_loss, [number for number in by_loss if not choices[number].is_surplus]):
            line = _within(order, rows)
            sizes = [*(2**power for power in range(len(line).bit_length())), len(line)]
            if taken := next((line[:size] for size in sizes if works(line[:size])), None):
                step = len(taken)
                while step := step // 2:  # in ever smaller batches, as most of them are not needed
                    for start in reversed(range(0, len(taken), step)):
                        if effort.now() > self._deadline + _TRIAL_SECONDS:
                            return None  # what is left may still hold needless victims
                        if works(fewer := taken[:start] + taken[start + step :]):
                            taken = fewer
                return Found([choices[number] for number in taken], False, None)
        return None

    def _holders(self) -> list[Task]:
        simulation, node_table = self.simulation, self.simulation.node_table
        wanted, usable = set(self._limited), node_table.nowhere
        for shape, nodes in self.open.items():
            usable = usable | nodes
            most = {r: want * len(self._needed) for r, want in shape.request.items() if r in node_table.row}
            wanted |= {r for r, amount in most.items() if (node_table.idle[node_table.row[r]][nodes] < amount).any()}
        anything = self._is_tied or not wanted <= self.need.keys()
        closers = self.closers
        places = range(node_table.size) if self._limited or self._is_tied or closers else usable.nonzero()[0].tolist()
        return [
            task
            for node in places
            for task in simulation.residents[node]
            if task.state in (*ALLOCATED, LOST)
            and task.pod.spec.node_name
            and task.gang is not self.gang
            and (anything or not wanted.isdisjoint(task.request) or task.pod.key in closers)
        ]

    def _rank(self, task: Task) -> tuple[QueueState | None, int]:
        """Some operators give a podgroup no priority class, whatever its pods have. Their priority protects it then."""
        gang, spec = task.gang, task.pod.spec
        if not gang:
            return None, spec.priority or 0
        if gang.group.spec.priority_class_name or not spec.priority_class_name:
            return gang.queue_state, gang.priority
        return gang.queue_state, max(gang.priority, spec.priority or 0)

    def _scarcest(self) -> str:
        node_table, short = self.simulation.node_table, self._limited & self.need.keys()
        for shape, nodes in self.open.items():
            alone = (
                (r, node_table.slots({r: want}, node_table.idle, nodes).sum()) for r, want in shape.request.items()
            )
            short |= {resource for resource, places in alone if places < self.counts[shape]}
        return min((short - {PODS}) or self.need, key=resources.importance)

    def _shapes(self) -> list[Shape]:
        shapes = []
        for shape, count in self.counts.items():
            conflicts = self._conflicts[shape]
            nodes = dict.fromkeys(self._names(self.open[shape]), 1 if conflicts.is_solitary else count)
            shapes.append(Shape(shape.request | ({conflicts.resource: 1} if conflicts.closes else {}), count, nodes))
        return shapes

    def _option(self, choice: Choice) -> Option:
        frees = dict(choice.option.frees)
        for conflicts in self._conflicts.values():
            for node, amount in conflicts.freed_by(choice.pods).items():
                frees[node] = frees.get(node, {}) | {conflicts.resource: amount}
        return Option(frees, choice.option.loss)

    def _free(self) -> dict[str, Amounts]:
        return {
            node: amounts | {each.resource: each.free(node) for each in self._conflicts.values()}
            for node, amounts in free(self.simulation).items()
        }

    def _domains(self) -> list[list[str]]:
        topology, network = self.gang.group.spec.network_topology, self.simulation.network
        highest = network.highest_tier(topology) if topology else None
        if highest is None or math.isinf(highest):
            return []
        placed = gangs.placed_on(self.gang.tasks)
        return [
            self._names(nodes) for nodes in network.domains(highest, self.simulation.node_table.everywhere, placed, {})
        ] or [[]]

    def _names(self, nodes: Mask) -> list[str]:
        return [node.name for node in self.simulation.node_table.named(nodes)]


def free(simulation: Simulation) -> dict[str, Amounts]:
    """By node."""
    node_table = simulation.node_table
    columns = zip(node_table.nodes, node_table.idle.T.tolist(), strict=True)
    return {node.name: dict(zip(node_table.resources, amounts, strict=True)) for node, amounts in columns}


def _within(order: Sequence[int], rows: Sequence[Row]) -> list[int]:
    """Those choices, in order, that break no upper bound together with the ones before them."""
    touching, totals, line = defaultdict[int, list[int]](list), [0.0] * len(rows), []
    for position, row in enumerate(rows):
        for number in row.weights:
            touching[number].append(position)
    for number in order:
        if all(totals[at] + rows[at].weights[number] <= rows[at].most for at in touching[number]):
            line.append(number)
            for at in touching[number]:
                totals[at] += rows[at].weights[number]
    return line
