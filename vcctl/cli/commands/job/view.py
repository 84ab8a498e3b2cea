import typer

from vcctl.cli import options, upstream
from vcctl.cli.env import Env


def run(
    ctx: typer.Context, job: upstream.Job = None, name: upstream.JobFlag = None, namespace: options.Namespace = None
) -> None:
    """Show a job with its pods, events and diagnosis.

    \b
    Examples:
      vcctl job view train -n ml
    """
    from vcctl.objects import keys
    from vcctl.objects.kubernetes.core import EVENT
    from vcctl.objects.kubernetes.pods import POD
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.jobs import JOB
    from vcctl.objects.volcano.scheduling import PODGROUP
    from vcctl.sources.cluster import lookup
    from vcctl.views.jobs import detail as job_detail
    from vcctl.views.jobs import listing as jobs

    env = Env.of(ctx)
    name, namespace = upstream.one_name("job", job, name), upstream.one_namespace(env, namespace)
    found, manifest = lookup.whole(env.source, JOB, name, namespace)
    around = env.source.read(
        Want(POD, namespace, labels=f"{keys.JOB}={name}"),
        *(Want(PODGROUP, namespace, name=each) for each in found.group_names),
        *(Want(EVENT, namespace, fields=f"involvedObject.name={each}") for each in found.group_names),
    )
    detail = job_detail.Detail(found, manifest, around.edited(put=[(JOB, found)]))
    is_waiting = jobs.is_pending(found, jobs.holds_on([found], around.now)) or (
        found.phase == "Running" and found.status.pending
    )
    if not is_waiting:
        env.terminal.show(job_detail.view(detail))
        return
    from vcctl.cli import forecast
    from vcctl.views import diagnosis

    env.terminal.show(job_detail.view(detail, diagnosis.view(forecast.diagnosis(env, found), in_full=True)))
