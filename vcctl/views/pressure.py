"""A plan that relieves pressure: how each node stands, then the containers and pods that go."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from vcctl.analysis.pressure.gauges import WORST_FIRST, Gauge, NodePressure
from vcctl.analysis.pressure.planner import PressurePlan, phrase
from vcctl.analysis.words import count
from vcctl.objects import clock, quantity, resources
from vcctl.objects.integrations.yarn import YarnContainer
from vcctl.objects.quantity import CPU, MEMORY
from vcctl.sentences import Text
from vcctl.views import eviction
from vcctl.views.render import text
from vcctl.views.render.terminal import Terminal
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View

if TYPE_CHECKING:
    from vcctl.actions.eviction.evictor import Outcome
    from vcctl.actions.pressure.shedding import Shedding

_SHOWN = 10


class Row(Struct):
    target: str
    namespace: str
    node: str
    consequence: Text
    outcome: str


class TerminalOutput:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal

    def round(self, plan: PressurePlan, *, acts: bool) -> None:
        if not (acts and self._terminal.is_structured):  # a program gets one document for each round
            self._terminal.note(time.strftime("At %H:%M:%S"))
            self._terminal.show(view(plan))
            sys.stdout.flush()

    def further(self, plan: PressurePlan) -> None:
        self._terminal.note("Some evictions failed. These are the next candidates.")
        self._terminal.draw(view(plan), sys.stderr)

    def report(self, shedding: "Shedding") -> None:
        shown = view(shedding.result, shedding)
        if not self._terminal.is_structured:
            shown.warnings = shedding.eviction.warnings  # the plan's were shown with it
        self._terminal.show(shown)
        sys.stdout.flush()


def view(plan: PressurePlan, done: "Shedding | None" = None) -> View[Row]:
    pods = eviction.view(plan, done.eviction if done else None)
    outcomes = done.killing.outcomes if done else {}
    node_pressures = sorted(
        plan.planner.node_pressures, key=lambda node_pressure: WORST_FIRST.index(node_pressure.state)
    )
    rows = [
        Row(f"container/{c.id}", c.manager.namespace, c.manager.node, _fate(c), _state(outcomes[c]) if done else "")
        for c in plan.containers
    ]
    for victim in pods.rows:
        for pod in victim.pods:
            outcome = done.eviction.outcomes[pod.uid].state if done else ""
            rows.append(Row(f"pod/{pod.name}", pod.namespace, pod.node, victim.consequence.text, outcome))
    columns: list[Column[Row]] = [
        Column("Target", lambda row: row.target),
        Column("Namespace", lambda row: row.namespace),
        Column("Node", lambda row: row.node),
        Column("Consequence", lambda row: row.consequence),
    ]
    if done:
        columns.append(Column("Outcome", lambda row: row.outcome))

    def data() -> dict[str, object]:
        shown = pods.data()
        if isinstance(victims := shown["victims"], list):
            for entry, victim in zip(victims, pods.rows, strict=True):
                entry["frees"] = quantity.numbers(plan.frees.get(victim, {}))
        containers = [_container_data(each, outcomes.get(each)) for each in plan.containers]
        return {
            "nodes": [_node_data(plan, node_pressure) for node_pressure in node_pressures],
            "containers": containers,
            **shown,
        }

    def screen(screen: Screen) -> Iterator[Line]:
        assert pods.screen
        if done:
            yield from _outcomes(outcomes)
            yield from pods.screen(screen)
            yield from _shortfalls(plan)
            return
        parts = [
            list(_nodes(plan, node_pressures, screen)),
            list(_containers(plan.containers)),
            list(pods.screen(screen)),
        ]
        for position, part in enumerate(filter(None, parts)):
            yield from [text.line(), *part] if position else part

    return View(rows=rows, columns=columns, name=lambda r: r.target, data=data, warnings=pods.warnings, screen=screen)


def _state(outcome: "Outcome") -> str:
    return "killed" if outcome.state == "evicted" else outcome.state


def _fate(container: YarnContainer) -> str:
    return {
        "no": "its ApplicationMaster sees a failed task",
        "maybe": "if it is the ApplicationMaster, the whole attempt fails",
        "yes": "the whole attempt fails, and the application too if that was its last",
    }[container.master]


def _container_data(container: YarnContainer, outcome: "Outcome | None") -> dict[str, object]:
    data: dict[str, object] = {
        "id": container.id,
        "application": container.application,
        "user": container.user or None,
        "node": container.manager.node,
        "namespace": container.manager.namespace,
        "nodeManager": container.manager.name,
        "opportunistic": container.opportunistic if container.user else None,  # the copilot agent tells neither
        "master": {"yes": True, "no": False}.get(container.master),
        "frees": quantity.numbers(container.allocation),
        "estimate": True,
        "consequence": _fate(container),
    }
    return data | ({"outcome": _state(outcome), "detail": outcome.detail or None} if outcome else {})


def _node_data(plan: PressurePlan, node_pressure: NodePressure) -> dict[str, object]:
    return {
        "name": node_pressure.name,
        "state": node_pressure.state,
        "triggers": [_gauge_data(plan, g) for g in node_pressure.gauges],
    }


def _gauge_data(plan: PressurePlan, gauge: Gauge) -> dict[str, object]:
    trigger, sample, is_known = gauge.trigger, gauge.sample, gauge.state in ("pressed", "calm")
    amounts = {"needed": gauge.needed, "terminating": gauge.leaving, "freed": plan.freed.get(gauge, 0)}
    amounts["missing"] = plan.missing(gauge)
    return {
        "trigger": trigger.kind,
        "resource": trigger.resource,
        "state": gauge.state,
        "percent": None if gauge.percent is None else round(gauge.percent, 2),
        "actsAt": float(trigger.at),
        "aimsFor": float(trigger.to),
        "marksFrom": trigger.origin,
        "sample": sample and {"source": sample.source, "time": clock.stamp(sample.time)},
        **{name: quantity.number(amount) if is_known else None for name, amount in amounts.items()},
    }


def _nodes(plan: PressurePlan, node_pressures: Sequence[NodePressure], screen: Screen) -> Iterator[Line]:
    notable = [
        s for s in node_pressures if s.state in ("pressed", "waiting") or screen.wide or len(node_pressures) == 1
    ]
    hot = sum(node_pressure.state in ("pressed", "waiting") for node_pressure in node_pressures)
    known = sum(node_pressure.state not in ("stale", "unknown") for node_pressure in node_pressures)
    if len(node_pressures) > 1 and known:
        yield text.prose((f"{hot or 'None'} of {count(known, 'measured node')} under pressure", "bold"))
    for node_pressure in notable if screen.wide else notable[:_SHOWN]:
        for gauge in node_pressure.gauges:
            if gauge.state != "calm" or node_pressure.state == "calm" or screen.wide:
                yield from _gauge(plan, node_pressure, gauge)
    if not screen.wide and len(notable) > _SHOWN:
        yield text.line(f"and {len(notable) - _SHOWN} more; -o wide lists them all")
        yield from _shortfalls(plan, after={node_pressure.name for node_pressure in notable[:_SHOWN]})
    origins = dict.fromkeys(trigger.origin for node_pressure in node_pressures for trigger in node_pressure.triggers)
    yield text.prose((f"Thresholds from {' and '.join(origins)}.", "dim"))


def _gauge(plan: PressurePlan, node_pressure: NodePressure, gauge: Gauge) -> Iterator[Line]:
    trigger, sample, resource = gauge.trigger, gauge.sample, gauge.trigger.resource
    what = (
        resource.rpartition("/")[2]
        + {"usage": "", "satisfaction": " satisfaction", "allocatable": " requests"}[trigger.kind]
    )
    unknown = "with none allocatable" if gauge.excess else "unknown"
    level = unknown if gauge.percent is None else f"at {round(gauge.percent, 1):g}%"
    source = f"  {sample.source}, {clock.age(node_pressure.now - sample.time)} old" if sample else ""
    yield text.prose(
        (node_pressure.name, "bold"),
        f"  {what} ",
        (level, "red" if gauge.state == "pressed" else ""),
        f"  thresholds {float(trigger.at):g}:{float(trigger.to):g}",
        (source + (", stale" if gauge.state == "stale" else ""), "dim"),
        hang=2,
    )
    if gauge.state == "waiting" and 0 < gauge.streak.length < (samples := node_pressure.confirmation.samples):
        yield text.prose(f"Waiting until {samples} samples in a row show this; so far {gauge.streak.length}.", indent=2)
    elif gauge.state == "waiting":
        yield text.prose("Waiting for a sample taken wholly after the last eviction here.", indent=2)
    elif gauge.state == "pressed":
        said = f"{phrase(resource, gauge.excess)} must be freed"
        said += f"; terminating pods free {_figure(resource, gauge.leaving)}" if gauge.leaving else ""
        said += f"; this plan frees {_figure(resource, freed)}" if (freed := plan.freed.get(gauge)) else ""
        short = f"; still missing: {_figure(resource, missing)}" if (missing := plan.missing(gauge)) else ""
        yield text.prose(said, (short, "yellow"), indent=2)


def _figure(resource: str, amount: int) -> str:
    return resources.figure(MEMORY, amount) if resource.endswith(MEMORY) else resources.phrase(CPU, amount)


def _shortfalls(plan: PressurePlan, after: frozenset[str] | set[str] = frozenset()) -> Iterator[Line]:
    for node_pressure in plan.planner.pressed:
        for gauge in node_pressure.gauges:
            if node_pressure.name not in after and (missing := plan.missing(gauge)):
                yield text.prose(
                    f"{node_pressure.name}: ", (f"{phrase(gauge.trigger.resource, missing)} still missing", "yellow")
                )


def _containers(containers: Sequence[YarnContainer]) -> Iterator[Line]:
    if containers:
        yield text.line((f"Kill {count(len(containers), 'YARN container')}", "bold"))
    for each in containers:
        size = " and ".join(phrase(resource, amount) for resource, amount in each.allocation.items())
        facts = [f"on {each.manager.node}", each.user and f"of {each.user}", "(opportunistic)" * each.opportunistic]
        yield text.prose((each.id, "bold"), *(f" {fact}" for fact in facts if fact), indent=2, hang=2)
        yield text.prose(f"frees about {size}", ("" if each.master == "no" else f"; {_fate(each)}", "yellow"), indent=4)


def _outcomes(outcomes: Mapping[YarnContainer, "Outcome"]) -> Iterator[Line]:
    for each, outcome in outcomes.items():
        style = {"failed": "red", "terminating": "yellow"}.get(outcome.state, "green")
        detail = f": {outcome.detail}" if outcome.detail else ""
        yield text.prose(f"{each.id} ", (_state(outcome).replace("-", " "), style), detail, hang=2)
