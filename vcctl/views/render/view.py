"""One result, ready to be printed in any format."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from vcctl.sentences import Text
from vcctl.views.render.text import Line

R = TypeVar("R")


class Column(Struct, Generic[R]):
    header: str
    cell: Callable[[R], object]
    """None and the empty string print as `<none>`."""
    wide: bool = False
    """Left out of `-o table`."""
    style: Callable[[R], str] | None = None
    """A rich style for the cell, on a terminal."""
    order: Callable[[R], object] | None = None
    """What to sort by, where the cell itself would sort wrongly."""


class Screen(Struct):
    """What a view may ask about the place where it is shown."""

    wide: bool
    is_terminal: bool
    width: int
    cluster_options: str = ""


class View(Struct, Generic[R], kw_only=True):
    rows: Sequence[R]
    columns: Sequence[Column[R]]
    name: Callable[[R], str]
    """A row under `-o name`: `queue/research`."""
    data: Callable[[], dict[str, object]]
    """The result under `-o json` and `-o yaml`. The printer adds `warnings`."""
    warnings: Sequence[Text] = ()
    screen: Callable[[Screen], Iterable[Line]] | None = None
    """Replaces the plain table under `-o table` and `-o wide`."""
    empty: str = "No resources found"
    """The note on stderr when there are no rows and no screen."""
    headers: bool = True
    """Whether a table or CSV starts with the names of its columns."""
