"""A resubmission, shown only as the difference that it makes."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct

from vcctl.actions.jobs.resubmit import Plan
from vcctl.views.render import formats, text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View

HIDDEN = "<hidden>"
_PRIVATE = ("env", "command", "args", "annotations")


class Difference(Struct):
    path: str
    old: object
    new: object


def differences(old: object, new: object, path: str = "") -> Iterator[Difference]:
    """Leaf by leaf, so that nothing unchanged is shown. Values that may be secret are not shown at all."""
    if old == new:
        return
    if isinstance(old or new, list) and isinstance(new or old, list):
        old, new = (dict(enumerate(each)) if isinstance(each, list) else {} for each in (old, new))
    if path.rpartition("/")[2] in _PRIVATE:
        yield Difference(path, HIDDEN if old else None, HIDDEN if new else None)
    elif isinstance(old, dict) or isinstance(new, dict):
        before, after = (each if isinstance(each, dict) else {} for each in (old, new))
        for key in before | after:
            step = str(key).replace("~", "~0").replace("/", "~1")
            yield from differences(before.get(key), after.get(key), f"{path}/{step}")
    else:
        yield Difference(path, old, new)


def _shown(value: object) -> str:
    return text.cell(value) if isinstance(value, str | None) else formats.as_json(value, indent=0).strip()


def view(plan: Plan, outcome: str, saved: str | None, warnings: Sequence[str]) -> View[Difference]:
    job, rows = plan.job, list(differences(plan.old, plan.new))

    def screen(_: Screen) -> Iterator[Line]:
        fate = "with these changes:" if rows else "unchanged."
        yield text.prose((plan.label, "bold"), f" ({job.namespace}) will be deleted and submitted again, {fate}")
        yield from map(_line, rows)
        yield text.prose("It loses its pods, their logs and its place in the queue.")

    item = {"target": plan.label, "namespace": job.namespace, "action": "resubmit", "outcome": outcome}
    return _view(item | {"saved": saved}, rows, screen, warnings)


def restored(name: str, namespace: str, plan: Plan | None, outcome: str, saved: str) -> View[Difference]:
    rows = list(differences(plan.old, plan.new)) if plan else []
    label = plan.label if plan else name if "/" in name else f"job/{name}"

    def screen(_: Screen) -> Iterator[Line]:
        fate = {"done": "restored", "planned": "would be restored (dry run)"}.get(outcome)
        yield text.prose((label, "bold"), f" ({namespace}) {fate or 'exists, so there is nothing to restore'}")
        yield from map(_line, rows)

    item = {"target": label, "namespace": namespace, "action": "restore", "outcome": outcome, "saved": saved}
    return _view(item, rows, screen, ())


def _line(row: Difference) -> Line:
    return text.line(f"{row.path}: {_shown(row.old)} -> ", (_shown(row.new), "bold"), indent=2)


def _view(
    item: Mapping[str, object],
    rows: list[Difference],
    screen: Callable[[Screen], Iterator[Line]],
    warnings: Sequence[str],
) -> View[Difference]:
    return View(
        rows=rows,
        columns=[
            Column("Path", lambda row: row.path),
            Column("Old", lambda row: _shown(row.old)),
            Column("New", lambda row: _shown(row.new)),
        ],
        name=lambda row: row.path,
        data=lambda: {"items": [{**item, "differences": rows}]},
        warnings=warnings,
        screen=screen,
    )
