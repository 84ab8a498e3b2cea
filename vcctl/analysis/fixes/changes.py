"""Changes in machine form, and the commands that carry them out."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import msgspec

from vcctl import sentences
from vcctl.analysis.diagnosis.findings import Change
from vcctl.objects import kinds, ownership, workloads
from vcctl.objects.kubernetes.core import CONFIG_MAP, ConfigMap
from vcctl.objects.kubernetes.deployments import USUAL_SCHEDULER_CONF
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.volcano.jobs import JOB
from vcctl.sentences import Text

Operation = dict[str, Any]
"""One step of a JSON patch."""
T = TypeVar("T")
COMMAND_VERSION = "bus.volcano.sh/v1alpha1"


def patch(kind: AnyKind, subject: Object, body: dict[str, Any], subresource: str = "") -> Change:
    return {
        "op": "patch",
        **kind.reference(subject),
        "patch": body,
        **({"subresource": subresource} if subresource else {}),
    }


def create(
    kind: AnyKind, name: str, namespace: str = "", metadata: dict[str, Any] | None = None, **body: Any
) -> Change:
    meta = {"name": name, **({"namespace": namespace} if namespace else {}), **(metadata or {})}
    return {"op": "create", "object": {"apiVersion": kind.api_version, "kind": kind.name, "metadata": meta, **body}}


def delete(kind: AnyKind, subject: Object) -> Change:
    return {"op": "delete", **kind.reference(subject)}


def resubmit(kind: AnyKind, subject: Object, operations: Sequence[Operation]) -> Change:
    return {"op": "resubmit", **kind.reference(subject), "jsonPatch": list(operations)}


def configure(config_map: ConfigMap, key: str, settings: dict[str, dict[str, str]], whole: str | None) -> Change:
    """Settings of the scheduler's file, each with its `old` and `new` value.

    Only a file that may be shown comes `whole`, as a patch, which the server refuses for any other version of it.
    """
    change = {"op": "configure", **CONFIG_MAP.reference(config_map), "key": key, "settings": settings}
    if whole is None:
        return change
    read = {"uid": config_map.uid, "resourceVersion": config_map.metadata.resource_version}
    return change | patch(CONFIG_MAP, config_map, {"metadata": read, "data": {key: whole}})


def order(action: str, kind: AnyKind, subject: Object) -> Change:
    """A Volcano Command."""
    target = {"apiVersion": kind.api_version, "kind": kind.name, "name": subject.name, "uid": subject.uid}
    name, namespace = f"{subject.name}-{action.lower()}", subject.namespace or "default"
    return create(kinds.named(COMMAND_VERSION, "Command"), name, namespace, action=action, target=target)


def put(path: Iterable[object], value: object) -> Operation:
    return {"op": "add", "path": pointer(path), "value": value}


def remove(path: Iterable[object]) -> Operation:
    return {"op": "remove", "path": pointer(path)}


def nested(path: Sequence[str | int], value: object) -> dict[str, Any]:
    """A merge patch that sets one field."""
    return {str(path[0]): nested(path[1:], value) if path[1:] else value}


def pointer(path: Iterable[object]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def under(path: Iterable[object], operations: Iterable[Operation]) -> list[Operation]:
    """The operations on a part of an object, as operations on the object."""
    start = pointer(path)
    return [each | {key: start + each[key] for key in ("path", "from") if key in each} for each in operations]


def patched(document: Any, operations: Iterable[Operation]) -> Any:
    """With a JSON patch applied. As in `vcctl job resubmit`, adding an annotation creates the maps around it."""
    import jsonpatch

    document = msgspec.json.decode(msgspec.json.encode(document))
    for each in operations:
        start, is_annotation, _ = each["path"].partition("/metadata/annotations/")
        if is_annotation and each["op"] == "add":
            bearer = jsonpatch.JsonPointer(start).resolve(document)
            bearer.setdefault("metadata", {}).setdefault("annotations", {})
        document = jsonpatch.apply_patch(document, [each])
    return document


def edited(subject: T, operations: Iterable[Operation]) -> T:
    return msgspec.convert(patched(msgspec.to_builtins(subject), operations), type(subject))


def identity(change: Change) -> tuple[str, ...]:
    subject = change.get("object", change)
    meta = subject.get("metadata", subject)
    return change["op"], subject["kind"], meta.get("namespace", ""), meta["name"], change.get("subresource", "")


def merge(base: Any, changed: Any, *, keep_nulls: bool = False) -> Any:
    """A JSON merge patch applied to a document, or with `keep_nulls` to an earlier patch."""
    if not isinstance(changed, dict):
        return changed
    result = dict(base) if isinstance(base, dict) else {}
    for key, value in changed.items():
        if value is None and not keep_nulls:
            result.pop(key, None)
        else:
            result[key] = merge(result.get(key), value, keep_nulls=keep_nulls)
    return result


def combined(changes: Iterable[Change]) -> list[Change]:
    """One change for each object. Resubmits go last, so that the new object meets a cluster that is ready for it."""
    found: dict[tuple[str, ...], Change] = {}
    for change in changes:
        if (earlier := found.get(identity(change))) and "settings" in change:
            change = {**change, "settings": earlier["settings"] | change["settings"]}
        elif earlier and change["op"] == "patch":
            change = {**change, "patch": merge(earlier["patch"], change["patch"], keep_nulls=True)}
        elif earlier and change["op"] == "resubmit":
            change = {**change, "jsonPatch": earlier["jsonPatch"] + change["jsonPatch"]}
        found[identity(change)] = change
    return sorted(found.values(), key=lambda change: change["op"] == "resubmit")


def command(change: Change) -> Text:
    """A line that can be pasted into a shell."""
    op, _, namespace, name, _ = identity(change)
    subject = change.get("object", change)
    kind, scope = kinds.named(subject["apiVersion"], subject["kind"]), ["-n", namespace] if namespace else []
    if "settings" in change:
        return _setting_command(namespace, name, change["key"], change["settings"])
    if kind.name == "Command":
        target, action = subject["target"]["name"], subject["action"]
        if action == "OpenQueue":
            return sentences.vcctl("queue", "operate", target, "-a", "open")
        return sentences.vcctl("job", "suspend" if action == "AbortJob" else "resume", target, *scope)
    # Other products also have a Queue or a PodGroup, so Volcano's kinds are named in full.
    named = [repr(kind) if kind.group.endswith("volcano.sh") else kind.name.lower(), name, *scope]
    if op == "create":
        return f"printf %s {shlex.quote(as_json(subject))} | " + sentences.kubectl("create", "-f", "-")
    if op == "delete":
        return sentences.kubectl("delete", *named)
    if op == "patch" and change["patch"] == {"spec": {"unschedulable": None}}:
        return sentences.kubectl("uncordon", name)
    if op == "patch":
        return sentences.kubectl("patch", *named, "--type", "merge", "-p", as_json(change["patch"]))
    if (entry := workloads.of(kind)) and entry.ends:
        operations = as_json([each for operation in change["jsonPatch"] for each in key_by_key(operation)])
        return sentences.vcctl(
            "job", "resubmit", name if kind == JOB else ownership.label(kind, name), *scope, "--patch", operations
        )
    operations = as_json(change["jsonPatch"])
    edit = ["patch", "--local", "-f", "-", "--type", "json", "-p", operations, "-o", "json"]
    return piped(["get", *named, "-o", "json"], edit, ["replace", "--force", "-f", "-"])


def piped(*calls: Sequence[str]) -> Text:
    return sentences.join(" | ", (sentences.kubectl(*words) for words in calls))


def _setting_command(namespace: str, name: str, key: str, settings: dict[str, dict[str, str]]) -> Text:
    words = ["scheduler", "set", *(f"{setting}={each['new']}" for setting, each in settings.items())]
    words += (word for setting, each in settings.items() for word in ("--was", f"{setting}={each['old']}"))
    if (namespace, name, key) != USUAL_SCHEDULER_CONF:
        words += ["-n", namespace, "--configmap", name, "--key", key]
    return sentences.vcctl(*words)


def key_by_key(operation: Operation) -> list[Operation]:
    """A snapshot leaves out most annotations, so adding a whole map of them would replace those unseen."""
    if operation["op"] != "add" or not operation["path"].endswith(("/metadata", "/metadata/annotations")):
        return [operation]
    added = operation["value"].items()
    parts = ({**operation, "path": operation["path"] + pointer([key]), "value": value} for key, value in added)
    return [each for part in parts for each in key_by_key(part)]


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
