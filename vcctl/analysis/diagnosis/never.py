"""Whether new work can never start, judged without other namespaces' pods and podgroups.

Those mostly take resources away, but some filters are satisfied by them, and some objects' status counts them. So a
verdict on the empty cluster stands only for causes that no other work could change.
"""

from vcctl.analysis.diagnosis import pending
from vcctl.analysis.diagnosis.findings import Diagnosis, Finding
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.objects.kubernetes.dra import DEVICE_CLAIM
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Gap, Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.scheduler import installation
from vcctl.scheduler.api import filters

_SURE_WHEN_EMPTY = {
    *("guarantee-reserved-by-others", "queue-share-exceeded", "min-resources-overstated"),
    *(filters.TOPOLOGY, filters.CARDS, filters.POD_SLOTS, filters.REVOCABLE, filters.NUMA_POLICY),
}
"""Beyond the causes that a partial view is certain of. They depend on the scheduler's configuration."""


def diagnose(snapshot: Snapshot, scope: Scope, namespaces: tuple[str, ...], version: str = "") -> Diagnosis:
    """Only its verdict `stuck` says anything about the real cluster. `namespaces` are those of the new work."""

    def on(view: Snapshot) -> Diagnosis:
        return pending.diagnose(view, scope, version=version, steps=pending.FEW_STEPS, use_published=False)

    empty = on(snapshot)
    doubtful = {each.identity for each in empty.items if not _stands(snapshot, each, version)}
    if doubtful:
        unread = dict.fromkeys((POD, PODGROUP), Gap("forbidden", "Other namespaces were not read.", namespaces))
        partial = on(snapshot.merged(Snapshot({}, now=snapshot.now, gaps=unread)))
        empty.items = [each for each in empty.items if each.identity not in doubtful]
        empty.items += (each for each in partial.items if each.identity in doubtful)
        empty.items.sort(key=lambda each: each.identity)
    return empty


def _stands(snapshot: Snapshot, finding: Finding, version: str) -> bool:
    if finding.verdict != "stuck":
        return finding.verdict != "unknown"
    sure = _SURE_WHEN_EMPTY - ({filters.CARDS} if snapshot.all(DEVICE_CLAIM) else set())  # claims hold cards
    is_known = not any(each.is_assumed for each in installation.schedulers(snapshot, version))
    return is_known and all(cause.code in sure for cause in finding.causes)
