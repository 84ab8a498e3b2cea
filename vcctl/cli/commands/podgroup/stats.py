from typing import Annotated, Literal

import typer

from vcctl.cli import filters, options
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    by: Annotated[Literal["queue", "namespace"], typer.Option("--by", help="What each row stands for.")] = "queue",
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    labels: options.Labels = "",
    queue: options.InQueue = "",
    job: filters.OfJob = "",
    phases: filters.GroupPhases = "",
) -> None:
    """Count podgroups by queue or namespace.

    WaitingGPUs adds up the minimums of the gangs that have not started.

    \b
    Examples:
      vcctl podgroup stats -A
      vcctl podgroup stats -A --by namespace -q research -o wide
    """
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.scheduling import PODGROUP
    from vcctl.sources.cluster import listing
    from vcctl.views import podgroups

    env = Env.of(ctx)
    scope = env.scope(namespace, all_namespaces)
    snapshot = listing.spread(env.source, Want(PODGROUP, scope, labels, fallback=env.source.namespace, required=True))
    view = podgroups.statistics(snapshot, filters.podgroups(snapshot, queue=queue, job=job, phases=phases), by)
    if not view.rows:
        view.empty = filters.nothing_found(env, scope, queue=queue, job=job)
    env.terminal.show(view)
    if view.rows and scope and namespace is None and not env.terminal.is_structured:
        env.terminal.note(f"Counted in namespace {scope!r}; -A counts in all.")
