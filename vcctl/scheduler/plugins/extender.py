"""An outside service decides, so only what it is not asked is known. Mirrors plugins/extender/extender.go."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from vcctl.objects.kubernetes.pods import Pod
from vcctl.scheduler import arguments
from vcctl.scheduler.api.filters import EXTENDER, NodeFilter
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.plugins.hooks import Hooks

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session

_ABOUT_PODS = {"extender.predicateVerb", "extender.prioritizeVerb", "extender.allocateFuncVerb"}
_ONLY_TOLD = {"extender.onSessionOpenVerb", "extender.onSessionCloseVerb", "extender.deallocateFuncVerb"}


class _Asked(NodeFilter):
    name = EXTENDER

    def __init__(self, managed: object) -> None:
        self._managed = {str(each) for each in managed} if isinstance(managed, list) else set()

    def trait(self, pod: Pod) -> object:
        containers = pod.spec.containers + pod.spec.init_containers
        return not self._managed or any(not self._managed.isdisjoint(c.resources.effective) for c in containers)

    def doubt(self, pod: Pod) -> str:
        return "The extender plugin is not modelled, and it may turn nodes down."


def _verbs(plugin: Plugin) -> set[str]:
    return {key for key, value in plugin.arguments.items() if key.endswith("Verb") and value}


def _filters(session: "Session", plugin: Plugin) -> Iterator[NodeFilter]:
    key = "extender.managedResources"
    if _verbs(plugin) & _ABOUT_PODS:
        yield _Asked(arguments.is_read(session.scheduler.release, plugin.name, key) and plugin.arguments.get(key))


def _doubt(plugin: Plugin) -> str:
    decides = _verbs(plugin) - _ABOUT_PODS - _ONLY_TOLD
    return "The extender plugin is not modelled, and it may hold jobs back or protect them." if decides else ""


HOOKS = Hooks(filters=_filters, doubt=_doubt)
