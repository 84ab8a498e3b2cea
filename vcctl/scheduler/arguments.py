"""The arguments that Volcano's plugins and actions read: the type of each, and the releases that read it."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from msgspec import Struct

from vcctl.scheduler.releases import Release

NEWEST = (1, 15)
"""The last release that these tables are whole for."""
QUOTED_BOOLEANS_SINCE = (1, 15)
PLUGINS_SINCE = {"network-topology-aware": (1, 12), "resource-strategy-fit": (1, 13)}
"""The plugins that the oldest modelled release lacks."""


class Argument(Struct, frozen=True):
    kind: type
    """`object` where the shape is the plugin's own."""
    since: tuple[int, int] = (0, 0)
    until: tuple[int, int] | None = None
    """The first release that no longer reads it."""
    successor: str = ""

    def is_read(self, release: Release) -> bool:
        return self.since <= release[:2] and not (self.until and release[:2] >= self.until)

    def accepts(self, value: object) -> bool:
        return self.kind is object or type(value) is self.kind or (self.kind is float and type(value) is int)


def _each(pattern: str, names: str, argument: Argument) -> dict[str, Argument]:
    return {pattern.format(name): argument for name in names.split()}


_BOOL, _INT, _TEXT, _ANY = Argument(bool), Argument(int), Argument(str), Argument(object)
_SHARING = "GPUSharing GPUNumber VGPU NodeLock"
_PROPORTIONAL = "the proportional argument of the resource-strategy-fit plugin"
_VERBS = "onSessionOpen onSessionClose predicate prioritize preemptable reclaimable queueOverused"
_CACHE = "predicateErrorCacheEnable"
_GANG_EVICTION = {_CACHE: _BOOL, "allowWholeBundle": _BOOL, "maxDomains": _INT}

OF_PLUGINS: Mapping[str, Mapping[str, Argument]] = {
    **{name: {} for name in ("cdp", "conformance", "drf", "gang", "pdb", "priority", "proportion", "resourcequota")},
    "binpack": {**_each("binpack.{}", "weight cpu memory resources.*", _INT), "binpack.resources": _TEXT},
    "capacity": {
        "ancestorReclaimLevel": Argument(int, (1, 15)),
        **_each("capacity.{}Enable", "DRAConsumableCapacity DynamicResourceAllocation", Argument(bool, (1, 15))),
    },
    "deviceshare": {
        **_each("deviceshare.{}Enable", _SHARING, _BOOL),
        **_each("deviceshare.Ascend{}VNPUEnable", "HAMi MindCluster", Argument(bool, (1, 14))),
        **_each("deviceshare.KnownGeometriesCM{}", "Name Namespace", Argument(str, (1, 12))),
        "deviceshare.GPUExclusiveRules": Argument(object, (1, 15)),
        "deviceshare.SchedulePolicy": _TEXT,
        "deviceshare.ScheduleWeight": _INT,
    },
    "extender": {
        **_each("extender.{}", "urlPrefix httpTimeout", _TEXT),
        **_each("extender.{}Verb", f"{_VERBS} jobEnqueueable jobReady", _TEXT),
        **_each("extender.{}FuncVerb", "allocate deallocate", Argument(str, (1, 13))),
        "extender.ignorable": _BOOL,
        "extender.managedResources": Argument(list, (1, 13)),
    },
    "network-topology-aware": {
        "weight": _INT,
        **_each("hypernode.binpack.{}", "cpu memory resources.*", Argument(int, (1, 14))),
        "hypernode.binpack.resources": Argument(str, (1, 14)),
        "hypernode.binpack.normal-pod.enable": Argument(bool, (1, 14)),
        "hypernode.binpack.normal-pod.fading": Argument(float, (1, 14)),
        "hypernode.gradient.evict.max-hypernodes": Argument(int, (1, 15)),
    },
    "nodegroup": {"strict": Argument(bool, (1, 13)), "enablePreferredOrder": Argument(bool, (1, 15))},
    "nodeorder": {
        **_each("{}.weight", "balancedresource imagelocality leastrequested mostrequested", _INT),
        **_each("{}.weight", "nodeaffinity podaffinity podtopologyspread tainttoleration", _INT),
    },
    "numa-aware": {"weight": _INT},
    "overcommit": {"overcommit-factor": Argument(float)},
    "predicates": {
        **_each("predicate.{}Enable", "NodeAffinity NodePorts NodeVolumeLimits PodAffinity", _BOOL),
        **_each("predicate.{}Enable", "PodTopologySpread TaintToleration VolumeZone Cache", _BOOL),
        **{
            f"predicate.{name}Enable": Argument(
                bool, until=(1, 9), successor=f"deviceshare.{name}Enable on the deviceshare plugin"
            )
            for name in _SHARING.split()
        },
        "predicate.ProportionalEnable": Argument(bool, until=(1, 13), successor=_PROPORTIONAL),
        "predicate.resources": Argument(str, until=(1, 13), successor=_PROPORTIONAL),
        **_each("predicate.resources.*.{}", "cpu memory", Argument(float, until=(1, 13), successor=_PROPORTIONAL)),
        "predicate.DynamicResourceAllocationEnable": Argument(
            bool, (1, 12), (1, 15), "the scheduler's feature gate DynamicResourceAllocation"
        ),
        "predicate.VolumeBindingEnable": Argument(bool, (1, 12)),
        **_each("volumebinding.{}", "weight bindTimeoutSeconds shape", Argument(object, (1, 12))),
        "dynamicresources.filterTimeoutSeconds": Argument(object, (1, 14)),
    },
    "rescheduling": {"interval": _TEXT, "metricsPeriod": _TEXT, "strategies": _ANY},
    "resource-strategy-fit": _each(
        "{}", "resourceStrategyFitWeight resources sra proportional", Argument(object, (1, 13))
    ),
    "sla": {"sla-waiting-time": _TEXT},
    "task-topology": {"task-topology.weight": _INT},
    "tdm": _each("tdm.{}", "revocable-zone.* evict.period", _TEXT),
    "usage": {**_each("{}.weight", "usage cpu memory", _INT), "thresholds": Argument(dict)},
}
OF_ACTIONS: Mapping[str, Mapping[str, Argument]] = {
    "enqueue": {},
    "shuffle": {},
    "allocate": {_CACHE: Argument(bool, (1, 10))},
    "backfill": {_CACHE: Argument(bool, (1, 10))},
    "preempt": {
        _CACHE: Argument(bool, (1, 10)),
        "enableTopologyAwarePreemption": Argument(bool, (1, 13)),
        **_each("{}CandidateNodesAbsolute", "min max", Argument(int, (1, 13))),
        **_each("{}", "minCandidateNodesPercentage topologyAwarePreemptWorkerNum", Argument(int, (1, 13))),
    },
    "reclaim": {_CACHE: Argument(bool, (1, 14))},
    "gangpreempt": _GANG_EVICTION,
    "gangreclaim": _GANG_EVICTION,
}
OF_ALL = {**OF_PLUGINS, **OF_ACTIONS}


def find(owner: str, key: str) -> Argument | None:
    """What any release makes of this key on a plugin or action."""
    return next((each for pattern, each in OF_ALL.get(owner, {}).items() if fnmatchcase(key, pattern)), None)


def is_read(release: Release, owner: str, key: str) -> bool:
    argument = find(owner, key)
    return argument is not None and argument.is_read(release)


def has_plugin(release: Release, name: str) -> bool:
    """Whether Volcano itself has it in that release."""
    return name in OF_PLUGINS and release[:2] >= PLUGINS_SINCE.get(name, (0, 0))


def boolean(text: str) -> bool | None:
    """As Go's strconv.ParseBool."""
    if text in ("1", "t", "T", "true", "True", "TRUE"):
        return True
    return False if text in ("0", "f", "F", "false", "False", "FALSE") else None


def unquoted(release: Release, owner: str, stated: Mapping[str, object]) -> dict[str, object]:
    """With quoted booleans as that release reads them."""
    result = dict(stated)
    for key, value in stated.items() if release[:2] >= QUOTED_BOOLEANS_SINCE else ():
        if isinstance(value, str) and (found := find(owner, key)) and found.kind is bool and boolean(value) is not None:
            result[key] = boolean(value)
    return result
