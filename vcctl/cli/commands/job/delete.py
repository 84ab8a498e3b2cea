from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from vcctl import sentences
from vcctl.cli import options, selecting, upstream
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import NotFound, VcctlError

if TYPE_CHECKING:
    from vcctl.sources.cluster.jobs import Found

Jobs = Annotated[list[str] | None, typer.Argument(metavar="[KIND/]NAME...", autocompletion=names.deletable_jobs)]
_SHOWN = 20


def run(
    ctx: typer.Context,
    jobs: Jobs = None,
    name: upstream.JobFlag = None,
    namespace: options.Namespace = None,
    labels: options.Labels = "",
    everything: selecting.All = False,
    kind: selecting.Kind = None,
    force: Annotated[bool, typer.Option("--force", help="Even if its volume claims are deleted with it.")] = False,
    yes: options.Yes = False,
    dry_run: options.DryRun = False,
) -> None:
    """Delete a job.

    Its pods are deleted too, and it is listed until they are gone. A bare name, -l and --all mean Volcano Jobs only:
    another kind takes KIND/NAME or --kind. Only -l and --all ask first.

    \b
    Examples:
      vcctl job delete train -n ml
      vcctl job delete pytorchjob/bert
      vcctl job delete -l sweep=lr --kind pytorchjob
      vcctl job list --phase Completed -o name | xargs vcctl job delete
    """
    env = Env.of(ctx)
    selection = selecting.of(env, jobs, name, namespace, labels, everything, kind)
    delete(env, selection, "delete", dry_run=dry_run, force=force, yes=yes)


def delete(
    env: Env, selection: selecting.Selection, verb: str, *, dry_run: bool, force: bool = False, yes: bool = False
) -> None:
    from vcctl.actions.jobs import removal
    from vcctl.actions.writes import Write
    from vcctl.objects.kubernetes.pods import POD
    from vcctl.objects.volcano.jobs import JOB
    from vcctl.sources.cluster import jobs, lookup

    namespace = selection.namespace
    selected = [] if selection.names else _agreed(env, selection, asks=not (yes or dry_run))
    uids = {found.label: found.job.uid for found in selected}

    def delete_one(text: str) -> Write:
        kind, name = jobs.parse(text)
        write = Write("delete", jobs.as_served(env.source, kind or JOB), namespace, name)
        try:
            if kind == POD:
                jobs.find(env.source, text, namespace)  # which takes only a Spark driver
            if not force:
                removal.check_claims(env.source, write)
            if not dry_run:
                return removal.delete(env.cluster, write, uids.get(text, ""))
            if text not in uids:
                lookup.require(env.source, write.kind, name, namespace)
        except NotFound as error:
            if kind is None:
                _point_to_namesake(env, error, namespace)
            raise
        return write

    upstream.report(
        env,
        selecting.attempts("delete", namespace, selection.names or list(uids), delete_one),
        lambda write: f"{verb} {jobs.noun(write.kind)} {write.name} successfully",
    )


def _agreed(env: Env, selection: selecting.Selection, *, asks: bool) -> "list[Found]":
    """The jobs that the selector matches, once the user has seen them."""
    from vcctl.analysis.words import count
    from vcctl.objects.volcano.jobs import JOB
    from vcctl.objects.workloads import phases
    from vcctl.sources.cluster import jobs

    kinds, matches = selection.kinds or [JOB], selecting.matching(env, selection)
    chosen = [found for found in matches if found.kind in kinds]
    if others := sorted({jobs.noun(found.kind) for found in matches if found.kind not in kinds}):
        env.terminal.note(f"Jobs of other kinds match too, and are deleted only with --kind: {', '.join(others)}.")
    if not chosen:
        env.terminal.note(f"No job to delete in namespace {selection.namespace!r}.")
    elif asks:
        where = f"namespace {selection.namespace!r} of {env.cluster.origin}"
        for found in chosen[:_SHOWN]:
            env.terminal.note(f"{found.label} ({phases.of(found.job)})")
        if len(chosen) > _SHOWN:
            env.terminal.note(f"and {len(chosen) - _SHOWN} more, which --dry-run lists")
        env.terminal.confirm(f"Delete {count(len(chosen), 'job')} in {where}?", yes=False)
    return chosen


def _point_to_namesake(env: Env, error: NotFound, namespace: str) -> None:
    from vcctl.sources.cluster import jobs

    with suppress(VcctlError):
        if found := jobs.others(env.source, error.name, namespace)[0]:
            command = sentences.vcctl("job", "delete", found[0].label, "-n", namespace)
            error.hint = "A bare name deletes only a Volcano Job. For the other kind: " + command
