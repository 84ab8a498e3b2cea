"""Whether a bundle has dumps from different times. A pod that only the older one has would seem to run still."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from vcctl.errors import VcctlError
from vcctl.objects.meta import Object
from vcctl.sources.files.documents import Document

_Pods = dict[tuple[str, str], Document]


def check(found: Iterable[Document]) -> None:
    """The later file may be a selection, so what it lacks cannot simply be left out."""
    files = _overlapping(found)
    in_order = sorted(files, key=lambda file: max(pod.version for pod in files[file].values()))
    latest = {key: file for file in in_order for key in files[file]}
    for file, old in files.items():
        newest = max(pod.created for pod in old.values())
        for other in sorted({latest[key] for key in old} - {file}):
            new = files[other]
            if any(key not in old and pod.created > newest for key, pod in new.items()):
                spaces = {namespace for namespace, _ in new}
                if any(key not in new and key[0] in spaces for key in old):
                    raise VcctlError(
                        f"{file!r} and {other!r} list pods at different times, and some may have ended in between",
                        hint="Give --from the files of one time.",
                    )


def _overlapping(found: Iterable[Document]) -> dict[str, _Pods]:
    """By file, the pods of namespaces that several files have."""
    pods = [document for document in found if document.kind == "Pod" and document.created]
    counts = Counter(namespace for namespace, _ in {(pod.namespace, pod.file) for pod in pods})
    files = defaultdict[str, _Pods](dict)
    for pod in pods:
        if counts[pod.namespace] > 1:
            try:
                files[pod.file][msgspec.json.decode(pod.raw, type=Object).key] = pod
            except (ValueError, RecursionError):
                continue  # it is reported when it is decoded in full
    return {file: listed for file, listed in files.items() if listed}
