"""Why jobs wait, for `job list` and `job view`. Where the model cannot be run, those work all the same."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from vcctl.analysis.diagnosis import owners, pending
from vcctl.analysis.diagnosis.findings import Diagnosis
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.fixes import search
from vcctl.analysis.job_summary import Summary
from vcctl.cli import access, second_look
from vcctl.cli.env import Env
from vcctl.errors import NotFound, VcctlError
from vcctl.objects import ownership
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.sentences import Text
from vcctl.sources import reading
from vcctl.sources.source import Source


def _read(env: Env, source: Source, namespace: str) -> Snapshot:
    is_watch = source is not env.source  # whose screen a progress line would spoil
    with nullcontext() if is_watch else env.terminal.progress(f"Reading {source.origin}"):
        return access.with_published_events(source, reading.read_cluster(source, namespace), namespace)


def causes(env: Env, source: Source, rows: Sequence[Summary]) -> tuple[dict[tuple[str, str], str], list[Text]]:
    """By a job's namespace and label, the code of its first cause, else `starting` or `unknown`; and warnings."""
    examine = partial(_causes, env, source, rows)
    return (second_look.taken(env, examine) if source is env.source else examine())[1]  # a watch sees changes itself


def _causes(
    env: Env, source: Source, rows: Sequence[Summary]
) -> tuple[Snapshot | None, tuple[dict[tuple[str, str], str], list[Text]]]:
    keys = [(row.job.namespace, ownership.label(row.kind, row.job.name)) for row in rows]
    try:
        snapshot = _read(env, source, rows[0].job.namespace)
        if any(row.kind != JOB for row in rows):
            snapshot = reading.with_jobs(source, snapshot, rows[0].job.namespace)
    except VcctlError as error:
        return None, (dict.fromkeys(keys, "unknown"), [f"Cannot find the causes: {error.message}"])
    if all(row.kind == JOB for row in rows):
        scope = Scope(label="jobs", jobs=frozenset(row.job.key for row in rows))
    else:
        scope = Scope(keys[0][0] if len({namespace for namespace, _ in keys}) == 1 else None)
    examined = pending.Examination(snapshot, scope, version=env.volcano_version, steps=pending.FEW_STEPS)
    result = pending.with_published(snapshot, Diagnosis(examined.findings, examined.warnings, snapshot.now))
    found = {
        (each.namespace, ownership.label(JOB, each.job.name) if each.job else each.target): (
            each.main_cause.code if each.main_cause else each.verdict
        )
        for each in reversed(result.items)
    }
    return snapshot, ({key: found[key] for key in keys if key in found}, result.warnings)


def diagnosis(env: Env, kind: AnyKind, job: Object) -> Diagnosis:
    return second_look.taken(env, partial(_diagnosis, env, kind, job))[1]


def _diagnosis(env: Env, kind: AnyKind, job: Object) -> tuple[Snapshot | None, Diagnosis]:
    try:
        snapshot = _read(env, env.source, job.namespace)
        if kind == JOB:
            scope = Scope(label="jobs", jobs=frozenset({job.key}))
        else:
            snapshot = reading.with_jobs(env.source, snapshot, job.namespace)
            scope = Scope.of(owners.resolve(snapshot, ownership.label(kind, job.name), job.namespace))
    except NotFound:
        return None, Diagnosis([], ["Cannot diagnose the job: it has no podgroup and no pod."], 0)
    except VcctlError as error:
        return None, Diagnosis([], [f"Cannot diagnose the job: {error.message}"], 0)
    result = search.diagnose(snapshot, scope, version=env.volcano_version)
    access.check_fixes(env.source, snapshot, result)
    return snapshot, result
