import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import options
from vcctl.cli.commands.gpu import options as gpu_options
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError, VcctlError

if TYPE_CHECKING:
    from vcctl.analysis.usage.report import Report
    from vcctl.objects.stored.series import Past

_GROUPINGS = ("queue", "namespace", "job", "model")
_LONGEST = 3650 * 86400


def _grouping(text: str) -> str:
    if text.startswith("label:"):
        gpu_options.label_key(text.removeprefix("label:"))
    elif text not in _GROUPINGS:
        raise typer.BadParameter(f"{text!r} is not one of {', '.join(_GROUPINGS)} or label:KEY")
    return text


def _period(text: str) -> float:
    if not 1 <= (seconds := options.seconds(text)) <= _LONGEST:
        raise typer.BadParameter("it must be between 1s and 3650d")
    return seconds


def _matcher(text: str) -> str:
    if not re.fullmatch(r"(?!__)[A-Za-z_]\w*=.*", text, re.ASCII | re.DOTALL):
        raise typer.BadParameter(f"{text!r} is not a Prometheus label and its value, such as cluster=prod")
    return text


def run(
    ctx: typer.Context,
    by: Annotated[
        str,
        typer.Option(
            "--by",
            metavar="WHAT",
            parser=_grouping,
            help="Sum by queue, namespace, job, model or label:KEY.",
            autocompletion=names.among(*_GROUPINGS, "label:"),
        ),
    ] = "queue",
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    since: Annotated[
        float | None,
        typer.Option("--since", metavar="DURATION", parser=_period, help="Report this past period, such as 7d."),
    ] = None,
    prometheus: Annotated[
        str | None,
        typer.Option(
            "--prometheus",
            metavar="URL",
            help="The Prometheus that scrapes `vcctl metrics`. Default: $VCCTL_PROMETHEUS.",
        ),
    ] = None,
    series: Annotated[
        list[str] | None,
        typer.Option(
            "--series",
            metavar="LABEL=VALUE",
            parser=_matcher,
            help="Only series with this label, where Prometheus has several clusters. May be repeated.",
        ),
    ] = None,
    no_usage: gpu_options.NoUsage = False,
    scrape_timeout: gpu_options.ScrapeTimeout = gpu_options.SCRAPE_SECONDS,
) -> None:
    """Show who holds the most GPUs, now or over a past period.

    GPUs are physical cards, so half a card is 0.5. GPUHours is what the pods that run now have used so far. With
    --since it is what all jobs used in that period, beside their waits and losses. A ? is not known.

    \b
    Examples:
      vcctl usage -A
      vcctl usage -A --by label:team -o csv
      vcctl usage -A --since 7d --prometheus http://localhost:9090
      vcctl usage -A --since 7d --demo
    """
    from vcctl.analysis.usage.report import Grouping, Report
    from vcctl.views import usage

    env = Env.of(ctx)
    if since is None and (prometheus is not None or series):
        raise UsageError(f"{'--series' if series else '--prometheus'} needs a period, such as --since 7d")
    read_past = _reader(env, since, prometheus, series or []) if since else None
    report = Report(Grouping(*by.split(":")), env.scope(namespace, all_namespaces))
    if read_past:
        try:
            with env.terminal.progress("Reading Prometheus"):
                report.add_past(read_past(report))
        except VcctlError as error:
            report.warnings.append(error.sentence + ". Only the present is shown.")
    try:
        _add_present(env, report, None if no_usage else scrape_timeout)
    except VcctlError as error:
        if not report.past or isinstance(error, UsageError):
            raise
        report.warnings.append("Only the past is shown: " + error.sentence)
    env.terminal.show(usage.view(report, is_of_period=since is not None))


def _reader(env: Env, since: float, url: str | None, series: list[str]) -> "Callable[[Report], Past]":
    if env.demo and url is None:
        from vcctl.sources.demo import past

        return lambda report: past.of(since, report.namespace)
    from vcctl.sources.client import webhook
    from vcctl.sources.exporters import prometheus

    url = os.environ.get("VCCTL_PROMETHEUS") if url is None else url
    if not url:
        raise UsageError(
            "--since needs --prometheus URL, as a cluster keeps no history",
            hint="Name the Prometheus that scrapes `vcctl metrics --serve`.",
        )
    token = os.environ.get("VCCTL_PROMETHEUS_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UsageError("VCCTL_PROMETHEUS_TOKEN has characters that no token has")
    try:
        server = prometheus.Prometheus(webhook.checked(url), token=token, timeout=env.request_timeout)
    except ValueError:
        raise UsageError("the address of Prometheus is not an http:// or https:// URL") from None
    match = {name: value for name, _, value in (each.partition("=") for each in series)}
    return lambda report: prometheus.past(server, since, report.grouping.labels, report.namespace, match)


def _add_present(env: Env, report: "Report", timeout: float | None) -> None:
    from vcctl.objects.kubernetes.dra import SLICE
    from vcctl.objects.kubernetes.pods import POD
    from vcctl.objects.snapshot import Want
    from vcctl.sources import reading
    from vcctl.sources.exporters import scraping

    source, scope = env.source, report.namespace
    with env.terminal.progress(f"Reading {source.origin}"):
        snapshot = reading.read_cluster(source, scope, also=[Want(SLICE)])
        if timeout is not None:
            nodes = {pod.node for pod in snapshot.all(POD) if pod.namespace == scope} if scope else None
            snapshot = scraping.with_readings(source, snapshot, timeout=timeout, nodes=nodes)
    report.add_present(snapshot, env.volcano_version)
