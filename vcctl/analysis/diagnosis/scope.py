"""Which work a diagnosis is about."""

from collections.abc import Collection

from msgspec import Struct

from vcctl.analysis.diagnosis.findings import Finding
from vcctl.objects.ownership import Target
from vcctl.scheduler.api.gangs import Gang

Key = tuple[str, str]


class Scope(Struct, frozen=True):
    """Which work to diagnose: a namespace, all of them, or particular Jobs, podgroups and pods."""

    namespace: str | None = None
    label: str = ""
    jobs: frozenset[Key] = frozenset()
    groups: frozenset[Key] = frozenset()
    pods: frozenset[Key] = frozenset()

    @classmethod
    def of(cls, target: Target) -> "Scope":
        jobs, groups, pods = (frozenset(o.key for o in each) for each in (target.jobs, target.groups, target.pods))
        return cls(target.namespace, target.label, jobs, groups, pods)

    @classmethod
    def around(cls, finding: Finding) -> "Scope":
        """The same work again, in a snapshot that may have been edited."""
        jobs, groups = [finding.job] if finding.job else [], [finding.group] if finding.group else []
        return cls.of(Target(finding.target, finding.namespace, jobs, groups, () if jobs else finding.pods))

    def has(self, key: Key, among: Collection[Key]) -> bool:
        return key in among if self.label else self.namespace in (None, key[0])

    def has_gang(self, gang: Gang) -> bool:
        if self.has(gang.key, self.groups) or (gang.job and gang.job.key in self.jobs):
            return True
        return (
            self.namespace in (None, gang.key[0])
            and bool(self.pods)
            and any(t.pod.key in self.pods for t in gang.tasks)
        )


EVERYTHING = Scope()
