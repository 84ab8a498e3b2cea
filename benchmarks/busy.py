"""python -m benchmarks.busy: preemptions under Volcano's real scheduler, while jobs keep arriving in four queues.

VOLCANO_BIN names the folder with vc-scheduler and vc-controller-manager. It exits 1 if any eviction was in vain.
"""

import argparse
import itertools
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from tests.support import build
from tests.support.cluster import Cluster
from tests.support.kubelet import Kubelet
from tests.support.plane import ControlPlane
from tests.support.runner import Vcctl
from tests.support.volcano import Volcano

QUEUES = ("a", "b", "c", "d")
SHAPES = ((1, 1), (1, 1), (1, 2), (1, 2), (2, 2), (1, 4), (2, 4))
"""Pods, and GPUs for each."""
MOST_WAITING = 40


class Stream:
    """Jobs arrive at a steady rate, and the oldest leave, so that the cluster stays full and keeps moving."""

    def __init__(self, cluster, seed, rate):
        self._cluster, self._random, self._rate = cluster, random.Random(seed), rate
        self._numbers, self._stop = itertools.count(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.submitted = 0

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def submit(self):
        (size, gpus), queue = self._random.choice(SHAPES), self._random.choice(QUEUES)
        name = f"job-{next(self._numbers):05}"
        self._cluster.create(build.job(name, size, gpus=gpus, queue=queue, priorityClassName="low"))
        self.submitted += 1

    def _run(self):
        while not self._stop.wait(self._random.expovariate(self._rate)):
            self.submit()
            jobs = [job for job in self._cluster.items("Job", resourceVersion="0") if name_of(job).startswith("job-")]
            waiting = [job for job in jobs if not job.get("status", {}).get("running")]
            if len(waiting) > MOST_WAITING:
                remove(self._cluster, self._random.choice(jobs if self._random.random() < 0.3 else waiting[:10]))


def name_of(item):
    return item["metadata"]["name"]


def remove(cluster, job):
    """With its pods and podgroup, as the garbage collector would."""
    name, space = name_of(job), job["metadata"]["namespace"]
    cluster.call("DELETE", cluster.path("Job", name, space))
    cluster.call("DELETE", cluster.path("PodGroup", f"{name}-{job['metadata']['uid']}", space))
    cluster.call("DELETE", f"{cluster.path('Pod', namespace=space)}?labelSelector=volcano.sh/job-name%3D{name}")


def contest(cluster, vcctl, number, chance):
    """What came of one preemption."""
    name, size = f"urgent-{number}", chance.choice((1, 2, 3))
    job = cluster.create(build.job(name, size, gpus=8, queue=chance.choice(QUEUES), priorityClassName="high"))
    time.sleep(3)
    began = time.monotonic()
    flags = ["--any-queue"] if number % 2 else []
    result = vcctl("preempt", f"job/{name}", "--yes", "--timeout", "60s", *flags, "-o", "json", timeout=300)
    seconds, reply = time.monotonic() - began, result.json if result.stdout else {}
    evicted = sum(each.get("outcome") in ("evicted", "terminating") for each in reply.get("victims", ()))
    bound = sum(
        bool(pod["spec"].get("nodeName")) for pod in cluster.items("Pod") if name_of(pod).startswith(f"{name}-")
    )
    left = cluster.items("Node", labelSelector="vcctl.volcano.sh/held") + cluster.items(
        "Queue", labelSelector="vcctl.volcano.sh/held"
    )
    outcome = "started" if bound == size else "evicted in vain" if evicted else "evicted nothing"
    outcome = "left a hold" if left else outcome
    said = result.stderr.partition("error: ")[2].partition("\n")[0]
    replans = result.stderr.count("Planning again")
    print(
        f"{name}: {outcome}; {size * 8} GPUs, {evicted} victims, {replans} new plans, {seconds:.0f} s {said}",
        flush=True,
    )
    remove(cluster, job)
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--rate", type=float, default=1.5, help="jobs that arrive each second")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--actions", default="enqueue, allocate, backfill")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder, "plane")) as plane:
        cluster, chance = Cluster(plane), random.Random(args.seed)
        with Kubelet(cluster) as kubelet, Volcano(cluster, Path(folder, "volcano")) as volcano:
            kubelet.linger.update({f"job-{number:05}": chance.uniform(0, 8) for number in range(0, 5000, 2)})
            cluster.create(build.volcano(build.scheduler_config(args.actions)), build.nodes(args.nodes))
            cluster.create(map(build.queue, QUEUES), build.priority_class("low", 10), build.priority_class("high", 99))
            volcano.start(scheduler=False)
            volcano.start_scheduler("1s")
            stream, vcctl = Stream(cluster, args.seed, args.rate), Vcctl(folder, cluster.kubeconfig)
            for _ in range(args.nodes * 4):
                stream.submit()
            volcano.settle(3)
            with stream:
                outcomes = Counter(contest(cluster, vcctl, number, chance) for number in range(args.rounds))
    print(f"{dict(outcomes)}, while {stream.submitted - args.nodes * 4} jobs arrived")
    return bool(outcomes.keys() - {"started", "evicted nothing"})


if __name__ == "__main__":
    sys.exit(main())
