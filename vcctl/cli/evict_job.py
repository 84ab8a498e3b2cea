"""`vcctl evict job`."""

from typing import Annotated

import typer

from vcctl.cli import evicting, names, options


def run(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", autocompletion=names.jobs)],
    namespace: options.Namespace = None,
    hold: evicting.Keep = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    reason: evicting.Reason = "",
    timeout: options.Timeout = 120,
    grace_period: evicting.Grace = None,
    force: evicting.Force = False,
    delete_emptydir_data: evicting.EmptyDir = False,
    ignore_do_not_disrupt: evicting.DoNotDisrupt = False,
    allow_critical: evicting.Critical = False,
    allow_node_manager: evicting.NodeManager = False,
    allow_job_end: evicting.JobEnd = False,
    allow_unchecked: evicting.Unchecked = False,
) -> None:
    """Evict a whole Volcano Job.

    Its pods are re-created and queue again, so they may take the same room. With --hold they stay away until
    `vcctl release`.

    \b
    Examples:
      vcctl evict job train --dry-run
      vcctl evict job train --hold --reason "paused for the demo"
    """
    from vcctl.objects.jobs import JOB

    evicting.gang(ctx, JOB, name.removeprefix("job/"))
