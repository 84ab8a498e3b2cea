"""Reading a past period from the Prometheus that scrapes `vcctl metrics`."""

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from http.client import HTTPException
from urllib.parse import urlencode, urlsplit

import msgspec
import urllib3
from msgspec import Struct, field

from vcctl.errors import VcctlError
from vcctl.objects import clock
from vcctl.objects.stored import series
from vcctl.objects.stored.series import Past, Samples
from vcctl.sources.client import transport, webhook
from vcctl.sources.threads import side_by_side

SECONDS = 60.0
MOST_BYTES = 256 << 20
_POINTS = 1000
"""A period is sampled so many times, which keeps 10,000 jobs within Prometheus's limit on samples."""


class _Sample(Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Data(Struct):
    result: list[_Sample] = []


class _Reply(Struct):
    status: str
    error: str = ""
    data: _Data = field(default_factory=_Data)


class Prometheus:
    def __init__(self, url: str, *, token: str = "", timeout: float | None = None) -> None:
        parts, self.origin = urlsplit(url), webhook.origin(url)
        self._target = parts.path.rstrip("/") + "/api/v1/query" + (f"?{parts.query}" if parts.query else "")
        self._headers = webhook.headers(url) | {"Content-Type": "application/x-www-form-urlencoded"}
        if token:
            self._headers["authorization"] = f"Bearer {token}"
        self._route = transport.Route(self.origin, transport.tls_context(b"") if parts.scheme == "https" else None)
        self._timeout = timeout or SECONDS

    def query(self, expression: str, at: float) -> Samples:
        form = urlencode({"query": expression, "time": f"{at:.3f}"}).encode()
        with transport.Exchange(self._timeout) as exchange:
            try:
                code = exchange.send(self._route, "POST", self._target, self._headers, form).status
                body = exchange.read(MOST_BYTES)
            except (urllib3.exceptions.HTTPError, HTTPException, OSError) as error:
                why = f"no answer in {self._timeout:g}s" if exchange.aborted else transport.describe(error)
                raise VcctlError(f"Prometheus at {self.origin} cannot be reached: {why}") from error
        try:
            reply = msgspec.json.decode(body, type=_Reply)
            samples = [(each.metric, float(each.value[1])) for each in reply.data.result]
        except (ValueError, RecursionError):
            login = "; put a login in the URL, or a token in VCCTL_PROMETHEUS_TOKEN" * (code in (401, 403))
            what = "gave a reply that is not Prometheus's" if code == 200 else f"answered {code}{login}"
            raise VcctlError(f"The server at {self.origin} {what}") from None
        if reply.status != "success":
            raise VcctlError(f"Prometheus at {self.origin} refused a query: {reply.error[:300]}")
        return [(labels, value) for labels, value in samples if 0 <= value < math.inf]


def quoted(text: str) -> str:
    """As a PromQL string. JSON's escapes are all Go's too."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)


def _selector(name: str, *matchers: str) -> str:
    return name + "{" + ",".join(matchers) + "}"


def past(
    server: Prometheus, seconds: float, by: Sequence[str], namespace: str | None, match: Mapping[str, str]
) -> Past:
    """Summed by the labels `by`. The names in `by` and `match` must be label names; their values may be anything."""
    period, end = math.ceil(seconds), math.floor(time.time()) - 0.5  # no sample lies on an edge of the period
    step = math.ceil(period / _POINTS)
    each = period / (end // step - (end - period) // step)
    kept = [name for name in by if name.startswith("label_")]
    chosen = [f"{name}={quoted(value)}" for name, value in match.items()]
    coverage = _selector(series.COVERAGE, *chosen, *(f'{name}!=""' for name in kept))
    window, steps = f"[{period}s]", f"[{period}s:{step}s]"

    def of_jobs(name: str, labels: str, read: Callable[[str], str] = str) -> str:
        """One series for each job, however many exporters run. Without `honor_labels`, Prometheus renames a label."""
        own = f"={quoted(namespace)}" if namespace else '!=""'
        plain = read(_selector(name, *chosen, f"namespace{own}", 'exported_namespace=""'))
        renamed = read(_selector(name, *chosen, f"exported_namespace{own}"))
        either = f'{plain} or label_replace({renamed}, "namespace", "$1", "exported_namespace", "(.*)")'
        return f"max by ({','.join([*series.OF_JOB, *kept, labels])}) ({either})"

    def hours(name: str, label: str, verb: str = "sum") -> str:
        now = f"{verb} by ({','.join([*by, label])}) ({of_jobs(name, label)}) and on () {coverage}"
        return f"sum_over_time(({now}){steps}) * {each / 3600!r}"

    def largest(name: str, labels: str) -> str:
        return of_jobs(name, labels, lambda selector: f"max_over_time({selector}{window})")

    if not (points := server.query(f"count_over_time(count({coverage}){steps})", end)):
        wanted = " with that --job-label" if kept else ""
        raise VcctlError(
            f"Prometheus at {server.origin} has no series of `vcctl metrics`{wanted} for the last {clock.age(period)}"
        )
    queries = {
        "gpu_hours": hours(series.GPUS, "model"),
        "idle_gpu_hours": hours(series.IDLE_GPUS, "model"),
        "waiting_gpu_hours": hours(series.WAITING_GPUS, "model"),
        "waiting_hours": hours(series.WAIT, "cause", "count"),
        "waits": largest(series.WAIT, "since"),
        "losses": largest(series.LOSS, "reason,time"),
        "lost_hours": largest(series.LOST_HOURS, "reason,time"),
        "unseen": f"min by (kind) (min_over_time({coverage}{window})) == 0",
        "exporters": f"max_over_time(max(count by (kind) ({coverage})){steps})",
    }
    replies = dict(
        zip(queries, side_by_side([partial(server.query, q, end) for q in queries.values()], 3), strict=True)
    )
    return Past(
        start=end - period,
        end=end,
        covered=min(points[0][1] * each, period),
        unseen=[labels.get("kind", "") for labels, _ in replies.pop("unseen")],
        exporters=round(max((value for _, value in replies.pop("exporters")), default=1)),
        **replies,
    )
