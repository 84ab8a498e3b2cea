"""The filters that do not depend on other pods: selectors, cordons and taints."""

from collections.abc import Iterator

from vcctl.objects.kubernetes.pods import Pod
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.node_table import Mask, NodeTable, exactly
from vcctl.scheduler.config import Config

_ARGUMENTS = {
    filters.SELECTOR: "NodeAffinity",
    filters.TAINT: "TaintToleration",
    filters.NOT_READY: "TaintToleration",
    filters.VOLUME: "VolumeBinding",
    filters.ATTACH: "NodeVolumeLimits",
    filters.PORTS: "NodePorts",
    filters.AFFINITY: "PodAffinity",
    filters.ANTI_AFFINITY: "PodAffinity",
    filters.SPREAD: "PodTopologySpread",
}


def switched_off(config: Config) -> set[str]:
    plugin = config.plugin("predicates", "enablePredicate")
    every = (filters.CORDON, *_ARGUMENTS)
    return {name for name in every if not plugin or not plugin.flag(f"predicate.{_ARGUMENTS.get(name)}Enable", True)}


def passing(node_table: NodeTable, pod: Pod) -> Iterator[tuple[str, Mask]]:
    chosen = node_table.meeting(exactly(pod.spec.node_selector))
    if required := filters.node_affinity(pod.spec):
        chosen = chosen & node_table.selected(required)
    yield filters.SELECTOR, chosen
    shut = dict.fromkeys((filters.CORDON, filters.NOT_READY, filters.TAINT), node_table.nowhere)
    if not any(toleration.tolerates(filters.CORDON_TAINT) for toleration in pod.spec.tolerations):
        shut[filters.CORDON] = node_table.cordoned
    for taint, nodes in filters.untolerated(node_table, pod, "NoSchedule", "NoExecute"):
        shut[filters.kind_of(taint)] = shut[filters.kind_of(taint)] | nodes
    yield from ((name, ~nodes) for name, nodes in shut.items())
