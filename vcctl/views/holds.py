"""Holds, and what `release` did with them."""

from collections.abc import Iterator, Sequence

from vcctl.actions.eviction.lifting import Released
from vcctl.objects import clock
from vcctl.objects.snapshot import Snapshot
from vcctl.views.render import cells, fitting
from vcctl.views.render.text import Line, prose
from vcctl.views.render.view import Column, Screen, View


def view(results: Sequence[Released], snapshot: Snapshot) -> View[Released]:
    def age(each: Released) -> str:
        since = clock.moment(each.found.record.since) if each.found.record else None
        return cells.age(since, snapshot.now)

    columns: list[Column[Released]] = [
        Column("Namespace", lambda each: each.found.subject.namespace),
        Column("Target", lambda each: each.found.label),
        Column("Hold", lambda each: each.found.state),
        Column("By", lambda each: each.found.record and each.found.record.by),
        Column("Age", age),
        Column("Reason", lambda each: each.found.record and each.found.record.reason, wide=True),
        Column("Outcome", lambda each: each.outcome + (f": {each.detail}" if each.detail else "")),
    ]

    def screen(screen: Screen) -> Iterator[Line]:
        """On a terminal the details go below the table, which they would make too wide."""
        if not screen.is_terminal:
            yield from fitting.table(results, columns, screen)
            return
        yield from fitting.table(results, [*columns[:-1], Column("Outcome", lambda each: each.outcome)], screen)
        yield from (prose(f"{each.found.name}: {each.detail}", hang=2) for each in results if each.detail)

    return View(
        rows=results,
        columns=columns,
        screen=screen if results else None,
        name=lambda each: each.found.label,
        data=lambda: {"items": [data(each) for each in results]},
        warnings=_unsearched(snapshot),
        empty="No holds found.",
    )


def _unsearched(snapshot: Snapshot) -> list[str]:
    """In one sentence, as a tenant is also forbidden the many kinds that are not even installed."""
    hidden = [kind for kind, gap in snapshot.gaps.items() if gap.why in ("forbidden", "not-in-file")]
    rest = [gap.message for gap in snapshot.gaps.values() if gap.why in ("failed", "malformed")]
    kinds = ", ".join(dict.fromkeys(kind.plural for kind in hidden))
    return [f"There may be more holds. These kinds could not be listed in all namespaces: {kinds}."] * bool(
        hidden
    ) + rest


def data(each: Released) -> dict[str, object]:
    record = each.found.record
    return {
        "target": each.found.label,
        "namespace": each.found.subject.namespace or None,
        "state": each.found.state,
        **{field: getattr(record, field, None) or None for field in ("lever", "by", "reason", "beneficiary", "since")},
        "expires": clock.stamp(record.expiry) if record and record.expiry else None,
        "deliberate": record.deliberate if record else None,
        "outcome": each.outcome,
        "detail": each.detail or None,
    }
