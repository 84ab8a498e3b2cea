"""Enqueue checks the namespace's quotas. Mirrors pkg/scheduler/plugins/resourcequota/resourcequota.go."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from vcctl.objects.quantity import Amounts
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.api.queues import Shortage
from vcctl.scheduler.plugins.hooks import Hooks

if TYPE_CHECKING:
    from vcctl.scheduler.actions.enqueue import Gates


def _within_quota(gates: "Gates", gang: Gang, needs: Amounts | None) -> Iterator[Shortage]:
    usage, namespace = gang.group.min_resources if needs is None else needs, gang.group.namespace
    return gates.session.admission.shortages(namespace, usage, scoped=True, reserved=gates.this_pass.get(namespace))


HOOKS = Hooks(job_enqueueable=_within_quota)
