"""A plan to evict, before and after it is carried out."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from vcctl.analysis.eviction.plans import Plan, Spared, Victim
from vcctl.analysis.words import count, few
from vcctl.objects import quantity, resources
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.stored.holds import Hold
from vcctl.views.render import text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View

if TYPE_CHECKING:
    from vcctl.actions.eviction.evictor import Eviction

_SHOWN = 8
_STYLES = {"evicted": "green", "already-gone": "green", "terminating": "yellow", "not-tried": ""}


def view(plan: Plan, done: "Eviction | None" = None, **more: object) -> View[Victim]:
    """The plan; with `done`, what became of it. A refused plan has no victims, and its objections are the spared."""
    victims = () if plan.objections else plan.victims
    spared = [*_protected(plan), *plan.spared]
    columns: list[Column[Victim]] = [
        Column("Target", lambda v: v.work.label),
        Column("Namespace", lambda v: v.work.namespace),
        Column("Pods", lambda v: len(v.pods)),
        Column("GPUs", lambda v: quantity.number(v.gpus)),
        Column("GPUHours", lambda v: round(v.gpu_hours, 2)),
        Column("Consequence", lambda v: v.consequence.text),
    ]
    if done:
        columns.append(Column("Outcome", lambda v: done.outcome(v).state))

    def data() -> dict[str, object]:
        return {
            "victims": [_victim_data(victim, done) for victim in victims],
            "spared": [
                {"target": s.target, "namespace": s.namespace, "reason": s.reason, "flag": s.flag} for s in spared
            ],
            "holds": [_hold_data(hold) for hold in (*plan.holds, *(v.hold for v in victims if v.hold))],
            "gpuHours": round(sum(victim.gpu_hours for victim in victims), 3),
            "optimal": plan.optimal,
            "notes": list(plan.notes),
            **plan.details,
            **more,
        }

    def screen(screen: Screen) -> Iterator[Line]:
        return _outcomes(plan, done) if done else iter(()) if plan.objections else _plan(plan, screen)

    warnings = [*plan.warnings, *(done.warnings if done else ())]
    return View(rows=victims, columns=columns, name=lambda v: v.work.label, data=data, warnings=warnings, screen=screen)


def fits(answers: Mapping[Victim, str], warnings: Sequence[str]) -> View[Victim]:
    """What follows the plan of a drain on a screen."""

    def screen(_: Screen) -> Iterator[Line]:
        yield from (text.line(), text.line(("After the eviction", "bold")))
        for victim, answer in answers.items():
            style = "green" if victim.fits else "yellow"
            yield text.prose(f"{_named(victim.work.label, victim.work.namespace)}: ", (answer, style), indent=2, hang=2)

    return View(
        rows=list(answers), columns=(), name=lambda v: v.work.label, data=dict, warnings=warnings, screen=screen
    )


def _protected(plan: Plan) -> Iterator[Spared]:
    works = {pod.key: victim.work for victim in plan.victims for pod in victim.going}
    for each in plan.objections:
        for work in dict.fromkeys(works[pod.key] for pod in each.pods):
            yield Spared(work.label, work.namespace, each.reason, each.flag)


def _hold_data(hold: Hold) -> dict[str, object]:
    return {"target": hold.label, "namespace": hold.subject.namespace or None, "lever": hold.lever, "state": hold.state}


def _victim_data(victim: Victim, done: "Eviction | None") -> dict[str, object]:
    data: dict[str, object] = {
        "target": victim.work.label,
        "namespace": victim.work.namespace,
        "queue": victim.work.queue or None,
        "pods": [pod.name for pod in victim.pods],
        "alsoDeleted": [pod.name for pod in victim.consequence.also],
        "gpus": quantity.number(victim.gpus),
        "gpuHours": round(victim.gpu_hours, 3),
        "coreHours": round(victim.core_hours, 3),
        "consequence": victim.consequence.text,
        "retries": None if victim.consequence.unread else victim.consequence.retries,
        "hold": victim.hold.lever if victim.hold else None,
        "note": victim.note or None,
        "fitsElsewhere": victim.fits,
    }
    if done:
        own = ((pod.name, done.outcomes[pod.uid]) for pod in victim.pods)
        data["outcome"] = done.outcome(victim).state
        data["outcomes"] = [{"pod": name, "outcome": each.state, "detail": each.detail or None} for name, each in own]
    return data


def _plan(plan: Plan, screen: Screen) -> Iterator[Line]:
    if plan.victims:
        pods = count(sum(len(victim.going) for victim in plan.victims), "pod")
        loss = _loss(plan.gpu_hours, sum(victim.core_hours for victim in plan.victims))
        verb = "Move" if plan.victims[0].destination else "Evict"
        yield text.prose((f"{verb} {pods}" + (f", losing {loss}" if loss else ""), "bold"))
    for victim in plan.victims:
        yield text.line()
        yield from _victim(victim, screen)
    if holds := list(_holds(plan.holds)):
        yield from [text.line()] if plan.victims else []
        yield text.line(("Holds", "bold"))
        yield from (text.prose(sentence, indent=2, hang=2) for sentence in holds)
    if plan.spared:
        yield from [text.line()] if plan.victims or plan.holds else []
        yield text.line(("Spared", "bold"))
        yield from _some([_spared(each) for each in plan.spared], screen)
    if plan.notes:
        yield from [text.line()] if plan.victims or plan.holds or plan.spared else []
        yield from (text.prose(note) for note in plan.notes)


def _holds(holds: Sequence[Hold]) -> Iterator[str]:
    """A claim changes nothing, and is left out."""
    if nodes := [hold.label for hold in holds if hold.lever == "reserve"]:
        yield f"{few(nodes, _SHOWN)} will be reserved"
    if nodes := [hold.label for hold in holds if hold.lever == "cordon"]:
        yield f"{few(nodes, len(nodes))} will be cordoned first"
    for hold in holds:
        if hold.lever not in ("claim", "reserve", "cordon"):
            yield f"{_named(hold.label, hold.subject.namespace)} will be {hold.state}"


def _victim(victim: Victim, screen: Screen) -> Iterator[Line]:
    work, consequence = victim.work, victim.consequence
    gpus = resources.phrase("nvidia.com/gpu", victim.gpus) if victim.gpus else ""
    facts = [work.queue and f"queue {work.queue}", gpus, _loss(victim.gpu_hours, victim.core_hours)]
    yield text.prose((_named(work.label, work.namespace), "bold"), *(f"  {f}" for f in facts if f), indent=2, hang=4)
    grave = consequence.ends or consequence.stops or consequence.stranded or consequence.unread
    origin = few(pod.node for pod in victim.going)
    rows: list[tuple[str, text.Span]] = [
        ("pods", _pods(victim.pods, screen)),
        ("also", _pods(consequence.also, screen)),
        ("move", f"from {origin} to {few(victim.destination)}" if victim.destination else ""),
        ("hold", victim.hold.state if victim.hold else ""),
        ("then", (consequence.text, "yellow" if grave else "")),
        ("note", victim.note),
    ]
    yield from (text.prose((f"{label}  ", "dim"), value, indent=4, hang=6) for label, value in rows if value)


def _pods(pods: Sequence[Pod], screen: Screen) -> str:
    shown = pods if screen.wide else pods[:_SHOWN]
    more = f" and {len(pods) - len(shown)} more" if len(pods) > len(shown) else ""
    return ", ".join(pod.name + (f" on {pod.node}" if screen.wide and pod.node else "") for pod in shown) + more


def _spared(each: Spared) -> Line:
    flag = f" ({each.flag})" if each.flag else ""
    return text.prose(f"{_named(each.target, each.namespace)}: " + each.reason + flag, indent=2, hang=2)


def _some(rows: Sequence[Line], screen: Screen) -> Iterator[Line]:
    yield from rows if screen.wide else rows[:_SHOWN]
    if not screen.wide and len(rows) > _SHOWN:
        yield text.line(f"and {len(rows) - _SHOWN} more; -o wide lists them all", indent=2)


def _named(label: str, namespace: str) -> str:
    return f"{label} ({namespace})" if namespace else label


def _loss(gpu_hours: float, core_hours: float) -> str:
    parts = [
        f"{hours:,.1f} {unit}-hours" for hours, unit in ((gpu_hours, "GPU"), (core_hours, "core")) if hours >= 0.05
    ]
    return " and ".join(parts)


def _outcomes(plan: Plan, done: "Eviction") -> Iterator[Line]:
    several = len({victim.work.namespace for victim in plan.victims}) > 1
    for pod in plan.pods:
        outcome = done.outcomes[pod.uid]
        state = (outcome.state.replace("-", " "), _STYLES.get(outcome.state, "red"))
        name = _named(f"pod/{pod.name}", pod.namespace if several else "")
        yield text.prose(f"{name} ", state, f": {outcome.detail}" if outcome.detail else "", hang=2)
