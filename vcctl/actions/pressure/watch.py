"""`evict pressure --watch`."""

import signal
import time

from msgspec.structs import replace

from vcctl.actions.eviction import evictor, release
from vcctl.actions.pressure.rate_limit import PressureRateLimit
from vcctl.actions.pressure.run import Runner
from vcctl.actions.pressure.shedding import Shedding
from vcctl.analysis.pressure.choice import node_of
from vcctl.analysis.pressure.gauges import Confirmation
from vcctl.analysis.pressure.planner import PressurePlan, Request
from vcctl.errors import VcctlError
from vcctl.objects import clock
from vcctl.objects.kubernetes.pods import Pod
from vcctl.sources.cluster.live import Cluster

_SWEEP_SECONDS = 30.0
"""Between two searches for expired holds."""


def follow(runner: Runner, request: Request, *, interval: float, samples: int, cooldown: float, dry_run: bool) -> None:
    """Until interrupted. Once a first round has worked, errors are reported and the next round goes ahead."""
    cluster, console = runner.cluster, runner.console
    history = _History(cooldown, samples, interval + request.max_age)
    cap = PressureRateLimit(cluster, request.limit or 0, request.node)
    if not dry_run:
        console.confirm(f"Evict pods on {cluster.origin} from now on, without asking again?", yes=runner.options.yes)
    runner.options = replace(runner.options, yes=True, timeout=0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    told, next_sweep = None, time.monotonic()
    while True:
        runner.shedding = None
        try:
            if not dry_run and time.monotonic() >= next_sweep:
                next_sweep = time.monotonic() + _SWEEP_SECONDS
                release.lift_expired(cluster, console)
            history.note_departures(cluster)
            forgets = cap.start_round()
            plan = runner.reader.plan(replace(history.applied_to(request), limit=cap.left(clock.now())))
            plan.warnings = [*plan.warnings, *filter(None, [forgets])]
            history.note_samples(plan)
            states = [(s.name, s.state) for s in plan.planner.node_pressures if s.state != "calm"]
            news: object = (states, plan.terms, plan.warnings, plan.notes)
            acts = not (dry_run or plan.is_empty)
            if acts or news != told:
                runner.output.round(plan, acts=acts)
            told = news
            if acts:
                runner.carry_out(plan, cap)
        except VcctlError as error:
            if told is None or (runner.shedding and runner.shedding.stop.is_set()):
                raise
            if told != error.message:
                console.warn(error.message)
            told = error.message
        if runner.shedding:
            history.add(runner.shedding)
        time.sleep(interval)


class _History:
    """What a watch has seen and done, which limits what it may do next."""

    def __init__(self, cooldown: float, samples: int, longest_gap: float) -> None:
        """Samples are not in a row if more than `longest_gap` passed between two looks that worked."""
        self._cooldown, self._longest_gap = cooldown, longest_gap
        self._confirmation, self._looked = Confirmation(samples), time.monotonic()
        self._tried: dict[str, float] = {}
        self._shed: dict[str, float] = {}
        self._leaving: list[Pod] = []

    def add(self, shedding: Shedding) -> None:
        self._tried |= {node_of(each): time.monotonic() for each, _ in shedding.tried}
        self._shed |= {node_of(each): clock.now() for each in shedding.lost}
        self._leaving += (each for each in shedding.lost if isinstance(each, Pod))

    def note_samples(self, plan: PressurePlan) -> None:
        streaks = {
            (s.name, g.trigger): g.streak for s in plan.planner.node_pressures for g in s.gauges if g.streak.length
        }
        self._confirmation, self._looked = replace(self._confirmation, streaks=streaks), time.monotonic()

    def note_departures(self, cluster: Cluster) -> None:
        """A terminating pod counts as freed. Once it has gone, a sample that may still include it is out of date."""
        staying = []
        for pod in self._leaving:
            if not (fresh := evictor.current(cluster, pod)):
                self._shed[pod.node] = clock.now()
            elif fresh.is_terminating:
                staying.append(pod)
        self._leaving = staying

    def applied_to(self, request: Request) -> Request:
        now = time.monotonic()
        if now - self._looked > self._longest_gap:
            self._confirmation = replace(self._confirmation, streaks={})
        resting = {node for node, tried in self._tried.items() if now - tried < self._cooldown}
        return replace(request, since=self._shed, resting=resting, confirmation=self._confirmation)
