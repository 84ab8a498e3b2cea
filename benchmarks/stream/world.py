"""The users, kubelets and programs of one cluster. It watches the pods, and notes what each job goes through."""

import heapq
import itertools
import queue
import threading
import time
from dataclasses import dataclass, field

from benchmarks import busy
from benchmarks.stream.arrivals import Arrival
from tests.support import build
from vcctl.objects import clock

KEPT_SECONDS, PATIENCE_SECONDS = 10.0, 120.0
"""Until a user deletes a job that has ended, and one that can never run."""


@dataclass
class Run:
    """A time for which all of a job's pods had nodes."""

    began: float
    ended: float | None = None
    was_evicted: bool = False


@dataclass
class Life:
    arrival: Arrival
    job: dict
    submitted: float
    runs: list[Run] = field(default_factory=list)
    pods: dict[str, dict] = field(default_factory=dict)
    """Those that have a node and have not been told to stop, by UID."""
    is_over: bool = False
    """Its program has exited, or its user has deleted it."""

    @property
    def run(self):
        return self.runs[-1] if self.runs and self.runs[-1].ended is None else None


class World:
    def __init__(self, cluster):
        self.lives = {}
        self._cluster, self._events = cluster, queue.SimpleQueue()
        self._agenda, self._order, self._leaving = [], itertools.count(), set()
        threading.Thread(target=self._follow, daemon=True).start()

    def play(self, arrivals, began, until):
        for arrival in arrivals:
            self._at(began + arrival.at, self._submit, arrival)
        while (now := time.time()) < until:
            if self._agenda and self._agenda[0][0] <= now:
                _, _, step, subject = heapq.heappop(self._agenda)
                step(*subject)
            try:
                due = min(self._agenda[0][0], until) if self._agenda else until
                self._see(*self._events.get(timeout=max(due - time.time(), 0)))
            except queue.Empty:
                continue

    def _follow(self):
        for event in self._cluster.plane.watch("/api/v1/pods?watch=1&fieldSelector=spec.nodeName!="):
            self._events.put((event["type"], event["object"], time.time()))
        self._events.put(("ERROR", "it ended", time.time()))

    def _at(self, when, step, *subject):
        heapq.heappush(self._agenda, (when, next(self._order), step, subject))

    def _submit(self, arrival):
        life = self.lives[arrival.name] = Life(arrival, self._cluster.create(arrival.manifest()), time.time())
        if not arrival.can_run:
            self._at(life.submitted + PATIENCE_SECONDS, self._remove, life)

    def _see(self, change, pod, now):
        if change == "ERROR":
            raise RuntimeError(f"the watch of the pods failed: {pod}")
        meta = pod["metadata"]
        life, uid = self.lives[meta["labels"]["volcano.sh/job-name"]], meta["uid"]
        if change == "DELETED" or "deletionTimestamp" in meta:
            if life.pods.pop(uid, None) and (run := life.run):
                run.ended, run.was_evicted = now, True
            if change != "DELETED" and uid not in self._leaving:
                self._leaving.add(uid)
                self._at(now + life.arrival.grace, self._let_go, pod)
        elif uid not in life.pods and not life.is_over:
            life.pods[uid] = pod
            self._report(pod, build.running_status(pod["spec"], clock.stamp(now)))
            if len(life.pods) == life.arrival.pods:
                life.runs.append(Run(now))
                self._at(now + life.arrival.seconds, self._exit, life, life.run)

    def _exit(self, life, run):
        if run is not life.run:
            return
        life.is_over, run.ended, fails = True, time.time(), life.arrival.fails
        times = {"startedAt": clock.stamp(run.began), "finishedAt": clock.stamp(run.ended)}
        state = {"terminated": {"exitCode": int(fails), "reason": "Error" if fails else "Completed"} | times}
        for pod in life.pods.values():
            (container,) = build.running_status(pod["spec"], times["startedAt"])["containerStatuses"]
            statuses = [container | {"ready": False, "state": state}]
            self._report(pod, {"phase": "Failed" if fails else "Succeeded", "containerStatuses": statuses})
        self._at(run.ended + KEPT_SECONDS, self._remove, life)

    def _remove(self, life):
        life.is_over = True
        busy.remove(self._cluster, life.job)

    def _report(self, pod, status):
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._cluster.call("PATCH", f"{self._path(pod)}/status", patch, "application/strategic-merge-patch+json")

    def _let_go(self, pod):
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._cluster.call("DELETE", self._path(pod), options)

    def _path(self, pod):
        return self._cluster.path("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"])
