"""What a diagnosis asks the API server only for a tenant: published Events, and which fixes they may apply."""

from functools import partial

from vcctl.analysis.diagnosis import blockers, partial_view
from vcctl.analysis.diagnosis.findings import Diagnosis
from vcctl.analysis.fixes import audience
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import recovery
from vcctl.sources import source as sources
from vcctl.sources.threads import side_by_side

_MOST_REVIEWS = 50


def with_published_events(source: sources.Source, snapshot: Snapshot, namespace: str) -> Snapshot:
    """With the diagnoses that `recover` has published for jobs that have no podgroup."""
    if not snapshot.is_live or not partial_view.is_forbidden(snapshot, *blockers.WHOLE):
        return snapshot
    return snapshot.merged(source.read(recovery.published_events(namespace)))


def check_fixes(source: sources.Source, snapshot: Snapshot, diagnosis: Diagnosis) -> None:
    """Someone who may read the whole cluster is taken to be an administrator, and nothing is asked."""
    if not (cluster := sources.live(source)) or not partial_view.is_forbidden(snapshot, *blockers.WHOLE):
        return
    from vcctl.sources.cluster import access

    needed = (each for finding in diagnosis.items for fix in finding.fixes for each in audience.needs(fix))
    asked = list(dict.fromkeys(needed))[:_MOST_REVIEWS]
    answers = side_by_side([partial(access.may, cluster, each._asdict()) for each in asked])
    for finding in diagnosis.items:
        audience.mark(finding, dict(zip(asked, answers, strict=True)).get)
