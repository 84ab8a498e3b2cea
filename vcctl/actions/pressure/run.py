"""Carrying out one plan that the user has agreed to."""

from contextlib import nullcontext
from functools import partial
from typing import Protocol

from msgspec import Struct

from vcctl.actions import events, signals
from vcctl.actions.console import Console, try_note
from vcctl.actions.eviction.author import Author
from vcctl.actions.pressure.rate_limit import PressureRateLimit
from vcctl.actions.pressure.reading import Reader
from vcctl.actions.pressure.shedding import Shedding
from vcctl.actions.pressure.yarn import Killing
from vcctl.analysis.pressure.planner import PressurePlan
from vcctl.errors import VcctlError
from vcctl.sources.cluster.live import Cluster


class Options(Struct, frozen=True, kw_only=True):
    yes: bool
    reason: str
    grace: int | None
    yarn_grace: float
    timeout: float
    """For the pods to terminate; 0 does not wait."""


class Output(Protocol):
    def round(self, plan: PressurePlan, *, acts: bool) -> None:
        """A watch's latest plan, and whether a report on it will follow."""

    def further(self, plan: PressurePlan) -> None:
        """A step beyond the agreed plan, ahead of the question about it."""

    def report(self, shedding: Shedding) -> None: ...


class Runner:
    def __init__(self, cluster: Cluster, reader: Reader, options: Options, console: Console, output: Output) -> None:
        self.cluster, self.reader, self.options, self.console, self.output = cluster, reader, options, console, output
        self.shedding: Shedding | None = None
        """The latest, however it ended."""

    def carry_out(self, plan: PressurePlan, cap: PressureRateLimit | None = None) -> None:
        cluster, options, say = self.cluster, self.options, partial(try_note, self.console)
        author = Author(events.whoami(cluster), options.reason or "node pressure")
        killing = Killing(self.reader.yarn, options.yarn_grace)
        may_hold = any(victim.hold for victim in plan.victims) or plan.planner.may_hold
        with signals.orderly_stop() if may_hold else nullcontext() as stop:
            self.shedding = shedding = Shedding(cluster, plan, author, killing, options.grace, cap, stop=stop, say=say)
            try:
                shedding.carry_out(self._accept)
                with self.console.progress("Waiting for the pods to terminate"):
                    shedding.wait(options.timeout)
            finally:
                shedding.eviction.lift_holds()
                shedding.record()
                self.output.report(shedding)
        shedding.raise_if_incomplete(waited=options.timeout > 0)

    def _accept(self, further: PressurePlan) -> bool:
        if not self.options.yes:
            self.output.further(further)
        try:
            self.console.confirm(f"Continue on {self.cluster.origin}?", yes=self.options.yes)
        except VcctlError:
            return False
        return True
