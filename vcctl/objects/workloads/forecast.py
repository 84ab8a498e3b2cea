"""What an operator will make of a manifest: its podgroups and pods. A ValueError says why that cannot be known."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from vcctl.objects import quantity
from vcctl.objects.kubernetes.pods import Container, PodTemplate, Requirements
from vcctl.objects.meta import AnyKind, Meta
from vcctl.objects.quantity import Amounts, Quantity
from vcctl.objects.volcano.scheduling import PodGroupSpec

VOLCANO = "volcano"
MOST_GROUPS = 2000
GANG_SCHEDULING = "It is assumed that its operator has gang scheduling with Volcano turned on."


class PodSet(Struct, frozen=True):
    """Pods that are alike."""

    role: str
    count: int
    template: PodTemplate
    index_label: str = ""
    """The label that numbers them."""

    def labelled(self, labels: Mapping[str, str]) -> "PodSet":
        meta = replace(self.template.metadata, labels={**self.template.metadata.labels, **labels})
        return replace(self, template=replace(self.template, metadata=meta))

    def having(self, **fields: Any) -> "PodSet":
        """With these fields of the pods' spec replaced."""
        return replace(self, template=replace(self.template, spec=replace(self.template.spec, **fields)))


class Unit(Struct, frozen=True):
    """The pods of one podgroup."""

    name: str
    """How the names of its pods begin."""
    pods: Sequence[PodSet]
    group: str = ""
    spec: PodGroupSpec | None = None
    """None if Volcano's podgroup controller makes the podgroup."""
    through: Sequence[tuple[AnyKind, Meta]] = ()
    """The owners between the job and the pods, from the top down."""


class Forecast(Struct, frozen=True):
    units: Sequence[Unit]
    notes: Sequence[str] = ()
    """Sentences on what is assumed or left out."""


def size(sets: Iterable[PodSet]) -> int:
    return sum(each.count for each in sets)


def copies(count: int) -> range:
    if count > MOST_GROUPS:
        raise ValueError(f"it has more than {MOST_GROUPS} groups of pods")
    return range(count)


def needs(sets: Iterable[PodSet], most: int | None = None, *, limits: bool = True) -> Amounts:
    """As operators sum minResources: over the first `most` pods, and without init containers."""
    total = Amounts()
    for each in sets:
        count = each.count if most is None else min(each.count, most)
        most = None if most is None else most - count
        for container in each.template.spec.containers:
            asked = container.resources.effective if limits else container.resources.requests
            quantity.add(total, quantity.amounts(asked), count)
    return total


def group_spec(minimum: int, amounts: Amounts, queue: object, priority_class: object = "", **more: Any) -> PodGroupSpec:
    return PodGroupSpec(
        min_member=minimum,
        min_resources=quantity.rendered({resource: amount for resource, amount in amounts.items() if amount}),
        queue=str(queue or "default"),
        priority_class_name=str(priority_class or ""),
        **more,
    )


def container(name: str, **requests: Quantity) -> Container:
    return Container(name, Requirements(requests))
