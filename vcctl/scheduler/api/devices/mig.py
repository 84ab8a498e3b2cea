"""Which MIG instance Volcano makes for a share. Mirrors pkg/scheduler/api/devices/nvidia/vgpu/mig.go."""

from collections import Counter
from collections.abc import Sequence

from vcctl.objects.integrations.device_settings import Geometry, Instance


def instance_at(geometries: Sequence[Geometry], place: str) -> tuple[Geometry, Instance] | None:
    """From a pod's record, in which `group2-3` is the fourth instance of that geometry."""
    group, _, number = place.rpartition("-")
    position = int(number) if number.isascii() and number.isdigit() and len(number) < 4 else -1
    for geometry in geometries if position >= 0 else ():
        for instance in geometry.geometries if geometry.group == group else ():
            if position < instance.count:
                return geometry, instance
            position -= instance.count
    return None


def pick(geometries: Sequence[Geometry], places: Sequence[str], memory: int) -> Instance | None:
    """The smallest that is large enough, in the first geometry that has one. `places` are those in use.

    A card in use keeps its geometry, and Volcano then looks only at the sizes that some pod already has.
    """
    used = [found for place in places if (found := instance_at(geometries, place))]
    taken = Counter(instance.name for _, instance in used)
    for geometry in [used[-1][0]] if used else geometries:
        for instance in sorted(geometry.geometries, key=lambda each: each.memory):
            if instance.memory >= memory and (not used or 0 < taken[instance.name] < instance.count):
                return instance
    return None
