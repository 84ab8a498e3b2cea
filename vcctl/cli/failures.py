"""Gathering the evidence on failed jobs, for `diagnose failed`, `job list`, `job view` and `job wait`."""

from collections.abc import Sequence

from vcctl.analysis.failures import bad_nodes, diagnosis, log_rules
from vcctl.analysis.failures.diagnosis import Failure
from vcctl.cli.env import Env
from vcctl.errors import VcctlError
from vcctl.objects import keys, kinds, workloads
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.kubernetes.exits import Exit
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.sentences import MissingRight, Text
from vcctl.sources.cluster import failures as reading
from vcctl.sources.cluster import job_pods
from vcctl.sources.source import Source

_FIRST_LOGS, _MOST_LOGS, _ALL_LOGS = 4, 64, 256
"""Logs that are read of a job at first, of a job at most, and by one command at most."""


def of_job(source: Source, kind: AnyKind, job: Object) -> tuple[Failure, list[Text]]:
    """From its own objects, with warnings."""
    around = job_pods.read(source, kind, job, reading.events(job.namespace)).edited(put=[(kind, job)])
    return next(diagnosis.of(around, [(kind, job)])), _warnings(around)


def of_jobs(
    source: Source, jobs: Sequence[tuple[AnyKind, Object]], *, only_ended: bool = False
) -> tuple[list[Failure], list[Text]]:
    """Those that are failing. With `only_ended` just the failed pods are read, which misses crash loops."""
    spaces = job_pods.narrowed(job.namespace for _, job in jobs)
    labels = keys.JOB if all(kind == JOB for kind, _ in jobs) else ""
    pods = (Want(POD, space, labels, "status.phase=Failed" if only_ended else "") for space in spaces)
    around = source.read(*pods, *map(reading.events, spaces))
    around = around if labels else job_pods.with_parts(source, around)
    return [each for each in diagnosis.of(around, jobs) if each.is_failing], _warnings(around)


def left_out(source: Source, namespace: str | None) -> list[Text]:
    """For a file: the kinds of job whose failed pods it has, without the jobs."""
    failed = source.read(Want(POD, namespace, fields="status.phase=Failed")).all(POD)
    owners = {kinds.named(pod.controller.api_version, pod.controller.kind) for pod in failed if pod.controller}
    known = source.read(*(Want(kind) for kind in owners if workloads.of(kind)))
    lacking = sorted(kind.plural for kind in owners if workloads.of(kind) and not known.all(kind))
    said = f"Not shown: {', '.join(lacking)}. The file has failed pods of them, but no such object."
    return [said] if lacking else []


def _warnings(around: Snapshot) -> list[Text]:
    gap = around.gaps.get(EVENT)
    return [*around.warnings(POD, *([EVENT] if gap and gap.why != "not-in-file" else []))]


def investigate(env: Env, failures: Sequence[Failure]) -> list[Text]:
    """Give them their logs, and their nodes where those could be to blame. Returns warnings."""
    warnings = _read_logs(env, failures)
    if suspects := sorted({node for failure in failures for node in failure.suspects}):
        namespace = failures[0].job.namespace
        nodes = reading.nodes(env.source, suspects, namespace)
        if len(nodes.all(NODE)) <= len(suspects) and bad_nodes.has_suspects(nodes):
            nodes = reading.all_nodes(env.source, namespace)
        for failure in failures:
            failure.nodes = nodes
        warnings += nodes.warnings(NODE, POD)
    return warnings


def _read_logs(env: Env, failures: Sequence[Failure]) -> list[Text]:
    """The earliest of each job first. The others are read only where those do not hold the cause."""
    if not (env.is_live or env.demo):
        return []
    errors, asked = list[tuple[Exit, VcctlError]](), set[Exit]()
    for most in (_FIRST_LOGS, _MOST_LOGS):
        wanted = [
            (failure, end)
            for failure in failures
            if not asked or _lacks_cause(failure)
            for end in list(dict.fromkeys([*failure.tied[:most], *failure.exits]))[:most]
            if end.container and end not in asked
        ]
        wanted, left_out = wanted[: _ALL_LOGS - len(asked)], wanted[_ALL_LOGS - len(asked) :]
        asked.update(end for _, end in wanted)
        for (failure, end), text in zip(wanted, _tails(env, [end for _, end in wanted]), strict=True):
            if isinstance(text, VcctlError):
                errors.append((end, text))
            elif found := log_rules.read(text):
                failure.logs[end] = found
        if len(errors) == len(asked):
            break
    too_many = f"Only {_ALL_LOGS} logs were read. Name a job to have its own read."
    return [*_unread(errors), *([too_many] if left_out else [])]


def _lacks_cause(failure: Failure) -> bool:
    if found := failure.log:
        return not found[1].rule.code or found[1].rule.follows
    return bool(failure.suspects)


def _tails(env: Env, ends: Sequence[Exit]) -> Sequence[str | VcctlError]:
    if not env.demo:
        return reading.logs(env.source, ends)
    from vcctl.sources.demo import failures

    return [failures.LOGS.get(end.pod.name, "") for end in ends]


def _unread(errors: Sequence[tuple[Exit, VcctlError]]) -> list[Text]:
    if not errors:
        return []
    end, error = errors[0]
    if getattr(error, "code", 0) == 403:
        return [MissingRight.of("You may not get pods/log, so no log was read.", is_outcome=True)]
    more = f" ({len(errors) - 1} more could not be read either)" if errors[1:] else ""
    return [f"The kubelet of {end.pod.node} gave no log of {end.pod.name}{more}: {error.message.rstrip('.')}."]
