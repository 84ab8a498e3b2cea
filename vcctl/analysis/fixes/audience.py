"""Who can apply a fix: the job's owner, or an administrator."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from vcctl.analysis.diagnosis.findings import Change, Finding, Fix
from vcctl.objects import kinds
from vcctl.objects.volcano.scheduling import QUEUE

_LIMITS = ("ResourceQuota", "LimitRange")
"""They lie in a tenant's namespace, but are there to limit the tenant."""
_VERBS = {"resubmit": ("delete", "create"), "configure": ("patch",)}


class Access(NamedTuple):
    """As in a SelfSubjectAccessReview."""

    verb: str
    group: str
    resource: str
    namespace: str
    name: str


def is_own(changes: Iterable[Change], namespace: str) -> bool:
    """Whether the changes touch only the objects of that namespace's tenant."""

    def touches_own(change: Change) -> bool:
        subject = change.get("object", change)
        target = subject.get("target", subject)  # of a Command
        return subject.get("metadata", subject).get("namespace") == namespace and target["kind"] not in (
            *_LIMITS,
            "Queue",
        )

    return all(map(touches_own, changes))


def needs(fix: Fix) -> Iterator[Access]:
    if fix.plan:
        yield Access("patch", "", "nodes", "", "")
    for change in fix.changes:
        subject = change.get("object", change)
        kind, meta = kinds.named(subject["apiVersion"], subject["kind"]), subject.get("metadata", subject)
        for verb in _VERBS.get(change["op"], (change["op"],)):
            yield Access(verb, kind.group, kind.plural, meta.get("namespace", ""), meta["name"] * (verb != "create"))
        if subject.get("target", {}).get("kind") == QUEUE.name:  # any tenant may be able to create a Command
            yield Access("patch", QUEUE.group, QUEUE.plural, "", subject["target"]["name"])


def mark(finding: Finding, may: Callable[[Access], bool | None] = lambda _: None) -> None:
    """Put the fixes that the user may apply first, and mark the rest.

    `may` is the server's answer, or None if there is none. Then a tenant is taken to manage their own objects.
    """
    for fix in finding.fixes:
        answers = [may(each) for each in needs(fix)]
        is_own_work = not fix.plan and is_own(fix.changes, finding.namespace)
        fix.needs_administrator = False in answers or not (is_own_work or (answers and all(answers)))
    finding.fixes.sort(key=lambda fix: fix.needs_administrator)
