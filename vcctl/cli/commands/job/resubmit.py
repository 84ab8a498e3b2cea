import signal
import sys
from typing import Annotated, Any

import typer

from vcctl.actions import signals
from vcctl.cli import options, selecting, upstream
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    patch: Annotated[
        str, typer.Option("--patch", metavar="JSON", show_default=False, help="An edit, as a JSON Patch.")
    ] = "[]",
    job: upstream.Job = None,
    name: upstream.JobFlag = None,
    namespace: options.Namespace = None,
    save_to: Annotated[
        str, typer.Option("--save-to", metavar="FILE", help="For the old job. Default: in ~/.local/state/vcctl/jobs.")
    ] = "",
    force: Annotated[bool, typer.Option("--force", help="Even if it runs, has an owner or owns a volume.")] = False,
    restore: Annotated[bool, typer.Option("--restore", help="Bring back a job whose resubmit did not finish.")] = False,
    timeout: Annotated[
        float,
        typer.Option(
            "--timeout",
            metavar="DURATION",
            parser=options.seconds,
            help="For the old pods to terminate, after their grace period.",
        ),
    ] = 120,
    yes: options.Yes = False,
    dry_run: options.DryRun = False,
) -> None:
    """Replace a job with an edited copy of itself.

    For fields that cannot be edited in place, such as the queue. The server checks the new job and a copy of the old
    one is saved before anything is deleted. If the new one cannot be created, the old one is put back. If this
    command is killed half-way, --restore does that.

    \b
    Examples:
      vcctl job resubmit train --patch '[{"op":"add","path":"/spec/queue","value":"nlp"}]'
      vcctl job resubmit pytorchjob/bert --yes
      vcctl job resubmit train --restore
    """
    from vcctl.actions.jobs import resubmit
    from vcctl.sources.cluster import jobs
    from vcctl.views.jobs.resubmit import view

    env = Env.of(ctx)
    steps = resubmit.parse_patch(patch)
    selection = selecting.of(env, [job], name, namespace)
    name, namespace = selection.names[0], selection.namespace
    if restore:
        _restore(env, name, namespace, steps, timeout, dry_run=dry_run)
        return
    source = env.source if dry_run else env.cluster  # a snapshot is stripped, and must never replace a real job
    plan = resubmit.plan(source, name, namespace, steps, force=force)
    warnings = resubmit.vet(env.cluster, plan) if env.is_live else ["No server has checked the new job."]
    warnings += resubmit.notes(plan)
    if dry_run:
        env.terminal.show(view(plan, "planned", None, warnings))
        return
    env.terminal.draw(view(plan, "planned", None, ()), sys.stderr if env.terminal.is_structured else sys.stdout)
    for warning in warnings:
        env.terminal.warn(warning)
    subject = f"{jobs.noun(plan.kind)} {plan.job.name}"
    env.terminal.confirm(f"Resubmit {subject} in {source.origin}?", yes=yes)
    saved = resubmit.save(plan, save_to)
    env.terminal.note(f"The old job is saved in {saved}")
    for ending in signals.ending():  # like Ctrl-C, they put the old job back
        signal.signal(ending, signal.default_int_handler)
    resubmit.carry_out(env.cluster, plan, saved, force=force, seconds=timeout, tell=env.terminal.note)
    if env.terminal.is_structured:
        env.terminal.show(view(plan, "done", saved, warnings))
    else:
        env.terminal.say(f"resubmit {subject} successfully")


def _restore(
    env: Env, name: str, namespace: str, steps: list[dict[str, Any]], timeout: float, *, dry_run: bool
) -> None:
    from vcctl.actions.jobs import resubmit, unfinished
    from vcctl.sources.cluster import jobs
    from vcctl.views.jobs.resubmit import restored

    plan, saved = resubmit.plan_restore(env.cluster, name, namespace, steps)
    if plan:
        resubmit.vet(env.cluster, plan)
    if plan and not dry_run:
        with env.terminal.progress("Waiting for the old pods to terminate"):
            resubmit.restore(env.cluster, plan, timeout)
    elif not dry_run:
        unfinished.end(env.cluster, jobs.parse(name)[1], namespace)
    env.terminal.show(
        restored(name, namespace, plan, "unchanged" if not plan else "planned" if dry_run else "done", saved)
    )
