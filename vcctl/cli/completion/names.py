"""Live names for shell completion. `completing` sets the time limit and keeps them from prompting."""

from collections import Counter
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


def _scope(ctx: typer.Context) -> str | None:
    return Env.of(ctx).scope(_typed(ctx, "--namespace"), bool(_typed(ctx, "--all-namespaces")))


def _names(ctx: typer.Context, kind: "AnyKind") -> list[str]:
    from vcctl.objects.snapshot import Want
    from vcctl.sources.cluster import tables

    env = Env.of(ctx)
    want = Want(kind, _scope(ctx))
    found = tables.names(env.source, want)
    if not found and kind.name == "Namespace" and not env.is_live:  # a dump seldom has the namespaces themselves
        from vcctl.objects.kubernetes import pods
        from vcctl.objects.volcano import jobs, scheduling

        read = env.source.read(*(Want(each.bare()) for each in (jobs.JOB, pods.POD, scheduling.PODGROUP)))
        return [item.namespace for items in read.objects.values() for item in items]
    return found


def _job_names(ctx: typer.Context, incomplete: str, *, bare: bool) -> list[str]:
    """`bare` is whether the command takes another kind's job by its name alone."""
    from vcctl.objects.volcano.jobs import JOB
    from vcctl.sources.cluster import job_lists, jobs

    noun, slash, _ = incomplete.partition("/")
    if slash:
        kind = jobs.as_served(Env.of(ctx).source, jobs.kind_named(noun))
        return [f"{noun}/{name}" for name in _names(ctx, kind)]
    found = job_lists.names(Env.of(ctx).source, _scope(ctx))
    holders = Counter(name for _, name in found)
    plain = {name for kind, name in found if kind == JOB or (bare and holders[name] == 1)}
    spelt = [f"{jobs.noun(kind)}/{name}" for kind, name in found if kind != JOB]
    if bare and any(name.startswith(incomplete) for name in plain):
        spelt = [each for each in spelt if holders[each.partition("/")[2]] > 1]
    return [*plain, *spelt]


def jobs(ctx: typer.Context, incomplete: str) -> list[str]:
    return _matching(lambda: _job_names(ctx, incomplete, bare=True), incomplete)


def deletable_jobs(ctx: typer.Context, incomplete: str) -> list[str]:
    return _matching(lambda: _job_names(ctx, incomplete, bare=False), incomplete)


def job_kinds(ctx: typer.Context, incomplete: str) -> list[str]:
    from vcctl.sources.cluster import jobs

    return _matching(lambda: ["all", *map(jobs.noun, jobs.KINDS)], incomplete)


def targets(ctx: typer.Context, incomplete: str) -> list[str]:
    noun, slash, rest = incomplete.partition("/")
    if slash:
        others = {"podgroup": podgroups, "pod": pods}
        return [f"{noun}/{name}" for name in others[noun](ctx, rest)] if noun in others else jobs(ctx, incomplete)
    prefixes = [f"{noun}/" for noun in ("job", "podgroup", "pod") if noun.startswith(incomplete)]
    return prefixes or jobs(ctx, incomplete) or podgroups(ctx, incomplete)


def held(ctx: typer.Context, incomplete: str) -> list[str]:
    from vcctl.objects.stored import holds
    from vcctl.sources.cluster import held

    def read() -> list[str]:
        env = Env.of(ctx)
        snapshot = held.read(env.source, env.namespace(_typed(ctx, "--namespace")))
        return [hold.label for hold in holds.found(snapshot)]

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
jobflows = of_kind("flow.volcano.sh/v1alpha1", "JobFlow")
jobtemplates = of_kind("flow.volcano.sh/v1alpha1", "JobTemplate")
