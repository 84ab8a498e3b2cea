"""`vcctl evict job`."""

from typing import Annotated

import typer

from vcctl.cli import evicting, names, options


@evicting.overrides(but="allow_daemonset")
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
    **_: bool,
) -> None:
    """Evict a whole Volcano Job.

    Its pods are re-created and queue again, so they may take the same room. With --hold they stay away until
    `vcctl release`. A job that an eviction might end is suspended first, and resumed once its pods are gone.

    \b
    Examples:
      vcctl evict job train --dry-run
      vcctl evict job train --hold --reason "paused for the demo"
    """
    from vcctl.objects.jobs import JOB

    evicting.gang(ctx, JOB, name.removeprefix("job/"))
