from typing import Annotated

import typer

from vcctl.cli import options, upstream
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    queue: upstream.Queue = None,
    name: upstream.QueueFlag = None,
    force: Annotated[bool, typer.Option("--force", help="Delete it even if it still has jobs.")] = False,
    dry_run: options.DryRun = False,
) -> None:
    """Delete a queue.

    One that still has unfinished jobs or podgroups is refused, since Volcano would never schedule them again.

    \b
    Examples:
      vcctl queue delete staging
    """
    from vcctl.actions import queues, writes
    from vcctl.objects.volcano.scheduling import QUEUE
    from vcctl.sources.cluster import lookup

    env = Env.of(ctx)
    write = writes.Write("delete", QUEUE, "", upstream.one_name("queue", queue, name))
    if not force:
        queues.check_delete(env.source, lookup.require(env.source, QUEUE, write.name))
    if not dry_run:
        upstream.apply(env, [write], None, dry_run=False)
        return
    from vcctl.analysis.queues import change as queue_change
    from vcctl.cli import forecast

    lookup.require(env.source, QUEUE, write.name)
    forecast.show_effects(env, write, lambda now: queue_change.without(now, write.name))
