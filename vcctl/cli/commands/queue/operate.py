from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from vcctl.cli import options, upstream
from vcctl.cli.commands.queue import options as queue_options
from vcctl.cli.env import Env
from vcctl.errors import UsageError

if TYPE_CHECKING:
    from vcctl.actions.writes import Write


def run(
    ctx: typer.Context,
    action: Annotated[
        Literal["open", "close", "update"],
        typer.Option("-a", "--action", metavar="ACTION", help="open, close or update."),
    ],
    queue: upstream.Queue = None,
    name: upstream.QueueFlag = None,
    weight: queue_options.Weight = None,
    parent: queue_options.Parent = None,
    capability: queue_options.Capability = None,
    deserved: queue_options.Deserved = None,
    guarantee: queue_options.Guarantee = None,
    priority: queue_options.Priority = None,
    reclaimable: queue_options.Reclaimable = None,
    command_namespace: queue_options.CommandNamespace = "default",
    wait: upstream.Wait = False,
    timeout: upstream.WaitTimeout = 300,
    dry_run: options.DryRun = False,
) -> None:
    """Open, close or update a queue.

    An update changes only the resources that it lists, and cpu- removes one. With --dry-run it lists the gangs that
    would start, stall or become reclaimable.

    \b
    Examples:
      vcctl queue operate research -a close --wait
      vcctl queue operate research -a update --capability nvidia.com/gpu=20 --dry-run
    """
    from vcctl.actions import queues
    from vcctl.actions.writes import Write
    from vcctl.objects.volcano.scheduling import QUEUE

    env = Env.of(ctx)
    write = Write(action, QUEUE, "", upstream.one_name("queue", queue, name))
    spec = queues.Settings(weight, parent, capability, deserved, guarantee, priority, reclaimable).spec(removing=True)
    if action == "update":
        _update(env, write, spec, dry_run)
    elif spec:
        raise UsageError(f"--{next(iter(spec))} goes with -a update, not -a {action}")
    else:
        _switch(env, write, command_namespace, timeout if wait else None, dry_run)


def _update(env: Env, write: "Write", spec: dict[str, Any], dry_run: bool) -> None:
    from vcctl.actions import queues

    if not spec:
        raise UsageError(
            "nothing to update", hint="Give a --weight above 0, or --capability, --deserved, --parent, ..."
        )
    if "parent" in spec:
        queues.check_parent(env.source, write.name, spec["parent"])
    for warning in queues.unknown_resources(env.source, spec):
        env.terminal.warn(warning)
    if dry_run:
        from vcctl.analysis.queues import change as queue_change
        from vcctl.cli import forecast

        for warning in queues.rehearse(env.source, write, spec):
            env.terminal.warn(warning)
        forecast.show_effects(env, write, lambda now: queue_change.with_spec(now, write.name, spec))
        return
    upstream.report(env, [queues.update(env.cluster, write, spec)])


def _switch(env: Env, write: "Write", namespace: str, seconds: float | None, dry_run: bool) -> None:
    from vcctl.actions import commands, queues
    from vcctl.objects.volcano.scheduling import QUEUE
    from vcctl.sources.cluster import lookup

    queue, opening = lookup.require(env.source, QUEUE, write.name), write.action == "open"
    states = ("Open",) if opening else queues.SHUT
    if queue.status.state in states:
        write.outcome = "unchanged"
    elif opening:
        queues.check_open(env.source, queue)
    else:
        queues.check_close(queue)
    if write.outcome == "planned" and dry_run:
        from vcctl.analysis.queues import change as queue_change
        from vcctl.cli import forecast

        forecast.show_effects(
            env, write, lambda now: queue_change.with_state(now, queue.name, "Open" if opening else "Closed")
        )
        return
    if write.outcome == "planned":
        commands.send(env.cluster, QUEUE, queue, "OpenQueue" if opening else "CloseQueue", namespace=namespace)
        write.outcome = "done"
    upstream.report(env, [write])
    if seconds is not None and not dry_run:
        queue = queues.await_state(env.cluster, queue, states, seconds)
        if queue.status.state == "Closing":
            env.terminal.note(
                f"queue/{queue.name} is Closing: it admits nothing new, and closes when its podgroups are gone"
            )
