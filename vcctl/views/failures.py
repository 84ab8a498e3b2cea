"""Why jobs failed."""

from collections.abc import Iterator, Sequence

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.failures.diagnosis import Failure
from vcctl.objects import clock
from vcctl.objects.kubernetes import exits
from vcctl.objects.kubernetes.exits import Exit
from vcctl.sentences import Text
from vcctl.views.render import text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View

_BLAMES = {"job": "the job", "node": "the node", "eviction": "an eviction", "unknown": "unknown"}
_LABEL = 10


def view(failures: Sequence[Failure], warnings: Sequence[Text], nothing: str) -> View[Failure]:
    def screen(_: Screen) -> Iterator[Line]:
        for position, failure in enumerate(failures):
            if position:
                yield text.line()
            yield from _screen(failure)
        if not failures:
            yield text.prose(nothing)

    return View(
        rows=failures,
        columns=[
            Column("Namespace", lambda each: each.job.namespace),
            Column("Target", lambda each: each.label),
            Column("Phase", lambda each: each.phase),
            Column("Blame", lambda each: each.verdict.blame),
            Column("Cause", lambda each: each.verdict.causes[0].code),
            Column("Pod", lambda each: each.first and each.first.pod.name),
            Column("Node", lambda each: each.first and each.first.pod.node),
        ],
        name=lambda each: each.label,
        data=lambda: {"items": [_item(each) for each in failures]},
        warnings=list(dict.fromkeys(warnings)),
        screen=screen,
    )


def brief(failure: Failure) -> dict[str, object]:
    """For the JSON of a job."""
    first = failure.first
    return {"reason": failure.reason, "cause": failure.verdict.causes[0].code, "pod": first and first.pod.name}


def section(failure: Failure) -> Iterator[Line]:
    """For `job view`, which reads no log and no node."""
    yield text.line(("Failure:", "bold"))
    if failure.summary:
        yield text.prose(f"{failure.summary}.", indent=2, hang=2)
    yield from (text.prose(cause.message, indent=2, hang=2) for cause in failure.verdict.causes)
    yield text.prose(more(failure), indent=2, hang=2)


def more(failure: Failure) -> Text:
    return "For more: " + sentences.vcctl("diagnose", "failed", failure.label, "-n", failure.job.namespace)


def _item(failure: Failure) -> dict[str, object]:
    verdict, first, log, retries = failure.verdict, failure.first, failure.log, failure.retries
    return {
        "target": failure.label,
        "namespace": failure.job.namespace,
        "phase": failure.phase,
        "blame": verdict.blame,
        "firstFailure": first and _exit(first),
        "tied": [_exit(end) for end in failure.tied] if len(failure.tied) > 1 else [],
        "followers": [_exit(end) for end in failure.followers],
        "causes": verdict.causes,
        "log": log and {"pod": log[0].pod.name, "container": log[0].container, "lines": log[1].lines},
        "policy": failure.policy or None,
        "retries": retries,
        "commands": failure.commands(verdict),
    }


def _exit(end: Exit) -> dict[str, object]:
    return {
        "pod": end.pod.name,
        "container": end.container or None,
        "node": end.pod.node or None,
        "exitCode": end.code,
        "signal": end.signal and exits.signal_name(end.signal),
        "reason": end.reason or None,
        "time": end.time and clock.stamp(end.time),
        "restarts": end.restarts,
    }


def _screen(failure: Failure) -> Iterator[Line]:
    verdict = failure.verdict
    blame = (_BLAMES[verdict.blame], "yellow" if verdict.blame == "unknown" else "bold red")
    yield text.prose(
        (f"{failure.label} ({failure.job.namespace})", "bold"), f"  {failure.phase}  blame: ", blame, hang=2
    )
    for cause in verdict.causes:
        yield text.prose((cause.code, "yellow"), "  ", cause.message, indent=2, hang=2)
    rows = {
        "first": _first(failure),
        "then": _followers(failure),
        "policy": failure.policy,
        "retries": _retries(failure),
    }
    if any(rows.values()):
        yield text.line()
    for label, value in rows.items():
        if value:
            yield text.prose((label.ljust(_LABEL), "dim"), value, indent=2, hang=_LABEL)
    if log := failure.log:
        end, reading = log
        which = f"{'Log' if reading.rule.code else 'Last lines'} of {end.pod.name}"
        yield text.line()
        yield text.prose((f"{which}{', before it restarted' if end.is_previous else ''}:", "dim"), indent=2)
        yield from (text.prose(("| ", "dim"), line, indent=2, hang=2) for line in reading.lines)
    if commands := failure.commands(verdict):
        yield text.line()
        yield from (text.line((command, "cyan"), indent=2) for command in commands)


def _first(failure: Failure) -> str:
    if not (end := failure.first):
        return _tie(failure.tied)
    facts = [
        f"container {end.container}" if end.container else "",
        end.reason if end.reason != "Error" else "",
        ""
        if end.code is None
        else f"exit code {end.code}" + (f" ({exits.signal_name(end.signal)})" if end.signal else ""),
        f"at {clock.stamp(end.time)}" if end.time else "",
        f"after {clock.age(end.time - end.started)}" if end.time and end.started else "",
        words.count(end.restarts, "restart") if end.restarts else "",
    ]
    return f"{end.pod.name}{f' on {end.pod.node}' if end.pod.node else ''}: {', '.join(filter(None, facts))}"


def _tie(ends: Sequence[Exit]) -> str:
    """What is known of pods of which none can be called the first."""
    if len(ends) < 2:
        return ""
    how = (end.word if end.code is None or end.reason not in ("", "Error") else f"exit code {end.code}" for end in ends)
    nodes, time = words.few(filter(None, (end.pod.node for end in ends))), min(end.time or 0 for end in ends)
    when = f", at {clock.stamp(time)}" if time else ""
    return f"one of {len(ends)} pods{nodes and f' on {nodes}'}: {words.few(how)}{when}"


def _followers(failure: Failure) -> str:
    if not (followers := failure.followers):
        return ""
    first, start = failure.first, followers[0].time
    later = (
        f", from {clock.age(start - first.time)} later" if first and first.time and start and start > first.time else ""
    )
    return f"{words.few(end.pod.name for end in followers)} ({words.few(end.word for end in followers)}){later}"


def _retries(failure: Failure) -> str:
    if not (retries := failure.retries):
        return ""
    if not (retries.used or retries.left):
        return f"none ({retries.limit})"
    if failure.phase in ("Failed", "Terminated"):
        return f"{retries.used} used ({retries.limit}); it does not run again"
    return f"{retries.used} used, {retries.left} left ({retries.limit})"
