"""A list that is shown once, or with --watch kept current."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from vcctl.cli.env import Env

if TYPE_CHECKING:
    from vcctl.actions.watching import Extras
    from vcctl.sources.source import Source
    from vcctl.views.render.view import View

AGES = 30.0
"""How often a list on a terminal is drawn again for its ages."""


def show(
    env: Env,
    build: "Callable[[Source], View[Any]]",
    *,
    watch: bool,
    extras: "Extras" = None,
    sort_by: str = "",
    headers: bool = True,
) -> None:
    """Show a list once, or keep it current."""

    def make(source: "Source") -> "View[Any]":
        view = build(source)
        view.headers = headers
        if sort_by:
            from vcctl.views.render import sorting

            sorting.sort(view, sort_by)
        return view

    if not watch:
        return env.terminal.show(make(env.source))
    from vcctl.actions import signals, watching
    from vcctl.views.render import live

    with signals.until_terminated():
        on_screen = live.is_screen(env.terminal)
        display = live.Display(env.terminal) if on_screen else live.Rows(env.terminal)
        lasts, debug = AGES if on_screen else float("inf"), env.verbosity > 0
        for view, stale in watching.updates(env.cluster, make, extras, lasts=lambda _: lasts, debug=debug):
            display.update(view, stale)
    return None
