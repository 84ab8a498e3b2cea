"""System-critical pods are never victims. Mirrors pkg/scheduler/plugins/conformance/conformance.go."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from vcctl.scheduler.api.gangs import Task
from vcctl.scheduler.config import EVICTING
from vcctl.scheduler.plugins.hooks import Hooks, Vote

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session

_CRITICAL = ("system-cluster-critical", "system-node-critical")


def _not_critical(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    return (t for t in offered if t.pod.namespace != "kube-system" and t.pod.spec.priority_class_name not in _CRITICAL)


HOOKS = Hooks(votes=dict.fromkeys(EVICTING, Vote(_not_critical, _not_critical)))
