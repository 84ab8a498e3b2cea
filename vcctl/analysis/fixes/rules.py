"""What a fix may be, and where it ranks. Every step of every remedy passes through here.

The rules look at a step's changes, so a new remedy is held to them without knowing of them.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from vcctl.analysis.diagnosis.findings import Change
from vcctl.analysis.fixes import audience, changes, holds, policy
from vcctl.analysis.fixes.steps import Case, Harm, Step
from vcctl.errors import nearest
from vcctl.objects import kinds, quantity
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.kubernetes.storage import CLAIM
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE, ROOT
from vcctl.scheduler.controllers import admission

Rank = tuple[Harm, ...]
_MOST_STEPS = 10
_SLIP = 0.85
"""How alike two names must be for one to be taken as a slip for the other, rather than as something else."""
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_UNITS = (("percent", "percent|ratio"), ("memory", "mem|storage|hugepages"), ("cores", "core|cpu"))


def harm(step: Step) -> Harm:
    return Harm.POLICY if any(map(policy.sets_order, step.changes)) else step.harm


def rank(path: Sequence[Step]) -> Rank:
    """A sort key. A fix ranks as its worst step, then as its next worst."""
    return tuple(sorted({step.subject: harm(step) for step in path}.values(), reverse=True))


def allows(case: Case, step: Step) -> bool:
    if case.own_only and not audience.is_own(step.changes, case.finding.namespace):
        return False
    return not holds.disturbs(case, step) and not any(
        _is_absent(case, change) or next(_refusals(case, change), "") for change in step.changes
    )


def is_in_proportion(path: Sequence[Step], *, is_stuck: bool) -> bool:
    """A job that only waits is worth repairs, or else two costly steps, or else one change of policy."""
    worst, *others = rank(path)
    if is_stuck or worst < Harm.RAISE_LIMIT or not others:
        return len(path) <= _MOST_STEPS
    return len(others) == 1 and worst != Harm.POLICY and others[0] != Harm.SET_ASIDE and len(path) <= _MOST_STEPS


def slip_for(name: str, known: Iterable[str]) -> str | None:
    """The known name that was meant. Other digits make it another thing, as with h100 and h200."""
    alike = sorted({each for each in known if re.findall(r"\d+", each) == re.findall(r"\d+", name)})
    swapped = {name[:i] + name[i + 1] + name[i] + name[i + 2 :] for i in range(len(name) - 1)}
    return nearest(name, alike, likeness=_SLIP) or next((each for each in alike if each in swapped), None)


def is_same_unit(one: str, other: str) -> bool:
    """Whether an amount of one resource means as much of the other."""

    def unit(resource: str) -> str:
        name = resource.rpartition("/")[2].lower()
        return next((unit for unit, sign in _UNITS if re.search(sign, name)), "count")

    return unit(one) == unit(other)


def _is_absent(case: Case, change: Change) -> bool:
    """Whether it edits a shared object that only an earlier step has made up. The model remakes pods and podgroups."""
    if change["op"] == "create":
        return False
    kind = kinds.named(change["apiVersion"], change["kind"])
    return kind not in (POD, PODGROUP) and not case.original.get(kind, change["name"], change.get("namespace", ""))


def _refusals(case: Case, change: Change) -> Iterator[str]:
    """Why the API server or Volcano's webhook would not take the change."""
    op, kind, namespace, name, _ = changes.identity(change)
    if op == "create" and kind in (QUEUE.name, PODGROUP.name, CLAIM.name) and not _NAME.fullmatch(name):
        yield "the name is not valid"
    elif op == "patch" and kind == QUEUE.name:
        yield from _queue_refusals(case, name, change["patch"].get("spec", {}))
    elif (
        op == "resubmit"
        and (job := case.snapshot.get(JOB, name, namespace))
        and change["apiVersion"] == JOB.api_version
    ):
        for old, new in zip(job.spec.tasks, changes.edited(job, change["jsonPatch"]).spec.tasks, strict=False):
            before, after = (
                admission.objection(case.snapshot, t.template.spec, namespace, at_once=False) for t in (old, new)
            )
            if after and not before:
                yield after


def _queue_refusals(case: Case, name: str, spec: Change) -> Iterator[str]:
    is_protected = name == ROOT and case.simulation.scheduler.has("webhook-protects-root")
    if is_protected and spec.keys() & {"capability", "deserved", "guarantee"}:
        yield "the resources of the root queue are protected"
    stated = {resource: amount for resource, amount in spec.get("guarantee", {}).get("resource", {}).items() if amount}
    children = quantity.total(queue.guarantee for queue in case.snapshot.all(QUEUE) if queue.spec.parent == name)
    if any(amount < children.get(resource, 0) for resource, amount in quantity.amounts(stated).items()):
        yield "its children are guaranteed more"
