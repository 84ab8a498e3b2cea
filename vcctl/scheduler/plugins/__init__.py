"""The modelled plugins. A new one is a module with its `HOOKS`, and a row in `TABLE`."""

from collections.abc import Callable
from typing import TypeVar

from vcctl.scheduler.config import EVICTING, Config, Plugin
from vcctl.scheduler.plugins import (
    binpack,
    capacity,
    cdp,
    conformance,
    drf,
    extender,
    fairshare,
    gang,
    nodegroup,
    nodeorder,
    numa_aware,
    overcommit,
    pdb,
    priority,
    proportion,
    proportional,
    resourcequota,
    sla,
    tdm,
    usage,
)
from vcctl.scheduler.plugins.hooks import Hooks

H = TypeVar("H")

TABLE = {
    "binpack": binpack.HOOKS,
    "capacity": capacity.HOOKS,
    "cdp": cdp.HOOKS,
    "conformance": conformance.HOOKS,
    "drf": drf.HOOKS,
    "extender": extender.HOOKS,
    "fairshare": fairshare.HOOKS,
    "gang": gang.HOOKS,
    "nodegroup": nodegroup.HOOKS,
    "nodeorder": nodeorder.HOOKS,
    "numa-aware": numa_aware.HOOKS,
    "overcommit": overcommit.HOOKS,
    "pdb": pdb.HOOKS,
    "priority": priority.HOOKS,
    "proportion": proportion.HOOKS,
    "resource-strategy-fit": proportional.STRATEGY_HOOKS,
    "resourcequota": resourcequota.HOOKS,
    "sla": sla.HOOKS,
    "tdm": tdm.HOOKS,
    "usage": usage.HOOKS,
    # These keep state as pods move, so the session holds them: `inter_pod`, `network` and `devices`.
    "predicates": proportional.PREDICATES_HOOKS,
    "network-topology-aware": Hooks(),
    "deviceshare": Hooks(),
}
VOTERS = {
    action: {n: hooks.votes[action] for n, hooks in TABLE.items() if action in hooks.votes} for action in EVICTING
}


def tiers(config: Config, switch: str, hook: Callable[[Hooks], H | None]) -> list[list[tuple[Plugin, H]]]:
    """Tier by tier, the configured plugins that have this hook, and have it switched on."""
    return [[(p, found) for p in tier if (found := hook(TABLE[p.name]))] for tier in config.voters(switch, *TABLE)]


def doubt(plugin: Plugin) -> str:
    hook = TABLE[plugin.name].doubt if plugin.name in TABLE else None
    return hook(plugin) if hook else ""


def enabled(config: Config, switch: str, hook: Callable[[Hooks], H | None]) -> list[tuple[Plugin, H]]:
    return [each for tier in tiers(config, switch, hook) for each in tier]
