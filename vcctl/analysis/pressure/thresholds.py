"""The marks at which a node sheds work: from flags, or from Koordinator's or Volcano's settings."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from vcctl.objects.integrations import colocation
from vcctl.objects.integrations.colocation import NODE_SLO, KoordinatorSettings, Thresholds, VolcanoSettings, Watermarks
from vcctl.objects.kubernetes.core import CONFIG_MAP
from vcctl.objects.kubernetes.nodes import Node
from vcctl.objects.quantity import CPU, MEMORY
from vcctl.objects.snapshot import Snapshot

S = TypeVar("S", bound=Struct)
GAP = 2
"""How far LOW lies below HIGH unless it is given, as in Koordinator."""
BATCH_CPU = "kubernetes.io/batch-cpu"
_PERCENTS = re.compile(r"\s*([0-9]{1,3}(?:\.[0-9]{1,6})?)%?\s*(?::\s*([0-9]{1,3}(?:\.[0-9]{1,6})?)%?\s*)?")
_GO_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_AGENT_DEFAULTS = Watermarks(cpu_high=80, cpu_low=30, memory_high=60, memory_low=30)


class Trigger(Struct, frozen=True):
    kind: Literal["usage", "satisfaction", "allocatable"]
    resource: str
    at: Fraction | int
    """The percentage at which it acts."""
    to: Fraction | int
    """The percentage that it aims for."""
    origin: str
    busy: int = 90
    """For satisfaction: the percentage of their limit that best-effort pods must be using."""
    ceiling: int | None = None
    """For allocatable: the highest priority that is counted and may go."""
    is_koordinators: bool = False


def parse(resource: str, text: str) -> Trigger:
    """From `HIGH[:LOW]`. Raises ValueError."""
    if not (found := _PERCENTS.fullmatch(text)):
        raise ValueError(f"{text!r} is not HIGH or HIGH:LOW in percent, such as 85 or 85:75")
    high = Fraction(found[1])
    low = Fraction(found[2]) if found[2] else max(high - GAP, Fraction(0))
    if not 1 < high <= 100 or (found[2] and 0 < low < 1):
        raise ValueError(f"in {text!r} the thresholds must be percentages above 1 and up to 100: write 85, not 0.85")
    if low > high:
        raise ValueError(f"in {text!r} the low threshold is above the high one; the order is HIGH:LOW")
    return Trigger("usage", resource, high, low, "flags")


class Settings:
    """The cluster's own marks. A setting that is not valid gives none, never a default in its place."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.troubles: dict[str, list[str]] = {}
        """What is wrong or cannot be followed, and on which nodes."""
        self._snapshot = snapshot
        self._koordinator = self._read(KoordinatorSettings, colocation.KOORDINATOR_KEY, colocation.KOORDINATOR_MAP)
        self._volcano = self._read(VolcanoSettings, colocation.VOLCANO_KEY, *colocation.VOLCANO_MAPS)

    def of(self, node: Node) -> Sequence[Trigger]:
        found = [msgspec.structs.replace(each, is_koordinators=True) for each in self._of_koordinator(node)]
        return found or list(self._of_volcano(node))

    def _read(self, shape: type[S], key: str, *places: tuple[str, str]) -> tuple[S, str] | None:
        for namespace, name in places:
            if (found := self._snapshot.get(CONFIG_MAP, name, namespace)) and key in found.data:
                try:
                    return msgspec.json.decode(found.data[key], type=shape), f"configmap {namespace}/{name}"
                except (ValueError, RecursionError) as error:
                    self.troubles[f"Key {key} of configmap {namespace}/{name} is not valid ({error})"] = []
                    return None
        return None

    def _trouble(self, node: Node, what: str) -> None:
        self.troubles.setdefault(what, []).append(node.name)

    def _thresholds(self, node: Node) -> tuple[Thresholds, str]:
        """A NodeSLO is what the node's koordlet obeys. Without one, what Koordinator would make of its ConfigMap."""
        if slo := self._snapshot.get(NODE_SLO, node.name):
            return slo.spec.thresholds, "NodeSLO"
        if not self._koordinator:
            return Thresholds(), ""
        settings, where = self._koordinator
        strategies = settings.node_strategies or ()
        own = next((s for s in strategies if s.node_selector and s.node_selector.matches(node.labels)), None)
        return _layered(Thresholds(), settings.cluster_strategy, own), where

    def _of_koordinator(self, node: Node) -> Iterator[Trigger]:
        given, where = self._thresholds(node)
        if not given.enable:
            return
        origin, memory = f"Koordinator's {where}", given.memory_evict_threshold_percent
        for resource, high, low in (
            (MEMORY, 70 if memory is None else memory, given.memory_evict_lower_percent),
            (CPU, given.cpu_evict_threshold_percent, given.cpu_evict_lower_percent),
        ):
            if high is not None:
                yield from self._usage(node, resource, high, high - GAP if low is None else low, origin)
        lower, upper = given.satisfaction_lower, given.satisfaction_upper
        if lower is not None and upper is not None:
            if not (0 < lower <= 60 and lower <= upper < 100):
                self._trouble(node, f"The CPU satisfaction bounds {lower} and {upper} in {origin} are not valid")
            elif given.cpu_evict_policy != "evictByAllocatable":
                self._trouble(node, "CPU satisfaction is not checked, as no API shows the limit of evictByRealLimit")
            else:
                busy = 90 if given.satisfaction_busy is None else given.satisfaction_busy
                yield Trigger("satisfaction", BATCH_CPU, lower, upper, origin, busy=busy)
        ceiling = given.allocatable_evict_priority_threshold
        for resource, high, low in (
            (MEMORY, given.memory_allocatable_evict_threshold_percent, given.memory_allocatable_evict_lower_percent),
            (CPU, given.cpu_allocatable_evict_threshold_percent, given.cpu_allocatable_evict_lower_percent),
        ):
            if high is None or low is None or ceiling is None:
                continue
            if not (0 <= low < high and ceiling <= 7999):
                self._trouble(node, f"The {resource} allocatable settings in {origin} are not valid")
                continue
            for tier in ("batch", "mid"):
                yield Trigger("allocatable", f"kubernetes.io/{tier}-{resource}", high, low, origin, ceiling=ceiling)

    def _of_volcano(self, node: Node) -> Iterator[Trigger]:
        if node.labels.get(colocation.OVERSUBSCRIBED) not in _GO_TRUE:
            return
        watermarks, origin = Watermarks(), "Volcano's node annotations"
        if self._volcano:
            settings, where = self._volcano
            watermarks, origin = _AGENT_DEFAULTS, f"Volcano's {where}"
            if settings.global_config:  # without one the agent ignores nodesConfig too
                own = [s for s in settings.nodes_config or () if s.selector and s.selector.matches(node.labels)]
                watermarks = _layered(watermarks, *(s.evicting_config for s in (settings.global_config, *own[-1:])))
        for resource, configured in (
            (MEMORY, (watermarks.memory_high, watermarks.memory_low)),
            (CPU, (watermarks.cpu_high, watermarks.cpu_low)),
        ):
            written = [_annotated(node, f"evicting-{resource}-{level}-watermark") for level in ("high", "low")]
            if not all(text is None or re.fullmatch("[0-9]{1,3}", text) for text in written):
                self._trouble(node, f"Volcano's {resource} watermark annotations are not whole numbers")
                continue
            high, low = (mark if text is None else int(text) for text, mark in zip(written, configured, strict=True))
            if high is not None and low is not None:
                yield from self._usage(
                    node, resource, high, low, "Volcano's node annotations" if any(written) else origin
                )
            elif not self._volcano:
                self._trouble(
                    node, f"Volcano's {resource} thresholds are unknown, as its agent's ConfigMap was not read"
                )

    def _usage(self, node: Node, resource: str, high: int, low: int, origin: str) -> Iterator[Trigger]:
        if high > 0 and 0 <= low <= high:
            yield Trigger("usage", resource, high, low, origin)
        else:
            self._trouble(node, f"The {resource} thresholds {high}:{low} in {origin} are not valid")


def _annotated(node: Node, name: str) -> str | None:
    return node.annotations.get(f"volcano.sh/{name}", node.annotations.get(f"volcano.sh/oversubscription-{name}"))


def _layered(base: S, *layers: Struct | None) -> S:
    """With each field that a layer sets, the last layer winning."""
    values = ((name, getattr(layer, name)) for layer in layers if layer for name in base.__struct_fields__)
    return msgspec.structs.replace(base, **{name: value for name, value in values if value is not None})
