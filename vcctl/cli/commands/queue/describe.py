from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from vcctl.cli import upstream
from vcctl.cli.env import Env
from vcctl.errors import VcctlError

if TYPE_CHECKING:
    from vcctl.analysis.queues.report import Reports


def run(ctx: typer.Context, queues: upstream.Queues = None, name: upstream.QueueFlag = None) -> None:
    """Show what queues hold, deserve and could give a new job.

    With no name it shows every queue. Reserved is what admitted gangs that do not run yet are promised. Available is
    the most that one new job could get now, with the limit that sets it. Waiting gangs are listed in the order that
    the scheduler tries them.

    \b
    Examples:
      vcctl queue describe research
      vcctl queue describe -o json
    """
    from vcctl.views.queues import shares as queue_shares

    env = Env.of(ctx)
    wanted = upstream.all_names("queue", queues, name)
    env.terminal.show(queue_shares.described(reports(env, wanted)))


def reports(env: Env, wanted: Sequence[str] = ()) -> "Reports":
    from vcctl.analysis.queues import report as queue_report
    from vcctl.objects.volcano.scheduling import QUEUE
    from vcctl.sources import reading

    with env.terminal.progress(f"Reading {env.source.origin}"):
        snapshot = reading.read_cluster(env.source)
    if QUEUE not in snapshot.objects:
        raise VcctlError(f"the queues of {snapshot.origin} could not be read", hint=snapshot.gaps[QUEUE].message)
    for name in wanted:
        snapshot.require(QUEUE, name)
    return queue_report.take(snapshot, wanted, version=env.volcano_version)
