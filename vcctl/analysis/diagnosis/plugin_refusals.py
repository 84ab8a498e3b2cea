"""A refusal by a plugin that is not modelled, such as an extender or a vendor's, in the scheduler's own words."""

import re
from collections.abc import Iterator

from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.scheduler import arguments
from vcctl.scheduler.installation import Scheduler

CODE = "plugin-filter-rejected"
_HISTOGRAM = re.compile(r"(?:nodes are unavailable|\] fit failed): ")
_COUNT = re.compile(r"(?:^|, )([0-9]{1,9}) ")
_MODELLED = re.compile(
    r"Insufficient |node\(s\) |Too many pods|(pod has unbound|persistentvolume|cannot allocate all claims)"
    r"|plugin (Node|Taint|InterPod|Volume|PodTopology|DynamicRes)|node not satisfy|.*nodegroup"
    r"|proportional of resource|.*revocable (zone|node)|hami-vgpu|GPUShare|\w*DeviceSharing|not? enough gpu"
)
_OF_GANG = re.compile(
    r"[0-9]+/[0-9]+ tasks in gang|pod group is not ready|Not enough valid|Pod \S+ can possibly|queue resource quota"
    r"|resource in cluster is overused|Scheduling is blocked|(all|0/[0-9]+) nodes are unavailable"
)
"""How Volcano's own plugins begin a message about a whole gang."""
_SIGNS = {
    "exceeds the upper limit": "the usage plugin",
    "cannot be assigned by numa": "the numa-aware plugin",
    "numa info is empty": "the numa-aware plugin",
    "task topology policy": "the numa-aware plugin",
    "node shard": "node sharding",
}


def cause(scheduler: Scheduler, message: str | None) -> Cause | None:
    """For a gang whose verdict is in doubt. Reasons that the model finds by itself are left out."""
    suspects = _suspects(scheduler)
    found = [(count, why) for count, why in _reasons(message or "") if suspects or _sign(why)]
    if not found:
        return None
    count, why = max(found)
    suspects = [sign] if (sign := _sign(why)) else suspects
    who = " or ".join(suspects)
    what = words.count(count, "node") if count else "it"
    said = f"{who[0].upper()}{who[1:]} refuses {what}: {why.rstrip('.')}."
    return Cause(CODE, said + (_about_extender(scheduler) if "the extender" in suspects else ""), subject=who)


def _sign(reason: str) -> str:
    return next((who for phrase, who in _SIGNS.items() if phrase in reason.lower()), "")


def _suspects(scheduler: Scheduler) -> list[str]:
    names = dict.fromkeys(plugin.name for plugin in scheduler.config.plugins)
    added = [f"plugin {name}" for name in names if name not in arguments.OF_PLUGINS and not scheduler.is_stock]
    return [*added, "the extender"] if "extender" in names else added


def _reasons(message: str) -> Iterator[tuple[int, str]]:
    """With the number of nodes for each; 0 for a reason that is about the whole gang."""
    *head, tail = _HISTOGRAM.split(message, maxsplit=1)
    if not head:
        if reason := message.partition("Origin reason is ")[2] or ("" if _OF_GANG.match(message) else message):
            yield from () if _MODELLED.match(reason) else [(0, reason)]
        return
    before, *parts = _COUNT.split(tail)
    pairs = [(0, before), *zip(map(int, parts[::2]), parts[1::2], strict=True)]
    yield from ((count, why) for count, why in pairs if why and not _MODELLED.match(why))


def _about_extender(scheduler: Scheduler) -> str:
    plugin, key = scheduler.config.plugin("extender"), "extender.managedResources"
    if not arguments.is_read(scheduler.release, "extender", key):
        return f" The extender is asked about every pod; {key} can limit that from Volcano v1.13."
    if plugin and not plugin.arguments.get(key):
        return f" The extender is asked about every pod. If it serves only some devices, list them in {key}."
    return ""
