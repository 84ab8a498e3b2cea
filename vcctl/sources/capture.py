"""Reading everything that any command could ask of a snapshot."""

from vcctl.objects import keys, kinds
from vcctl.objects.integrations import device_settings
from vcctl.objects.kubernetes.core import CONFIG_MAP, EVENT
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.stored import holds
from vcctl.sources import reading
from vcctl.sources.exporters import scraping, usage
from vcctl.sources.source import Source

_NEVER_LISTED = (CONFIG_MAP.name, EVENT.name, "Secret", "Lease")
_SUBJECTS = ("Job", "PodGroup", "Queue", "Pod")


def everything(source: Source, namespace: str, *, scrape: bool) -> Snapshot:
    """The cluster with events, every kind that vcctl knows and, if `scrape`, what exporters and kubelets say."""
    snapshot = reading.read_cluster(source, namespace)
    declared = [*kinds.known().values(), *(want.kind for want in holds.wants(None))]
    further = [
        Want(kind, fallback=namespace)
        for kind in dict.fromkeys(declared)
        if kind not in snapshot.objects and kind not in snapshot.gaps
        if kind.name not in _NEVER_LISTED and not keys.OURS.startswith(f"{kind.group}/")
    ]
    further += (want for want in device_settings.wants(snapshot) if want.name)
    further += (Want(EVENT, fields=f"involvedObject.kind={kind}", fallback=namespace) for kind in _SUBJECTS)
    snapshot = reading.with_owner_events(source, source.read(*further).merged(snapshot), namespace)
    snapshot = usage.with_usage(source, snapshot, scrape=scrape)
    return scraping.with_readings(source, snapshot) if scrape else snapshot
