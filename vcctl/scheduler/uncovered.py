"""Where a known release places a gang in a way that the model does not follow."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.volcano.scheduling import PodGroup

if TYPE_CHECKING:
    from vcctl.scheduler.installation import Scheduler

_DRA_SWITCH = "predicate.DynamicResourceAllocationEnable"


def of_gang(scheduler: "Scheduler", group: PodGroup, pods: Sequence[Pod]) -> Iterator[str]:
    if any(pod.spec.resource_claims and not pod.node for pod in pods) and not _checks_claims(scheduler):
        yield (
            f"Volcano {scheduler.version} allocates no ResourceClaim unless the predicates plugin has {_DRA_SWITCH}: "
            "true, which it reads from v1.12. Where it then places the pods is not modelled."
        )
    is_hard = (topology := group.spec.network_topology) and topology.mode == "hard"
    if group.spec.sub_group_policy and not is_hard and scheduler.has("sub-groups-need-hard-topology"):
        yield f"Volcano {scheduler.version} ignores sub-groups without a hard topology, which is not modelled."


def _checks_claims(scheduler: "Scheduler") -> bool:
    """predicates.go: the switch is off by default, until the feature gate takes its place."""
    plugin = scheduler.config.plugin("predicates")
    is_asked = plugin is not None and plugin.flag(_DRA_SWITCH, False)
    return scheduler.has("claims-by-default") or (scheduler.has("claims") and is_asked)
