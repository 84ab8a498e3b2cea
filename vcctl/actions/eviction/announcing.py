"""The Events of an eviction, on each pod and on its job, and taking them back from what then stayed."""

from collections.abc import Mapping, Sequence
from functools import partial

import msgspec

from vcctl import sentences
from vcctl.actions import events
from vcctl.actions.eviction.author import Author
from vcctl.analysis.eviction.plans import Victim
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.stored import evictions
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.threads import side_by_side


class Announcer:
    """Both methods return what `events.post` does for each Event: a warning, or nothing."""

    def __init__(self, cluster: Cluster, author: Author, run: str) -> None:
        self._cluster, self._author, self._run = cluster, author, run
        self._told: set[str] = set()

    def announce(self, going: Mapping[Victim, Sequence[Pod]]) -> list[str]:
        """No object is told twice."""
        calls = []
        for victim, pods in going.items():
            for kind, subject in _subjects(victim, pods, with_job=True):
                if subject.uid not in self._told:
                    self._told.add(subject.uid)
                    calls.append(partial(self._tell, victim, kind, subject, cancelled=False))
        return side_by_side(calls)

    def retract(self, stayed: Mapping[Victim, Sequence[Pod]]) -> list[str]:
        """A job's Event stands if it lost any pod."""
        calls = [
            partial(self._tell, victim, kind, subject, cancelled=True)
            for victim, pods in stayed.items()
            for kind, subject in _subjects(victim, pods, with_job=len(pods) == len(victim.pods))
            if subject.uid in self._told
        ]
        return side_by_side(calls)

    def _tell(self, victim: Victim, kind: AnyKind, subject: Object, *, cancelled: bool) -> str:
        author, namespace = self._author, victim.work.namespace
        verb = "Preempted" if author.beneficiary else "Evicted"
        note = evictions.Note(
            version=evictions.VERSION,
            run=self._run,
            target=victim.work.label,
            by=author.user,
            reason=author.reason,
            beneficiary=author.beneficiary_for(namespace),
            gpu_hours=round(victim.gpu_hours, 3),
            retries=victim.consequence.retries,
            consequence=sentences.render(victim.consequence.text, tenant=victim.work.namespace),
            lever=victim.hold.lever if victim.hold else "",
            cancelled=cancelled,
        )
        annotations = {evictions.KEY: msgspec.json.encode(note).decode()}
        said = author.sentence(verb, namespace)
        if cancelled:
            verb, said = "PreemptionCancelled", f"The preemption by {author.user} stopped before it took this"
        return events.post(self._cluster, kind, subject, verb, said, annotations=annotations)


def _subjects(victim: Victim, pods: Sequence[Pod], *, with_job: bool) -> list[tuple[AnyKind, Object]]:
    """The first podgroup stands in for a job that was not read. A pod may be its own podgroup's owner."""
    found: list[tuple[AnyKind, Object]] = [(POD, pod) for pod in pods]
    owner, groups = victim.work.owner, list(victim.work.groups.values())
    if with_job and owner and owner.found:
        found.append((owner.kind, owner.found))
    elif with_job and groups:
        found.append((PODGROUP, groups[0]))
    return list({subject.uid: (kind, subject) for kind, subject in found}.values())
