"""What a fork, or a release newer than the model, is configured with that the model has never seen.

Volcano's known releases ignore such things. Any other build may act on them, so no verdict is firm there.
"""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import TYPE_CHECKING

from vcctl.objects.kubernetes.deployments import Program
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import QUEUE, PodGroup, Queue
from vcctl.scheduler import arguments, uncovered
from vcctl.scheduler.config import Config
from vcctl.scheduler.plugins import fairshare, nodegroup

if TYPE_CHECKING:
    from vcctl.scheduler.installation import Scheduler

PLUGIN = "The {} plugin is not modelled, and it may turn nodes down."
_PLUGINS = {*arguments.OF_PLUGINS, fairshare.NAME}
_FLAGS = """
    master kubeconfig ca-cert-file tls-* lock-object-namespace leader-elect* scheduler-name scheduler-conf
    schedule-period resync-period default-queue version listen-address healthz-address priority-class kube-api-*
    minimum-feasible-nodes minimum-percentage-nodes-to-find percentage-nodes-to-find plugins-dir csi-storage
    enable-healthz enable-metrics enable-pprof node-selector cache-dump* node-worker-threads gate-removal-worker-num
    ignored-provisioners resource-sync-timeout disable-default-scheduler-config scheduler-sharding-mode
    scheduler-sharding-name feature-gates v vmodule *log* *stderr* add?dir?header one?output skip?headers
"""
_GATES = """
    WorkLoadSupport VolcanoJobSupport PodDisruptionBudgetsSupport QueueCommandSync PriorityClass CSIStorage
    ResourceTopology CronVolcanoJobSupport SchedulingGatesQueueAdmission DynamicResourceAllocation
    DRADeviceTaints DRADeviceTaintRules
"""
_KEYS = """
    bind-phase bind-time closed-by-parent colocation* controller-out-of-sync cooldown-time createdByJob*
    cronjob-scheduled-timestamp devices-to-allocate enable-quota-burst evicting-* gpu-index gpu-unhealthy-ids
    group-min-member group-min-resources group-name hierarchy hierarchy-weights jdb-max-unavailable jdb-min-available
    job-allocated-hypernode job-name job-namespace job-retry-count job-type job-version network-bandwidth-rate
    network-topology-highest-tier network-topology-mode node-vgpu-handshake node-vgpu-register nodegroup-name
    numa-topology-policy offline-job-evicting oversubscription* partition-id predicate-time preemptable qos-level
    queue-allocation-gate queue-name quota-burst-time resource-strategy-scoring-type resource-strategy-weight
    revocable-zone sla-waiting-time task-index task-priority task-spec task-topology* template-uid topology-decision
    vgpu-ids-new vgpu-mode vgpu-node vgpu-podgroup-policy vgpu-time
"""
"""Of the labels and annotations under `_DOMAINS`, those that are modelled or bear on no verdict."""
_DOMAINS = ("volcano.sh", "scheduling.volcano.sh")
CARD_CHOICES = ("volcano.sh/vgpu-use-gpuuuid", "volcano.sh/vgpu-nouse-gpuuuid")
_NEWER_SETTINGS = {("usage", "estimator"), ("extender", "extender.jobEnqueuedVerb")}


def flags(program: Program) -> list[str]:
    """The names of those that Volcano's scheduler is not known to have."""
    names = (word.lstrip("-").partition("=")[0] for word in program.words if word.startswith("-"))
    return [name for name in names if len(name) > 1 and name[0].isalpha() and not _is_among(name, _FLAGS)]


def of_scheduler(snapshot: Snapshot, scheduler: "Scheduler", program: Program) -> list[str]:
    """Sentences about what is unknown and could bear on every gang."""
    if scheduler.is_known_build:
        return []
    gates = (pair.partition("=")[0] for value in program.flag("feature-gates") for pair in value.split(","))
    on_nodes = {key for node in snapshot.all(NODE) for key in node.annotations}
    found = [
        *_configured(scheduler.config),
        *(f"the flag --{name}" for name in flags(program)),
        *(f"the feature gate {gate}" for gate in gates if gate and not _is_among(gate, _GATES)),
        *(f"the node annotation {key}" for key in sorted(filter(is_unknown, on_nodes))),
    ]
    added = (plugin.name for plugin in scheduler.config.plugins if plugin.name not in _PLUGINS)
    return [*map(PLUGIN.format, added), *_sentence(found)]


def of_gang(snapshot: Snapshot, scheduler: "Scheduler", group: PodGroup, pods: Iterable[Pod]) -> list[str]:
    """Sentences, if the podgroup, its pods or its queues have something unknown or not modelled."""
    pods = list(pods)
    return [*uncovered.of_gang(scheduler, group, pods), *_marks(snapshot, scheduler, group, pods)]


def _marks(snapshot: Snapshot, scheduler: "Scheduler", group: PodGroup, pods: Iterable[Pod]) -> list[str]:
    if scheduler.is_known_build:
        chosen = (key for pod in pods for key in CARD_CHOICES if key in pod.annotations)
        return _sentence(f"{key} on its pods" for key in chosen) if scheduler.has("vgpu-by-uuid") else []
    queues: dict[str, Queue] = {}
    name = group.spec.queue or scheduler.default_queue
    while name not in queues and (queue := snapshot.get(QUEUE, name)):
        queues[name], name = queue, queue.spec.parent
    subjects: list[tuple[str, Object]] = [("its podgroup", group), *(("its pods", pod) for pod in pods)]
    subjects += ((f"queue {name}", queue) for name, queue in queues.items())
    found: list[str] = []
    for where, subject in subjects:
        keys = (key for key in (*subject.annotations, *subject.labels) if is_unknown(key))
        found += (
            f"{key} on {where}" for key in keys if key != nodegroup.LIMITS or not scheduler.has("nodegroup-limits")
        )
        found += (f"spec.{field} on {where}" for field in getattr(subject, "unknown_fields", ()))
    return _sentence(found)


def _configured(config: Config) -> Iterator[str]:
    yield from (f"the action {action}" for action in config.unknown_actions)
    for name, key, _ in sorted(config.misspelt_switches(), key=lambda each: each[:2]):
        yield from [f"the switch {key} of {name}"] if name in _PLUGINS and key != "enabledClusterOrder" else ()
    stated = [*((p.name, p.arguments) for p in config.plugins if p.name in _PLUGINS), *config.action_arguments.items()]
    for owner, keys in stated:
        for key in keys:
            yield from () if is_argument(owner, key) else [f"the argument {key} of {owner}"]


def is_argument(owner: str, key: str) -> bool:
    """Whether that plugin or action has it in any release that the model has seen."""
    is_newer = (owner, key) in _NEWER_SETTINGS or (owner == fairshare.NAME and fairshare.reads(key))
    return is_newer or arguments.find(owner, key) is not None


def _sentence(found: Iterable[str]) -> list[str]:
    if not (things := list(dict.fromkeys(found))):
        return []
    more = f" and {len(things) - 3} more" if len(things) > 3 else ""
    return [f"This build of Volcano may act on what vcctl does not model: {', '.join(things[:3])}{more}."]


@cache
def is_unknown(key: str) -> bool:
    domain, _, name = key.partition("/")
    return domain in _DOMAINS and not _is_among(name, _KEYS)


def _is_among(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())
