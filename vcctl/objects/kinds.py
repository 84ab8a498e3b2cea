"""Finding a kind by what a manifest or an owner reference calls it."""

import importlib
import pkgutil
from functools import cache

from vcctl.objects import integrations, kubernetes, volcano, workloads
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.meta import AnyKind, Kind


@cache
def known() -> dict[tuple[str, str], AnyKind]:
    """Every kind that a module of these packages or the table of workloads declares, by group and name."""
    packages = (integrations, kubernetes, volcano)
    modules = [
        importlib.import_module(m.name) for p in packages for m in pkgutil.iter_modules(p.__path__, f"{p.__name__}.")
    ]
    declared = [each for module in modules for each in vars(module).values() if isinstance(each, Kind)]
    listed = [entry.kind for entry in workloads.TABLE if entry.is_listed]
    return {(kind.group, kind.name): kind for kind in (*declared, *listed)}


@cache
def named(api_version: str, name: str) -> AnyKind:
    """A kind that vcctl does not declare is read as a plain owner of pods."""
    kind = known().get((api_version.rpartition("/")[0], name))
    if kind is None:
        return Kind(api_version, name, Owner, guessed=True)
    if kind.api_version != api_version and issubclass(kind.struct, Owner):
        return Kind(api_version, name, kind.struct)  # an older operator may serve only the version that it writes
    return kind
