import sys
from collections.abc import Iterable

import typer

from vcctl.cli import options, upstream
from vcctl.cli.env import Env

MOST_GROUPS = 8
"""Of a job's podgroups, how many have their events read."""


def run(
    ctx: typer.Context, job: upstream.Job = None, name: upstream.JobFlag = None, namespace: options.Namespace = None
) -> None:
    """Show a job with its pods, events and diagnosis.

    \b
    Examples:
      vcctl job view train -n ml
      vcctl job view pytorchjob/bert
    """
    from vcctl.objects import job_members
    from vcctl.objects.kubernetes import exits
    from vcctl.objects.kubernetes.core import EVENT
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.jobs import JOB
    from vcctl.objects.volcano.scheduling import PODGROUP
    from vcctl.sources.cluster import job_pods, jobs
    from vcctl.views.jobs import detail as job_detail
    from vcctl.views.jobs import listing

    env = Env.of(ctx)
    name, namespace = upstream.one_name("job", job, name), upstream.one_namespace(env, namespace)
    found, manifest = jobs.whole(env.source, name, namespace)
    kind, subject = found.kind, found.job

    def events(names: Iterable[str]) -> list[Want]:
        return [Want(EVENT, namespace, fields=f"involvedObject.name={each}") for each in names]

    if kind == JOB:
        named = [Want(PODGROUP, namespace, name=each) for each in subject.group_names]
        around = job_pods.read(env.source, kind, subject, *named, *events(subject.group_names))
    else:
        around = job_pods.read(env.source, kind, subject, Want(PODGROUP, namespace), *events([subject.name]))
        groups = [each.name for each in job_members.podgroups(around, kind, subject) if each.name != subject.name]
        around = around.merged(env.source.read(*events(groups[:MOST_GROUPS])))
    pods = job_pods.pods_of(around, kind, subject)
    detail = job_detail.Detail(kind, subject, manifest, around.edited(put=[(kind, subject)]), pods)
    row = detail.summary
    if listing.shows_failure(row) or row.retries or any(map(exits.of, pods)):
        from vcctl.cli import failures

        failure, _ = failures.of_job(env.source, kind, subject)
        detail.failure = failure if failure.is_failing else None
    waits = listing.is_pending(row, listing.holds_on([row], around.now)) or (row.phase == "Running" and row.pending)
    if not waits or env.output in ("name", "csv", "markdown"):  # which have no place for a diagnosis
        env.terminal.show(job_detail.view(detail))
        return
    if not env.terminal.is_structured:
        env.terminal.draw(job_detail.view(detail), sys.stdout)
    from vcctl.cli import job_causes
    from vcctl.views import diagnosis

    env.terminal.show(job_detail.view(detail, diagnosis.view(job_causes.diagnosis(env, kind, subject), in_full=True)))
