"""A snapshot with changes in their JSON form applied."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from vcctl.analysis.diagnosis.findings import Change
from vcctl.analysis.fixes import changes
from vcctl.objects import decoding, kinds
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.scheduler import settings
from vcctl.scheduler.controllers.what_if import WhatIf


def applied(snapshot: Snapshot, wanted: Iterable[Change]) -> Snapshot:
    what_if = WhatIf(snapshot)
    for change in wanted:
        _apply(what_if, change)
    return what_if.result()


def _apply(what_if: WhatIf, change: Change) -> None:
    op, _, namespace, name, _ = changes.identity(change)
    subject = change.get("object", change)
    if subject["kind"] == "Command":
        what_if.command(subject["action"], subject["target"]["name"], namespace)
        return
    kind = kinds.named(subject["apiVersion"], subject["kind"])
    if op == "create":
        what_if.create(kind, decoding.convert(kind, subject))
    elif (old := what_if.get(kind, name, namespace)) is None:
        return
    elif op == "configure":
        text = old.data[change["key"]]
        for setting, values in change["settings"].items():
            text = settings.edited(text, setting, values["new"])
        what_if.update(kind, replace(old, data=old.data | {change["key"]: text}))
    elif op == "patch":
        what_if.update(kind, decoding.convert(kind, changes.merge(msgspec.to_builtins(old), change["patch"])))
    else:
        what_if.delete(kind, old)
        if op == "resubmit":
            manifest = changes.patched(msgspec.to_builtins(old), change["jsonPatch"])
            manifest.pop("status", None)
            if kind in (JOB, POD):  # an operator's job keeps its podgroup
                manifest["metadata"]["uid"] = f"{old.uid}-2"
            what_if.create(kind, decoding.convert(kind, manifest))
