"""What GPU exporters reported, as objects, so that a snapshot holds it. No API server serves this kind."""

from vcctl.objects import keys
from vcctl.objects.integers import Int32, Int64
from vcctl.objects.meta import Kind, Object, Part

FATAL_XIDS = frozenset({48, 62, 64, 74, 79, 95, 119, 120, 140, 143})
"""The card is broken or needs a reset. Other codes are an application's fault, or a warning."""


class Use(Part):
    """A container on a card. Figures are None where the exporter names the container but does not measure it."""

    namespace: str = ""
    pod: str = ""
    container: str = ""
    memory_used_bytes: Int64 | None = None
    utilization_percent: float | None = None
    last_kernel_seconds: float | None = None


class CardReading(Part):
    uuid: str = ""
    instance: str = ""
    """The MIG instance of the card `uuid`, if it is one."""
    profile: str = ""
    index: Int32 | None = None
    model: str = ""
    memory_bytes: Int64 | None = None
    memory_used_bytes: Int64 | None = None
    utilization_percent: float | None = None
    temperature_celsius: float | None = None
    power_watts: float | None = None
    xid: Int32 | None = None
    """The last error code, which stays after the card has recovered."""
    healthy: bool | None = None
    """From the exporters that judge it."""
    uses: list[Use] = []


class Reading(Object):
    """One scrape of the exporter pod of this name, made at its creation time."""

    exporter: str = ""
    node: str = ""
    error: str = ""
    """Why there are no cards; empty if the exporter answered."""
    cards: list[CardReading] = []


READING = Kind(f"{keys.OURS}v1", "GpuReading", Reading)
