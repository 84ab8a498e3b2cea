"""A note on this machine for each resubmit that has begun and not ended, so that one that was killed can be undone.

The cluster cannot hold it: the job is gone at that point, and its users seldom may write anything else.
"""

import contextlib
import glob
import hashlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from vcctl import sentences
from vcctl.errors import VcctlError
from vcctl.objects import clock
from vcctl.objects.meta import Object
from vcctl.sentences import Sentence, Text

if TYPE_CHECKING:  # `job list` loads this module, and a file needs no HTTP stack
    from vcctl.sources.cluster.live import Cluster


class Record(Struct, omit_defaults=True):
    version: Literal[1]
    namespace: str
    name: str
    uid: str
    """Of the old job."""
    saved: str
    """The path of its copy."""
    since: str
    kind: str = "job"
    """As in KIND/NAME."""

    @property
    def target(self) -> str:
        return self.name if self.kind == "job" else f"{self.kind}/{self.name}"

    def is_open(self, job: Object | None) -> bool:
        """Whether the old job was deleted and nothing has replaced it, given what now has its name."""
        return job is None or (job.uid == self.uid and job.is_terminating)


def state_folder(name: str) -> str:
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "vcctl", name)


def _start_of_path(cluster: "Cluster", name: str) -> str:
    digest = hashlib.sha256(f"{cluster.api.connection.server} {name}".encode(errors="replace")).hexdigest()
    return os.path.join(state_folder("resubmits"), f"{digest[:32]}_")


def _path(cluster: "Cluster", name: str, namespace: str) -> str:
    return f"{_start_of_path(cluster, name)}{namespace}.json"


def begin(cluster: "Cluster", job: Object, saved: str, kind: str = "job") -> None:
    """Raises OSError."""
    record = Record(1, job.namespace, job.name, job.uid, os.path.abspath(saved), clock.stamp(clock.now()), kind)
    path = _path(cluster, job.name, job.namespace)
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with open(partial := f"{path}.{os.getpid()}", "wb") as file:
        file.write(msgspec.json.encode(record))
        file.flush()
        os.fsync(file.fileno())
    os.replace(partial, path)


def end(cluster: "Cluster", name: str, namespace: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(_path(cluster, name, namespace))


def find(cluster: "Cluster", name: str, namespace: str) -> Record | None:
    return _read(_path(cluster, name, namespace))


def _read(path: str) -> Record | None:
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=Record)
    except OSError:
        return None
    except ValueError as error:
        raise VcctlError(
            f"cannot read {path}, the note of a resubmit that has not finished: {error}",
            hint=f"The copies of resubmitted jobs are in {state_folder('jobs')}. Delete the note to continue.",
        ) from error


def _restore_command(record: Record) -> Sentence:
    return sentences.vcctl("job", "resubmit", record.target, "-n", record.namespace, "--restore")


def warnings(cluster: "Cluster", namespace: str | None, job_named: Callable[[str, str], Object | None]) -> list[Text]:
    """One for each resubmit on this cluster that has left no job. `job_named` takes a name and a namespace."""
    found: list[Text] = []
    for path in sorted(glob.glob(os.path.join(glob.escape(state_folder("resubmits")), "*.json"))):
        try:
            record = _read(path)
        except VcctlError as error:
            found.append(f"{error.message}. " + error.hint)
            continue
        if not record or namespace not in (None, record.namespace):
            continue
        is_here = path == _path(cluster, record.name, record.namespace)
        if is_here and (record.kind != "job" or record.is_open(job_named(record.name, record.namespace))):
            found.append(
                f"A resubmit of job {record.name!r} began at {record.since} and has not finished. "
                + "To bring the job back: "
                + _restore_command(record)
            )
    return found


def advice(cluster: "Cluster", record: Record) -> Sentence:
    note = _path(cluster, record.name, record.namespace)
    return (
        "To bring the job back:\n  "
        + _restore_command(record)
        + f"\nIts copy is {record.saved}. If the job is not wanted, delete {note}"
    )


def hints(cluster: "Cluster", name: str) -> list[Text]:
    """For a name that was not found, in whatever namespace."""
    paths = sorted(glob.glob(f"{glob.escape(_start_of_path(cluster, name))}*.json"))
    try:
        records = [record for record in map(_read, paths) if record]
    except VcctlError as error:
        return [f"{error.message}. " + error.hint]
    return [
        f"A resubmit of job {name!r} in namespace {each.namespace!r} began at {each.since} and has not finished. "
        + advice(cluster, each)
        for each in records
    ]
