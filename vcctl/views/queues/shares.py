"""Queues with the scheduler's own accounts: `queue describe` and `queue tree`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Holder
from vcctl.analysis.queues.report import Report, Reports, Waiter
from vcctl.objects import quantity, resources
from vcctl.objects.quantity import Amounts
from vcctl.objects.volcano.scheduling import ROOT
from vcctl.views import diagnosis
from vcctl.views.queues import listing as queues
from vcctl.views.render import cells, fitting, text
from vcctl.views.render.text import Line, line, prose
from vcctl.views.render.view import Column, Screen, View

_FIGURES: dict[str, Callable[[Report], Mapping[str, int] | None]] = {
    "Allocated": lambda report: report.allocated,
    "Reserved": lambda report: report.reserved,
    "Deserved": lambda report: report.deserved,
    "Guarantee": lambda report: report.count.queue.guarantee,
    "Capability": lambda report: report.count.queue.capability,
    "Available": lambda report: report.available,
}
_FEW_WAITING = 10


def described(reports: Reports) -> View[Report]:
    def screen(where: Screen) -> Iterator[Line]:
        for position, report in enumerate(reports.items):
            yield from [line()] * bool(position)
            yield from _description(report, reports.now, where)

    return _view(reports, reports.items, screen)


def tree(reports: Reports) -> View[Report]:
    rows = list(_walk(reports.items))
    ordered = [report for report, _ in rows]

    def screen(where: Screen) -> list[Line]:
        depths = [depth for _, depth in rows]
        drawn = _branches(depths) if where.is_terminal else ["  " * depth for depth in depths]
        branches = dict(zip(map(id, ordered), drawn, strict=True))
        return table(ordered, where, lambda report: branches[id(report)] + report.count.queue.name)

    return _view(reports, ordered, screen)


def table(reports: Sequence[Report], screen: Screen, name: Callable[[Report], str] | None = None) -> list[Line]:
    """A row for each queue, in GPUs; in cores on a cluster that has none."""
    shown = _columns(reports)
    shown[0] = Column(f"Queue ({'GPUs' if _has_gpus(reports) else 'cores'})", name or shown[0].cell)
    return fitting.table(reports, shown, screen)


def item(report: Report, now: float) -> dict[str, object]:
    def numbers(amounts: Amounts | None) -> object:
        return None if amounts is None else quantity.numbers(amounts)

    def holders(found: Sequence[Holder]) -> object:
        return None if report.reserved is None else list(map(diagnosis.holder_item, found))

    waiting = [
        {
            "target": waiter.target,
            "namespace": waiter.namespace,
            "phase": waiter.phase,
            "priority": waiter.priority,
            "pendingSeconds": cells.seconds(waiter.since, now),
            "needs": quantity.numbers(waiter.needs),
        }
        for waiter in report.waiting
    ]
    return {
        **queues.item(report.count),
        **{key: numbers(getattr(report, key)) for key in ("allocated", "reserved", "deserved", "available")},
        "limitedBy": report.limited_by,
        "resource": next(iter(report.resources), None),
        "holders": holders(report.holders),
        "reservedBy": holders(report.reserved_by),
        **({"waiting": waiting} if report.count.whole else {"waiting": None, "readableWaiting": waiting}),
    }


def _view(reports: Reports, rows: Sequence[Report], screen: Callable[[Screen], Iterable[Line]]) -> View[Report]:
    return View(
        rows=rows,
        columns=_columns(rows),
        name=lambda report: f"queue/{report.count.queue.name}",
        data=lambda: {"items": [item(report, reports.now) for report in rows]},
        warnings=reports.warnings,
        screen=screen if rows else None,
    )


def _has_gpus(reports: Sequence[Report]) -> bool:
    return any(resources.is_gpu(resource) for report in reports for resource in report.resources)


def _columns(reports: Sequence[Report]) -> list[Column[Report]]:
    counts = resources.is_gpu if _has_gpus(reports) else quantity.CPU.__eq__

    def summed(header: str, report: Report) -> object:
        amounts = _FIGURES[header](report)
        if amounts is None:
            return cells.UNKNOWN
        chosen = {resource: amount for resource, amount in amounts.items() if counts(resource)}
        total = quantity.number(round(chosen.get(quantity.CPU) or resources.gpus(chosen), -2))
        return total if chosen or header not in ("Guarantee", "Capability") else None

    def waiting(report: Report) -> object:
        if report.count.whole:
            return len(report.waiting)
        return f"{len(report.waiting)}+" if report.waiting else cells.UNKNOWN

    def limit(report: Report) -> object:
        return next((name for resource, name in report.limited_by.items() if counts(resource)), None)

    return [
        Column("Name", lambda report: report.count.queue.name),
        *(Column(header, partial(summed, header), wide=header == "Guarantee") for header in _FIGURES),
        Column("Waiting", waiting),
        Column("LimitedBy", limit, wide=True),
        Column("State", lambda report: report.count.queue.status.state, wide=True),
        Column("Weight", lambda report: report.count.queue.spec.weight, wide=True),
        Column("Parent", lambda report: report.count.queue.spec.parent, wide=True),
    ]


def _walk(reports: Sequence[Report]) -> Iterator[tuple[Report, int]]:
    """Depth first, each with its depth. Queues in a cycle or under a missing parent start anew."""
    left = {report.count.queue.name: report for report in reports}
    children: dict[str, list[str]] = {}
    for name, report in left.items():
        if name != ROOT:
            children.setdefault(report.count.queue.spec.parent or ROOT, []).append(name)
    below = {child for parent in left for child in children.get(parent, ())}
    for top in sorted(left, key=lambda name: (name != ROOT, name in below)):
        stack = [(top, 0)]
        while stack:
            name, depth = stack.pop()
            if name in left:
                yield left.pop(name), depth
                stack += [(child, depth + 1) for child in reversed(children.get(name, ()))]


def _branches(depths: Sequence[int]) -> list[str]:
    """What to draw before each name. It is ASCII on a terminal that has nothing else."""
    from rich.console import Console
    from rich.tree import Tree

    path = [Tree("", hide_root=True)]
    for depth in depths:
        path[depth + 1 :] = [path[depth].add("")]
    rows = Console(width=4 * max(depths) + 1).render_lines(path[0], pad=False)
    return ["".join(segment.text for segment in row) for row in rows]


def _description(report: Report, now: float, screen: Screen) -> Iterator[Line]:
    queue = report.count.queue
    facts = [f"weight {queue.spec.weight}", queue.spec.parent and f"parent {queue.spec.parent}"]
    facts += [
        f"priority {queue.spec.priority}" * bool(queue.spec.priority),
        "not reclaimable" * (not queue.spec.reclaimable),
    ]
    state = text.cell(queue.status.state), cells.style(queue.status.state)
    yield prose((f"queue/{queue.name}", "bold"), "  ", state, *(f"  {fact}" for fact in facts if fact), hang=2)

    def figure(header: str, resource: str) -> object:
        amounts = _FIGURES[header](report)
        if amounts is None:
            return cells.UNKNOWN
        return resources.figure(resource, amounts[resource]) if resource in amounts else None

    if report.resources:
        columns = [Column[str]("Resource", str), *(Column(header, partial(figure, header)) for header in _FIGURES)]
        yield from fitting.table(report.resources, columns, screen, indent=2)
    yield from text.fields(_accounts(report, screen), indent=2)
    if report.waiting:
        first = report.waiting[: None if screen.wide else _FEW_WAITING]
        places = {id(waiter): place for place, waiter in enumerate(first, 1)}
        order: list[Column[Waiter]] = [
            Column("Next", lambda waiter: places[id(waiter)] if report.count.whole else cells.UNKNOWN),
            Column("Namespace", lambda waiter: waiter.namespace),
            Column("Target", lambda waiter: waiter.target),
            Column("Phase", lambda waiter: waiter.phase),
            Column("Priority", lambda waiter: cells.UNKNOWN if waiter.priority is None else waiter.priority),
            Column("GPUs", lambda waiter: cells.gpus(waiter.needs)),
            Column("Pending", lambda waiter: cells.age(waiter.since, now)),
        ]
        yield from fitting.table(first, order, screen, indent=2)
        if more := len(report.waiting) - len(first):
            yield line((f"and {more} more; -o wide shows all", "dim"), indent=2)


def _accounts(report: Report, screen: Screen) -> Iterator[tuple[str, str]]:
    if report.available:
        limits = list(report.limited_by.items())[: None if screen.wide else 1]
        most = [f"{resources.phrase(resource, report.available[resource])} ({limit})" for resource, limit in limits]
        yield "A new job gets", f"up to {words.few(most, len(most))}"
    for label, holders, total in (
        ("Used by", report.holders, report.allocated),
        ("Reserved by", report.reserved_by, report.reserved or {}),
    ):
        if holders:  # only the largest are known
            resource = report.resources[0]
            more = sum(holder.amount for holder in holders) < total.get(resource, 0)
            yield label, diagnosis.holdings(resource, holders, more=more)
    yield from (("Note", note) for note in report.notes)
