"""The rows of `job list`: Volcano Jobs, and beside them the jobs of other kinds."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from vcctl.analysis import job_summary
from vcctl.analysis.job_summary import Summary
from vcctl.cli.env import Env
from vcctl.errors import VcctlError
from vcctl.objects.meta import AnyKind
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.sentences import Text
from vcctl.sources.cluster import listing, tables
from vcctl.sources.source import Source, live
from vcctl.sources.threads import side_by_side

if TYPE_CHECKING:
    from vcctl.sources.cluster.job_lists import Listed

ALL = "all"


class Rows(Struct):
    rows: list[Summary]
    volcano: Snapshot | None
    """The Volcano Jobs, if they were read."""
    warnings: list[Text]
    now: float


def kinds_named(words: Sequence[str]) -> list[AnyKind]:
    if set(words) == {"job"}:
        return [JOB]  # without loading the table of workloads
    from vcctl.sources.cluster import jobs

    named = [jobs.KINDS if word.lower() == ALL else [jobs.kind_named(word)] for word in words]
    return list(dict.fromkeys(kind for kinds in named for kind in kinds))


def read(env: Env, source: Source, want: Want, kinds: Sequence[AnyKind], *, detailed: bool) -> Rows:
    """`want` is for the Volcano Jobs. No `kinds` means all that end by themselves. `detailed` adds queues and GPUs."""

    def volcano_jobs() -> Snapshot | VcctlError | None:
        try:
            return listing.jobs(source, want, templates=detailed) if not kinds or JOB in kinds else None
        except VcctlError as error:
            if env.is_live and getattr(error, "code", None) != 403:
                raise
            return error

    def other_jobs() -> "tuple[list[AnyKind], Listed] | None":
        if list(kinds) == [JOB]:
            return None
        from vcctl.sources.cluster import job_lists, jobs  # while the server is busy with the Volcano Jobs

        served = jobs.served(env.source, [kind for kind in kinds or job_lists.BATCH_KINDS if kind != JOB])
        if len(kinds) == 1 and not served:
            raise VcctlError(f"{source.origin} has no {kinds[0]!r}, so its operator seems not to be installed there")
        return served, job_lists.read(source, served, want.namespace, want.labels, groups=detailed)

    calls: list[Callable[[], Any]] = [volcano_jobs, other_jobs]
    own, others = side_by_side(calls) if live(source) else [call() for call in calls]
    volcano = own if isinstance(own, Snapshot) else None
    rows = list(map(job_summary.of_volcano_job, volcano.all(JOB))) if volcano else []
    warnings: list[Text] = [*volcano.warnings()] if volcano else []
    if others is None:
        if volcano is None:
            raise own
        return Rows(rows, volcano, warnings, volcano.now)

    served, listed = others
    hidden = [kind for kind, gap in listed.gaps.items() if gap.why == "forbidden"]
    if isinstance(own, VcctlError):
        if not (
            listed.jobs or (env.is_live and any(kind.group != "batch" and kind not in listed.gaps for kind in served))
        ):
            raise own
        if env.is_live:
            hidden.insert(0, JOB)
        else:
            warnings.append(f"{own.message[:1].upper()}{own.message[1:]} of Volcano.")
    elif own is None and not listed.jobs and all(kind in listed.gaps for kind in served) and served:
        raise VcctlError(f"no jobs could be read from {source.origin}", hint=listed.gaps[served[0]].message)
    if hidden:
        plurals = ", ".join(repr(kind) if kind.name == "Job" else kind.plural for kind in hidden)
        where = "" if want.namespace else " in all namespaces"
        warnings.append(f"Not shown, as you may not list them{where}: {plurals}.")
    if listed.jobs:
        rows += (job_summary.of(kind, job, manifest, listed.around) for kind, job, manifest in listed.jobs)
        rows.sort(key=lambda row: f"{row.job.namespace}/{row.job.name}")
    return Rows(rows, volcano, [*warnings, *listed.problems], listed.around.now)


def namesakes(source: Source, want: Want, read: Rows, chosen: Sequence[Summary]) -> list[Summary]:
    """Those of other kinds that share a Volcano Job's name. A script that passed the name on would hit that Job."""
    others = [row for row in chosen if row.kind is not JOB]
    if not (others and (volcano := read.volcano)):
        return []
    if not want.labels:
        return [row for row in others if volcano.get(JOB, row.job.name, row.job.namespace)]
    whole = replace(want, labels="", required=False)
    spaces = {row.job.namespace for row in others}
    names = {space: set(tables.names(source, replace(whole, namespace=space))) for space in spaces}
    return [row for row in others if row.job.name in names[row.job.namespace]]
