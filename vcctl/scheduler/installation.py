"""Which Volcano schedulers run in a cluster, at which release and with which configuration."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from vcctl.errors import UsageError
from vcctl.objects import clock
from vcctl.objects.kubernetes.core import CONFIG_MAP, ConfigMap
from vcctl.objects.kubernetes.deployments import DEPLOYMENT, USUAL_SCHEDULER_CONF, Deployment, Program
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler import arguments, config, plugins, releases, unknowns
from vcctl.scheduler.config import Config
from vcctl.scheduler.releases import Release

MODELLED = frozenset(plugins.TABLE)
_STAGES = ("alpha", "beta", "rc")
_VERSION = re.compile(r"v?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?(?:-(alpha|beta|rc)\.?(\d{0,2}))?", re.IGNORECASE)


class Scheduler(Struct, kw_only=True):
    deployment: Deployment | None = None
    names: tuple[str, ...] = ("volcano",)
    """The values of `schedulerName` that it serves."""
    release: Release = releases.LATEST
    is_release_known: bool = False
    version: str = ""
    """The release as it was stated, such as `v1.16.0-alpha.1`."""
    is_known_build: bool = True
    """False for a fork, for an image that names no release, and for a release newer than the model."""
    config: Config
    config_map: ConfigMap | None = None
    config_key: str = ""
    is_assumed: bool = False
    """The configuration in force could not be read."""
    invalid: str = ""
    """Why Volcano ignores its configuration file, if it does."""
    default_queue: str = "default"
    node_labels: tuple[tuple[str, str], ...] = ()
    """If any are given, it sees only nodes that have one of them."""
    period: float = 1
    """Seconds between its cycles."""
    uses_priority_classes: bool = True
    lifts_own_gate: bool = False
    """Whether the feature gate SchedulingGatesQueueAdmission is on."""
    heeds_device_taints: bool = False
    heeds_taint_rules: bool = False
    """Whether DeviceTaintRules count too, beside the taints that drivers publish."""
    warnings: list[str] = []
    doubts: list[str] = []
    """What is not modelled and could keep a gang that the model places from starting."""
    unknowns: list[str] = []
    """The doubts that could also start a gang that the model does not."""

    @property
    def is_down(self) -> bool:
        return self.deployment is not None and not self.deployment.status.ready_replicas

    @property
    def is_stock(self) -> bool:
        return self.deployment is not None and self.deployment.runs_stock_scheduler

    def has(self, rule: str) -> bool:
        """Whether its release has a rule of `releases`."""
        return releases.has(self.release, rule)

    def sees(self, labels: Mapping[str, str]) -> bool:
        return not self.node_labels or any(labels.get(key) == value for key, value in self.node_labels)


def schedulers(snapshot: Snapshot, version: str = "") -> list[Scheduler]:
    """Never empty, and the one that serves `volcano` comes first. `version` overrides what the images say."""
    if version and not _VERSION.match(version):
        raise UsageError(f"{version!r} is not a Volcano version such as 1.15 or v1.12.4")
    deployments = sorted((d for d in snapshot.all(DEPLOYMENT) if d.scheduler), key=lambda d: d.key)
    found = [_describe(snapshot, d, version) for d in deployments] or [_describe(snapshot, None, version)]
    return sorted(found, key=lambda each: ("volcano" not in each.names, each.is_down))


def controller(snapshot: Snapshot) -> Deployment | None:
    found = [d for d in snapshot.all(DEPLOYMENT) if d.volcano_controller]
    return max(found, key=lambda d: (d.status.ready_replicas, d.key), default=None)


def controller_is_down(snapshot: Snapshot) -> bool:
    deployment = controller(snapshot)
    return deployment is not None and not deployment.status.ready_replicas


def autoscaler(snapshot: Snapshot) -> str | None:
    """The name of whatever adds nodes on demand, going by its Deployment or by the marks that it leaves on nodes."""
    running = [d.name for d in snapshot.all(DEPLOYMENT) if d.is_autoscaler and d.spec.replicas != 0]
    if not running and any("karpenter.sh/nodepool" in node.labels for node in snapshot.all(NODE)):
        return "Karpenter"
    return min(running, default=None)


def _release(found: re.Match[str]) -> Release:
    """A version with no patch number is taken as the newest patch. For pre-releases, see `releases.FIRST_ALPHA`."""
    major, minor, patch = int(found[1]), int(found[2]), int(found[3] or 99)
    if not found[3] and (major, minor) == releases.LATEST[:2]:
        return releases.LATEST
    if found[4] and not patch:
        patch = releases.FIRST_ALPHA + 100 * _STAGES.index(found[4].lower()) + int(found[5] or 0)
    elif found[4]:
        patch -= 1
    return major, minor, patch


def _is_modelled(found: re.Match[str]) -> bool:
    return _release(found) in releases.PRE_RELEASES if found[4] else _release(found) <= releases.LATEST


def _describe(snapshot: Snapshot, deployment: Deployment | None, version: str) -> Scheduler:
    program = (deployment and deployment.scheduler) or Program()
    stated = _VERSION.match(version or program.image.partition("@")[0].rpartition("/")[2].partition(":")[2])
    release = _release(stated) if stated else None
    is_stock = not deployment or deployment.runs_stock_scheduler
    selectors = (pair.partition(":") for value in program.flag("node-selector") for pair in value.split(","))
    gates = _feature_gates(program)
    result = Scheduler(
        deployment=deployment,
        names=tuple(program.flag("scheduler-name")) or ("volcano",),
        release=release or releases.LATEST,
        is_release_known=release is not None,
        version="v" + stated[0].lstrip("vV") if stated else "",
        is_known_build=is_stock and (_is_modelled(stated) if stated else not deployment),
        config=config.shipped(release or releases.LATEST),
        default_queue=["default", *program.flag("default-queue")][-1],
        node_labels=tuple((key.strip(), value.strip()) for key, _, value in selectors if value),
        period=_period(program),
        uses_priority_classes=program.flag("priority-class")[-1:] != ["false"],
        lifts_own_gate=gates.get("SchedulingGatesQueueAdmission", False),
    )
    taints = result.has("device-taints") and gates.get("DRADeviceTaints", result.has("device-taints-by-default"))
    rules = gates.get("DRADeviceTaintRules", False) or not result.has("taint-rules-have-own-gate")
    result.heeds_device_taints, result.heeds_taint_rules = taints, taints and rules
    if deployment and not release:
        result.warnings.append("The scheduler's image names no release, so v1.15 is assumed; see --volcano-version.")
    elif result.release[:2] < releases.OLDEST[:2]:
        result.warnings.append(f"Volcano {result.version} is older than the modelled releases, v1.9 to v1.15.")
    elif result.release > max(releases.PRE_RELEASES):
        result.warnings.append(f"Volcano {result.version} is newer than the model, which ends with v1.16.0-alpha.1.")
    elif stated and stated[4] and not _is_modelled(stated):
        result.warnings.append(f"Volcano {result.version} is a pre-release, so the release before it is assumed.")
    _read_config(snapshot, result, program)
    result.unknowns = unknowns.of_scheduler(snapshot, result, program)
    result.doubts += (*result.unknowns, *_unmodelled(result, program))
    return result


def _feature_gates(program: Program) -> dict[str, bool]:
    pairs = (pair.partition("=") for value in program.flag("feature-gates") for pair in value.split(","))
    return {name: bool(arguments.boolean(value)) for name, _, value in pairs}


def _period(program: Program) -> float:
    try:
        return clock.duration(["1s", *program.flag("schedule-period")][-1])
    except ValueError:
        return 1


def _read_config(snapshot: Snapshot, scheduler: Scheduler, program: Program) -> None:
    namespace, name, key = USUAL_SCHEDULER_CONF
    if deployment := scheduler.deployment:
        if not program.flag("scheduler-conf"):
            scheduler.config = config.built_in()
            return
        namespace, (name, key) = deployment.namespace, deployment.scheduler_conf or ("", "")
    config_map = snapshot.get(CONFIG_MAP, name, namespace)
    if config_map is None or key not in config_map.data:
        scheduler.is_assumed = True
        scheduler.warnings.append("The scheduler's configuration could not be read, so the shipped one is assumed.")
        return
    if not deployment:
        scheduler.warnings.append(
            f"The scheduler's Deployment could not be found, so v{scheduler.release[0]}.{scheduler.release[1]} "
            f"with default flags and ConfigMap {namespace}/{name} is assumed."
        )
    scheduler.config_map, scheduler.config_key = config_map, key
    try:
        scheduler.config = config.parse(config_map.data[key], scheduler.release, is_known=scheduler.is_known_build)
    except config.InvalidConfig as error:
        scheduler.config, scheduler.invalid, scheduler.is_assumed = config.built_in(), str(error), True
        scheduler.warnings.append(
            f"Volcano ignores ConfigMap {namespace}/{name} because {error}. The built-in configuration is assumed, "
            "but a scheduler that has not restarted still runs the last valid one."
        )


def _unmodelled(scheduler: Scheduler, program: Program) -> Iterator[str]:
    for plugin in scheduler.config.plugins:
        if scheduler.is_known_build and plugin.name not in arguments.OF_PLUGINS:
            if scheduler.deployment:
                scheduler.warnings.append(f"Volcano has no plugin named {plugin.name!r}, and skips it.")
            else:
                yield unknowns.PLUGIN.format(plugin.name)
        elif plugin.name == "drf" and plugin.on("enableHierarchy"):
            scheduler.warnings.append("Hierarchical drf is not modelled; it may change which queue is served first.")
        elif doubt := plugins.doubt(plugin):
            yield doubt
        elif plugin.name in config.ONLY_SCORING:
            scheduler.warnings.append(f"The {plugin.name} plugin's choice among nodes is not modelled.")
    if scheduler.config.action_arguments.get("preempt", {}).get("enableTopologyAwarePreemption"):
        scheduler.warnings.append("Topology-aware preemption is not modelled; it may choose other victims.")
    if program.flag("scheduler-sharding-mode")[-1:] == ["hard"]:
        yield "Hard node sharding is not modelled, and it may keep nodes from this scheduler."
