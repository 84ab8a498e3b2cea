import typer

from vcctl.cli import filters, options
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    labels: options.Labels = "",
    queue: options.InQueue = "",
    job: filters.OfJob = "",
    phases: filters.GroupPhases = "",
) -> None:
    """List podgroups.

    Min and GPUs are what a gang needs before any of it may start.

    \b
    Examples:
      vcctl podgroup list
      vcctl podgroup list -A -q research --phase pending,inqueue
      vcctl podgroup list -n ml -j train -o wide
    """
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano import PODGROUP
    from vcctl.views import podgroups

    env = Env.of(ctx)
    scope = env.scope(namespace, all_namespaces)
    snapshot = env.source.read(Want(PODGROUP, scope, labels, fallback=env.source.namespace, required=True))
    groups = filters.podgroups(snapshot, queue=queue, job=job, phases=phases)
    view = podgroups.listing(snapshot, groups, namespaces=scope is None)
    if not groups:
        view.empty = filters.nothing_found(env, scope, queue=queue, job=job)
    env.terminal.show(view)
