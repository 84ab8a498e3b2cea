"""Replacing a Job with an edited copy of itself, for the fields that Volcano does not let anyone change.

The order keeps the job from being lost: the server vets the new one, a copy of the old one is saved, and only then is
the old one deleted. If the new one cannot be created after all, the old one is put back.
"""

import contextlib
import copy
import os
import re
import shlex
import time
from typing import Any

import jsonpatch
import jsonpointer
import msgspec
from msgspec import Struct

from vcctl.actions import lifecycle, manifests, writes
from vcctl.errors import Incomplete, Refused, UsageError, VcctlError
from vcctl.objects import decoding, keys
from vcctl.objects.core import CONFIG_MAP
from vcctl.objects.jobs import JOB, Job
from vcctl.objects.manifest import Manifest
from vcctl.objects.pods import POD
from vcctl.objects.snapshot import Want
from vcctl.objects.volcano import PODGROUP
from vcctl.sources import lookup
from vcctl.sources.api import ApiError, Unreachable
from vcctl.sources.cluster import Cluster
from vcctl.sources.source import Source

_COLLECTOR_SECONDS = 5
"""How long the garbage collector gets to start on what the old job owned."""


class Plan(Struct):
    job: Job
    old: Manifest
    new: Manifest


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


def plan(source: Source, name: str, namespace: str, steps: list[dict[str, Any]], *, force: bool) -> Plan:
    job, stored = lookup.whole(source, JOB, name, namespace)
    _check(job, force=force)
    old = _as_submitted(stored)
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
        same = decoding.convert(JOB, new).key == job.key and all(new.get(k) == old[k] for k in ("apiVersion", "kind"))
    except ValueError as error:
        raise VcctlError(f"the patch does not give a valid Job: {error}") from error
    if not same:
        raise UsageError("the patch may not change the job's name, namespace or kind")
    return Plan(job, old, new)


def _make_room(job: Manifest, step: dict[str, Any]) -> None:
    """An annotation or a label can be added without knowing whether there are others."""
    found = re.fullmatch(r"(.*)/metadata/(annotations|labels)/[^/]+", step["path"])
    if step["op"] == "add" and found and isinstance(owner := jsonpointer.resolve_pointer(job, found[1]), dict):
        metadata = owner["metadata"] = owner.get("metadata") or {}
        if isinstance(metadata, dict) and not metadata.get(found[2]):
            metadata[found[2]] = {}


def _check(job: Job, *, force: bool) -> None:
    def refuse(why: str) -> Refused:
        return Refused(f"job {job.name!r} {why}", hint="Add --force to resubmit it regardless.")

    if job.is_terminating:
        raise Refused(f"job {job.name!r} is being deleted")
    lifecycle.check_not_held(job)
    if job.metadata.finalizers:
        raise Refused(f"job {job.name!r} has the finalizer {job.metadata.finalizers[0]}, so it might not go in time")
    if force:
        return
    if job.status.running or job.phase == "Running":
        raise refuse("is running, and its pods would be deleted")
    if owner := job.controller:
        raise refuse(f"belongs to {owner.kind} {owner.name!r}, which may create it again unedited")
    has_run = job.phase not in ("", "Pending") or job.status.retry_count or job.status.succeeded or job.status.failed
    if has_run and any(volume.volume_claim is not None for volume in job.spec.volumes):
        raise refuse("owns a volume claim, which would be deleted with all that it holds")


def _as_submitted(stored: Manifest) -> Manifest:
    """The controller writes the name of each claim that it makes into the spec, and the webhook refuses that."""
    manifest = copy.deepcopy(manifests.unborn(stored))
    for volume in manifest.get("spec", {}).get("volumes") or ():
        if volume.get("volumeClaim") is not None:
            volume.pop("volumeClaimName", None)
    return manifest


def _objection(cluster: Cluster, manifest: Manifest) -> ApiError | None:
    """A dry run meets the name's being taken last, after every validation and webhook."""
    try:
        writes.create(cluster, writes.creation(JOB, manifest), writes.DRY_RUN | writes.STRICT)
    except ApiError as error:
        return None if error.reason == "AlreadyExists" else error
    return None


def vet(cluster: Cluster, plan: Plan) -> list[str]:
    """Raises if the server would refuse the new job. Returns warnings."""
    if error := _objection(cluster, plan.new):
        raise VcctlError(f"the server would refuse the new job: {error.message}", hint="Nothing was changed.")
    if plan.new != plan.old and (error := _objection(cluster, plan.old)):
        return [f"If the new job fails to be created, the old one cannot be put back: {error.message}"]
    return []


def save(plan: Plan, path: str = "") -> str:
    """Write the old job where only this user can read it, never over another file."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    folder = os.path.join(state, "vcctl", "jobs")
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


def carry_out(cluster: Cluster, plan: Plan, saved: str, *, force: bool, seconds: float) -> None:
    job = lookup.require(cluster, JOB, plan.job.name, plan.job.namespace)
    if (job.uid, job.metadata.generation) != (plan.job.uid, plan.job.metadata.generation):
        raise Refused(f"job {job.name!r} has changed since it was read", hint="Nothing was changed; run this again.")
    _check(job, force=force)
    try:
        removal = writes.Write("delete", JOB, *job.key)
        writes.delete(cluster, removal, uid=job.uid, resourceVersion=job.metadata.resource_version)
    except (Unreachable, KeyboardInterrupt) as error:
        raise _put_back(cluster, plan, saved, error) from error
    except ApiError as error:
        if error.code >= 500:
            raise _put_back(cluster, plan, saved, error) from error
        raise
    try:
        _await_cleanup(cluster, job, seconds)
        writes.create(cluster, writes.creation(JOB, plan.new), writes.STRICT)
    except (VcctlError, KeyboardInterrupt) as error:
        if not _is_created(cluster, plan):
            raise _put_back(cluster, plan, saved, error) from error


def _await_cleanup(cluster: Cluster, job: Job, seconds: float) -> None:
    """The new job's pods and ConfigMaps take the old ones' names, and must not be collected in their place."""
    started = time.monotonic()
    wants = [
        Want(POD, job.namespace, labels=f"{keys.JOB}={job.name}"),
        Want(PODGROUP, job.namespace, name=job.group_names[0]),
        Want(CONFIG_MAP, job.namespace, name=f"{job.name}-svc"),
    ]
    while True:
        read = cluster.read(*wants)
        left = [each for items in read.objects.values() for each in items if each.controller]
        left = [each for each in left if each.controller and each.controller.uid == job.uid]
        patience = seconds if any(each.is_terminating for each in left) else min(seconds, _COLLECTOR_SECONDS)
        if not left or time.monotonic() - started >= patience:
            return
        time.sleep(0.2)


def _is_created(cluster: Cluster, plan: Plan) -> bool:
    """Whether the new job is there although its creation seemed to fail, as when only the reply was lost."""
    with contextlib.suppress(VcctlError):
        stored = lookup.manifest(cluster, JOB, plan.job.name, plan.job.namespace)
        return bool(stored["metadata"]["uid"] != plan.job.uid and _holds(stored["spec"], plan.new["spec"]))
    return False


def _holds(stored: object, sent: object) -> bool:
    """Whether it is what was sent, but for added defaults."""
    if isinstance(stored, dict) and isinstance(sent, dict):
        return all(_holds(stored.get(key), value) for key, value in sent.items() if value is not None)
    if isinstance(stored, list) and isinstance(sent, list):
        return len(stored) == len(sent) and all(map(_holds, stored, sent))
    return stored == sent


def _put_back(cluster: Cluster, plan: Plan, saved: str, cause: BaseException) -> BaseException:
    """Create the old job again, and return the error that says how things stand."""
    name, why = plan.job.name, cause.message if isinstance(cause, VcctlError) else "interrupted"
    try:
        there = lookup.find(cluster, JOB, name, plan.job.namespace)
        if there is None:
            writes.create(cluster, writes.creation(JOB, plan.old))
    except (VcctlError, KeyboardInterrupt) as error:
        again = error.message if isinstance(error, VcctlError) else "interrupted"
        return Incomplete(
            f"job {name!r} may be gone: it was not replaced ({why}) and could not be put back ({again})",
            hint=f"Submit the saved copy:\n  vcctl job run -f {shlex.quote(saved)}",
        )
    if there and there.uid != plan.job.uid:
        return Incomplete(f"job {name!r} was deleted, and another of that name has appeared", hint=f"The copy: {saved}")
    state = "it is unchanged" if there else "the old one was put back"
    failure = VcctlError(f"job {name!r} was not replaced ({why}); {state}")
    failure.exit_code = 130 if isinstance(cause, KeyboardInterrupt) else 1
    return failure
