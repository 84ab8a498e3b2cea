"""The rounds of `evict pressure`: reading no more than a plan needs, carrying it out, and repeating."""

import signal
import sys
import time
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from vcctl.analysis.pressure.choice import node_of
from vcctl.analysis.pressure.gauges import Confirmation
from vcctl.analysis.pressure.planner import Planner, Relief, Request
from vcctl.cli import evicting
from vcctl.cli.env import Env
from vcctl.errors import VcctlError
from vcctl.objects.core import BUDGET
from vcctl.objects.jobs import JOB
from vcctl.objects.nodes import NODE
from vcctl.objects.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.usage import POD_USAGE
from vcctl.objects.volcano import PODGROUP
from vcctl.objects.yarn import Roster
from vcctl.sources import survey, usage, yarn
from vcctl.views import pressure

if TYPE_CHECKING:
    from vcctl.actions.relief import Shedding
    from vcctl.actions.relief_cap import ReliefCap

_SWEEP_SECONDS = 30.0
"""Between a watch's searches for expired holds."""


class Command:
    def __init__(self, env: Env, access: yarn.Access, params: dict[str, Any]) -> None:
        self._env, self._access, self._params = env, access, params
        self._way = yarn.Yarn()
        self._shedding: Shedding | None = None
        """The latest, however it ended."""

    def once(self, request: Request) -> None:
        dry_run, yes = self._params["dry_run"], self._params["yes"]
        if plan := evicting.agree(self._env, lambda: self._plan(request), dry_run=dry_run, yes=yes, view=pressure.view):
            self._carry_out(plan, self._params["timeout"], yes=yes)

    def watch(self, request: Request) -> None:
        """Until interrupted. Once a first look has worked, errors are reported and the next look is taken."""
        from vcctl.actions.relief_cap import ReliefCap

        env, terminal, dry_run = self._env, self._env.terminal, self._params["dry_run"]
        origin, told = env.cluster.origin, None
        history = _History(
            self._params["cooldown"], self._params["samples"], self._params["interval"] + request.max_age
        )
        cap = ReliefCap(env.cluster, request.limit or 0, request.node)
        if not dry_run:
            terminal.confirm(f"Shed work on {origin} from now on, without asking again?", yes=self._params["yes"])
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        next_sweep = time.monotonic()
        while True:
            self._shedding = None
            try:
                if not dry_run and time.monotonic() >= next_sweep:
                    next_sweep = time.monotonic() + _SWEEP_SECONDS
                    evicting.lift_expired(env)
                history.note_departures(env)
                forgets = cap.start_round()
                plan = self._plan(replace(history.applied_to(request), limit=cap.left(time.time())))
                plan.warnings = [*plan.warnings, *filter(None, [forgets])]
                history.note_samples(plan)
                states = [(s.name, s.state) for s in plan.planner.strains if s.state != "calm"]
                news: object = (states, plan.terms, plan.warnings, plan.notes)
                acts = not (dry_run or plan.is_empty)
                if (acts and not terminal.is_structured) or (news != told and not acts):
                    terminal.note(time.strftime("At %H:%M:%S"))
                    terminal.show(pressure.view(plan))
                told = news
                if acts:
                    self._carry_out(plan, 0, yes=True, cap=cap)
            except VcctlError as error:
                if told is None or (self._shedding and self._shedding.stop.is_set()):
                    raise
                if told != error.message:
                    terminal.warn(error.message)
                told = error.message
            if self._shedding:
                history.add(self._shedding)
            sys.stdout.flush()
            time.sleep(self._params["interval"])

    def _plan(self, request: Request) -> Relief:
        env, source, node = self._env, self._env.source, request.node
        settings = () if request.marks else usage.settings(node)
        snapshot = source.read(Want(NODE, name=node, required=True), *usage.wants(node), *settings)
        if node and not snapshot.all(NODE):
            snapshot = snapshot.merged(source.read(Want(NODE)))  # for the nearest name
        if not env.is_live:
            snapshot = Planner(usage.with_summaries(source, snapshot, ()), request).as_of_newest_sample()
        planner = Planner(snapshot, request)
        if node or planner.needs_pods:
            snapshot = self._with_work(snapshot, request)
            if env.is_live:
                snapshot = usage.with_summaries(source, snapshot, Planner(snapshot, request).kubelets)
                snapshot.now = time.time()
            planner = Planner(snapshot, request)
        planner.raise_if_unmeasured()
        if (managers := planner.managers) and env.is_live:
            self._way = yarn.connect(env.cluster.api, self._access, snapshot.all(POD))
            planner.rosters = self._way.rosters(managers)
        else:
            planner.rosters = [Roster(each, error="a file does not hold its containers") for each in managers]
        return planner.plan()

    def _with_work(self, snapshot: Snapshot, request: Request) -> Snapshot:
        """With pods, what they use, and their jobs and budgets. For one node, only of the namespaces that matter."""
        source, spaces = self._env.source, list[str | None]([None])
        if request.node:
            snapshot = snapshot.merged(source.read(Want(POD, fields=f"spec.nodeName={request.node}", required=True)))
            pods = (pod for pod in snapshot.all(POD) if pod.is_terminating or request.is_best_effort(pod))
            spaces = [*sorted({pod.namespace for pod in pods})]
        kinds = (POD, POD_USAGE, PODGROUP, JOB, BUDGET)
        wants = [Want(kind, space, required=kind == POD) for space in spaces for kind in kinds]
        snapshot = snapshot.merged(source.read(*wants))
        return survey.with_owners(source, snapshot, source.namespace)

    def _carry_out(self, plan: Relief, timeout: float, *, yes: bool, cap: "ReliefCap | None" = None) -> None:
        from vcctl.actions import events  # late: a dry run needs none of these
        from vcctl.actions.author import Author
        from vcctl.actions.relief import Shedding
        from vcctl.actions.yarn import Killing

        cluster, terminal, params = self._env.cluster, self._env.terminal, self._params

        def accept(further: Relief) -> bool:
            if not yes:
                terminal.note("Part of the plan would not go, so this is what comes next.")
                terminal.draw(pressure.view(further), sys.stderr)
            try:
                terminal.confirm(f"Go on with this on {cluster.origin}?", yes=yes)
            except VcctlError:
                return False
            return True

        author = Author(events.whoami(cluster), params["reason"] or "node pressure")
        killing = Killing(self._way, params["yarn_grace"])
        may_hold = any(victim.hold for victim in plan.victims) or plan.planner.may_hold
        with evicting.orderly_stop() if may_hold else nullcontext() as stop:
            self._shedding = shedding = Shedding(
                cluster, plan, author, killing, params["grace_period"], cap, stop=stop, say=evicting.teller(self._env)
            )
            try:
                shedding.carry_out(accept)
                with terminal.progress("Waiting for the pods to go"):
                    shedding.wait(timeout)
            finally:
                shedding.eviction.lift_holds()
                shedding.record()
                view = pressure.view(shedding.result, shedding)
                if not terminal.is_structured:
                    view.warnings = shedding.eviction.warnings  # the plan's were shown with it
                terminal.show(view)
        shedding.raise_if_incomplete(waited=timeout > 0)


class _History:
    """What a watch has seen and done, which limits what it may do next."""

    def __init__(self, cooldown: float, samples: int, longest_gap: float) -> None:
        """Samples are not in a row if more than `longest_gap` passed between two looks that worked."""
        self._cooldown, self._longest_gap = cooldown, longest_gap
        self._confirmation, self._looked = Confirmation(samples), time.monotonic()
        self._tried: dict[str, float] = {}
        self._shed: dict[str, float] = {}
        self._leaving: list[Pod] = []

    def add(self, shedding: "Shedding") -> None:
        self._tried |= {node_of(each): time.monotonic() for each, _ in shedding.tried}
        self._shed |= {node_of(each): time.time() for each in shedding.lost}
        self._leaving += (each for each in shedding.lost if isinstance(each, Pod))

    def note_samples(self, plan: Relief) -> None:
        streaks = {(s.name, g.trigger): g.streak for s in plan.planner.strains for g in s.gauges if g.streak.length}
        self._confirmation, self._looked = replace(self._confirmation, streaks=streaks), time.monotonic()

    def note_departures(self, env: Env) -> None:
        """A terminating pod counts as freed. Once it has gone, a sample that may still include it is out of date."""
        from vcctl.actions import eviction

        staying = []
        for pod in self._leaving:
            if not (fresh := eviction.current(env.cluster, pod)):
                self._shed[pod.node] = time.time()
            elif fresh.is_terminating:
                staying.append(pod)
        self._leaving = staying

    def applied_to(self, request: Request) -> Request:
        now = time.monotonic()
        if now - self._looked > self._longest_gap:
            self._confirmation = replace(self._confirmation, streaks={})
        resting = {node for node, tried in self._tried.items() if now - tried < self._cooldown}
        return replace(request, since=self._shed, resting=resting, confirmation=self._confirmation)
