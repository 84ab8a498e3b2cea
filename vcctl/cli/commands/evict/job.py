"""`vcctl evict job`."""

from typing import Annotated

import typer

from vcctl.cli import evicting, options
from vcctl.cli.completion import names
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(metavar="[KIND/]NAME", autocompletion=names.jobs)],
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
    """Evict a whole job.

    Its pods are re-created and queue again, so they may get the same resources. With --hold they stay stopped until
    `vcctl release`. A job that an eviction might end is suspended first, and resumed once its pods are gone.

    \b
    Examples:
      vcctl evict job train --dry-run
      vcctl evict job pytorchjob/bert
      vcctl evict job train --hold --reason "paused for the demo"
    """
    overrides = evicting.Overrides(force, emptydir, do_not_disrupt, critical, job_end, unchecked, node_manager)
    how = evicting.Options(dry_run, yes, reason, timeout, grace_period)
    evicting.job(Env.of(ctx), name, namespace, overrides, how, hold=hold)
