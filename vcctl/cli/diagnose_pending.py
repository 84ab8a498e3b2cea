from typing import Annotated

import typer

from vcctl.cli import names, options
from vcctl.cli.env import Env
from vcctl.errors import UsageError, nearest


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
        bool | None, typer.Option("--fixes/--no-fixes", help="Work out fixes. Default: only for a TARGET.")
    ] = None,
    explain: Annotated[
        str, typer.Option(metavar="CODE", help="Print what a cause means, and stop.", autocompletion=_codes)
    ] = "",
) -> None:
    """Say why jobs are pending and what would start them.

    It replays the scheduler's decision in a model, and gives a verdict (starting, waiting, stuck or unknown), every
    blocker in order, and fixes that it has tried in the model. With -o wide it adds how many nodes survive each
    constraint. It exits 0 whatever it finds.

    \b
    Examples:
      vcctl diagnose pending -A
      vcctl diagnose pending job/train -n ml -o wide
      vcctl diagnose pending --explain fragmentation
    """
    env = Env.of(ctx)
    if explain:
        return _explain(env, explain)
    from vcctl.analysis.diagnosis import pending
    from vcctl.analysis.diagnosis.scope import Scope
    from vcctl.analysis.fixes import search
    from vcctl.objects import ownership
    from vcctl.objects.volcano import QUEUE
    from vcctl.sources import survey
    from vcctl.views import diagnosis as views

    space = env.scope(namespace, all_namespaces)
    with env.terminal.progress(f"Reading {env.source.origin}"):
        snapshot = survey.survey(env.source, space)
    if queue and snapshot.sees(QUEUE):
        snapshot.require(QUEUE, queue)
    with env.terminal.progress("Replaying the scheduler"):
        scope = Scope.of(ownership.resolve(snapshot, target, space)) if target else Scope(space)
        funnel = env.output == "wide" or bool(target and env.terminal.is_structured)
        diagnose = search.diagnose if (target if fixes is None else fixes) else pending.diagnose
        result = diagnose(snapshot, scope, version=env.volcano_version, funnel=funnel)
        result.items = [finding for finding in result.items if queue in ("", finding.queue)]
    where = f" in namespace {space}" if space else ""
    empty = f"{scope.label} is not pending." if target else f"Nothing is pending{where}."
    env.terminal.show(views.view(result, in_full=bool(target or fixes), empty=empty))
    return None


def _explain(env: Env, code: str) -> None:
    from vcctl.analysis.diagnosis import catalogue
    from vcctl.views import diagnosis as views

    if code not in catalogue.ENTRIES:
        near = nearest(code, catalogue.ENTRIES)
        raise UsageError(f"no cause has the code {code!r}", hint=f"Did you mean {near!r}?" if near else "")
    env.terminal.show(views.manual(catalogue.ENTRIES[code]))
