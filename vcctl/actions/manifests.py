"""Objects to submit: read from users' files and checked before anything is sent, or copied from the cluster."""

import os
from collections.abc import Sequence

from msgspec import Struct

from vcctl.errors import VcctlError
from vcctl.objects import decoding, kinds, ownership, workloads
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Kind, Object
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources.files import documents

_SERVERS_OWN = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds"),
)


class Entry(Struct):
    """One object of a submission."""

    kind: AnyKind
    manifest: Manifest
    where: str
    """For messages."""

    @property
    def namespace(self) -> str:
        return key(self.manifest)[0]

    @property
    def name(self) -> str:
        return key(self.manifest)[1]

    @property
    def label(self) -> str:
        return ownership.label(self.kind, self.name)

    @property
    def is_job(self) -> bool:
        return workloads.of(self.kind) is not None

    @property
    def never_ends(self) -> bool:
        entry = workloads.of(self.kind)
        return entry is not None and not entry.ends

    @property
    def is_work(self) -> bool:
        return self.is_job or self.kind in (POD, PODGROUP)


def gather(paths: Sequence[str], namespace: str | None, *, lenient: bool = False) -> list[Entry]:
    """The objects of files and folders, of any kind. If `lenient`, documents that are no objects are left out."""
    found = []
    for path in paths:
        for file in documents.files_in(path):
            for document in documents.read(file):
                if file == path or not _is_stray(document):
                    found.append(entry_of(document, namespace, lenient=lenient))
    return [entry for entry in found if entry]


def entry_of(document: documents.Document, namespace: str | None, *, lenient: bool) -> Entry | None:
    """None if there is nothing in it to submit."""
    if document.kind.endswith("List") or document.kind == "Kustomization" or (lenient and _is_stray(document)):
        return None
    kind = _kind_of(document)
    if lenient and kind.guessed and not document.manifest().get("metadata"):
        return None
    is_free = lenient and not workloads.of(kind) and kind not in (POD, PODGROUP)
    return Entry(kind, checked(document, kind, None if is_free else namespace), document.where)


def _is_stray(document: documents.Document) -> bool:
    """A chart's values, say."""
    return not document.kind and "spec" not in document.manifest()


def origin(paths: Sequence[str]) -> str:
    """For messages."""
    if len(paths) > 1:
        return f"the set of {len(paths)} files"
    return f"folder {paths[0]!r}" if os.path.isdir(paths[0]) else documents.describe(paths[0])


def _kind_of(document: documents.Document) -> AnyKind:
    """At the document's own version. One that does not say what it is, is a Volcano Job."""
    name = document.kind or JOB.name
    version = document.api_version or next(
        (kind.api_version for kind in (JOB, *kinds.known().values()) if kind.name == name), "v1"
    )
    kind = kinds.named(version, name)
    if entry := workloads.of(kind):
        kind = entry.kind
    elif kind.guessed:
        return Kind(version, name, Object, guessed=True)
    if kind.api_version == version or kind in (JOB, PODGROUP):
        return kind
    return Kind(version, name, kind.struct, plural=kind.plural, namespaced=kind.namespaced)


def load(paths: Sequence[str], kind: AnyKind, namespace: str | None) -> list[tuple[str, Manifest]]:
    """Each document with its place, for messages. One that names no namespace gets `namespace`, if there is one."""
    loaded = []
    for path in paths:
        found = [document for document in documents.read(path) if document.kind != f"{kind.name}List"]
        if not found:
            raise VcctlError(f"{documents.describe(path)} contains no {kind.name}")
        loaded += [(document.where, checked(document, kind, namespace)) for document in found]
    return loaded


def checked(document: documents.Document, kind: AnyKind, namespace: str | None) -> Manifest:
    def fault(why: str, hint: str = "Nothing was sent.") -> VcctlError:
        return VcctlError(f"{document.where}: {why}", hint=hint)

    # Go vcctl reads neither field, so files without them are in use.
    name, version = document.kind or kind.name, document.api_version or kind.api_version
    if (name, version) != (kind.name, kind.api_version):
        found = f"{name} of {version}" if document.api_version else name
        raise fault(f"expected a {kind.name} of {kind.api_version}, not a {found}")
    head = {"apiVersion": version, "kind": name}
    manifest: Manifest = head | document.manifest() | head  # first in the output, and never null
    try:
        typed = decoding.convert(kind, manifest)
        for role in entry.roles(manifest) if (entry := workloads.of(kind)) else ():
            role.template(manifest)
    except ValueError as error:
        raise fault(f"this is not a valid {kind.name}: {error}") from error
    if not typed.name and not (manifest.get("metadata") or {}).get("generateName"):
        raise fault(f"the {kind.name} has no metadata.name")
    if not kind.namespaced:
        return unborn(manifest)
    if namespace and typed.namespace not in ("", namespace):
        raise fault(f"the {kind.name} is in namespace {typed.namespace!r}, not {namespace!r}", "Leave out -n.")
    return placed(unborn(manifest), namespace)


def unborn(manifest: Manifest) -> Manifest:
    """Without what the server adds to an object, so that one that was read from a cluster can be created again."""
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in _SERVERS_OWN}
    return {key: metadata if key == "metadata" else value for key, value in manifest.items() if key != "status"}


def placed(manifest: Manifest, namespace: str | None) -> Manifest:
    """In `namespace`, unless it names its own."""
    if not namespace or manifest["metadata"].get("namespace"):
        return manifest
    return manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}}


def key(manifest: Manifest) -> tuple[str, str]:
    """Namespace and name; for a name that the server will choose, its start."""
    metadata = manifest["metadata"]
    return metadata.get("namespace") or "", metadata.get("name") or str(metadata["generateName"])
