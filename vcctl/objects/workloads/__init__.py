"""What vcctl knows of each kind of workload."""

from vcctl.objects import kinds, owners
from vcctl.objects.jobs import JOB
from vcctl.objects.meta import AnyKind

MINIMUM = owners.MINIMUM


def holdable() -> list[AnyKind]:
    """The kinds that can be suspended or scaled."""
    return [JOB, *(kinds.known().get((kind.group, kind.name), kind) for kind in owners.SWITCHES)]


def may_hold(kind: AnyKind, path: tuple[str, ...]) -> bool:
    """Whether a hold on a workload of this kind ever sets this field."""
    if kind == JOB:
        in_task = len(path) == 4 and path[:2] == ("spec", "tasks") and path[3] in ("replicas", "minAvailable")
        return in_task or path == ("spec", "minAvailable")
    if path == MINIMUM:
        return owners.SWITCHES.get(kind) == owners.RUN_POLICY
    return path == owners.SWITCHES.get(kind)


def resumed(kind: AnyKind, path: tuple[str, ...], before: bool | int | str | None) -> bool | int | str | None:
    """What a release writes into a field that held `before`. A switch is turned off, and never removed."""
    return False if before is None and path[-1:] == ("suspend",) and may_hold(kind, path) else before
