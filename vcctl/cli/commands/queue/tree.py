import typer

from vcctl.cli.commands.queue import describe
from vcctl.cli.env import Env


def run(ctx: typer.Context) -> None:
    """Show the queues as a tree, with their shares.

    Figures are GPUs, or cores on a cluster that has none. `vcctl queue describe` has every resource.

    \b
    Examples:
      vcctl queue tree
      vcctl queue tree -o wide
    """
    from vcctl.views.queues import shares as queue_shares

    env = Env.of(ctx)
    env.terminal.show(queue_shares.tree(describe.reports(env)))
