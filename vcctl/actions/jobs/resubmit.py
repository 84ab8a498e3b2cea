"""Replacing a job with an edited copy of itself, for the fields that Volcano does not let anyone change.

The order keeps the job from being lost: the server vets the new one, a copy of the old one is saved, and only then is
the old one deleted. If the new one cannot be created after all, the old one is put back. If this process dies
first, a note that it left lets a later one do that.
"""

import contextlib
import copy
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jsonpatch
import jsonpointer
import msgspec
from msgspec import Struct

from vcctl import sentences
from vcctl.actions import manifests, writes
from vcctl.actions.jobs import lifecycle, removal, unfinished
from vcctl.errors import Incomplete, NotFound, Refused, UsageError, VcctlError
from vcctl.objects import decoding, ownership
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.workloads import phases
from vcctl.objects.workloads.base import at
from vcctl.objects.workloads.batch import BATCH_JOB
from vcctl.sentences import Sentence, Text
from vcctl.sources.client.api import ApiError
from vcctl.sources.cluster import jobs, lookup
from vcctl.sources.cluster.jobs import Found
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.source import Source, live

_USUAL_GRACE_SECONDS = 30
_OPERATORS_FINALIZERS = ("ray.io/rayjob-finalizer", "ray.io/gcs-ft-redis-cleanup-finalizer")
"""KubeRay adds these itself, and removes them once it has cleaned up."""
_GENERATED_LABELS = [
    prefix + name for prefix in ("", "batch.kubernetes.io/") for name in ("controller-uid", "job-name")
]


class Plan(Struct):
    job: Object
    old: Manifest
    new: Manifest
    kind: AnyKind

    @property
    def label(self) -> str:
        return ownership.label(self.kind, self.job.name)


def parse_patch(text: str) -> list[dict[str, Any]]:
    hint = """Write a JSON Patch: '[{"op": "replace", "path": "/spec/queue", "value": "research"}]'"""
    try:
        steps = msgspec.json.decode(text, type=list[dict[str, Any]])
        jsonpatch.JsonPatch(steps)
    except (
        ValueError,
        TypeError,
        RecursionError,
        jsonpatch.JsonPatchException,
        jsonpointer.JsonPointerException,
    ) as error:
        raise UsageError(f"--patch is not valid: {error}", hint=hint) from error
    return steps


def plan(source: Source, text: str, namespace: str, steps: list[dict[str, Any]], *, force: bool) -> Plan:
    found, stored = jobs.whole(source, text, namespace)
    job, kind, name = found.job, found.kind, found.job.name
    if force and kind != JOB and text == name:  # an old script must not stop running work that it never meant
        raise UsageError(
            f"--force with a bare name takes only a Volcano Job, and {name!r} is {found.label}",
            hint=f"Name it as {found.label}.",
        )
    if job.is_terminating and (cluster := live(source)):
        record = unfinished.find(cluster, name, namespace)
        if record and record.is_open(job):
            message = f"job {name!r} is being deleted by a resubmit that began at {record.since} and has not finished"
            raise Refused(message, hint=unfinished.advice(cluster, record))
    _check(found, force=force)
    if not force and removal.deletes_claims(kind, stored):
        raise _needs_force(found, "owns volume claims, which would be deleted with their data")
    old = _as_submitted(kind, stored)
    return Plan(job, old, _patched(kind, job, old, steps), kind)


def _patched(kind: AnyKind, job: Object, old: Manifest, steps: list[dict[str, Any]]) -> Manifest:
    new = copy.deepcopy(old)
    for number, step in enumerate(steps, 1):
        try:
            _make_room(new, step)
            new = jsonpatch.apply_patch(new, [step], in_place=True)
        except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError, LookupError) as error:
            # The library's message quotes the document, environment values and all.
            why = "its test fails" if step["op"] == "test" else "the job has no such place, or the step is incomplete"
            raise VcctlError(
                f"step {number} of the patch, {step['op']} {step['path']}, does not apply: {why}"
            ) from error
    try:
        same = decoding.convert(kind, new).key == job.key and all(new.get(k) == old[k] for k in ("apiVersion", "kind"))
    except ValueError as error:
        raise VcctlError(f"the patch does not give a valid {kind.name}: {error}") from error
    if not same:
        raise UsageError("the patch may not change the job's name, namespace or kind")
    return new


def _make_room(job: Manifest, step: dict[str, Any]) -> None:
    """An annotation or a label can be added without knowing whether there are others."""
    found = re.fullmatch(r"(.*)/metadata/(annotations|labels)/[^/]+", step["path"])
    if step["op"] == "add" and found and isinstance(owner := jsonpointer.resolve_pointer(job, found[1]), dict):
        metadata = owner["metadata"] = owner.get("metadata") or {}
        if isinstance(metadata, dict) and not metadata.get(found[2]):
            metadata[found[2]] = {}


def _needs_force(found: Found, why: str) -> Refused:
    return Refused(
        f"{lifecycle.named(found.kind, found.job.name)} {why}", hint="Add --force to resubmit it regardless."
    )


def _check(found: Found, *, force: bool) -> None:
    job, named, refuse = found.job, lifecycle.named(found.kind, found.job.name), partial(_needs_force, found)
    if found.kind == POD:
        raise Refused(f"{named} is a Spark driver, which only spark-submit can start again")
    if found.kind != JOB and found.entry.is_holdable and found.entry.lever == "scale":
        raise Refused(
            f"{named} is a service that is edited in place, so it is not resubmitted", hint="Use kubectl edit."
        )
    if job.is_terminating:
        raise Refused(f"{named} is being deleted")
    lifecycle.check_not_held(job, found.kind)
    if finalizers := [each for each in job.metadata.finalizers if each not in _OPERATORS_FINALIZERS]:
        raise Refused(f"{named} has the finalizer {finalizers[0]}, so it might not be deleted in time")
    if force:
        return
    if phases.of(job) == "Running" or (job.status.running if found.kind == JOB else phases.of(job) == "Restarting"):
        raise refuse("is running, and its pods would be deleted")
    if owner := job.controller:
        raise refuse(f"belongs to {owner.kind} {owner.name!r}, which may create it again unedited")
    if not isinstance(job, Job):
        return
    has_run = job.phase not in ("", "Pending") or job.status.retry_count or job.status.succeeded or job.status.failed
    if has_run and any(volume.volume_claim is not None for volume in job.spec.volumes):
        raise refuse("owns a volume claim, which would be deleted with all that it holds")


def _as_submitted(kind: AnyKind, stored: Manifest) -> Manifest:
    """The controller writes the name of each claim that it makes into the spec, and the webhook refuses that."""
    manifest = copy.deepcopy(manifests.unborn(stored))
    manifest["metadata"].pop("finalizers", None)
    if kind == BATCH_JOB and not at(manifest, ("spec", "manualSelector")):
        _drop_generated_selector(manifest)
    for volume in at(manifest, ("spec", "volumes"), ()) if kind == JOB else ():
        if volume.get("volumeClaim") is not None:
            volume.pop("volumeClaimName", None)
    return manifest


def _drop_generated_selector(job: Manifest) -> None:
    """The server puts the old Job's UID in these, and refuses them on a new one."""
    at(job, ("spec",), {}).pop("selector", None)
    for labels in (("metadata", "labels"), ("spec", "template", "metadata", "labels")):
        for key in _GENERATED_LABELS:
            at(job, labels, {}).pop(key, None)


def _objection(cluster: Cluster, kind: AnyKind, manifest: Manifest) -> ApiError | None:
    """A dry run meets the name's being taken last, after every validation and webhook."""
    try:
        writes.create(cluster, writes.creation(kind, manifest), writes.DRY_RUN | writes.STRICT)
    except ApiError as error:
        return None if error.reason == "AlreadyExists" else error
    return None


def vet(cluster: Cluster, plan: Plan) -> list[str]:
    """Raises if the server would refuse the new job. Returns warnings."""
    if error := _objection(cluster, plan.kind, plan.new):
        raise VcctlError(f"the server would refuse the new job: {error.message}", hint="Nothing was changed.")
    if plan.new != plan.old and (error := _objection(cluster, plan.kind, plan.old)):
        return [f"If the new job fails to be created, the old one cannot be put back: {error.message}"]
    return []


def notes(plan: Plan) -> list[str]:
    switch = None if plan.kind == JOB else Found(plan.kind, plan.job).entry.switch
    return ["The new job is suspended too, until it is resumed."] if switch and at(plan.new, switch) else []


def save(plan: Plan, path: str = "") -> str:
    """Write the old job where only this user can read it, never over another file."""
    folder = unfinished.state_folder("jobs")
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    target = path or os.path.join(folder, f"{plan.job.namespace}_{plan.job.name}_{stamp}_{os.getpid()}.json")
    try:
        if not path:
            os.makedirs(folder, mode=0o700, exist_ok=True)
        with open(target, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(msgspec.json.format(msgspec.json.encode(plan.old)) + b"\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise VcctlError(
            f"cannot save a copy of the job to {target!r}: {(error.strerror or str(error)).lower()}",
            hint="Nothing was changed. Choose another place with --save-to.",
        ) from error
    return target


def carry_out(
    cluster: Cluster, plan: Plan, saved: str, *, force: bool, seconds: float, tell: Callable[[Text], None]
) -> None:
    """`tell` is given what the user should know while it works."""
    job = lookup.require(cluster, plan.kind, plan.job.name, plan.job.namespace)
    if (job.uid, job.metadata.generation) != (plan.job.uid, plan.job.metadata.generation):
        raise Refused(f"job {job.name!r} has changed since it was read", hint="Nothing was changed; run this again.")
    _check(Found(plan.kind, job), force=force)
    try:
        unfinished.begin(cluster, job, saved, jobs.noun(plan.kind))
    except OSError as error:
        tell(f"No note can be kept ({error.strerror}). If this is killed, restore the job with: " + _run_copy(saved))
    deadline = _deadline(plan, seconds)
    try:
        removal.start(cluster, job, plan.kind)
    except (VcctlError, KeyboardInterrupt) as error:
        if isinstance(error, NotFound) or (isinstance(error, ApiError) and error.code < 500):
            unfinished.end(cluster, job.name, job.namespace)
            raise
        raise _put_back(cluster, plan, saved, error, deadline, tell) from error
    try:
        _await_removal(cluster, plan, deadline)
        writes.create(cluster, writes.creation(plan.kind, plan.new), writes.STRICT)
    except (VcctlError, KeyboardInterrupt) as error:
        if not _is_created(cluster, plan):
            raise _put_back(cluster, plan, saved, error, deadline, tell) from error
    unfinished.end(cluster, job.name, job.namespace)


def _deadline(plan: Plan, seconds: float) -> float:
    """The time limit starts when the pods' grace period is over."""
    return time.monotonic() + max(_grace_periods(plan.old), default=_USUAL_GRACE_SECONDS) + seconds


def _grace_periods(part: object) -> Iterator[int]:
    """Of every pod spec in a manifest."""
    if isinstance(part, dict) and "containers" in part:
        grace = part.get("terminationGracePeriodSeconds")
        yield grace if isinstance(grace, int) else _USUAL_GRACE_SECONDS
    elif isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _grace_periods(each)


def _await_removal(cluster: Cluster, plan: Plan, deadline: float) -> None:
    if not removal.wait(cluster, plan.job, deadline, plan.kind):
        raise VcctlError("timed out waiting for the old pods to terminate")


def _run_copy(saved: str) -> Sentence:
    return sentences.vcctl("job", "run", "-f", saved)


def _is_created(cluster: Cluster, plan: Plan) -> bool:
    """Whether the new job is there although its creation seemed to fail, as when only the reply was lost."""
    with contextlib.suppress(VcctlError):
        stored = lookup.manifest(cluster, plan.kind, plan.job.name, plan.job.namespace)
        return bool(stored["metadata"]["uid"] != plan.job.uid and _holds(stored["spec"], plan.new["spec"]))
    return False


def _holds(stored: object, sent: object) -> bool:
    """Whether it is what was sent, but for added defaults."""
    if isinstance(stored, dict) and isinstance(sent, dict):
        return all(_holds(stored.get(key), value) for key, value in sent.items() if value is not None)
    if isinstance(stored, list) and isinstance(sent, list):
        return len(stored) == len(sent) and all(map(_holds, stored, sent))
    return stored == sent


def _put_back(
    cluster: Cluster, plan: Plan, saved: str, cause: BaseException, deadline: float, tell: Callable[[Text], None]
) -> BaseException:
    """Create the old job again, and return the error that says how things stand."""
    namespace, name = plan.job.key
    why = _said(cause)
    try:
        there = lookup.find(cluster, plan.kind, name, namespace)
        if there is None or (there.uid == plan.job.uid and there.is_terminating):
            if there and time.monotonic() < deadline:
                tell("The old job will be put back once its pods are gone. Ctrl-C leaves that for later.")
            _await_removal(cluster, plan, deadline)
            writes.create(cluster, writes.creation(plan.kind, plan.old))
            there = None
    except (VcctlError, KeyboardInterrupt) as error:
        record, again = unfinished.find(cluster, name, namespace), _said(error)
        return Incomplete(
            f"job {name!r} may be gone: it was not replaced ({why}) and could not be put back"
            + ("" if again == why else f" ({again})"),
            hint=unfinished.advice(cluster, record) if record else "Submit the saved copy:\n  " + _run_copy(saved),
        )
    unfinished.end(cluster, name, namespace)
    if there and there.uid != plan.job.uid:
        return Incomplete(f"job {name!r} was deleted, and another of that name has appeared", hint=f"The copy: {saved}")
    state = "it is unchanged" if there else "the old one was put back"
    failure = VcctlError(f"job {name!r} was not replaced ({why}); {state}")
    failure.exit_code = 130 if isinstance(cause, KeyboardInterrupt) else 1
    return failure


def _said(error: BaseException) -> str:
    return error.message if isinstance(error, VcctlError) else "interrupted"


def plan_restore(cluster: Cluster, text: str, namespace: str, steps: list[dict[str, Any]]) -> tuple[Plan | None, str]:
    """For a resubmit that did not finish, with the path of the job's copy. No plan if the job is there after all."""
    wanted, name = jobs.parse(text)
    record = unfinished.find(cluster, name, namespace)
    if record is None or (wanted and jobs.noun(wanted) != record.kind):
        raise VcctlError(
            f"this machine has no unfinished resubmit of job {name!r} in namespace {namespace!r} of {cluster.origin}",
            hint=f"Copies of resubmitted jobs are in {unfinished.state_folder('jobs')}. Submit one with job run -f.",
        )
    kind = jobs.as_served(cluster, jobs.kind_named(record.kind))
    if not record.is_open(lookup.find(cluster, kind, name, namespace)):
        return None, record.saved
    (_, old), *more = manifests.load([record.saved], kind, namespace)
    if more or manifests.key(old) != (namespace, name):
        raise VcctlError(f"{record.saved} is no longer a copy of job {name!r}")
    job = decoding.convert(kind, old | {"metadata": old["metadata"] | {"uid": record.uid}})
    return Plan(job, old, _patched(kind, job, old, steps), kind), record.saved


def restore(cluster: Cluster, plan: Plan, seconds: float) -> None:
    """The note stays unless this succeeds, so it can be tried again."""
    if not removal.wait(cluster, plan.job, _deadline(plan, seconds), plan.kind):
        raise VcctlError(
            f"timed out waiting for the old pods of job {plan.job.name!r} to terminate",
            hint="See what keeps them, such as a finalizer or a node that is down, and run this again.",
        )
    writes.create(cluster, writes.creation(plan.kind, plan.new), writes.STRICT)
    unfinished.end(cluster, plan.job.name, plan.job.namespace)
