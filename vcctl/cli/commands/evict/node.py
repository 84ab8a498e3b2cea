"""`vcctl evict node`."""

from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import evicting, options
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import Incomplete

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
    emptydir: evicting.EmptyDir = False,
    do_not_disrupt: evicting.DoNotDisrupt = False,
    critical: evicting.Critical = False,
    node_manager: evicting.NodeManager = False,
    job_end: evicting.JobEnd = False,
    unchecked: evicting.Unchecked = False,
) -> None:
    """Cordon a node and drain it gang by gang.

    A gang that would fall below its minimum is evicted whole, from other nodes too. A job that an eviction might end is
    suspended first, and resumed once its pods are gone. Disruption budgets are waited for until --timeout. DaemonSet
    and static pods stay. `vcctl release node/NAME` uncordons it.

    \b
    Examples:
      vcctl evict node gpu-7 --dry-run
      vcctl evict node gpu-7 --reason "XID 79" --timeout 30m
    """
    env = Env.of(ctx)
    overrides = evicting.Overrides(force, emptydir, do_not_disrupt, critical, job_end, unchecked, node_manager)

    def plan() -> "Plan":
        from vcctl.analysis.eviction import drain
        from vcctl.scheduler import installation
        from vcctl.sources import reading

        snapshot = reading.read_cluster(env.source)
        scheduler = installation.schedulers(snapshot, env.volcano_version)[0]
        return drain.plan(snapshot, name.removeprefix("node/"), overrides.rules(), scheduler)

    if evicting.evict(env, plan, evicting.Options(dry_run, yes, reason, timeout, grace_period), patient=True):
        _check_empty(env, name.removeprefix("node/"))


def _check_empty(env: Env, node: str) -> None:
    """A pod can be bound between the plan and the cordon, or tolerate the cordon."""
    from vcctl.analysis.eviction import protection, work
    from vcctl.objects.kubernetes.pods import POD
    from vcctl.objects.snapshot import Want

    here = env.cluster.read(Want(POD, fields=f"spec.nodeName={node}", required=True)).all(POD)
    if new := [f"{p.namespace}/{p.name}" for p in here if work.is_placed(p) and not protection.belongs_to_node(p)]:
        raise Incomplete(f"pods came to node {node} after the plan was made: {', '.join(new)}", hint="Run it again.")
