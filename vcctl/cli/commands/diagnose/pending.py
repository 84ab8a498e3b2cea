from contextlib import nullcontext
from typing import Annotated

import typer

from vcctl.cli import options
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import NotFound, UsageError, nearest


def _codes(incomplete: str) -> list[str]:
    from vcctl.analysis.diagnosis import catalogue

    return list(catalogue.ENTRIES)


def run(
    ctx: typer.Context,
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[TARGET]",
            help="job/NAME, podgroup/NAME, pod/NAME, an owner, or a name.",
            autocompletion=names.targets,
        ),
    ] = None,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    queue: options.InQueue = "",
    fixes: Annotated[
        bool | None, typer.Option("--fixes/--no-fixes", help="Search for fixes. Default: only for a TARGET.")
    ] = None,
    explain: Annotated[
        str, typer.Option(metavar="CODE", help="Print what a cause means, and stop.", autocompletion=_codes)
    ] = "",
    watch: options.Watch = False,
    after: Annotated[
        float, typer.Option(metavar="DURATION", parser=options.seconds, help="Only jobs pending this long.")
    ] = 0,
) -> None:
    """Say why jobs are pending and what would start them.

    It replays the scheduler's decision in a model, and gives a verdict (starting, waiting, stuck or unknown), every
    blocker in order, and fixes that it has tried in the model. With -o wide it adds how many nodes survive each
    constraint. It exits 0 whatever it finds.

    With --watch it is a live table, or in a pipe a line whenever a gang passes --after, changes cause, or starts.

    \b
    Examples:
      vcctl diagnose pending -A
      vcctl diagnose pending job/train -n ml -o wide
      vcctl diagnose pending -A --watch --after 15m -o json
      vcctl diagnose pending --explain fragmentation
    """
    env = Env.of(ctx)
    if explain:
        return _explain(env, explain)
    from vcctl.analysis.diagnosis import held, owners, pending
    from vcctl.analysis.diagnosis.findings import Diagnosis, Finding
    from vcctl.analysis.diagnosis.scope import Scope
    from vcctl.analysis.fixes import search
    from vcctl.cli import access, second_look
    from vcctl.objects import clock
    from vcctl.objects.ownership import Target
    from vcctl.objects.snapshot import Snapshot
    from vcctl.objects.volcano.scheduling import QUEUE
    from vcctl.sources import reading
    from vcctl.sources.source import Source
    from vcctl.views import diagnosis as views
    from vcctl.views.render.view import View

    space, label = env.scope(namespace, all_namespaces), ""
    funnel = env.output == "wide" or bool(target and env.terminal.is_structured)
    with_fixes = bool(target and not watch if fixes is None else fixes)
    estimates = bool(target or watch) or env.output not in ("table", "name")  # a plain list does not show them
    first, instead = True, ""

    def find(source: Source, snapshot: Snapshot, name: str) -> tuple[Snapshot, Target]:
        try:
            return snapshot, held.resolve(snapshot, name, space)
        except NotFound:
            snapshot = reading.with_jobs(source, snapshot, space or source.namespace)
            return snapshot, owners.resolve(snapshot, name, space)

    def is_wanted(finding: Finding, now: float) -> bool:
        """A watch applies `after` itself, since it follows jobs that have yet to wait that long."""
        return queue in ("", finding.queue) and (watch or not after or now - (finding.since or now) >= after)

    def verdicts(source: Source) -> tuple[Snapshot, tuple[Diagnosis, search.Fixer | None]]:
        nonlocal first, label, instead
        with env.terminal.progress(f"Reading {source.origin}") if first else nullcontext():
            snapshot = reading.read_cluster(
                source, space, also=() if target else reading.job_wants(source, space or source.namespace)
            )
            snapshot = access.with_published_events(source, snapshot, space or source.namespace)
        if queue and snapshot.sees(QUEUE) and first:
            snapshot.require(QUEUE, queue)
        try:
            snapshot, found = find(source, snapshot, label or target) if target else (snapshot, None)
        except NotFound:
            if first:
                raise
            instead = ": it no longer exists"
            return snapshot, (Diagnosis([], [], snapshot.now), None)  # a watch outlives its target
        scope = Scope.of(found) if found else Scope(space)
        instead = f" in queue {queue}" if queue else views.state(found) if found and not after else ""
        with env.terminal.progress("Replaying the scheduler") if first else nullcontext():
            version = env.volcano_version
            fixer = search.Fixer(snapshot, scope, version=version, funnel=funnel) if with_fixes else None
            result = (
                fixer.diagnosis
                if fixer
                else pending.diagnose(snapshot, scope, version=version, funnel=funnel, estimates=estimates)
            )
        result.items = [finding for finding in result.items if is_wanted(finding, result.now)]
        first, label = False, scope.label
        return snapshot, (result, fixer)

    def examine(source: Source) -> tuple[Snapshot, Diagnosis]:
        snapshot, (result, fixer) = verdicts(source)
        access.check_fixes(source, snapshot, fixer.finished() if fixer else result)
        return snapshot, result

    def view(result: Diagnosis) -> View[Finding]:
        where = f" in namespace {space}" if space else ""
        state = f"been pending for {clock.age(after)}" if after else "pending"
        verb = ("has not", "has") if after else ("is not", "is")
        empty = f"{label} {verb[0]} {state}{instead}." if target else f"Nothing {verb[1]} {state}{where}."
        return views.view(result, in_full=bool(target or fixes), empty=empty)

    if watch:
        from vcctl.cli.commands.diagnose import watch as pending_watch

        return pending_watch.follow(env, examine, view, after)
    snapshot, found = second_look.taken(env, lambda: verdicts(env.source))
    result, fixer = found
    reviews = access.Reviews(env.source, snapshot)
    if not (fixer and result.items) or env.terminal.is_structured:
        reviews.mark((fixer.finished() if fixer else result).items)
        return env.terminal.show(view(result))
    for position, finding in enumerate(fixer.fixed(), 1):
        reviews.mark([finding])
        is_last = position == len(result.items)
        env.terminal.show(view(Diagnosis([finding], result.warnings if is_last else [], result.now)))
        if not is_last:
            env.terminal.say("")
    return None


def _explain(env: Env, code: str) -> None:
    from vcctl.analysis.diagnosis import catalogue
    from vcctl.views import diagnosis as views

    if code not in catalogue.ENTRIES:
        near = nearest(code, catalogue.ENTRIES)
        raise UsageError(f"no cause has the code {code!r}", hint=f"Did you mean {near!r}?" if near else "")
    env.terminal.show(views.manual(catalogue.ENTRIES[code]))
