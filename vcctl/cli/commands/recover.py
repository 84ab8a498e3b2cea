"""`vcctl recover`."""

from typing import Annotated

import typer

from vcctl.cli import options
from vcctl.cli.env import Env
from vcctl.errors import UsageError


def _actions(incomplete: str) -> list[str]:
    from vcctl.objects.stored.policy import ACTIONS

    return [incomplete[: incomplete.rfind(",") + 1] + action for action in ACTIONS]


def run(
    ctx: typer.Context,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    watch: options.Watch = False,
    after: Annotated[
        float | None,
        typer.Option(metavar="DURATION", parser=options.seconds, help="How long a job may be pending. Default: 15m."),
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ACTION,...",
            help="Of notify, publish, clean, restart, shrink, suspend, reserve, defrag and preempt. "
            "No policy may allow more.",
            autocompletion=_actions,
        ),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option("--policy", metavar="FILE", help="Thresholds, actions and limits, for each kind of job."),
    ] = None,
    webhook: Annotated[
        str,
        typer.Option(metavar="URL", envvar="VCCTL_WEBHOOK", help="Where notify also posts. Default: $VCCTL_WEBHOOK."),
    ] = "",
    leader_elect: Annotated[
        bool, typer.Option("--leader-elect", help="With --watch, act only while holding a Lease.")
    ] = False,
    lease: Annotated[
        str, typer.Option(metavar="[NAMESPACE/]NAME", help="The Lease. Default: in the context's namespace.")
    ] = "vcctl-recover",
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="DURATION",
            parser=options.seconds,
            help="How long a remedy other than reserve may take. Default: 5m.",
        ),
    ] = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Act on long-pending jobs by policy.

    With nothing allowed it only reports what it could do. A remedy is taken only if the scheduler model shows that it
    starts the job or unblocks others, or if the policy gives up on the job. A job opts out with the annotation
    vcctl.volcano.sh/recover=false.

    \b
    Examples:
      vcctl recover -A
      vcctl recover -n ml --after 1h --allow clean,suspend --dry-run
      vcctl recover -A --watch --policy policy.yaml --leader-elect --yes
    """
    from msgspec.structs import replace

    from vcctl.actions.recovery import once
    from vcctl.actions.recovery.options import Options
    from vcctl.actions.recovery.reports import Reporter
    from vcctl.analysis.diagnosis import catalogue
    from vcctl.objects.stored.policy import ACTIONS, Policy, choice
    from vcctl.sources.client import webhook as webhooks
    from vcctl.sources.files import policy as policies
    from vcctl.views import diagnosis, recovery

    env = Env.of(ctx)
    if leader_elect and not watch:
        raise UsageError("--leader-elect needs --watch")
    try:
        words = (word.strip() for each in allow or () for word in each.split(",") if word.strip())
        allowed = None if allow is None else frozenset(choice(word, ACTIONS, "action") for word in words)
    except ValueError as error:
        raise UsageError(f"--allow: {error}") from None
    rules = Policy() if policy is None else policies.read(policy, catalogue.ENTRIES)
    try:
        rules = replace(rules, webhook=webhooks.checked(webhook)) if webhook.strip() else rules
    except ValueError as error:
        raise UsageError(f"the webhook cannot be used: {error}") from None
    asked = Options(
        policy=rules.overridden(after=after, allow=allowed),
        namespace=env.scope(namespace, all_namespaces),
        dry_run=dry_run,
        yes=yes,
        timeout=timeout,
        version=env.volcano_version,
        lease=lease if leader_elect else None,
        debug=env.verbosity > 0,
    )
    if asked.acts and namespace == "" and not all_namespaces:
        raise UsageError("the namespace is empty", hint="To act in every namespace, use -A.")
    env.has_swept = asked.acts and (yes or watch)  # recover lifts expired holds itself
    terminal, reporter = env.terminal, Reporter(asked, diagnosis.item)
    if watch:
        from vcctl.actions.recovery.watch import Watcher

        log = recovery.WatchLog(terminal)
        Watcher(env.cluster, asked, reporter, terminal, log).run()
    else:
        source = env.cluster if asked.acts else env.source
        once.run(source, asked, reporter, terminal, recovery.TerminalOutput(terminal))
