"""The commands that carry a fix into the pod templates of a job that is no Volcano Job, and get it new pods."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from vcctl import sentences
from vcctl.analysis.diagnosis.findings import Change, Finding
from vcctl.analysis.eviction import levers, work
from vcctl.analysis.fixes import changes
from vcctl.analysis.fixes.changes import Operation
from vcctl.objects import ownership, workloads
from vcctl.objects.kubernetes.pods import POD, Pod, PodTemplate
from vcctl.objects.meta import Meta
from vcctl.objects.ownership import Link
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PodGroup
from vcctl.objects.workloads.base import Path, at
from vcctl.objects.workloads.batch import BATCH_JOB
from vcctl.sentences import Text

Edit = Callable[[PodTemplate | Pod], list[Operation]]

_BUILT_IN = ("", "apps", "batch")
"""The API groups whose kinds take a strategic merge patch."""
_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "ports": "containerPort",
    "topologySpreadConstraints": "topologyKey",
}
_TOLERATIONS = ("spec", "template", "spec", "tolerations")
_GENERATED = [prefix + name for prefix in ("", "batch.kubernetes.io/") for name in ("controller-uid", "job-name")]
_AS_NEW_JOB = {
    "metadata": {"resourceVersion": None, "uid": None, "labels": dict.fromkeys(_GENERATED)},
    "spec": {"selector": None, "manualSelector": None, "template": {"metadata": {"labels": dict.fromkeys(_GENERATED)}}},
}


def owner(snapshot: Snapshot, finding: Finding) -> Link | None:
    """The job that makes the waiting pods; None for pods of nobody's."""
    pod = finding.pods[0] if finding.pods else None
    link = ownership.owner_of(snapshot, pod) if pod and pod.controller else None
    if link and link.found and link.found.controller and (entry := workloads.of(link.kind)) and not entry.ends:
        return next(ownership.chain(snapshot, link.found))  # what runs a service keeps its spec in step
    return link


def group_change(snapshot: Snapshot, group: PodGroup, field: str, value: object) -> Change | None:
    """The change of the job that sets a field of its podgroup, where the operator would undo an edit of that itself."""
    link = next(ownership.chain(snapshot, group), None)
    entry = workloads.of(link.kind) if link else None
    if not (link and link.found and entry and (path := entry.group_fields.get(field))):
        return None
    if any(pod.is_foreseen for pod in ownership.members(snapshot, group)[:1]):
        return None
    stated = at(msgspec.to_builtins(link.found), path)
    if field == "minResources" and stated is None:
        return None  # it follows from the templates
    if field == "queue" and stated:  # which cannot change once it is set
        return changes.resubmit(link.kind, link.found, [changes.put(path, value)])
    return changes.patch(link.kind, link.found, changes.nested(path, value))


def operations(link: Link, edits: Sequence[Edit]) -> list[Operation]:
    """A JSON patch of the job. Empty unless its templates were read."""
    found = []
    for path, template in _templates(link).items():
        for edit in edits:
            found += changes.under(path, own := edit(template))
            template = changes.edited(template, own)
    return found


def commands(snapshot: Snapshot, finding: Finding, edits: Sequence[Edit]) -> list[Text]:
    if not (edits and (link := owner(snapshot, finding))):
        return []
    entry, named = workloads.of(link.kind), [repr(link.kind), link.reference.name, "-n", finding.namespace]
    waiting = [pod for pod in finding.pods if snapshot.get(POD, pod.name, pod.namespace)]
    if entry and link.kind.group in _BUILT_IN:
        change = _for_built_in(link, named, finding.pods, edits)
        if link.kind == BATCH_JOB:
            return [change]
        # A rolling update that keeps names waits for ever for a pod that cannot start.
        return [change, *(map(_deletion, waiting) if entry.keeps_names or not entry.replaces_pods else ())]
    if (found := operations(link, edits)) and link.found and entry and entry.fixed_templates:
        members = ownership.members(snapshot, finding.group) if finding.group else ()
        force = " --force" if any(pod.holds_room for pod in members) else ""
        return [changes.command(changes.resubmit(link.kind, link.found, found)) + force]
    if found:
        change = sentences.kubectl("patch", *named, "--type", "json", "-p", changes.as_json(found))
    else:
        change = sentences.kubectl("edit", *named)
    if not (entry and waiting) or entry.replaces_pods:
        return [change]
    own, scope = work.of(snapshot, waiting[0]), ["-n", finding.namespace]
    if finding.group and not isinstance(levers.keep_away(snapshot, own), Text):
        suspend = sentences.vcctl("evict", "podgroup", finding.group.name, *scope, "--hold")
        return [suspend, change, sentences.vcctl("release", own.label, *scope)]
    return [change, sentences.vcctl("evict", "pod", *(pod.name for pod in waiting), *scope)]


def _templates(link: Link) -> dict[Path, PodTemplate]:
    entry = workloads.of(link.kind)
    if not (entry and link.found) or link.kind.group in _BUILT_IN:
        return {}
    manifest = msgspec.to_builtins(link.found)
    try:
        found = {role.path: role.template(manifest) for role in entry.roles(manifest)}
    except ValueError:
        return {}
    read = {path: each for path, each in found.items() if path and each and each.spec.containers}
    return read if len(read) == len(found) else {}


def _for_built_in(link: Link, named: Sequence[str], pods: Sequence[Pod], edits: Sequence[Edit]) -> Text:
    """The template was not read, and a pod has more than its template. So only what differs is sent, and by name."""
    pod = next((pod for pod in pods if any(edit(pod) for edit in edits)), pods[0])
    old = new = PodTemplate(Meta(annotations=pod.annotations), pod.spec)
    for edit in edits:
        new = changes.edited(new, edit(new))
    difference = _difference(msgspec.to_builtins(old.spec), msgspec.to_builtins(new.spec))
    added = difference.pop("tolerations", [])[len(old.spec.tolerations) :]
    annotations = _difference(old.metadata.annotations, new.metadata.annotations)
    parts = {"metadata": annotations and {"annotations": annotations}, "spec": difference}
    template = {key: part for key, part in parts.items() if part}
    rest = [["-p", changes.as_json({"spec": {"template": template}})]] if template else []

    def line(patches: Sequence[list[str]]) -> Text:
        if link.kind == BATCH_JOB:
            return _recreation(named, patches)
        *first, last = patches
        if not first:
            return sentences.kubectl("patch", *named, *last)
        return changes.piped(["get", *named, "-o", "json"], *map(_local, patches), ["replace", "-f", "-"])

    if not added:
        return line(rest)
    # A strategic patch would replace all tolerations. Of these two ways, the one that does not fit changes nothing.
    begin = [{"op": "test", "path": changes.pointer(_TOLERATIONS), "value": None}, changes.put(_TOLERATIONS, added)]
    append = [changes.put([*_TOLERATIONS, "-"], each) for each in added]
    has_own = any(not each.key.startswith("node.kubernetes.io/") for each in old.spec.tolerations)
    ways = (append, begin) if has_own else (begin, append)
    return sentences.join(" || ", (line([["--type", "json", "-p", changes.as_json(way)], *rest]) for way in ways))


def _difference(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    patch: dict[str, Any] = {}
    for field in dict.fromkeys([*old, *new]):
        before, after = old.get(field), new.get(field)
        if before == after:
            continue
        if isinstance(before, dict):
            patch[field] = _difference(before, after or {}) if after or field == "nodeSelector" else None
        elif (key := _MERGE_KEYS.get(field)) and before and after:
            pairs = zip(before, after, strict=True)
            patch[field] = [{key: a.get(key)} | _difference(a, b) for a, b in pairs if a != b]
        else:
            patch[field] = after
    return patch


def _recreation(named: Sequence[str], patches: Sequence[list[str]]) -> Text:
    """A batch Job's template cannot change. The old Job is deleted only if the server accepts a copy of the new one."""

    def as_new(name: str | None, prefix: str | None) -> list[str]:
        body = changes.merge(_AS_NEW_JOB, {"metadata": {"name": name, "generateName": prefix}}, keep_nulls=True)
        return _local(["--type", "merge", "-p", changes.as_json(body)])

    return changes.piped(
        ["get", *named, "-o", "json"],
        *map(_local, patches),
        as_new(None, "check-"),
        ["create", "--dry-run=server", "-f", "-", "-o", "json"],
        as_new(named[1], None),
        ["replace", "--force", "--cascade=foreground", "-f", "-"],
    )


def _local(patch: Sequence[str]) -> list[str]:
    return ["patch", "--local", "-f", "-", *patch, "-o", "json"]


def _deletion(pod: Pod) -> Text:
    """Only if it still has no node."""
    unplaced = f"metadata.name={pod.name},spec.nodeName="
    return sentences.kubectl("delete", "pod", "-n", pod.namespace, "--field-selector", unplaced)
