"""What a diagnosis asks the API server about its user: published Events, and which fixes they may apply."""

from collections.abc import Sequence
from functools import partial

from vcctl.analysis.diagnosis import blockers, partial_view
from vcctl.analysis.diagnosis.findings import Diagnosis, Finding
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
    Reviews(source, snapshot).mark(diagnosis.items)


class Reviews:
    """Which fixes the user may apply. No question is asked twice."""

    def __init__(self, source: sources.Source, snapshot: Snapshot) -> None:
        self._cluster, self._answers = sources.live(source), dict[audience.Access, bool | None]()
        # Where the server does not say, someone who may read the whole cluster is taken to be an administrator.
        self._otherwise = None if partial_view.is_forbidden(snapshot, *blockers.WHOLE) else True

    def mark(self, findings: Sequence[Finding]) -> None:
        if not self._cluster:
            return
        from vcctl.sources.cluster import access

        needed = dict.fromkeys(each for finding in findings for fix in finding.fixes for each in audience.needs(fix))
        asked = [each for each in needed if each not in self._answers][: _MOST_REVIEWS - len(self._answers)]
        answers = side_by_side([partial(access.may, self._cluster, each._asdict()) for each in asked])
        self._answers.update(zip(asked, answers, strict=True))
        for finding in findings:
            audience.mark(finding, self._may)

    def _may(self, wanted: audience.Access) -> bool | None:
        answer = self._answers.get(wanted)
        return self._otherwise if answer is None else answer
