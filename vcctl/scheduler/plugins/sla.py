"""A job that has waited too long goes first. Mirrors pkg/scheduler/plugins/sla/sla.go."""

from typing import TYPE_CHECKING

from vcctl.objects import clock
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.plugins.hooks import Hooks

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session

_SLA_KEYS = ("volcano.sh/sla-waiting-time", "sla-waiting-time")


def deadline(session: "Session", gang: Gang) -> float:
    """When the sla plugin lets a gang through enqueue regardless; infinity if it never does."""
    sla = session.config.plugin("sla")
    wishes = (*map(gang.group.annotations.get, _SLA_KEYS), sla and sla.arguments.get("sla-waiting-time"))
    for wish in wishes if sla else ():
        try:
            if isinstance(wish, str) and wish[-1:] in "smh" and (seconds := clock.duration(wish)) > 0:
                return (gang.group.created or session.snapshot.now) + seconds
        except ValueError:
            continue
    return float("inf")


HOOKS = Hooks(job_order=deadline, job_enqueueable=lambda gates, gang, needs: ())
