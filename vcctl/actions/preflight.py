"""Whether the API server would take a job and its pods: by a dry run or, failing that, by its known rules."""

import re
from collections.abc import Iterator, Sequence

from vcctl.actions import writes
from vcctl.actions.jobs import submitting
from vcctl.actions.manifests import Entry
from vcctl.analysis import words
from vcctl.analysis.acceptance import fields, pod_security, webhooks
from vcctl.analysis.acceptance.refusals import Refusal
from vcctl.errors import VcctlError
from vcctl.objects import decoding, quantity, resources, workloads
from vcctl.objects.kubernetes import pods
from vcctl.objects.kubernetes.core import LIMIT_RANGE, NAMESPACE, PRIORITY_CLASS, QUOTA, RUNTIME_CLASS
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import QUEUE
from vcctl.objects.workloads.base import Role, at, entries
from vcctl.scheduler.controllers import admission
from vcctl.sources import source as sources
from vcctl.sources.client.api import ApiError
from vcctl.sources.source import Source

_ABSENT = re.compile("not found|no PriorityClass|does not exist|must be (pre-)?created")
_MALFORMED = re.compile("strict decoding error|cannot be handled as a")
_FILLED_IN = re.compile(r"volumeMounts\[\d+\]\.name: Not found|(image|containers): Required value")
"""What an operator may add to a template before it creates the pod."""
_PASSING = ("exceeded quota", "status unknown for quota")
"""Refusals that end when a quota has room, or once Kubernetes has counted a new one."""


class Malformed(writes.Rejected):
    """The manifest has a field that its kind lacks."""


class Preflight:
    def __init__(self, source: Source, together: Sequence[Entry] = (), *, ask: bool = True) -> None:
        """`together` is all that would be submitted. The server knows none of it yet, and is asked only if `ask`."""
        self._source, self._cluster, self._together = source, sources.live(source) if ask else None, together
        self._forbidden: dict[str, None] = {}
        self._rehearsed: set[tuple[AnyKind, str, str]] = set()
        self._notes: list[str] = []
        self.refused_in_part: list[str] = []
        """A sentence for each refusal of pods that a job can start without."""

    @property
    def notes(self) -> list[str]:
        """What could not be checked, and why."""
        kinds = " or ".join(self._forbidden)
        unasked = f"You may not create {kinds}, so the server was not asked about them; only vcctl's own checks ran."
        return [unasked] * bool(kinds) + list(dict.fromkeys(self._notes)) + self.refused_in_part

    def rehearse(self, write: writes.Write) -> writes.Write:
        """Raises what the creation would. It is for `writes.each`."""
        entry = next(each for each in self._together if each.manifest is write.manifest)
        subject = write.kind, write.namespace, write.name
        if entry.is_job and subject in self._rehearsed and entry.manifest["metadata"].get("name"):
            raise writes.Rejected(f"{entry.label} is given twice")
        self._rehearsed.add(subject)
        try:
            is_asked = self._ask(entry.kind, entry.manifest) is not None
        except ApiError as error:
            if "object is being deleted" in error.message and entry.kind == JOB:
                return write
            assert self._cluster
            return submitting.kept(self._cluster, write, error)
        if is_asked or not entry.is_work:
            return write
        faults = self._faults(entry)
        if entry.kind == JOB:
            queue = decoding.convert(JOB, entry.manifest).spec.queue
            faults += webhooks.queue_faults(self._source.read(Want(QUEUE)), queue)
        if faults:
            raise writes.Rejected(f"the server would refuse {entry.label}: {'; '.join(faults)}")
        if entry.manifest["metadata"].get("name"):
            taken = self._source.read(Want(entry.kind, write.namespace, name=write.name))
            if taken.get(entry.kind, write.name, write.namespace):
                raise writes.Rejected(f"{entry.kind.name.lower()} {write.name!r} already exists")
        return write

    def of_job(self, entry: Entry) -> Iterator[Refusal]:
        """Raises Malformed, as no answer about a misspelt job is of any use. A taken name is no refusal."""
        try:
            is_asked = entry.kind != POD and self._ask(entry.kind, entry.manifest) is not None
            why = "" if is_asked or (entry.kind == POD and self._cluster) else "; ".join(self._faults(entry))
        except ApiError as error:
            if _MALFORMED.search(error.message):
                raise Malformed(f"{entry.where}: {error.message}") from error
            why = "" if error.reason == "AlreadyExists" else error.message
        except _NotInstalled as error:
            why = error.message
        if why:
            yield Refusal(entry.label, entry.namespace, "job-refused", f"The server would refuse it: {why}")

    def of_pods(self, entry: Entry, snapshot: Snapshot) -> Iterator[Refusal]:
        """One pod of each role stands for all. The job is refused only if too few pods are left for its minimum."""
        kind = workloads.of(entry.kind)
        roles = kind.roles(entry.manifest) if kind else [Role("", 1, ())] if entry.kind == POD else []
        if kind and not (roles and all(role.path for role in roles)):
            self._notes.append(
                f"Not checked whether the server takes the pods of {entry.label}: its operator builds them."
            )
        refused: dict[str, list[Role]] = {}
        for role in roles:
            if role.path is None or not role.replicas or not (template := at(entry.manifest, role.path)):
                continue
            pod = _pod(entry, template)
            why, stored = self._of_pod(entry, pod, snapshot)
            if why:
                refused.setdefault(why, []).append(role)
            elif stored and (more := _added(snapshot, pod, stored)):
                message = f"The server adds {more} to each pod, which this answer does not count."
                yield Refusal(entry.label, entry.namespace, "", message)
        left = sum(role.replicas for role in roles) - sum(role.replicas for each in refused.values() for role in each)
        group = kind.podgroup(entry.manifest) if kind else None
        for why, same in refused.items():
            whose = f"its {words.few(role.name for role in same)} pods" if len(roles) > 1 else "its pods"
            if left and group and group.minimum and left >= group.minimum:
                self.refused_in_part.append(f"{entry.label} can start, but the server would refuse {whose}: {why}")
            else:
                message = f"The server would refuse {'it' if entry.kind == POD else whose}: {why}"
                yield Refusal(entry.label, entry.namespace, "pod-creation-refused", message)

    def _of_pod(self, entry: Entry, pod: Manifest, snapshot: Snapshot) -> tuple[str, Manifest | None]:
        """Why it is refused, or else the pod as the server would store it, if it was asked."""
        try:
            if stored := self._ask(POD, pod):
                return "", stored
        except ApiError as error:
            why = re.sub(r'^(pods|Pod) "[^"]*" is (forbidden|invalid): ', "", error.message)
            if _MALFORMED.search(why):
                raise Malformed(f"{entry.where}: in a pod of {entry.label}: {why}") from error
            if why.startswith(_PASSING) and entry.kind != POD:  # its controller tries again
                quota = snapshot.get(QUOTA, why.partition(": ")[2].partition(",")[0], entry.namespace)
                if quota and admission.counts_all(quota):
                    return "", None
                self._notes.append(f"The server would refuse a pod of {entry.label} now: {why}")
                return "", None
            if entry.kind in (JOB, POD) or not _FILLED_IN.search(why):
                return why, None
        if entry.kind == POD:
            self._faults(entry)
        return self._pod_fault(entry, pod, snapshot), None

    def _pod_fault(self, entry: Entry, pod: Manifest, snapshot: Snapshot) -> str:
        spec, home = _typed(entry, pod).spec, snapshot.get(NAMESPACE, entry.namespace)
        needed: list[AnyKind] = [LIMIT_RANGE, QUOTA, *[RUNTIME_CLASS] * bool(spec.runtime_class_name)]
        unread = [kind.name for kind in needed if not snapshot.sees(kind, entry.namespace)]
        if unread := unread + ["Pod Security"] * (not home and not snapshot.sees(NAMESPACE)):
            self._notes.append(f"Not applied to the pods, as it could not be read: {words.few(unread, 4)}.")
        rank = spec.priority_class_name
        if rank and snapshot.sees(PRIORITY_CLASS) and not snapshot.get(PRIORITY_CLASS, rank):
            return f"no PriorityClass is named {rank}"
        why = pod_security.objection(home.labels if home else {}, pod["spec"])
        return why or admission.objection(snapshot, spec, entry.namespace, at_once=entry.kind == POD)

    def _faults(self, entry: Entry) -> list[str]:
        if strays := fields.unknown(entry.kind, entry.manifest):
            raise Malformed(f"{entry.where}: the server would refuse {entry.label}: {words.few(strays, 5)}")
        return list(webhooks.job_faults(entry.manifest)) if entry.kind == JOB else []

    def _ask(self, kind: AnyKind, manifest: Manifest) -> Manifest | None:
        """The object as the server would store it; None if it gave no verdict. Raises its refusal."""
        if not self._cluster:
            return None
        try:
            return writes.create(self._cluster, writes.creation(kind, manifest), writes.REHEARSAL).manifest
        except ApiError as error:
            if error.code == 401:
                raise VcctlError(error.sentence, hint=error.hint) from error
            if writes.is_forbidden(error):
                self._forbidden[kind.plural] = None
            elif not writes.is_verdict(error):
                self._notes.append(f"The server could not be asked about {kind.plural}: {error.message}")
            elif awaited := self._awaited(manifest, error):
                self._notes.append(f"The server cannot check {kind.plural} until {awaited.label} exists.")
            else:
                raise
        except VcctlError as error:
            if isinstance(error.__cause__, ApiError) and error.__cause__.code == 404:
                raise _NotInstalled(error.sentence, hint=error.hint) from error
            raise
        return None

    def _awaited(self, manifest: Manifest, error: ApiError) -> Entry | None:
        """The object of the same submission for want of which the server refuses this one."""
        said = error.message.lower() if _ABSENT.search(error.message) else ""
        names = re.findall(r"[a-z0-9][-a-z0-9.]*", said)
        for other in self._together:
            if not other.is_work and other.kind.name.lower() in said and other.name in names:
                return other if other.manifest is not manifest else None
        return None


class _NotInstalled(writes.Rejected):
    pass


def with_rules(source: Source, snapshot: Snapshot, namespaces: Sequence[str]) -> Snapshot:
    """With the LimitRanges and RuntimeClasses that can be read. `Preflight` says where the rest matter."""
    read = source.read(Want(RUNTIME_CLASS), *(Want(LIMIT_RANGE, each) for each in dict.fromkeys(namespaces)))
    whole = {kind: items for kind, items in read.objects.items() if kind not in read.gaps}
    return snapshot.merged(Snapshot(whole, now=snapshot.now))


def _pod(entry: Entry, template: Manifest) -> Manifest:
    marks = {field: at(template, ("metadata", field), {}) for field in ("labels", "annotations")}
    metadata = marks | {"generateName": f"{entry.name[:40].rstrip('-.')}-", "namespace": entry.namespace}
    spec = dict(at(template, ("spec",), {}))
    for field in ("schedulerName", "priorityClassName") if entry.kind == JOB else ():
        if not spec.get(field) and (inherited := at(entry.manifest, ("spec", field))):
            spec[field] = inherited
    claims = entries(entry.manifest, ("spec", "volumeClaimTemplates"))
    names = [at(entry.manifest, (*claim, "metadata", "name")) for claim in claims]
    if names:
        own = [volume for volume in spec.get("volumes") or () if volume.get("name") not in names]
        spec["volumes"] = own + [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]
    return {"apiVersion": POD.api_version, "kind": POD.name, "metadata": metadata, "spec": spec}


def _typed(entry: Entry, pod: Manifest) -> pods.Pod:
    try:
        return decoding.convert(POD, pod)
    except ValueError as error:
        raise Malformed(f"{entry.where}: a pod of {entry.label} is not valid: {error}") from error


def _added(snapshot: Snapshot, sent: Manifest, stored: Manifest) -> str:
    """What a webhook, or a LimitRange that could not be read, adds to the pod's requests."""
    pod = decoding.convert(POD, sent)
    foreseen = pods.requests(admission.defaulted(snapshot, pod.spec, pod.namespace))
    more = quantity.excess(decoding.convert(POD, stored).requests, foreseen)
    return words.few(resources.phrase(name, more[name]) for name in sorted(more, key=resources.importance))
