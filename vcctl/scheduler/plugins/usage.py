"""Only the scheduler sees the load by which it turns nodes down. Mirrors pkg/scheduler/plugins/usage/usage.go."""

from vcctl.scheduler.config import Plugin
from vcctl.scheduler.plugins.hooks import Hooks


def _doubt(plugin: Plugin) -> str:
    return "The usage plugin is not modelled, and it may turn nodes down." if plugin.on("enablePredicate") else ""


HOOKS = Hooks(doubt=_doubt)
