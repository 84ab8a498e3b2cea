import typer

from vcctl.cli.env import Env


def run(ctx: typer.Context) -> None:
    """Show Volcano's health, GPUs, queues and what blocks most work.

    \b
    Examples:
      vcctl status
      vcctl status --demo -o wide
    """
    from vcctl.analysis import audit, gpus, queue_report
    from vcctl.analysis.diagnosis import pending
    from vcctl.objects import holds
    from vcctl.objects.deployments import DEPLOYMENT
    from vcctl.objects.dra import SLICE
    from vcctl.objects.nodes import NODE
    from vcctl.objects.pods import POD
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano import PODGROUP
    from vcctl.scheduler import installation
    from vcctl.scheduler.session import Session
    from vcctl.sources import survey
    from vcctl.views import status

    env = Env.of(ctx)
    with env.terminal.progress(f"Reading {env.source.origin}"):
        snapshot = survey.survey(env.source, also=[Want(SLICE), *holds.wants(None, env.source.namespace)])
    with env.terminal.progress("Replaying the scheduler"):
        schedulers = installation.schedulers(snapshot, env.volcano_version)
        sessions = [Session(snapshot, each) for each in schedulers]
        result = status.Status(
            origin=snapshot.origin,
            schedulers=schedulers,
            controller=installation.controller(snapshot),
            gpus=gpus.totals(snapshot) if NODE in snapshot.objects else None,
            queues=queue_report.of(sessions[0]),
            audit=audit.of(sessions),
            pending=pending.diagnose(snapshot, version=env.volcano_version),
            holds=holds.found(snapshot),
            sees_deployments=snapshot.sees(DEPLOYMENT),
            sees_all_work=snapshot.sees(PODGROUP) and snapshot.sees(POD),
        )
    env.terminal.show(status.view(result))
