"""The diagnosis of pending work, made again when the cluster changes or when time alone would change it."""

from collections.abc import Callable

from vcctl.actions import watching
from vcctl.analysis.diagnosis.findings import Diagnosis
from vcctl.analysis.holds import status as hold_status
from vcctl.analysis.recovery import waits
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.source import Source

Examine = Callable[[Source], tuple[Snapshot, Diagnosis]]
_PUBLISHED_SECONDS = 3.0
"""How often a tenant's watch looks for a newly published diagnosis, which wakes no informer."""


def updates(cluster: Cluster, examine: Examine, *, debug: bool) -> watching.Updates[tuple[Snapshot, Diagnosis]]:
    def expiry(result: tuple[Snapshot, Diagnosis]) -> float:
        snapshot, diagnosis = result
        if not snapshot.sees(POD):
            return _PUBLISHED_SECONDS
        # A hold, and a pod that the kubelet has yet to start, read differently as they age, though no object changes.
        has_expiry = any(hold.status == "active" for hold in snapshot.derived(hold_status.every))
        return waits.GRACE if has_expiry or any(map(waits.is_starting, diagnosis.items)) else float("inf")

    return watching.updates(cluster, examine, lasts=expiry, debug=debug)
