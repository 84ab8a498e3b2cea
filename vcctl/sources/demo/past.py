"""What a Prometheus would say of the demo cluster. It is made up: the same day, over and over, for 30 days."""

from collections.abc import Iterator

from vcctl.objects import clock
from vcctl.objects.stored.series import EVICTION, FAILURE, Past
from vcctl.sources.demo import hardware
from vcctl.sources.demo.parts import NAMESPACE, NOW

_DAY, _DAYS, _UPTIME = 86400, 30, 0.97
_H100, _A100, _L40S = (model.name.removeprefix("NVIDIA-") for model in (hardware.H100, hardware.A100, hardware.L40S))
_JOBS = [  # name, queue, model, GPUs, hours a day, idle part, hours waited each day, cause
    ("job/pretrain", "research", _H100, 16, 22, 0.02, 1.5, "fragmentation"),
    ("job/sweep-a", "research", _H100, 2, 18, 0.1, 0.2, "fragmentation"),
    ("job/notebook", "research", _A100, 1, 24, 0.9, 0, ""),
    ("job/detect", "vision", _A100, 8, 17, 0.05, 3, "queue-capability-full"),
    ("job/segment", "vision", _A100, 4, 12, 0.3, 0.6, "queue-capability-full"),
    ("job/embed", "batch", _H100, 4, 14, 0.08, 5, "fragmentation"),
    ("deployment/chat-api", "serving", _L40S, 2, 24, 0.4, 0, ""),
]
_LOSSES = {"job/pretrain": (FAILURE, 3, 41.0), "job/embed": (EVICTION, 1, 9.5), "job/sweep-a": (EVICTION, 2, 4.0)}
"""The reason, the days between two losses, and the GPU-hours of each."""


def of(seconds: float, namespace: str | None) -> Past:
    covered = min(seconds, _DAYS * _DAY) * _UPTIME
    used, idle, wanted, waited, waits, lost = (list[tuple[dict[str, str], float]]() for _ in range(6))
    for name, queue, model, gpus, hours, unused, wait, cause in _JOBS:
        job = {"namespace": "serving" if queue == "serving" else NAMESPACE, "workload": name, "queue": queue}
        if namespace not in (None, job["namespace"]):
            continue
        days, on_model = covered / _DAY, job | {"model": model}
        used.append((on_model, gpus * hours * days))
        idle.append((on_model, gpus * hours * days * unused))
        if wait:
            wanted.append((on_model, gpus * wait * days))
            waited.append((job | {"cause": cause}, wait * days))
            waits += ((job | {"since": at}, wait * 3600 * (0.5 + n % 3 / 2)) for n, at in enumerate(_times(seconds, 1)))
        if name in _LOSSES:
            reason, every, cost = _LOSSES[name]
            lost += ((job | {"reason": reason, "time": at}, cost) for at in _times(seconds, every))
    return Past(
        start=NOW - seconds,
        end=NOW,
        covered=covered,
        gpu_hours=used,
        idle_gpu_hours=idle,
        waiting_gpu_hours=wanted,
        waiting_hours=waited,
        waits=waits,
        lost_hours=lost,
    )


def _times(seconds: float, days_apart: int) -> Iterator[str]:
    ages = range(_DAY // 2, int(min(seconds, _DAYS * _DAY)), days_apart * _DAY)
    return (clock.stamp(NOW - age) for age in ages)
