"""`vcctl evict podgroup`."""

from typing import Annotated

import typer

from vcctl.cli import evicting, options
from vcctl.cli.completion import names
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", autocompletion=names.podgroups)],
    namespace: options.Namespace = None,
    hold: evicting.Keep = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    reason: evicting.Reason = "",
    timeout: options.Timeout = 120,
    grace_period: evicting.Grace = None,
    force: evicting.Force = False,
    emptydir: evicting.EmptyDir = False,
    do_not_disrupt: evicting.DoNotDisrupt = False,
    critical: evicting.Critical = False,
    node_manager: evicting.NodeManager = False,
    job_end: evicting.JobEnd = False,
    unchecked: evicting.Unchecked = False,
) -> None:
    """Evict a whole podgroup.

    Its pods are re-created and queue again, so they may get the same resources. With --hold they stay stopped until
    `vcctl release`. A job that an eviction might end is suspended first, and resumed once its pods are gone.

    \b
    Examples:
      vcctl evict podgroup bert --dry-run
      vcctl evict podgroup bert --hold --reason "paused for the demo"
    """
    from vcctl.objects.volcano.scheduling import PODGROUP

    overrides = evicting.Overrides(force, emptydir, do_not_disrupt, critical, job_end, unchecked, node_manager)
    how = evicting.Options(dry_run, yes, reason, timeout, grace_period)
    evicting.gang(Env.of(ctx), PODGROUP, name.removeprefix("podgroup/"), namespace, overrides, how, hold=hold)
