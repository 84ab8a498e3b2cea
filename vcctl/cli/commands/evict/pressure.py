"""`vcctl evict pressure`."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vcctl.cli import evicting, options
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError

if TYPE_CHECKING:
    from vcctl.actions.pressure.run import Runner

WATCH_CAP = 20


def _marks(flag: str, what: str) -> Any:
    return typer.Option(flag, metavar="HIGH[:LOW]", help=f"Percent of {what}: act at HIGH, free enough to reach LOW.")


def _duration(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="DURATION", parser=options.seconds, help=help)


def run(
    ctx: typer.Context,
    node: Annotated[str | None, typer.Argument(metavar="[NODE]", autocompletion=names.nodes)] = None,
    memory: Annotated[str | None, _marks("--memory", "memory")] = None,
    cpu: Annotated[str | None, _marks("--cpu", "CPU")] = None,
    labels: Annotated[
        str, typer.Option("-l", "--labels", metavar="SELECTOR", help="Count pods with these labels as best-effort too.")
    ] = "",
    max_age: Annotated[float, _duration("--max-age", "The oldest usage sample to act on.")] = 180,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    watch: options.Watch = False,
    interval: Annotated[float, _duration("--interval", "With --watch: the time between checks.")] = 15,
    samples: Annotated[
        int, typer.Option("--samples", metavar="N", min=1, help="With --watch: how many in a row must show pressure.")
    ] = 3,
    cooldown: Annotated[float, _duration("--cooldown", "With --watch: the pause for a node after an eviction.")] = 60,
    max_evictions: Annotated[
        int | None,
        typer.Option(
            "--max-evictions",
            metavar="N",
            min=1,
            help=f"The most pods and containers to evict; with --watch, in any hour, and {WATCH_CAP} unless given.",
        ),
    ] = None,
    yarn_label_key: Annotated[
        str, typer.Option("--yarn-label-key", metavar="KEY", help="The label that marks a NodeManager pod.")
    ] = "app.kubernetes.io/component",
    yarn_label_value: Annotated[
        str, typer.Option("--yarn-label-value", metavar="VALUE", help="That label's value.")
    ] = "node-manager",
    yarn_masters: Annotated[bool, typer.Option("--yarn-masters", help="Also kill ApplicationMasters.")] = False,
    yarn_via: Annotated[
        str,
        typer.Option(
            "--yarn-via",
            metavar="proxy|copilot",
            help="Reach YARN through the API server's proxy, or by exec to Koordinator's copilot agent.",
            autocompletion=names.among("proxy", "copilot"),
        ),
    ] = "proxy",
    yarn_rm: Annotated[
        str, typer.Option("--yarn-rm", metavar="NAMESPACE/SERVICE[:PORT]", help="The ResourceManager's Service.")
    ] = "",
    yarn_port: Annotated[
        int, typer.Option("--yarn-port", metavar="PORT", min=1, max=65535, help="The NodeManager's web port.")
    ] = 8042,
    yarn_socket: Annotated[
        str, typer.Option("--yarn-socket", metavar="PATH", help="The copilot agent's socket, inside its pod.")
    ] = "/var/run/yarn-copilot/yarn-copilot.sock",
    yarn_grace: Annotated[float, _duration("--yarn-grace", "A container's time between SIGTERM and SIGKILL.")] = 10,
    reason: evicting.Reason = "",
    timeout: options.Timeout = 120,
    grace_period: evicting.Grace = None,
    force: evicting.Force = False,
    emptydir: evicting.EmptyDir = False,
    do_not_disrupt: evicting.DoNotDisrupt = False,
    daemonset: evicting.DaemonSet = False,
    critical: evicting.Critical = False,
    job_end: evicting.JobEnd = False,
    unchecked: evicting.Unchecked = False,
) -> None:
    """Evict best-effort pods from nodes short of CPU or memory.

    Kills YARN containers first, then pods marked best-effort, and no more than is needed. Without --memory or --cpu
    the thresholds are those of Koordinator or of Volcano's agent. LOW is two points below HIGH unless given.

    \b
    Examples:
      vcctl evict pressure --dry-run
      vcctl evict pressure node-7 --memory 85:75
      vcctl evict pressure --cpu 90 -l tier=batch --watch --yes
    """
    from msgspec.structs import replace

    from vcctl.actions.pressure.reading import Reader
    from vcctl.analysis.pressure import thresholds
    from vcctl.analysis.pressure.planner import Request
    from vcctl.objects.kubernetes import selectors
    from vcctl.sources.exporters.yarn import RM_PORT, Access
    from vcctl.views import pressure

    try:
        given = [thresholds.parse(name, text) for name, text in (("memory", memory), ("cpu", cpu)) if text is not None]
        selector = selectors.parse(labels) if labels.strip() else None
    except ValueError as error:
        raise UsageError(str(error)) from error
    if node == "":
        raise UsageError("the node's name is empty", hint="Leave it out to look at every node.")
    if yarn_via not in ("proxy", "copilot"):
        raise UsageError(f"--yarn-via takes proxy or copilot, not {yarn_via!r}")
    service = re.fullmatch(r"([a-z0-9-]+)/([a-z0-9-]+)(?::([0-9]{1,5}))?", yarn_rm)
    if yarn_rm and not service:
        raise UsageError(f"{yarn_rm!r} is not NAMESPACE/SERVICE[:PORT], such as hadoop-yarn/resource-manager:8088")
    if watch and interval <= 0:
        raise UsageError("--interval must be longer than nothing")
    overrides = evicting.Overrides(force, emptydir, do_not_disrupt, critical, job_end, unchecked, daemonset=daemonset)
    request = Request(
        node=(node or "").removeprefix("node/").removeprefix("nodes/"),
        triggers=given,
        selector=selector,
        rules=replace(overrides.rules(), node_manager=(yarn_label_key, yarn_label_value)),
        masters=yarn_masters,
        max_age=max_age,
        limit=max_evictions or (WATCH_CAP if watch else None),
    )
    named = (service[1], service[2], int(service[3] or RM_PORT)) if service else None
    env = Env.of(ctx)
    source = env.source if dry_run and not watch else env.cluster
    reader = Reader(source, Access(yarn_via, yarn_port, yarn_socket, named))

    def runner() -> "Runner":
        from vcctl.actions.pressure.run import Options, Runner  # late: a dry run needs none of it

        how = Options(yes=yes, reason=reason, grace=grace_period, yarn_grace=yarn_grace, timeout=timeout)
        return Runner(env.cluster, reader, how, env.terminal, pressure.TerminalOutput(env.terminal))

    if watch:
        from vcctl.actions.pressure.watch import follow

        env.has_swept = True  # the watch lifts expired holds itself
        follow(runner(), request, interval=interval, samples=samples, cooldown=cooldown, dry_run=dry_run)
    elif plan := evicting.agree(env, lambda: reader.plan(request), dry_run=dry_run, yes=yes, view=pressure.view):
        runner().carry_out(plan)
