"""Finding a kind by what a manifest or an owner reference calls it."""

import importlib
import pkgutil
from functools import cache

from vcctl import objects
from vcctl.objects.meta import AnyKind, Kind
from vcctl.objects.owners import Owner


@cache
def known() -> dict[tuple[str, str], AnyKind]:
    """Every kind that a module of this package declares, by group and name."""
    names = {module.name for module in pkgutil.iter_modules(objects.__path__)} - {"yamlstream"}  # slow to import
    modules = [importlib.import_module(f"{objects.__name__}.{name}") for name in sorted(names)]
    return {(k.group, k.name): k for module in modules for k in vars(module).values() if isinstance(k, Kind)}


@cache
def named(api_version: str, name: str) -> AnyKind:
    """A kind that vcctl does not declare is read as a plain owner of pods."""
    return known().get((api_version.rpartition("/")[0], name)) or Kind(api_version, name, Owner, guessed=True)
