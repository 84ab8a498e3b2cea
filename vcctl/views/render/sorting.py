"""A list in the order of one of its columns."""

from operator import itemgetter
from typing import Any

from vcctl.errors import UsageError
from vcctl.views.render.view import View

_PATHS = {
    "metadata.name": "name",
    "metadata.namespace": "namespace",
    "metadata.creationtimestamp": "-age",
    "spec.nodename": "node",
}
"""What people type after kubectl's --sort-by."""


def sort(view: View[Any], column: str) -> None:
    """Smallest first, or largest first for `-column`; rows with no value last. In place, so `view.data` follows."""
    name = _PATHS.get(column.lower().strip("{}."), column.lower())
    chosen = next((each for each in view.columns if each.header.lower() == name.removeprefix("-")), None)
    if chosen is None:
        headers = ", ".join(each.header.lower() for each in view.columns)
        raise UsageError(f"there is no column {column!r} to sort by", hint=f"The columns are: {headers}.")
    assert isinstance(view.rows, list)
    keyed = list(zip(map(chosen.order or chosen.cell, view.rows), view.rows, strict=True))
    known = sorted((pair for pair in keyed if pair[0] not in (None, "")), key=itemgetter(0), reverse=name[0] == "-")
    view.rows[:] = [row for _, row in known] + [row for key, row in keyed if key in (None, "")]
