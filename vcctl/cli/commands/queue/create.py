from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from vcctl.cli import options, upstream
from vcctl.cli.commands.queue import options as queue_options
from vcctl.cli.env import Env

if TYPE_CHECKING:
    from vcctl.actions.writes import Write


def run(
    ctx: typer.Context,
    queue: upstream.NewName = None,
    name: upstream.QueueFlag = None,
    weight: queue_options.Weight = 1,
    parent: queue_options.Parent = None,
    capability: queue_options.Capability = None,
    deserved: queue_options.Deserved = None,
    guarantee: queue_options.Guarantee = None,
    priority: queue_options.Priority = None,
    reclaimable: queue_options.Reclaimable = None,
    state: Annotated[
        Literal["Open", "Closed"],
        typer.Option("-S", "--state", metavar="STATE", case_sensitive=False, help="Open or Closed."),
    ] = "Open",
    command_namespace: queue_options.CommandNamespace = "default",
    wait: upstream.Wait = False,
    timeout: upstream.WaitTimeout = 300,
    dry_run: options.DryRun = False,
) -> None:
    """Create a queue.

    Volcano refuses jobs for a new queue until its controller has opened it, which --wait waits for.

    \b
    Examples:
      vcctl queue create research -w 2 --capability nvidia.com/gpu=16 --wait
      vcctl queue create nlp --parent research --deserved nvidia.com/gpu=8
    """
    from vcctl.actions import queues, writes
    from vcctl.objects.volcano.scheduling import QUEUE
    from vcctl.sources.cluster import lookup

    env = Env.of(ctx)
    name = upstream.one_name("queue", queue, name)
    settings = queues.Settings(weight, parent, capability, deserved, guarantee, priority, reclaimable)
    spec = {"weight": 1} | settings.spec(removing=False)
    write = writes.creation(QUEUE, queues.manifest(name, spec))
    if parent and not upstream.only_prints(env, dry_run):
        queues.check_parent(env.source, name, parent)
    if not upstream.only_prints(env, dry_run):
        for warning in queues.unknown_resources(env.source, spec):
            env.terminal.warn(warning)
    if dry_run:
        _rehearse(env, write, spec, state)
        return
    write = writes.create(env.cluster, write)
    if state == "Closed":
        queues.close_new(env.cluster, name, command_namespace)
    upstream.report(env, [write])
    if wait:
        states = queues.SHUT if state == "Closed" else ("Open",)
        queues.await_state(env.cluster, lookup.require(env.cluster, QUEUE, name), states, timeout)


def _rehearse(env: Env, write: "Write", spec: dict[str, Any], state: Literal["Open", "Closed"]) -> None:
    if upstream.only_prints(env, dry_run=True):
        upstream.report(env, [write])
        return
    from vcctl.actions import queues
    from vcctl.analysis.queues.change import with_spec, with_state
    from vcctl.cli import forecast

    for warning in queues.rehearse(env.source, write, spec):
        env.terminal.warn(warning)
    forecast.show_effects(env, write, lambda now: with_state(with_spec(now, write.name, spec), write.name, state))
