from functools import cache
from typing import Any

import typer

from vcctl.cli import filters, following, options
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    labels: options.Labels = "",
    queue: options.InQueue = "",
    job: filters.OfJob = "",
    phases: filters.GroupPhases = "",
    watch: options.Watch = False,
) -> None:
    """List podgroups.

    Min and GPUs are what a gang needs before any of it may start.

    \b
    Examples:
      vcctl podgroup list
      vcctl podgroup list -A -q research --phase pending,inqueue --watch
      vcctl podgroup list -n ml -j train -o wide
    """
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.scheduling import PODGROUP
    from vcctl.sources.cluster import listing
    from vcctl.sources.source import Source
    from vcctl.views import podgroups
    from vcctl.views.render.view import View

    env = Env.of(ctx)
    scope = env.scope(namespace, all_namespaces)
    nothing_found = cache(lambda: filters.nothing_found(env, scope, queue=queue, job=job))

    def view(source: Source) -> View[Any]:
        snapshot = listing.spread(source, Want(PODGROUP, scope, labels, fallback=source.namespace, required=True))
        groups = filters.podgroups(snapshot, queue=queue, job=job, phases=phases)
        listed = podgroups.listing(snapshot, groups, namespaces=scope is None)
        if not groups:
            listed.empty = nothing_found()
        return listed

    following.show(env, view, watch=watch)
