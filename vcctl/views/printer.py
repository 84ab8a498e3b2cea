"""The printer that an action is handed."""

import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from vcctl.views.terminal import Terminal
from vcctl.views.view import View

R = TypeVar("R")


class ViewPrinter(Generic[R]):
    def __init__(self, terminal: Terminal, view: Callable[[R], View[Any]]) -> None:
        self._terminal, self._view = terminal, view

    def show(self, result: R) -> None:
        self._terminal.show(self._view(result))

    def preview(self, plan: R) -> None:
        self._terminal.draw(self._view(plan), sys.stderr)
