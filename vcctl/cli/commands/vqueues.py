import typer

from vcctl.cli import upstream
from vcctl.cli.commands.queue import get as queue_get
from vcctl.cli.env import Env


def run(ctx: typer.Context, queue: upstream.Queue = None, name: upstream.QueueFlag = None) -> None:
    """List queues, or show one.

    Like vcctl queue list or, with a name, vcctl queue get, except that the Parent column comes last.

    \b
    Examples:
      vqueues
      vqueues -n research
    """
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.scheduling import QUEUE
    from vcctl.sources.cluster import tables
    from vcctl.views.queues import listing as queues

    env = Env.of(ctx)
    if named := upstream.all_names("queue", [queue], name):
        view = queue_get.view(env, *named)
    else:
        view = queues.listing(*tables.read_with_tally(env.source, Want(QUEUE, required=True)))
    view.columns = sorted(view.columns, key=lambda column: (column.wide, column.header == "Parent"))
    env.terminal.show(view)
