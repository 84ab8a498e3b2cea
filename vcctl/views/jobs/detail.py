"""One job in full. The labels are Go vcctl's, so that scripts which look for `Phase:` still find it."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from vcctl.analysis import job_summary
from vcctl.objects import job_members, ownership
from vcctl.objects.kubernetes.core import EVENT, Event
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.quantity import PODS
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.views import events, podgroups, pods
from vcctl.views.jobs import listing as jobs
from vcctl.views.render import cells, formats, text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Screen, View

if TYPE_CHECKING:
    from vcctl.analysis.failures.diagnosis import Failure

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_USERS_OWN_KEYS = {
    *("labels", "annotations", "matchLabels", "nodeSelector", "requests", "limits", "overhead", "plugins"),
    *("controlledResources", "volumeAttributes"),
}
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ACRONYMS = {"uid": "UID", "apiVersion": "API Version", "retryCount": "RetryCount"}


class Detail(Struct):
    kind: AnyKind
    job: Object
    manifest: dict[str, Any]
    around: Snapshot
    """The job's podgroups, pods and events, and perhaps others'."""
    pods: list[Pod]
    failure: "Failure | None" = None

    @property
    def summary(self) -> job_summary.Summary:
        return job_summary.of(self.kind, self.job, self.manifest, self.around)

    @property
    def groups(self) -> list[PodGroup]:
        if isinstance(self.job, Job):
            return [group] if (group := ownership.group_of(self.around, self.job)) else []
        return job_members.podgroups(self.around, self.kind, self.job)

    @property
    def events(self) -> list[Event]:
        """Not those of an earlier job of this name, or of another kind's job that shares it."""
        # A suspended or finished job's podgroup is gone, but its events remain.
        gone = self.job.group_names[:1] if isinstance(self.job, Job) else ()
        groups = [group.name for group in self.groups] or gone

        def is_ours(event: Event) -> bool:
            about = event.involved_object
            if about.kind == PODGROUP.name:
                return about.name in groups
            is_namesake = about.api_version == "batch/v1" and self.kind.group != "batch"
            return about.kind == self.kind.name and about.uid in ("", self.job.uid) and not is_namesake

        return list(filter(is_ours, self.around.all(EVENT)))


def view(detail: Detail, diagnosis: View[Any] | None = None) -> View[job_summary.Summary]:
    """With a diagnosis, the screen has only that: it continues the screen that was drawn without one."""
    row = detail.summary
    holds = jobs.holds_on([row], detail.around.now)
    brief, failed = None, list[Line]()
    if detail.failure:
        from vcctl.views import failures  # late: most jobs have not failed

        brief, failed = failures.brief(detail.failure), list(failures.section(detail.failure))

    def data() -> dict[str, object]:
        around, groups = detail.around, [podgroups.item(group) for group in detail.groups]
        diagnosed = diagnosis.data()["items"] if diagnosis else None
        more = {
            "labels": detail.job.labels,
            "spec": detail.manifest.get("spec"),
            "status": detail.manifest.get("status"),
            "podGroup": groups[0] if groups else None,
            "podGroups": groups if PODGROUP in around.objects else None,
            "podList": [pods.item(around, pod) for pod in detail.pods] if POD in around.objects else None,
            "events": events.items(detail.events) if EVENT in around.objects else None,
            "diagnosis": diagnosed[0] if isinstance(diagnosed, list) and diagnosed else None,
        }
        return {"items": [jobs.item(row, holds, failure=brief) | more]}

    def screen(where: Screen) -> Iterator[Line]:
        yield from _screen(detail, where)
        yield from failed
        if hold := jobs.hold_on(row, holds):
            yield text.line(("Hold:", "bold"))
            yield text.prose(f"{'Held' if hold.stops else 'Not stopped'}: {hold.cell}.", indent=2, hang=2)
            yield text.prose(hold.outlook, indent=2, hang=2)

    def continuation(where: Screen) -> Iterator[Line]:
        if diagnosis and diagnosis.rows and diagnosis.screen:
            yield text.line(("Diagnosis:", "bold"))
            yield from (Line(line.spans, line.indent + 2, line.hang) for line in diagnosis.screen(where))

    shown = jobs.listing([row], holds, detail.around.now)
    shown.data, shown.screen = data, continuation if diagnosis else screen
    shown.warnings = list(dict.fromkeys([*detail.around.warnings(), *(diagnosis.warnings if diagnosis else ())]))
    return shown


def _screen(detail: Detail, screen: Screen) -> Iterator[Line]:
    job, around = detail.job, detail.around
    metadata = detail.manifest["metadata"]
    annotations = {key: value for key, value in job.annotations.items() if key != _LAST_APPLIED}
    head = {
        "name": job.name,
        "namespace": job.namespace,
        "labels": _inline(job.labels or None),
        "annotations": _inline(annotations or None),
        "apiVersion": detail.kind.api_version,
        "kind": detail.kind.name,
    }
    if detail.kind not in (JOB, POD):  # whose status has a phase
        head["phase"] = detail.summary.phase
    kept = ("creationTimestamp", "deletionTimestamp", "generateName", "generation", "resourceVersion", "uid")
    own = {key: metadata[key] for key in kept if key in metadata}
    own |= {"controlledBy": f"{job.controller.kind}/{job.controller.name}"} if job.controller else {}
    # The pods are listed below, and their counts by task would add more lines that say `Phase:`.
    status = {key: value for key, value in (detail.manifest.get("status") or {}).items() if key != "taskStatusCount"}
    yield from _tree(head | {"metadata": own, "spec": detail.manifest.get("spec"), "status": status or None}, 0)
    for title, lines, known in (
        ("Pod Group", [line for group in detail.groups for line in _group(group)], PODGROUP in around.objects),
        ("Pods", pods.table(around, detail.pods, wide=screen.wide) if detail.pods else [], POD in around.objects),
        ("Events", events.lines(detail.events, around.now), EVENT in around.objects),
    ):
        yield from podgroups.section(title, lines, known=known)


def _group(group: PodGroup) -> list[Line]:
    """With no `Phase:` or `Name:` of its own, which a script would take for the job's."""
    minimum = {resource: amount for resource, amount in group.min_resources.items() if resource != PODS}
    needs = f", with {cells.amounts(minimum)}" if minimum else ""
    return [
        text.prose(f"{group.name} is {group.status.phase or 'new'}", indent=2, hang=2),
        text.prose(f"Needs at least {group.spec.min_member} of its pods{needs}", indent=2, hang=2),
        *podgroups.conditions(group),
    ]


def _inline(value: object) -> str:
    return text.cell(value) if isinstance(value, str | None) else formats.as_json(value, indent=-1).strip()


def _label(key: str) -> str:
    return _ACRONYMS.get(key) or _WORD_START.sub(" ", key[:1].upper() + key[1:])


def _is_nested(value: object) -> bool:
    return bool(value) and all(isinstance(each, dict) for each in (value if isinstance(value, list) else [value]))


def _tree(fields: dict[str, Any], indent: int, *, verbatim: bool = False) -> Iterator[Line]:
    """Any part of a manifest, as kubectl describes one. A name comes first, then other plain values."""
    labels = {key: f"{key if verbatim else _label(key)}:" for key in fields}
    width = max((len(labels[key]) for key, value in fields.items() if not _is_nested(value)), default=0) + 2
    ranked = sorted(fields, key=lambda key: (key != "name", _is_nested(fields[key]))) if indent else fields
    for key in ranked:
        value, style = fields[key], "" if indent else "bold"
        if not _is_nested(value):
            yield text.line((labels[key].ljust(width), style), _inline(value), indent=indent)
            continue
        yield text.line((labels[key], style), indent=indent)
        if isinstance(value, dict):
            yield from _tree(value, indent + 2, verbatim=key in _USERS_OWN_KEYS)
            continue
        for item in value:
            first, *rest = list(_tree(item, indent + 4)) or [text.line("{}")]
            yield from (text.line("- ", *first.spans, indent=indent + 2), *rest)
