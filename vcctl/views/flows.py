"""Lists of JobFlows and JobTemplates."""

from vcctl.objects import ownership
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.flows import JOBFLOW, JobFlow
from vcctl.views.render import cells
from vcctl.views.render.view import Column, View


def listing(read: Snapshot, kind: AnyKind) -> View[Object]:
    def phase(item: Object) -> str | None:
        return item.status.state.phase or None if isinstance(item, JobFlow) else None

    def data(item: Object) -> dict[str, object]:
        state = {"phase": phase(item)} if kind == JOBFLOW else {}
        return {"name": item.name, "namespace": item.namespace, **state, "created": item.metadata.creation_timestamp}

    columns: list[Column[Object]] = [
        Column("Name", lambda item: item.name),
        Column("Namespace", lambda item: item.namespace),
        *([Column("Phase", phase)] if kind == JOBFLOW else []),
        Column("Age", lambda item: cells.age(item.created, read.now), wide=kind != JOBFLOW),
    ]
    return View(
        rows=read.all(kind),
        columns=columns,
        name=lambda item: ownership.label(kind, item.name),
        data=lambda: {"items": list(map(data, read.all(kind)))},
        warnings=read.warnings(),
    )
