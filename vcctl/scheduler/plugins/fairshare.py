"""Within a queue, the namespace that has used least goes first. Mirrors pkg/scheduler/plugins/fairshare/fairshare.go.

Past use is kept in the scheduler's memory. So the model treats the order of namespaces as one more random choice.
"""

from typing import TYPE_CHECKING

from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.plugins.hooks import Hooks

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session
    from vcctl.scheduler.installation import Scheduler

NAME = "fairshare"
_ARGUMENTS = {
    *("targetQueues", "resourceKey", "enableEnqueueGate", "halfLifeMinutes"),
    *("persistState", "stateNamespace", "stateConfigMap", "flushIntervalSeconds"),
}


def reads(argument: str) -> bool:
    prefix, _, rest = argument.partition(".")
    return prefix == NAME and rest.partition(".")[0] in _ARGUMENTS


def orders(scheduler: "Scheduler", queue: str) -> bool:
    """No known release has the plugin, and Volcano skips a plugin that it lacks."""
    if scheduler.is_known_build or not (plugin := scheduler.config.plugin(NAME, "enableJobOrder")):
        return False
    targets = plugin.arguments.get("fairshare.targetQueues")
    return not (targets and isinstance(targets, str)) or queue in map(str.strip, targets.split(","))


def _turn(session: "Session", gang: Gang) -> str:
    return session.tie_breaker(gang.key[0]) if orders(session.scheduler, gang.queue) else ""


def _doubt(plugin: Plugin) -> str:
    is_gated = str(plugin.arguments.get("fairshare.enableEnqueueGate")).strip().lower() == "true"
    return "The enqueue gate of the fairshare plugin is not modelled, and it may hold jobs back." if is_gated else ""


HOOKS = Hooks(job_order=_turn, doubt=_doubt)
