"""`vcctl evict node`."""

from typing import Annotated

import typer

from vcctl.cli import evicting, options
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError

_LONGEST_WAIT = 365 * 86400


def run(
    ctx: typer.Context,
    nodes: Annotated[list[str] | None, typer.Argument(metavar="NAME...", autocompletion=names.nodes)] = None,
    labels: options.Labels = "",
    after: Annotated[
        float,
        typer.Option(
            "--after", metavar="DURATION", parser=options.seconds, help="Let jobs finish for so long, then evict."
        ),
    ] = 0,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    reason: Annotated[
        str, typer.Option("--reason", metavar="TEXT", help="Why, for `gpu nodes`, `status` and the victims' Events.")
    ] = "",
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Do not read the whole cluster to say which jobs fit elsewhere.")
    ] = False,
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
    """Cordon nodes and drain them gang by gang.

    All are cordoned before anything is evicted, so no job is evicted twice. A gang that would fall below its minimum
    is evicted whole, from other nodes too. A job that an eviction might end is suspended first, and resumed once its
    pods are gone. Disruption budgets are waited for until --timeout. DaemonSet and static pods stay.
    `vcctl release node/NAME` uncordons a node.

    \b
    Examples:
      vcctl evict node gpu-7 --dry-run
      vcctl evict node gpu-7 gpu-8 --reason "XID 79" --timeout 30m
      vcctl evict node -l rack=r2 --after 4h --reason "new driver"
    """
    labels = labels.strip()  # a blank selector would match every node
    if bool(nodes) == bool(labels):
        raise UsageError("name the nodes or give -l, not both" if nodes else "name the nodes to drain, or give -l")
    wanted = list(dict.fromkeys(name.removeprefix("node/").removeprefix("nodes/") for name in nodes or ()))
    if "" in wanted:
        raise UsageError("a node's name is empty")
    if after > _LONGEST_WAIT:
        raise UsageError("--after can be 365d at most")
    from vcctl.cli import draining

    rules = evicting.Overrides(force, emptydir, do_not_disrupt, critical, job_end, unchecked, node_manager).rules()
    chosen = evicting.Options(dry_run, yes, reason, timeout, grace_period)
    draining.run(Env.of(ctx), wanted, labels, rules, chosen, after=after, check=not no_check)
