"""The logs of a job's pods."""

import queue
import re
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from vcctl.errors import NotFound, VcctlError
from vcctl.objects.kubernetes.pods import POD, ContainerStatus, Pod
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.workloads import phases
from vcctl.sources.client.api import DEFAULT_SECONDS, ApiError, Unreachable
from vcctl.sources.cluster import job_pods, lookup
from vcctl.sources.cluster.jobs import Found
from vcctl.sources.cluster.live import Cluster

POLL_SECONDS = 2.0
_TRIES = 3
OVER = ("Completed", "Failed", "Terminated", "Aborted", "Suspended")
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT[\d:]{8})(?:\.(\d+))?(Z|[+-]\d\d:\d\d) ")


class Choice(Struct, kw_only=True):
    task: str
    container: str
    tail: int
    """Below 0, everything."""
    since: float
    timestamps: bool
    previous: bool
    follow: bool = False

    def query(self) -> dict[str, str]:
        asked = {"tailLines": str(self.tail)} if self.tail >= 0 else {}
        asked |= {"sinceSeconds": str(max(round(self.since), 1))} if self.since else {}
        return asked | {flag: "true" for flag in ("timestamps", "previous") if getattr(self, flag)}


class Entry(Struct, gc=False):
    """A line of a pod's log, or why no more could be read."""

    pod: str
    line: bytes = b""
    error: VcctlError | None = None


class Run(Struct):
    """One life of one container."""

    pod: Pod
    container: str
    status: ContainerStatus | None

    @property
    def identity(self) -> tuple[str, int]:
        return self.pod.uid, self.status.restart_count if self.status else 0

    @property
    def has_log(self) -> bool:
        if self.status is None:
            return self.pod.status.phase != "Pending"
        return not self.status.state.waiting or self.status.last_state.terminated is not None


def runs(cluster: Cluster, of: Found, choice: Choice) -> list[Run]:
    """In the order of the pods' numbers. A pod that an earlier job of this name left behind is not among them."""
    job, role = of.job, of.entry.role
    pods = job_pods.pods_of(job_pods.read(cluster, of.kind, job, required=True), of.kind, job)
    if of.kind == JOB:
        tasks, is_whole = {task.name for task in job.spec.tasks}, True
    else:  # under -f, a role may be yet to come, as Spark's executors are
        tasks, is_whole = set(map(role, pods)), bool(pods) and not choice.follow
    task = choice.task if choice.task in tasks or of.kind == JOB else choice.task.lower()
    if task and is_whole and task not in tasks:
        raise NotFound("task", choice.task, where=f"job {job.name!r}", known=filter(None, tasks))
    found, known = [], set[str]()
    for pod in sorted(pods, key=lambda pod: (role(pod), len(pod.name), pod.name)):
        if task not in ("", role(pod)):
            continue
        name = choice.container or pod.annotations.get(_DEFAULT_CONTAINER) or pod.spec.containers[0].name
        known.update(present := [each.name for each in pod.spec.containers + pod.spec.init_containers])
        statuses = pod.status.container_statuses + pod.status.init_container_statuses
        if name in present:
            found.append(Run(pod, name, next((status for status in statuses if status.name == name), None)))
    if choice.container and known and not found:
        raise NotFound("container", choice.container, where=f"job {job.name!r}", known=known)
    return found


def _path(run: Run) -> str:
    return POD.path(run.pod.namespace, run.pod.name) + "/log"


def read(cluster: Cluster, started: Sequence[Run], choice: Choice) -> Iterator[Entry]:
    """One pod after another, so that memory does not grow with the logs."""
    for run in started:
        try:
            query = choice.query() | {"container": run.container}
            with cluster.api.stream(_path(run), query, idle=DEFAULT_SECONDS) as stream:
                for line in stream:
                    yield Entry(run.pod.name, line)
        except (ApiError, Unreachable) as error:
            if isinstance(error, ApiError) and error.code in (401, 403):
                raise
            yield Entry(run.pod.name, error=error)


def follow(cluster: Cluster, of: Found, choice: Choice) -> Iterator[Entry | None]:
    """All pods side by side, later ones and restarts included, until the job ends. None marks a lull."""
    entries: queue.Queue[Entry] = queue.Queue(1000)
    readers: dict[tuple[str, int], threading.Thread] = {}
    query = choice.query()
    for now in lookup.follow(cluster, of.kind, of.job, 0, pause=0):
        try:
            current = runs(cluster, of, choice)
        except Unreachable:
            continue  # `lookup.follow` waits for the server to come back
        for run in current:
            if run.has_log and run.identity not in readers:
                readers[run.identity] = threading.Thread(target=_pump, args=(cluster, run, query, entries), daemon=True)
                readers[run.identity].start()
        query = {"timestamps": "true"} if choice.timestamps else {}  # what starts later is shown whole
        over = now is None or phases.of(now) in OVER
        # Some operators leave pods running when the job has ended. Those are followed only until they fall silent.
        lingering = {run.identity for run in current if of.kind != JOB and not run.pod.is_finished}
        until = time.monotonic() + POLL_SECONDS
        while _has_more(readers, lingering, entries, until) if over else time.monotonic() < until:
            try:
                entry = entries.get(timeout=0.1)
            except queue.Empty:
                continue
            if isinstance(entry.error, ApiError) and entry.error.code in (401, 403):
                raise entry.error
            yield entry
            if over:
                until = time.monotonic() + POLL_SECONDS
            if entries.empty():
                yield None
        if over:
            return


def _has_more(
    readers: Mapping[tuple[str, int], threading.Thread],
    lingering: Collection[tuple[str, int]],
    entries: "queue.Queue[Entry]",
    until: float,
) -> bool:
    is_silent = time.monotonic() >= until
    awaited = (reader for identity, reader in readers.items() if not (is_silent and identity in lingering))
    return any(reader.is_alive() for reader in awaited) or not entries.empty()


def _pump(cluster: Cluster, run: Run, query: dict[str, str], entries: "queue.Queue[Entry]") -> None:
    """Load balancers and kubelets cut quiet streams, so carry on from the last line's time while the container runs."""
    keep_stamps, name = "timestamps" in query, run.pod.name
    query = query | {"container": run.container, "follow": "true", "timestamps": "true"}
    last, at_last, failures = (b"", b""), 0, 0
    while True:
        repeats, floor = at_last, last
        try:
            with cluster.api.stream(_path(run), query, idle=None) as stream:
                for line in stream:
                    failures = 0
                    if stamp := _STAMP.match(line):
                        moment = stamp[1], (stamp[2] or b"").ljust(9, b"0")
                        if moment < floor or (moment == floor and (repeats := repeats - 1) >= 0):
                            continue  # sinceTime is in whole seconds, so some lines come again
                        last, at_last = moment, at_last + 1 if moment == last else 1
                        query = {k: v for k, v in query.items() if k not in ("tailLines", "sinceSeconds")}
                        query["sinceTime"] = (stamp[1] + stamp[3]).decode()
                        line = line if keep_stamps else line[stamp.end() :]
                    entries.put(Entry(name, line))
            if not _still_runs(cluster, run):
                return
        except VcctlError as error:
            code = getattr(error, "code", 500)
            if code == 404:
                return
            if code < 500 or (failures := failures + 1) > _TRIES:
                entries.put(Entry(name, error=error))
                return
        time.sleep(POLL_SECONDS * (failures + 1))


def _still_runs(cluster: Cluster, run: Run) -> bool:
    time.sleep(POLL_SECONDS / 2)  # a container's end reaches its log before its pod's status
    pod = lookup.find(cluster, POD, run.pod.name, run.pod.namespace)
    if pod is None or pod.is_finished:
        return False
    statuses = pod.status.container_statuses + pod.status.init_container_statuses
    return any(
        status.name == run.container and status.state.running and (pod.uid, status.restart_count) == run.identity
        for status in statuses
    )
