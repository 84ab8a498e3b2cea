"""`vcctl defrag`."""

from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import evicting, making_room, options
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError

if TYPE_CHECKING:
    from vcctl.analysis.preemption.moving import WholeNodes
    from vcctl.analysis.preemption.preemption import Preemption


def run(
    ctx: typer.Context,
    target: Annotated[str | None, typer.Argument(metavar="[TARGET]", autocompletion=names.targets)] = None,
    namespace: options.Namespace = None,
    free_nodes: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Leave N nodes with all their GPUs free. Those that are free count."),
    ] = None,
    labels: Annotated[
        str,
        typer.Option(
            "-l",
            "--labels",
            metavar="SELECTOR",
            parser=options.label_selector,
            help="Free only nodes with these labels.",
        ),
    ] = "",
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    reason: evicting.Reason = "",
    timeout: making_room.Timeout = None,
    grace_period: evicting.Grace = None,
    solver_timeout: making_room.SolverTimeout = 10,
    max_gpu_hours: making_room.MaxGpuHours = None,
    spare: making_room.Spare = None,
    any_priority: making_room.PassHigher = False,
    any_queue: making_room.AboveShare = False,
    allow_unmodelled: making_room.Unmodelled = False,
    ignore_preemptable: making_room.Preemptable = False,
    emptydir: evicting.EmptyDir = False,
    do_not_disrupt: evicting.DoNotDisrupt = False,
    critical: evicting.Critical = False,
    node_manager: evicting.NodeManager = False,
) -> None:
    """Move jobs to make whole nodes free, with the least loss.

    A moved job is evicted and starts again, from its last checkpoint, on nodes that are reserved for it. The command
    ends when every one runs again. With neither TARGET nor --free-nodes it changes nothing, and shows what whole
    nodes would cost.

    \b
    Examples:
      vcctl defrag
      vcctl defrag job/finetune -n ml --dry-run
      vcctl defrag --free-nodes 2 -l nvidia.com/gpu.product=NVIDIA-H100-80GB-HBM3
    """
    if target is not None and free_nodes:
        raise UsageError("give a job or --free-nodes, not both")
    from vcctl.analysis.preemption import moving
    from vcctl.objects.kubernetes import selectors
    from vcctl.sources import reading
    from vcctl.views import preemption as views

    env, selector = Env.of(ctx), selectors.parse(labels) if labels.strip() else None
    overrides = evicting.Overrides(
        None, emptydir, do_not_disrupt, critical, None, None, node_manager, preemptable=ignore_preemptable
    )
    rules = making_room.rules(overrides, allow_unmodelled)
    reach = making_room.reach(any_priority, any_queue, max_gpu_hours, spare)
    how = making_room.Options(dry_run, yes, reason or "moved to other nodes", timeout, grace_period)

    def whole_nodes() -> "WholeNodes":
        snapshot = reading.read_cluster(env.source, env.source.namespace)
        return moving.WholeNodes(snapshot, selector, rules, reach, solver_timeout, env.volcano_version)

    def make() -> "Preemption":
        with env.terminal.progress("Planning"):
            return whole_nodes().plan(free_nodes or 0)

    if target is not None:
        method = moving.method(selector)
        making_room.run(env, making_room.for_target(env, target, namespace, rules, reach, solver_timeout, method), how)
    elif free_nodes:
        making_room.run(env, make, how)
    else:
        with env.terminal.progress("Planning"):
            costs = whole_nodes().costs()
        env.terminal.show(views.costs(costs, labels))
