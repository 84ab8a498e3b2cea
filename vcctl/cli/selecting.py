"""Which jobs a command acts on: those that it names, or those that -l or --all select."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from vcctl.cli import upstream
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import NotFound, Refused, UsageError, VcctlError

if TYPE_CHECKING:
    from vcctl.actions.writes import Write
    from vcctl.objects.meta import AnyKind
    from vcctl.sources.cluster.jobs import Found

_UNREAD = ("forbidden", "failed", "malformed")

Jobs = Annotated[list[str] | None, typer.Argument(metavar="[KIND/]NAME...", autocompletion=names.jobs)]
All = Annotated[bool, typer.Option("--all", help="Every job in the namespace.")]
Kind = Annotated[
    str | None,
    typer.Option(
        "--kind",
        metavar="KIND",
        help="The kinds that -l or --all selects, as for job list.",
        autocompletion=names.job_kinds,
    ),
]


class Selection(NamedTuple):
    namespace: str
    names: Sequence[str]
    """As typed, each NAME or KIND/NAME. Empty with a selector."""
    labels: str = ""
    kinds: "Sequence[AnyKind]" = ()


def of(
    env: Env,
    given: Sequence[str | None] | None,
    flag: str | None,
    namespace: str | None,
    labels: str = "",
    everything: bool = False,
    kind: str | None = None,
) -> Selection:
    from vcctl.sources.cluster import jobs

    plain = upstream.all_names("job", given, flag)
    if sum(map(bool, (plain, labels, everything))) > 1:
        raise UsageError("give names, -l or --all, and only one of those")
    if not (plain or labels or everything):
        raise upstream.unnamed("job")
    if plain and kind is not None:
        raise UsageError("--kind goes with -l or --all", hint="Name a job of that kind as KIND/NAME.")
    typed = [f"job/{name}" if f"job/{name}" in (*(given or ()), flag) else name for name in plain]
    for text in typed:
        jobs.parse(text)  # so that a misspelt kind stops the command before its first change
    only = () if kind is None else jobs.KINDS if kind == "all" else tuple(map(jobs.kind_named, kind.split(",")))
    return Selection(upstream.one_namespace(env, namespace), typed, labels, only)


def matching(env: Env, selection: Selection) -> "list[Found]":
    """Of the kinds that were asked for, else of all batch kinds. A forbidden kind is skipped, with a warning."""
    from vcctl.objects import workloads
    from vcctl.objects.snapshot import Want
    from vcctl.sources.cluster import jobs

    namespace, _, labels, only = selection
    kinds = jobs.served(env.source, dict.fromkeys(only) or [entry.kind for entry in workloads.TABLE if entry.ends])
    read = env.source.read(*(Want(kind, namespace, labels) for kind in kinds))
    gaps = {kind: gap for kind, gap in read.gaps.items() if gap.why in _UNREAD}
    for gap in gaps.values():
        if gap.why != "forbidden" or len(gaps) == len(kinds):
            raise VcctlError(f"cannot tell which jobs in namespace {namespace!r} are meant", hint=gap.message)
    if gaps:
        env.terminal.warn(f"You may not list {', '.join(map(repr, gaps))}, so none of those is selected.")
    listed = ((kind, job) for kind in kinds for job in read.all(kind))
    return [jobs.Found(kind, job) for kind, job in listed if jobs.is_job(job) and not jobs.is_part(kind, job)]


def each(
    env: Env, selection: Selection, action: str, act: "Callable[[Found], Write]", applies: "Callable[[Found], bool]"
) -> "Iterator[Write]":
    """Act on each job. Of those that a selector matches, only on the ones that the action `applies` to."""
    from vcctl.sources.cluster import jobs

    namespace = selection.namespace
    selected = {} if selection.names else {one.label: one for one in matching(env, selection) if applies(one)}
    if not (texts := selection.names or list(selected)):
        env.terminal.note(f"No job to {action} in namespace {namespace!r}.")
    return attempts(
        action, namespace, texts, lambda text: act(selected.get(text) or jobs.find(env.source, text, namespace))
    )


def attempts(action: str, namespace: str, texts: Sequence[str], act: "Callable[[str], Write]") -> "Iterator[Write]":
    """A refusal concerns one job, so the rest are still tried. After a lost connection or login they are not."""
    from vcctl.actions.writes import Write
    from vcctl.objects.volcano.jobs import JOB
    from vcctl.sources.client.api import ApiError
    from vcctl.sources.cluster import jobs

    stopped = False
    for text in texts:
        try:
            if stopped:
                raise VcctlError("not tried after the error above")
            yield act(text)
        except VcctlError as error:
            is_its_own = isinstance(error, ApiError | NotFound | Refused | UsageError)
            stopped = not is_its_own or getattr(error, "code", 0) == 401
            kind, name = jobs.parse(text)
            yield Write(action, kind or JOB, namespace, name, "failed", error=error)


def left_of(seconds: float) -> Callable[[], float]:
    """What remains of a time limit that several waits share. 0 means none, so one that has run out is a moment."""
    deadline = time.monotonic() + seconds
    return lambda: max(round(deadline - time.monotonic(), 1), 0.1) if seconds else 0
