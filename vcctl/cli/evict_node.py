"""`vcctl evict node`."""

from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import evicting, names, options
from vcctl.cli.env import Env

if TYPE_CHECKING:
    from vcctl.analysis.eviction.plans import Plan


def run(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", autocompletion=names.nodes)],
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    reason: evicting.Reason = "",
    timeout: options.Timeout = 600,
    grace_period: evicting.Grace = None,
    force: evicting.Force = False,
    delete_emptydir_data: evicting.EmptyDir = False,
    ignore_do_not_disrupt: evicting.DoNotDisrupt = False,
    allow_critical: evicting.Critical = False,
    allow_node_manager: evicting.NodeManager = False,
    allow_job_end: evicting.JobEnd = False,
    allow_unchecked: evicting.Unchecked = False,
) -> None:
    """Cordon a node and drain it gang by gang.

    A gang that would fall below its minimum goes whole, from other nodes too. Disruption budgets are waited for until
    --timeout. DaemonSet and static pods stay. `vcctl release node/NAME` lifts the cordon.

    \b
    Examples:
      vcctl evict node gpu-7 --dry-run
      vcctl evict node gpu-7 --reason "XID 79" --timeout 30m
    """
    env = Env.of(ctx)

    def plan() -> "Plan":
        from vcctl.analysis.eviction import drain
        from vcctl.scheduler import installation
        from vcctl.sources import survey

        snapshot = survey.survey(env.source)
        scheduler = installation.schedulers(snapshot, env.volcano_version)[0]
        return drain.plan(snapshot, name.removeprefix("node/"), evicting.rules(ctx), scheduler)

    evicting.evict(env, plan, ctx.params, patient=True)
