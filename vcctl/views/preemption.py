"""What `reserve` and `defrag` show beyond a plan to evict."""

from collections.abc import Iterator

from vcctl import sentences
from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.preemption.preemption import Awaited, Costs, Preemption, Wait
from vcctl.analysis.words import count, few
from vcctl.objects import clock, quantity, resources
from vcctl.views import eviction
from vcctl.views.render import text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View

_SHOWN = 8


def view(plan: Preemption, timeout: float | None = None) -> View[Victim] | View[Awaited]:
    """The rows of a plan that evicts nothing are the jobs that it waits for."""
    shown, wait = eviction.view(plan), plan.wait
    if not wait:
        return shown
    limit = plan.patience if timeout is None else timeout

    def screen(screen: Screen) -> Iterator[Line]:
        yield from _wait(wait, limit, screen)
        yield from shown.screen(screen) if shown.screen else ()

    columns: list[Column[Awaited]] = [
        Column("Target", lambda each: each.work.label),
        Column("Namespace", lambda each: each.work.namespace),
        Column("Nodes", lambda each: ",".join(each.nodes)),
        Column("GPUs", lambda each: quantity.number(each.gpus)),
        Column("EndsIn", lambda each: clock.age(each.seconds), order=lambda each: each.seconds or 0.0),
    ]
    late = [f"The jobs declare {clock.age(wait.seconds)} more, which is longer than --timeout."]
    warnings = [*shown.warnings, *(late if (wait.seconds or 0) > limit else ())]
    return View(
        rows=wait.awaited,
        columns=columns,
        name=lambda each: each.work.label,
        data=shown.data,
        warnings=warnings,
        screen=screen,
    )


def success(plan: Preemption) -> str:
    done = f"{plan.target} is placed" if plan.target else f"All GPUs of {few(plan.freed)} are free"
    return f"{done}, and every hold is released."


def costs(found: Costs, selector: str) -> View[Preemption]:
    """Each row is the plan for one more whole node."""
    columns: list[Column[Preemption]] = [
        Column("FreeNodes", lambda plan: len(plan.freed)),
        Column("Jobs", lambda plan: len(plan.victims)),
        Column("GPUs", lambda plan: quantity.number(sum(victim.gpus for victim in plan.victims))),
        Column("GPUHours", lambda plan: round(plan.gpu_hours, 2)),
        Column("Nodes", lambda plan: few(name for name in plan.freed if name not in found.free_now)),
    ]

    def data() -> dict[str, object]:
        items = [{"count": len(plan.freed), **eviction.view(plan).data()} for plan in found.plans]
        return {
            "items": items,
            "freeNodes": list(found.free_now),
            "freeGpus": quantity.number(found.free_gpus),
            "refusal": found.refusal or None,
        }

    def screen(screen: Screen) -> Iterator[Line]:
        whole = f" ({few(found.free_now)})" if found.free_now else ""
        yield text.prose(f"Free now: {_gpus(found.free_gpus)}, and {count(len(found.free_now), 'whole node')}{whole}.")
        for plan in found.plans:
            about = "" if plan.optimal else f" (at most {plan.gap or 0:.0%} above the least)"
            cost = f"move {count(len(plan.victims), 'job')}, losing {plan.gpu_hours:,.1f} GPU-hours{about}"
            most = 1000 if screen.wide else 3
            moved = few((f"{each.work.label} ({each.work.namespace})" for each in plan.victims), most)
            yield from (text.line(), text.prose((count(len(plan.freed), "whole node"), "bold"), f": {cost}", hang=2))
            yield text.prose(
                ("frees  ", "dim"), few((n for n in plan.freed if n not in found.free_now), most), indent=2, hang=7
            )
            yield text.prose(("moves  ", "dim"), moved, indent=2, hang=7)
        if found.refusal:
            yield from (
                text.line(),
                text.prose(
                    f"No plan for {'more' if found.plans else 'another'}: " + sentences.unstopped(found.refusal) + "."
                ),
            )
        if found.plans:
            chosen = ("-l", selector) if selector else ()
            command = sentences.vcctl("defrag", "--free-nodes", str(len(found.plans[0].freed)), *chosen)
            yield from (text.line(), text.line("Nothing was changed. To do it: " + command))

    return View(
        rows=found.plans,
        columns=columns,
        name=lambda plan: str(len(plan.freed)),
        data=data,
        warnings=found.warnings,
        screen=screen,
    )


def _wait(wait: Wait, limit: float, screen: Screen) -> Iterator[Line]:
    if wait.awaited:
        time = "how long is not known" if wait.seconds is None else f"about {clock.age(wait.seconds)}"
        yield from (text.prose((f"Wait for {count(len(wait.awaited), 'job')} to end: {time}", "bold")), text.line())
        shown = wait.awaited if screen.wide else wait.awaited[:_SHOWN]
        for each in shown:
            ends = "no declared end" if each.seconds is None else f"ends within {clock.age(each.seconds)}"
            held = f"{_gpus(each.gpus)} " if each.gpus else ""
            name = (f"{each.work.label} ({each.work.namespace})", "bold")
            yield text.prose(name, f"  {held}on {few(each.nodes)}  {ends}", indent=2, hang=4)
        if len(shown) < len(wait.awaited):
            yield text.line(f"and {len(wait.awaited) - len(shown)} more; -o wide lists them all", indent=2)
        yield text.line()
        hours = "" if wait.idle_gpu_hours is None else f", about {wait.idle_gpu_hours:,.1f} GPU-hours in all"
        idle = (
            f"Idle meanwhile: {_gpus(wait.idle_now)} now and up to {quantity.number(wait.idle_at_most)} later{hours}. "
        )
        yield from (
            text.prose((idle if wait.idle_at_most else "") + f"vcctl gives up after {clock.age(limit)}."),
            text.line(),
        )


def _gpus(amount: int) -> str:
    return resources.phrase("nvidia.com/gpu", amount)
