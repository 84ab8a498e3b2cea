"""Live names for shell completion. These never prompt, hang or print an error."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import typer

from vcctl.cli.env import Env

if TYPE_CHECKING:
    from vcctl.objects.meta import AnyKind

Completer = Callable[[typer.Context, str], list[str]]


def of_kind(api_version: str, name: str) -> Completer:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        from vcctl.objects import kinds

        return [each for each in _names(ctx, kinds.named(api_version, name)) if each.startswith(incomplete)]

    return complete


def _names(ctx: typer.Context, kind: "AnyKind") -> list[str]:
    from vcctl.objects.snapshot import Want

    env = Env.of(ctx)
    env.patient = False
    try:
        return [item.name for item in env.source.read(Want(kind, env.scope(ctx.params.get("namespace")))).all(kind)]
    except Exception:
        return []


def targets(ctx: typer.Context, incomplete: str) -> list[str]:
    nouns = {"job": jobs, "podgroup": podgroups, "pod": pods}
    noun, slash, rest = incomplete.partition("/")
    if slash and noun in nouns:
        return [f"{noun}/{name}" for name in nouns[noun](ctx, rest)]
    return [f"{noun}/" for noun in nouns]


def contexts(ctx: typer.Context, incomplete: str) -> list[str]:
    from vcctl.sources import kubeconfig

    try:
        return kubeconfig.context_names(Env.of(ctx).kubeconfig)
    except Exception:
        return []


namespaces = of_kind("v1", "Namespace")
nodes = of_kind("v1", "Node")
pods = of_kind("v1", "Pod")
queues = of_kind("scheduling.volcano.sh/v1beta1", "Queue")
podgroups = of_kind("scheduling.volcano.sh/v1beta1", "PodGroup")
jobs = of_kind("batch.volcano.sh/v1alpha1", "Job")
