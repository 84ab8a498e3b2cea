"""`vcctl preempt`."""

from typing import Annotated

import typer

from vcctl.cli import evicting, making_room, options
from vcctl.cli.completion import names
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    target: Annotated[str, typer.Argument(metavar="TARGET", autocompletion=names.targets)],
    namespace: options.Namespace = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    reason: evicting.Reason = "",
    timeout: making_room.Timeout = None,
    grace_period: evicting.Grace = None,
    solver_timeout: making_room.SolverTimeout = 10,
    any_priority: Annotated[
        bool, typer.Option("--any-priority", help="Choose by the loss alone, whatever the priorities.")
    ] = False,
    any_queue: Annotated[
        bool, typer.Option("--any-queue", help="Also evict from queues within their share, and pods in no queue.")
    ] = False,
    ignore_preemptable: making_room.Preemptable = False,
    max_gpu_hours: making_room.MaxGpuHours = None,
    spare: making_room.Spare = None,
    allow_unmodelled: making_room.Unmodelled = False,
    force: evicting.Force = False,
    emptydir: evicting.EmptyDir = False,
    do_not_disrupt: evicting.DoNotDisrupt = False,
    critical: evicting.Critical = False,
    node_manager: evicting.NodeManager = False,
    job_end: evicting.JobEnd = False,
    unchecked: evicting.Unchecked = False,
) -> None:
    """Start a pending job by evicting others, with the least loss.

    Evicts jobs of lower priority in the job's queue, and jobs of other queues above their share. It first reserves
    the nodes and the queue's share, so that the job gets what is freed. After a crash, `vcctl release` undoes that.

    \b
    Examples:
      vcctl preempt job/train -n ml --dry-run
      vcctl preempt pytorchjob/bert --reason "paper deadline" --timeout 10m
      vcctl preempt job/train --max-gpu-hours 50 --spare job/demo --spare queue/prod
    """
    from vcctl.analysis.preemption import planner

    env = Env.of(ctx)
    overrides = evicting.Overrides(
        force, emptydir, do_not_disrupt, critical, job_end, unchecked, node_manager, preemptable=ignore_preemptable
    )
    rules = making_room.rules(overrides, allow_unmodelled)
    reach = making_room.reach(any_priority, any_queue, max_gpu_hours, spare)
    make = making_room.for_target(env, target, namespace, rules, reach, solver_timeout, planner.EVICTING)
    making_room.run(env, make, making_room.Options(dry_run, yes, reason, timeout, grace_period))
