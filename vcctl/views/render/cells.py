"""Cells that several tables have."""

from collections.abc import Mapping

from vcctl.objects import clock, quantity, resources

UNKNOWN = "<unknown>"
_STYLES = {
    **dict.fromkeys(("Running", "Open"), "green"),
    **dict.fromkeys(("Pending", "Inqueue", "Closing", "Terminating", "ContainerCreating", "PodInitializing"), "yellow"),
    **dict.fromkeys(("SchedulingGated", "NotReady", ""), "yellow"),
    **dict.fromkeys(("Completed", "Succeeded"), "dim"),
}


def style(state: str) -> str:
    """The colour of a queue's state, a podgroup's phase or a pod's status."""
    return _STYLES.get(state, "yellow" if state.startswith("Init:") and "/" in state else "red")


def age(since: float | None, now: float) -> str:
    return clock.age(None if since is None else now - since)


def seconds(since: float | None, now: float) -> int | None:
    return None if since is None else max(int(now - since), 0)


def gpus(held: Mapping[str, int]) -> int | float:
    return quantity.number(resources.gpus(held))


def amounts(held: Mapping[str, int]) -> str:
    """`8 GPUs, 16 cores, 64Gi of memory`."""
    plain = (name for name in held if not name.startswith(("requests.", "limits.", "count/")))
    return ", ".join(resources.phrase(name, held[name]) for name in sorted(plain, key=resources.importance))
