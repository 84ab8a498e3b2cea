import contextlib
import gc
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from vcctl import sentences
from vcctl.actions import signals
from vcctl.cli.commands.gpu import options as gpu_options
from vcctl.cli.env import Env
from vcctl.errors import UsageError
from vcctl.sentences import Text

if TYPE_CHECKING:
    from vcctl.cli.metrics_server import Server
    from vcctl.objects.snapshot import Snapshot
    from vcctl.sources.cluster.watch import Informer

LONGEST_QUIET = 15.0
"""Seconds after which the page is made again with nothing changed, so that waiting times move on."""
SHORTEST_REST = 0.5


def run(
    ctx: typer.Context,
    serve: Annotated[
        str | None,
        typer.Option("--serve", metavar="ADDRESS", help="Serve on [HOST:]PORT. With no host, on loopback only."),
    ] = None,
    volcano_names: Annotated[
        bool, typer.Option("--volcano-names", help="Also give the podgroup counts under Volcano's own names.")
    ] = False,
    job_labels: Annotated[
        list[str] | None,
        typer.Option(
            "--job-label",
            metavar="KEY",
            parser=gpu_options.label_key,
            help="Keep this label of jobs, for `usage --by label:KEY --since`. May be repeated.",
        ),
    ] = None,
    no_usage: gpu_options.NoUsage = False,
    scrape_timeout: gpu_options.ScrapeTimeout = gpu_options.SCRAPE_SECONDS,
) -> None:
    """Print or serve Prometheus metrics.

    They cover queues, pending gangs by cause, holds, losses, and GPUs by node, card, job and container. With --serve it
    answers /metrics and /healthz from a watched copy of the cluster until it is stopped.

    \b
    Examples:
      vcctl metrics
      vcctl metrics --serve 9470
      vcctl metrics --serve 0.0.0.0:9470 --volcano-names
    """
    env = Env.of(ctx)
    if env.terminal.is_structured:
        raise UsageError(f"metrics are printed only as Prometheus text, not with -o {env.output}")
    with signals.until_terminated() if serve is not None else contextlib.nullcontext():
        _export(env, serve, volcano_names, job_labels or [], None if no_usage else scrape_timeout)


def _export(env: Env, serve: str | None, volcano_names: bool, job_labels: list[str], timeout: float | None) -> None:
    from vcctl.analysis.holds import status as hold_status
    from vcctl.analysis.metrics import queues_and_diagnosis
    from vcctl.analysis.usage.losses import Ledger
    from vcctl.cli import metrics_server
    from vcctl.objects.kubernetes.dra import DEVICE_CLAIM, SLICE
    from vcctl.objects.snapshot import Want
    from vcctl.objects.stored import series
    from vcctl.sources import evictions, reading
    from vcctl.sources.cluster import watch
    from vcctl.sources.exporters import scraping
    from vcctl.views import metrics

    server = None if serve is None else metrics_server.Server(*metrics_server.address(serve))
    source, warned = env.source, set[Text]()
    wants = [*reading.wants(source.namespace), Want(SLICE), Want(DEVICE_CLAIM, fallback=source.namespace)]
    wants = list({want.kind: want for want in (*hold_status.wants(source.namespace), *wants)}.values())
    wants.append(evictions.events(None, source.namespace))
    keys = list({series.label_name(key): key for key in job_labels}.values())
    ledger = Ledger(keys)

    def completed(snapshot: "Snapshot") -> "Snapshot":
        snapshot = reading.completed(source, snapshot, source.namespace)
        return snapshot if timeout is None else scraping.with_readings(source, snapshot, timeout=timeout)

    def page(snapshot: "Snapshot") -> bytes:
        nonlocal warned
        reports, diagnosis = queues_and_diagnosis(snapshot, env.volcano_version)
        text, warnings = metrics.page(
            snapshot, reports, diagnosis, ledger.recent(snapshot), volcano_names=volcano_names, job_labels=keys
        )
        for warning in warnings:
            if warning not in warned:
                env.terminal.warn(warning)
        warned = set(warnings)
        return text

    if server is None:
        sys.stdout.write(page(completed(source.read(*wants))).decode())
    elif env.is_live:
        with watch.Informer(env.cluster, wants, completed) as informer:
            _open(env, server, page(informer.snapshot()), lambda: informer.stale)
            _follow(env, server, informer, page)
    else:
        _open(env, server, page(completed(source.read(*wants))), lambda: None)
        threading.Event().wait()


def _open(env: Env, server: "Server", text: bytes, is_stale: Callable[[], object]) -> None:
    server.publish(text)
    server.start(is_stale)
    env.terminal.note(f"Serving {env.source.origin} on {server.url}")


def _follow(env: Env, server: "Server", informer: "Informer", page: Callable[["Snapshot"], bytes]) -> None:
    """Rests as long as it works, so that a busy cluster never takes more than half a core."""
    trouble: Text | None = None
    took = 0.0
    gc.disable()  # the model's garbage would age unseen, and a full collection keeps scrapes waiting
    while not signals.Terminated.is_due:
        time.sleep(max(took, SHORTEST_REST))
        informer.wait(LONGEST_QUIET)
        started, before, trouble, text = time.monotonic(), trouble, informer.stale, None
        try:
            text = None if trouble else page(informer.snapshot())
        except Exception as error:  # one odd object must not end the service; the next change may fix it
            trouble = (
                f"internal error ({type(error).__name__}); '"
                + sentences.vcctl("metrics", "-v", "1")
                + "' gives a traceback to report"
            )
        server.publish(text)
        gc.collect(1)
        if trouble and not before:
            env.terminal.warn("Serving only vcctl_up 0: " + trouble)
        elif before and not trouble:
            env.terminal.note("The figures are current again.")
        took = time.monotonic() - started
