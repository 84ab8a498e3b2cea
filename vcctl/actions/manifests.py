"""Objects to submit: read from users' files and checked before anything is sent, or copied from the cluster."""

from collections.abc import Sequence

from vcctl.errors import VcctlError
from vcctl.objects import decoding
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind
from vcctl.sources.files import documents

_SERVERS_OWN = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds"),
)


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
    except ValueError as error:
        raise fault(f"this is not a valid {kind.name}: {error}") from error
    if not typed.name and not (manifest.get("metadata") or {}).get("generateName"):
        raise fault(f"the {kind.name} has no metadata.name")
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
