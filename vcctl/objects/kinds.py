"""Finding a kind by what a manifest or an owner reference calls it."""

import importlib
import pkgutil
from functools import cache

from vcctl import objects
from vcctl.objects import workloads
from vcctl.objects.meta import AnyKind, Kind
from vcctl.objects.owners import Owner


@cache
def known() -> dict[tuple[str, str], AnyKind]:
    """Every kind that a module of this package or the table of workloads declares, by group and name."""
    names = {module.name for module in pkgutil.iter_modules(objects.__path__)} - {"yamlstream"}  # slow to import
    modules = [importlib.import_module(f"{objects.__name__}.{name}") for name in sorted(names)]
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
