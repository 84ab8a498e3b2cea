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
    gang,
    nodegroup,
    nodeorder,
    overcommit,
    pdb,
    priority,
    proportion,
    resourcequota,
    sla,
)
from vcctl.scheduler.plugins.hooks import Hooks

H = TypeVar("H")

TABLE = {
    "binpack": binpack.HOOKS,
    "capacity": capacity.HOOKS,
    "cdp": cdp.HOOKS,
    "conformance": conformance.HOOKS,
    "drf": drf.HOOKS,
    "gang": gang.HOOKS,
    "nodegroup": nodegroup.HOOKS,
    "nodeorder": nodeorder.HOOKS,
    "overcommit": overcommit.HOOKS,
    "pdb": pdb.HOOKS,
    "priority": priority.HOOKS,
    "proportion": proportion.HOOKS,
    "resourcequota": resourcequota.HOOKS,
    "sla": sla.HOOKS,
    # These keep state as pods move, so the session holds them: `inter_pod`, `network` and `devices`.
    "predicates": Hooks(),
    "network-topology-aware": Hooks(),
    "deviceshare": Hooks(),
}
VOTERS = {
    action: {n: hooks.votes[action] for n, hooks in TABLE.items() if action in hooks.votes} for action in EVICTING
}


def tiers(config: Config, switch: str, hook: Callable[[Hooks], H | None]) -> list[list[tuple[Plugin, H]]]:
    """Tier by tier, the configured plugins that have this hook, and have it switched on."""
    return [[(p, found) for p in tier if (found := hook(TABLE[p.name]))] for tier in config.voters(switch, *TABLE)]


def enabled(config: Config, switch: str, hook: Callable[[Hooks], H | None]) -> list[tuple[Plugin, H]]:
    return [each for tier in tiers(config, switch, hook) for each in tier]
