"""The demo's failed jobs, and the ends of their logs."""

from collections.abc import Iterator, Sequence

from vcctl.objects.manifest import Manifest
from vcctl.sources.demo import hardware, work
from vcctl.sources.demo.parts import ago
from vcctl.sources.demo.work import Gang

_SECOND = 1 / 3600
_LOST_PEER = """\
[rank{0}]: Traceback (most recent call last):
[rank{0}]:   File "/workspace/train.py", line 88, in step
[rank{0}]: torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error
"""
LOGS = {
    "ablate-worker-0": _LOST_PEER.format(0),
    "ablate-worker-1": _LOST_PEER.format(1),
    "ablate-worker-2": "epoch 3: loading shard 41 of 64\nepoch 3: loading shard 42 of 64\n",
    "distill-worker-0": _LOST_PEER.format(0),
    "distill-worker-1": """\
[rank1]: Traceback (most recent call last):
[rank1]:   File "/workspace/distill.py", line 131, in step
[rank1]: RuntimeError: CUDA error: unspecified launch failure
""",
}


def jobs() -> Iterator[Manifest]:
    ablate = Gang("ablate", "research", 3, 1, hours=5, on=["h100-4", "h100-4", "h100-3"], finished=True)
    yield from _failed(ablate, 3.5, [(1, "Error", 4), (1, "Error", 5), (137, "OOMKilled", 0)])
    distill = Gang("distill", "vision", 2, 2, hours=4, on=["a100-2", hardware.CORDONED], finished=True)
    yield from _failed(distill, hardware.BROKEN_HOURS, [(1, "Error", 0), (1, "Error", 0)])


def _failed(gang: Gang, hours: float, ends: Sequence[tuple[int, str, int]]) -> Iterator[Manifest]:
    """It failed `hours` ago. For each pod: its exit code, its reason, and how many seconds later it ended."""
    job, *pods = work.job(gang)
    job["status"]["state"] = {"phase": "Failed", "lastTransitionTime": ago(hours - 6 * _SECOND)}
    yield job
    for pod, (code, reason, later) in zip(pods, ends, strict=True):
        pod["status"]["phase"] = "Failed"
        ended = {"exitCode": code, "reason": reason, "finishedAt": ago(hours - later * _SECOND)}
        pod["status"]["containerStatuses"][0]["state"]["terminated"] |= ended
        yield pod
