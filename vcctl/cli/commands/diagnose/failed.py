from typing import Annotated

import typer

from vcctl.cli import options
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError


def run(
    ctx: typer.Context,
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[TARGET]",
            help="Such as job/NAME or pod/NAME. Default: all failing jobs.",
            autocompletion=names.targets,
        ),
    ] = None,
    namespace: options.Namespace = None,
    everywhere: options.AllNamespaces = False,
) -> None:
    """Say why jobs failed, restart or crash in a loop.

    In a gang every pod fails, and only the first matters. It names that pod, shows the lines of its log that matter,
    and says whether the job, a node or an eviction is to blame. When the evidence is gone or tied, it says unknown.
    It exits 0 whatever it finds.

    \b
    Examples:
      vcctl diagnose failed job/train -n ml
      vcctl diagnose failed -A -o json
      vcctl diagnose failed --demo
    """
    from vcctl.cli import failures
    from vcctl.sources.cluster import jobs
    from vcctl.views import failures as views

    env = Env.of(ctx)
    if target is not None and everywhere:
        raise UsageError("a TARGET is in one namespace, so -A does not go with it", hint="Say which with -n.")
    with env.terminal.progress(f"Reading {env.source.origin}"):
        if target is not None:
            named = jobs.behind(env.source, target, env.namespace(namespace))
            failure, warnings = failures.of_job(env.source, named.kind, named.job)
            is_shown = failure.is_failing or (failure.phase != "Completed" and failure.retries and failure.retries.used)
            found, nothing = [failure] if is_shown else [], f"{failure.label} is {failure.phase}, and shows no failure."
        else:
            from vcctl.cli import job_rows
            from vcctl.objects.snapshot import Want
            from vcctl.objects.volcano.jobs import JOB

            scope = env.scope(namespace, everywhere)
            read = job_rows.read(env, env.source, Want(JOB, scope, required=True), jobs.KINDS, detailed=False)
            rows = [row for row in read.rows if row.type != "Service" or row.queue or row.kind == JOB]
            found, warnings = failures.of_jobs(env.source, [(row.kind, row.job) for row in rows])
            warnings += read.warnings + ([] if env.is_live else failures.left_out(env.source, scope))
            nothing = f"No job{f' in namespace {scope!r}' if scope else ''} shows a failure."
        warnings += failures.investigate(env, found)
    env.terminal.show(views.view(found, warnings, nothing))
