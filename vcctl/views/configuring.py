"""Changed settings of the scheduler, without any other part of its file."""

from collections.abc import Iterator

from vcctl.actions.configuring import Plan, Setting
from vcctl.views.render import text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View

_STATES = {"planned": "would be updated (dry run)", "done": "updated", "unchanged": "is already so"}


def view(plan: Plan, outcome: str) -> View[Setting]:
    namespace, name = plan.config_map.key

    def screen(_: Screen) -> Iterator[Line]:
        yield text.prose((f"configmap/{name}", "bold"), f" ({namespace}) {_STATES[outcome]}")
        for each in plan.settings:
            yield text.line(f"{each.name}: {each.old or '<unset>'} -> ", (each.new, "bold"), indent=2)
        if outcome == "done":
            yield text.prose("The scheduler loads it once the kubelet has updated its copy, in about a minute.")
            yield text.prose("If Helm or a GitOps tool manages this ConfigMap, make the same change there.")

    item = {"target": f"configmap/{name}", "namespace": namespace, "action": "update", "outcome": outcome}
    return View(
        rows=plan.settings,
        columns=[
            Column("Setting", lambda row: row.name),
            Column("Old", lambda row: row.old),
            Column("New", lambda row: row.new),
        ],
        name=lambda row: row.name,
        data=lambda: {"items": [{**item, "settings": plan.settings}]},
        warnings=plan.warnings,
        screen=screen,
    )
