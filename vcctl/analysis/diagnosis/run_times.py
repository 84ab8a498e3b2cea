"""How much longer a job runs: as it declares, or else as like jobs did that have finished in the cluster."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal

from vcctl.analysis.eviction import run_time
from vcctl.objects import clock, ownership, resources
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api.gangs import Task

Basis = Literal["declared", "history"]
_Likeness = tuple[object, ...]
_FEWEST = 3
"""So many like jobs must have finished, and have run longer than this one has so far."""
_YEARS = 3e8
"""A limit of ten years or more stands for none."""
_STARTING = 600
"""A pod that is on a node for longer than this, and has not started, may never end."""
_SERIAL = re.compile(r"(-[0-9a-f]{4,12}){5}$|-[a-z]*[0-9][a-z0-9]*$|[0-9]+")
"""What tells the runs of one program apart: a UID, a generated suffix, or a number."""


class Survival:
    """The share of jobs that have finished by each age, by Kaplan and Meier: jobs that still run count too."""

    def __init__(self, runs: Iterable[tuple[float, bool]]) -> None:
        """Each run is its length in seconds, and whether it goes on."""
        ordered, share = sorted(runs), 1.0
        self._ends: list[float] = []
        self._finished: list[float] = []
        for position, (seconds, goes_on) in enumerate(ordered):
            if not goes_on:
                share *= 1 - 1 / (len(ordered) - position)
                self._ends.append(seconds)
                self._finished.append(1 - share)

    def median_left(self, age: float) -> float | None:
        """For a job that has run so long. None if too few finished later."""
        first = bisect_right(self._ends, age)
        if len(self._ends) - first < _FEWEST:
            return None
        half = bisect_left(self._finished, (1 + (self._finished[first - 1] if first else 0)) / 2 - 1e-9)
        return self._ends[half] - age if half < len(self._ends) else max(self._ends[-1] - age, age)


class RunTimes:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._curves = snapshot, dict[_Likeness, Survival]()
        self.basis: dict[Task, Basis] = {}
        """For each pod that `left` has found a time for."""

    def left(self, task: Task) -> float:
        """Seconds until the pod's job ends, counted from its start if it waits. Infinite if that is not known."""
        snapshot, pod, gang = self._snapshot, task.pod, task.gang
        if pod.is_terminating:
            self.basis[task] = "declared"
            return max((clock.moment(pod.metadata.deletion_timestamp) or 0) - snapshot.now, 0)
        link = None if gang and gang.job else ownership.owner_of(snapshot, pod)
        declared = run_time.declared(link.found if link else gang.job if gang else None, pod)
        if declared is None and not (gang and self._runs):
            return math.inf
        age = run_time.elapsed(snapshot, pod)
        if age > _STARTING and pod.status.phase == "Pending":
            return math.inf
        if declared is not None and age < declared < _YEARS:
            self.basis[task] = "declared"
            return declared - age
        if not (gang and self._runs):
            return math.inf
        self.basis[task] = "history"
        for likeness in _likenesses(pod, resources.gpus(gang.allocated)):
            if likeness in self._runs and (found := self._curve(likeness).median_left(age)) is not None:
                return found
        return (
            min(age, _YEARS) or math.inf
        )  # it has outlasted nearly all others, and such jobs tend to go on as long again

    def _curve(self, likeness: _Likeness) -> Survival:
        if likeness not in self._curves:
            self._curves[likeness] = Survival(self._runs[likeness])
        return self._curves[likeness]

    @cached_property
    def _runs(self) -> dict[_Likeness, list[tuple[float, bool]]]:
        """Of every podgroup whose pods can still be read. Empty if too few have finished."""
        snapshot, groups = self._snapshot, dict[tuple[str, str], list[Pod]]()
        pods = [pod for pod in snapshot.all(POD) if pod.status.start_time]
        if sum(pod.is_finished for pod in pods) < _FEWEST:
            return {}
        for pod in pods:
            if name := pod.group:
                groups.setdefault((pod.metadata.namespace, name), []).append(pod)
        found: dict[_Likeness, list[tuple[float, bool]]] = {}
        finished = 0
        for members in groups.values():
            goes_on = not all(pod.is_finished for pod in members)
            began, end = members[0].started, snapshot.now if goes_on else _end(members)
            if began and end and end >= began:
                finished += not goes_on
                for likeness in _likenesses(members[0], sum(resources.gpus(pod.requests) for pod in members)):
                    found.setdefault(likeness, []).append((end - began, goes_on))
        return found if finished >= _FEWEST else {}


def _likenesses(pod: Pod, gpus: int) -> tuple[_Likeness, ...]:
    """The closest first."""
    namespace = pod.metadata.namespace
    return (namespace, gpus, _SERIAL.sub("", pod.group)), (namespace, gpus), (gpus,), ("any", gpus > 0)


def _end(pods: Sequence[Pod]) -> float | None:
    states = (status.state.terminated for pod in pods for status in pod.status.container_statuses)
    return clock.moment(max((state.finished_at or "" for state in states if state), default=""))
