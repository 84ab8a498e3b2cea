from typing import Annotated

import typer

from vcctl.cli import options, upstream
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError
from vcctl.sentences import Text

PHASES = (
    *("Pending", "Running", "Restarting", "Aborting", "Aborted"),
    *("Completing", "Completed", "Terminating", "Terminated", "Failed", "Held"),
)
Phases = Annotated[
    list[str] | None,
    typer.Option(
        "--phase",
        metavar="PHASE",
        help="Only jobs in these phases: Pending,Running.",
        autocompletion=names.among(*PHASES),
    ),
]


def run(
    ctx: typer.Context,
    namespace: options.Namespace = None,
    everywhere: options.AllNamespaces = False,
    queue: options.InQueue = "",
    phases: Phases = None,
    labels: options.Labels = "",
    scheduler: upstream.Scheduler = "",
    part: upstream.NamePart = "",
    with_causes: Annotated[bool, typer.Option("--causes", help="Say why pending jobs wait, as -o wide does.")] = False,
) -> None:
    """List jobs.

    -o wide adds each job's queue and GPUs and, if it is pending, the cause. A job that vcctl has stopped has the
    phase Held, and a last column says who placed the hold and why.

    \b
    Examples:
      vcctl job list -A -o wide --phase Pending
      vcctl job list -q research -l team=nlp
    """
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.jobs import ABORTED, JOB, Job
    from vcctl.sources.cluster import listing
    from vcctl.views.jobs import listing as jobs

    wanted = {phase.strip().title() for listed in phases or () for phase in listed.split(",")}
    if unknown := wanted.difference(PHASES):
        raise UsageError(f"a job has no phase {min(unknown)!r}", hint=f"The phases are {', '.join(PHASES)}.")
    env = Env.of(ctx)
    want = Want(JOB, env.scope(namespace, everywhere), labels=labels, required=True)
    read = listing.jobs(env.source, want, templates=env.output not in ("table", "name"))
    holds = jobs.holds_on(read.all(JOB), read.now)

    def is_wanted(job: Job) -> bool:
        shown = jobs.phase(job, holds) or "Pending"
        return shown in wanted or (job.phase in ABORTED and job.phase in wanted)

    chosen = [
        job
        for job in read.all(JOB)
        if part in job.metadata.name
        and queue in ("", job.spec.queue)
        and scheduler in ("", job.spec.scheduler_name)
        and (not wanted or is_wanted(job))
    ]
    warnings: list[Text] = [*read.warnings()]
    if env.is_live:
        from vcctl.actions.jobs import unfinished

        def job_named(name: str, space: str) -> Job | None:
            listed = env.source.read(Want(JOB, space, name=name)) if labels else read
            return listed.get(JOB, name, space)

        warnings += unfinished.warnings(env.cluster, want.namespace, job_named)
    if "=" in part:
        warnings.append("--selector matches part of a job's name; for labels use -l.")
    causes: dict[tuple[str, str], str] = {}
    explains = with_causes or env.output == "wide"
    if explains and (waiting := [job for job in chosen if jobs.is_pending(job, holds)]):
        from vcctl.cli import forecast

        causes, more = forecast.causes(env, waiting)
        warnings = list(dict.fromkeys(warnings + more))
    env.terminal.show(
        jobs.listing(
            chosen,
            {j.key: holds[j.key] for j in chosen if j.key in holds} if holds else {},
            namespaces=everywhere,
            causes=causes if explains else None,
            warnings=warnings,
        )
    )
