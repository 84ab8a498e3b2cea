from typing import Annotated

import typer

from vcctl.cli import options
from vcctl.cli.env import Env
from vcctl.errors import UsageError


def run(
    ctx: typer.Context,
    assignments: Annotated[list[str], typer.Argument(metavar="SETTING=VALUE...")],
    was: Annotated[
        list[str] | None,
        typer.Option("--was", metavar="SETTING=VALUE", help="Refuse unless it has this value now; empty for unset."),
    ] = None,
    namespace: Annotated[
        str, typer.Option("-n", "--namespace", metavar="NAME", help="The ConfigMap's. Default: volcano-system.")
    ] = "",
    configmap: Annotated[
        str, typer.Option("--configmap", metavar="NAME", help="Default: volcano-scheduler-configmap.")
    ] = "",
    key: Annotated[str, typer.Option("--key", metavar="KEY", help="Default: volcano-scheduler.conf.")] = "",
    dry_run: options.DryRun = False,
) -> None:
    """Change a setting in the scheduler's ConfigMap, and nothing else.

    The settings are actions, overcommit-factor (of the overcommit plugin), predicateErrorCacheEnable (of the
    allocate action), and proportional.DEVICE.cpu or .memory (what each idle device keeps). The rest of the file, with
    its comments, stays as it is and is never printed. There is no prompt.
    With --dry-run it also shows the effects, as `vcctl simulate` does.

    \b
    Examples:
      vcctl scheduler set actions=enqueue,allocate,backfill --was actions=enqueue,allocate
      vcctl scheduler set overcommit-factor=1.5 --dry-run
    """
    from vcctl.actions import configuring
    from vcctl.objects.kubernetes.deployments import USUAL_SCHEDULER_CONF
    from vcctl.scheduler import settings
    from vcctl.views.configuring import view

    try:
        new = {name: settings.written(settings.value(name, value)) for name, value in _pairs(assignments).items()}
    except ValueError as error:
        raise UsageError(str(error)) from error
    old = _pairs(was or [])
    if stray := sorted(old.keys() - new.keys()):
        raise UsageError(f"--was names {stray[0]}, which is not being set")
    env = Env.of(ctx)
    source = env.source if dry_run else env.cluster  # a snapshot's file is blanked, and must never replace the real one
    usual_namespace, usual_name, usual_key = USUAL_SCHEDULER_CONF
    plan = configuring.plan(source, namespace or usual_namespace, configmap or usual_name, key or usual_key, new, old)
    outcome = "unchanged" if plan.is_empty else "planned" if dry_run else "done"
    if outcome == "done":
        configuring.carry_out(env.cluster, plan)
    shown = view(plan, outcome)
    if outcome == "planned":
        from vcctl.cli import forecast
        from vcctl.views import what_if

        shown = what_if.below(shown, forecast.compared(env, plan.applied))
    env.terminal.show(shown)


def _pairs(words: list[str]) -> dict[str, str]:
    from vcctl.scheduler import settings

    pairs: dict[str, str] = {}
    for name, equals, value in (word.partition("=") for word in words):
        if not settings.is_known(name):
            raise UsageError(
                f"{name!r} is not a setting that vcctl can change", hint=f"Use {', '.join(settings.NAMES)}."
            )
        if not equals or name in pairs:
            raise UsageError(f"give {name} once, as {name}=VALUE")
        pairs[name] = value
    return pairs
