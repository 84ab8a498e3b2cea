"""Live names for shell completion. `completing` sets the time limit and keeps them from prompting."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import typer

from vcctl.cli.env import Env

if TYPE_CHECKING:
    from vcctl.objects.meta import AnyKind

Completer = Callable[[typer.Context, str], list[str]]


def of_kind(api_version: str, name: str) -> Completer:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        from vcctl.objects import kinds

        return _matching(lambda: _names(ctx, kinds.named(api_version, name)), incomplete)

    return complete


def among(*words: str) -> Completer:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        return [word for word in words if word.startswith(incomplete)]

    return complete


def _matching(read: Callable[[], Iterable[str]], incomplete: str) -> list[str]:
    try:
        return sorted({name for name in read() if name.startswith(incomplete)})
    except Exception:
        return []


def _typed(ctx: typer.Context, flag: str) -> Any:
    """What the unfinished command line gives for a flag, whichever command it is."""
    return next((ctx.params.get(str(param.name)) for param in ctx.command.params if flag in param.opts), None)


def _names(ctx: typer.Context, kind: "AnyKind") -> list[str]:
    from vcctl.objects.snapshot import Want
    from vcctl.sources.cluster import tables

    env = Env.of(ctx)
    want = Want(kind, env.scope(_typed(ctx, "--namespace"), bool(_typed(ctx, "--all-namespaces"))))
    found = tables.names(env.source, want)
    if not found and kind.name == "Namespace" and not env.is_live:  # a dump seldom has the namespaces themselves
        from vcctl.objects.kubernetes import pods
        from vcctl.objects.volcano import jobs, scheduling

        read = env.source.read(*(Want(each.bare()) for each in (jobs.JOB, pods.POD, scheduling.PODGROUP)))
        return [item.namespace for items in read.objects.values() for item in items]
    return found


def targets(ctx: typer.Context, incomplete: str) -> list[str]:
    nouns = {"job": jobs, "podgroup": podgroups, "pod": pods}
    noun, slash, rest = incomplete.partition("/")
    if slash:
        return [f"{noun}/{name}" for name in nouns[noun](ctx, rest)] if noun in nouns else []
    prefixes = [f"{noun}/" for noun in nouns if noun.startswith(incomplete)]
    return prefixes or jobs(ctx, incomplete) or podgroups(ctx, incomplete)


def held(ctx: typer.Context, incomplete: str) -> list[str]:
    from vcctl.objects.stored import holds

    def read() -> list[str]:
        env = Env.of(ctx)
        wants = holds.wants(env.namespace(_typed(ctx, "--namespace")))
        return [hold.label for hold in holds.found(env.source.read(*wants))]

    return _matching(read, incomplete)


def contexts(ctx: typer.Context, incomplete: str) -> list[str]:
    from vcctl.sources.client import kubeconfig

    return _matching(lambda: kubeconfig.context_names(Env.of(ctx).kubeconfig), incomplete)


namespaces = of_kind("v1", "Namespace")
nodes = of_kind("v1", "Node")
pods = of_kind("v1", "Pod")
priority_classes = of_kind("scheduling.k8s.io/v1", "PriorityClass")
queues = of_kind("scheduling.volcano.sh/v1beta1", "Queue")
podgroups = of_kind("scheduling.volcano.sh/v1beta1", "PodGroup")
jobs = of_kind("batch.volcano.sh/v1alpha1", "Job")
jobflows = of_kind("flow.volcano.sh/v1alpha1", "JobFlow")
jobtemplates = of_kind("flow.volcano.sh/v1alpha1", "JobTemplate")
