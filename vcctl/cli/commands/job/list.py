import sys
from typing import Annotated, Any

import typer

from vcctl.cli import following, options, upstream
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError

PHASES = (
    *("Pending", "Running", "Restarting", "Aborting", "Aborted", "Suspended"),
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
Kinds = Annotated[
    list[str] | None,
    typer.Option(
        "--kind",
        metavar="KIND",
        help="Only these kinds: job,pytorchjob. With all, also those that never end.",
        autocompletion=names.job_kinds,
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
    kinds: Kinds = None,
    with_causes: Annotated[bool, typer.Option("--causes", help="Say why pending jobs wait, as -o wide does.")] = False,
    sort_by: options.SortBy = "",
    no_headers: options.NoHeaders = False,
    watch: options.Watch = False,
) -> None:
    """List jobs.

    It shows Volcano Jobs and every other kind that ends by itself, such as PyTorchJobs and RayJobs. -o name prints
    other kinds only with --kind.

    -o wide adds each job's queue and GPUs and, if it is pending or failing, the cause. If a job has failed, a further
    column gives the reason. A job that vcctl has stopped has the phase Held, and a last column says who placed the
    hold and why.

    \b
    Examples:
      vcctl job list -A -o wide --phase Pending
      vcctl job list -q research -l team=nlp
      vcctl job list --kind pytorchjob --sort-by age --watch
    """
    from vcctl.analysis.job_summary import Summary
    from vcctl.cli import job_rows
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.jobs import ABORTED, JOB, Job
    from vcctl.sources.source import Source
    from vcctl.views.jobs import listing as jobs
    from vcctl.views.render.view import View

    wanted = {phase.strip().title() for listed in phases or () for phase in listed.split(",")}
    if unknown := wanted.difference(PHASES):
        raise UsageError(f"a job has no phase {min(unknown)!r}", hint=f"The phases are {', '.join(PHASES)}.")
    env = Env.of(ctx)
    words = [word.strip() for listed in kinds or () for word in listed.split(",")]
    asked = job_rows.kinds_named(words) if words else [JOB] if env.output == "name" else []
    want = Want(JOB, env.scope(namespace, everywhere), labels=labels, required=True)
    detailed = env.output not in ("table", "name") or bool(
        sort_by or with_causes or ((queue or scheduler) and asked != [JOB])
    )
    explains = with_causes or env.output == "wide" or sort_by.lower().lstrip("-") == "cause"
    is_for_people = sys.stdout.isatty() and not env.terminal.is_structured

    def view(source: Source) -> View[Any]:
        read = job_rows.read(env, source, want, asked, detailed=detailed)
        holds, warnings = jobs.holds_on(read.rows, read.now), read.warnings

        def is_wanted(row: Summary) -> bool:
            shown = jobs.phase(row, holds) or "Pending"
            return shown in wanted or (row.phase in (*ABORTED, "Suspended") and row.phase in wanted)

        def job_named(name: str, space: str) -> Job | None:
            listed = env.source.read(Want(JOB, space, name=name)) if labels or not read.volcano else read.volcano
            return listed.get(JOB, name, space)

        chosen = [
            row
            for row in read.rows
            if part in row.job.metadata.name
            and queue in ("", row.queue)
            and scheduler in ("", row.scheduler)
            and (not wanted or is_wanted(row))
        ]
        if not (asked or is_for_people) and (namesakes := job_rows.namesakes(source, want, read, chosen)):
            left_out = set(map(id, namesakes))
            chosen = [row for row in chosen if id(row) not in left_out]
            some = ", ".join(map(jobs.label, namesakes[:3])) + (", ..." if len(namesakes) > 3 else "")
            warnings.append(f"Shown only with --kind, as a Volcano Job has the same name: {some}.")
        if env.is_live and read.volcano:
            from vcctl.actions.jobs import unfinished

            warnings += unfinished.warnings(env.cluster, want.namespace, job_named)
        if "=" in part:
            warnings.append("--selector matches part of a job's name; for labels use -l.")
        causes: jobs.Causes = {}
        if explains and (waiting := [row for row in chosen if jobs.is_pending(row, holds)]):
            from vcctl.cli import job_causes

            causes, more = job_causes.causes(env, source, waiting)
            warnings = list(dict.fromkeys(warnings + more))
        failed = {}
        looping = {id(row) for row in chosen if jobs.may_crash_loop(row)} if explains else set()
        suspects = [row for row in chosen if jobs.shows_failure(row) or id(row) in looping]
        if suspects and env.output != "name":
            from vcctl.cli import failures
            from vcctl.views.failures import brief

            found, more = failures.of_jobs(source, [(row.kind, row.job) for row in suspects], only_ended=not looping)
            failed = {(each.job.namespace, each.label): brief(each) for each in found}
            warnings = list(dict.fromkeys(warnings + more))
        return jobs.listing(
            chosen,
            {(row.kind, row.job.key): hold for row in chosen if (hold := jobs.hold_on(row, holds))} if holds else {},
            read.now,
            namespaces=everywhere,
            causes=causes if explains else None,
            failures=failed,
            warnings=warnings,
        )

    following.show(env, view, watch=watch, sort_by=sort_by, headers=not no_headers)
