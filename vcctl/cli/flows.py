"""The five verbs that `jobflow` and `jobtemplate` share."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vcctl.cli import upstream
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError

if TYPE_CHECKING:
    from vcctl.actions.writes import Write
    from vcctl.objects.meta import AnyKind

Noun = Literal["jobflow", "jobtemplate"]
_INSTEAD = "The name, if it is not given as an argument."
Flow = Annotated[str | None, typer.Argument(metavar="NAME", autocompletion=names.jobflows)]
FlowFlag = Annotated[
    str | None, typer.Option("-N", "--name", metavar="NAME", help=_INSTEAD, autocompletion=names.jobflows)
]
Template = Annotated[str | None, typer.Argument(metavar="NAME", autocompletion=names.jobtemplates)]
TemplateFlag = Annotated[
    str | None, typer.Option("-N", "--name", metavar="NAME", help=_INSTEAD, autocompletion=names.jobtemplates)
]
Files = Annotated[
    list[str] | None, typer.Option("-f", "--file", "--filename", metavar="FILE", help="YAML or JSON; - is stdin.")
]
Format = Annotated[
    Literal["yaml", "json"], typer.Option("-o", "--format", "--output", metavar="FORMAT", help="yaml or json.")
]


def _kind(noun: Noun) -> "AnyKind":
    from vcctl.objects.volcano.flows import JOBFLOW, JOBTEMPLATE

    return JOBFLOW if noun == "jobflow" else JOBTEMPLATE


def _success(write: "Write") -> str:
    return f"{write.action.title()}d {write.kind.name}: {write.namespace}/{write.name}"


def create(env: Env, noun: Noun, files: list[str] | None, namespace: str | None, dry_run: bool) -> None:
    from vcctl.actions import manifests, writes

    if not files:
        raise UsageError("the file is missing", hint="Name it with -f, or use -f - for standard input.")
    loaded = manifests.load(files, _kind(noun), namespace)
    placed = [upstream.placed(env, manifest, namespace, dry_run=dry_run) for _, manifest in loaded]
    upstream.apply(env, [writes.creation(_kind(noun), manifest) for manifest in placed], _success, dry_run=dry_run)


def delete(
    env: Env, noun: Noun, named: list[str], files: list[str] | None, namespace: str | None, dry_run: bool
) -> None:
    from vcctl.actions import manifests
    from vcctl.actions.writes import Write

    if named and files:
        raise UsageError("a name cannot be combined with -f")
    if not named and not files:
        raise upstream.unnamed(noun)
    keys = [(upstream.one_namespace(env, namespace), name) for name in named]
    for where, manifest in manifests.load(files or [], _kind(noun), namespace):
        if not manifest["metadata"].get("name"):
            raise UsageError(f"{where}: generateName does not say which {noun} to delete")
        keys.append(manifests.key(upstream.placed(env, manifest, namespace)))
    upstream.apply(env, [Write("delete", _kind(noun), *key) for key in keys], _success, dry_run=dry_run)


def get(env: Env, noun: Noun, name: str, namespace: str | None) -> None:
    from vcctl.objects.snapshot import Want
    from vcctl.sources.cluster import lookup
    from vcctl.views import flows

    kind, namespace = _kind(noun), upstream.one_namespace(env, namespace)
    read = env.source.read(Want(kind, namespace, name=name, required=True))
    if not read.all(kind):
        raise lookup.missing(env.source, kind, name, namespace)
    env.terminal.show(flows.listing(read, kind))


def listing(env: Env, noun: Noun, namespace: str | None, labels: str) -> None:
    from vcctl.objects.snapshot import Want
    from vcctl.views import flows

    read = env.source.read(Want(_kind(noun), namespace, labels=labels, required=True))
    env.terminal.show(flows.listing(read, _kind(noun)))


def describe(env: Env, noun: Noun, named: list[str], namespace: str | None, everywhere: bool, format: str) -> None:
    from vcctl.objects.snapshot import Want
    from vcctl.sources.cluster import lookup

    if named and everywhere:
        raise UsageError("a name cannot be combined with --all-namespaces")
    if named:
        found = [lookup.manifest(env.source, _kind(noun), named[0], upstream.one_namespace(env, namespace))]
    else:
        found = env.source.manifests(Want(_kind(noun), env.scope(namespace, everywhere)))
    for manifest in found:
        manifest["metadata"].pop("managedFields", None)
    if not found:
        env.terminal.note("No resources found")
    env.output = format
    upstream.print_manifests(env, found)
