"""A long run of `recover --watch`, with churn and API server restarts. VCCTL_SOAK_MINUTES=20 turns it on.

Work that calls for one remedy after another is submitted to the real scheduler and controller, while the API server
is killed at random moments. Every remedy must be taken exactly once, every wait told once, and memory stay flat.
"""

import contextlib
import itertools
import os
import random
import signal
import statistics
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
import urllib3

from tests.recover import scenes
from tests.recover.scenes import NOWHERE, OURS, running
from tests.support import build, crds
from tests.support.cluster import Rejected
from tests.support.programs import eventually

MINUTES = float(os.environ.get("VCCTL_SOAK_MINUTES") or 0)
RESTART_SECONDS = (30, 90)
PATIENCE = 240
POLICY = """
version: 1
after: 2s
coolDown: 2s
maxActionsPerHour: 10000
allow: [notify, publish, clean, shrink, suspend]
rules:
  - match: {queues: default}
    allow: [publish]
  - match: {queues: reserving}
    allow: [reserve]
  - match: {queues: moving}
    allow: [defrag]
"""
REASONS = {"suspend": "Suspended", "clean": "PodGroupCleaned", "shrink": "Shrunk", "grow": "GrownBack"}
REASONS |= {"reserve": "NodesReserved", "defrag": "Defragmented"}
PAIR = {"pool": "pair"}
ONE = {"kubernetes.io/hostname": "pair-0"}


def surely(call):
    """The test's own request, through an outage. A conflict or an absence means that an earlier try got through."""

    def attempt():
        try:
            return [call()]
        except Rejected as error:
            return [None] if ": 409 " in str(error) or ("DELETE" in str(error) and ": 404 " in str(error)) else None
        except (urllib3.exceptions.HTTPError, AssertionError):
            return None

    return eventually(attempt, PATIENCE)[0]


def until(check, what):
    eventually(lambda: surely(check) or time.sleep(0.5), PATIENCE, what)


class Work:
    """Submits one scene after another, and notes which actions each calls for."""

    def __init__(self, cluster, hook):
        self.cluster, self.hook, self.expected, self.notified = cluster, hook, [], []

    def submit(self, name, size=1, queue="team", **options):
        labels = {"soak": name}
        surely(lambda: self.cluster.create(build.job(name, size, queue=queue, labels=labels, **options)))

    def remove(self, *names):
        cluster = self.cluster
        for name in names:
            surely(lambda name=name: cluster.delete("Job", name))
            for kind, label in (("Pod", "volcano.sh/job-name"), ("PodGroup", "soak")):
                path = f"{cluster.path(kind)}?labelSelector={label}%3D{name}"
                surely(lambda path=path: cluster.must("DELETE", path, {"gracePeriodSeconds": 0}))

    def sweep(self):
        """What the garbage collector would remove: a controller that is behind makes pods for a deleted Job."""
        children = [item for kind in ("Pod", "PodGroup") for item in surely(lambda k=kind: self.cluster.dump(k))]
        jobs = {job["metadata"]["uid"] for job in surely(lambda: self.cluster.items("Job"))}
        for item in children:
            owner = item["metadata"].get("ownerReferences", [{}])[0]
            if owner.get("kind") == "Job" and owner["uid"] not in jobs:
                surely(lambda item=item: self.cluster.delete(item["kind"], item["metadata"]["name"]))

    def runs(self, name, count=1):
        until(lambda: running(self.cluster, name) == count, f"{count} pods of {name}")

    def suspend(self, number):
        hog, next_ = f"hog-{number}", f"next-{number}"
        self.submit(hog, tasks=[build.task(gpus=8, **NOWHERE)])
        until(lambda: any(post["target"] == f"job/{hog}" for post in self.hook.posts), f"a notice about {hog}")
        until(lambda: self.cluster.names("Pod", labelSelector=f"volcano.sh/job-name={hog}"), f"{hog} to be admitted")
        self.submit(next_, gpus=4)
        self.runs(next_)
        self.expected.append(("suspend", hog))
        self.notified.append(f"job/{hog}")
        return hog, next_

    def clean(self, number):
        leak, next_ = f"leak-{number}", f"next-{number}"
        surely(lambda: self.cluster.create(scenes.leak(leak)))
        self.submit(next_, gpus=4)
        until(lambda: not self.cluster.get("PodGroup", leak), f"{leak} to go")
        self.runs(next_)
        self.expected.append(("clean", leak))
        return (next_,)

    def shrink(self, number):
        old, elastic = f"old-{number}", f"elastic-{number}"
        self.submit(old, gpus=4)
        self.runs(old)
        self.submit(elastic, 4, gpus=2, annotations={OURS + "min-workers": "2"})
        self.runs(elastic, 2)
        self.remove(old)
        self.runs(elastic, 4)
        until(lambda: not scenes.record(self.cluster.get("Job", elastic), "hold"), f"{elastic} to be whole")
        self.expected += [("shrink", elastic), ("grow", elastic)]
        return (elastic,)

    def start(self, name, queue, gpus, nodes):
        self.submit(name, queue=queue, tasks=[build.task(gpus=gpus, nodeSelector=nodes)])
        return name

    def is_reserved(self):
        return any(node["spec"].get("taints") for node in self.cluster.items("Node", labelSelector="pool=pair"))

    def reserve(self, number):
        self.runs(old := self.start(f"old-{number}", "reserving", 4, ONE))
        large = self.start(f"large-{number}", "reserving", 8, ONE)
        until(self.is_reserved, f"a node to be reserved for {large}")
        self.remove(old)
        self.runs(large)
        until(lambda: large in scenes.told(self.cluster, REASONS["reserve"]), f"the reservation for {large} to end")
        self.expected.append(("reserve", large))
        return (large,)

    def defrag(self, number):
        self.runs(pinned := self.start(f"pinned-{number}", "moving", 4, ONE))
        self.runs(filler := self.start(f"filler-{number}", "moving", 4, ONE))
        self.runs(moved := self.start(f"moved-{number}", "moving", 4, PAIR))
        self.remove(filler)
        self.runs(large := self.start(f"large-{number}", "moving", 8, PAIR))
        self.runs(moved)
        until(lambda: large in scenes.told(self.cluster, REASONS["defrag"]), f"the move for {large} to end")
        self.expected.append(("defrag", large))
        return pinned, moved, large

    def churn(self, stop):
        """Short jobs of another queue, half of which never fit."""
        for number in itertools.takewhile(lambda _: not stop.wait(1.5), itertools.count()):
            self.submit(f"noise-{number}", 2, queue="default", gpus=0, cpu=1 if number % 2 else 100)
            self.remove(*[f"noise-{number - 6}"] * (number >= 6))
            self.sweep()
            # As Events expire in time. A watch holds those about Jobs, and would otherwise grow with them.
            path = f"{self.cluster.path('Event')}?fieldSelector=involvedObject.name%3Dnoise-{number - 9}"
            surely(lambda path=path: self.cluster.must("DELETE", path))


@contextlib.contextmanager
def beside(work):
    stop = threading.Event()
    (thread := threading.Thread(target=work, args=(stop,), daemon=True)).start()
    try:
        yield thread
    finally:
        stop.set()
        thread.join()


def megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@pytest.mark.skipif(not MINUTES, reason="VCCTL_SOAK_MINUTES is not set")
def test_no_action_is_missed_or_repeated(cluster, volcano, vcctl, hook, tmp_path):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    scenes.base(cluster.create, nodes=20)
    cluster.create([build.node(f"pair-{number}", labels=PAIR) for number in range(2)])
    cluster.create(build.queue("reserving"), build.queue("moving"))

    def start_volcano():
        volcano.start(scheduler=False)
        volcano.start_scheduler("1s")

    start_volcano()
    (tmp_path / "policy.yaml").write_text(POLICY)
    words = ("--watch", "--policy", "policy.yaml", "--webhook", hook.url, "--leader-elect", "--yes", "-o", "json")
    process = vcctl.start("recover", *words, env={"MALLOC_ARENA_MAX": "2"})  # as deploy/Dockerfile sets it
    work, restarts, memory = Work(cluster, hook), [], []

    def restart(stop):
        chance = random.Random(1)
        while not stop.wait(chance.uniform(*RESTART_SECONDS)):
            cluster.plane.stop_apiserver()
            cluster.plane.start_apiserver()
            surely(start_volcano)  # in a cluster its programs lose their leases in an outage, and start again
            restarts.append(time.time())

    def measure(stop):
        while not stop.wait(2):
            memory.append(megabytes(process.process))

    end = time.monotonic() + 60 * MINUTES
    scenarios = itertools.cycle((work.suspend, work.clean, work.shrink, work.reserve, work.defrag))
    try:
        with beside(restart) as restarter, beside(measure), beside(work.churn) as churn:
            for number in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
                work.remove(*next(scenarios)(number))
            assert churn.is_alive() and restarter.is_alive()
    finally:
        time.sleep(5)
        result = process.signal(signal.SIGTERM)
        (tmp_path / "recover.log").write_text(result.stdout + result.stderr)

    acted = [line for line in scenes.lines(process) if line.get("action") in REASONS]
    acted = [line for line in acted if not line["detail"].startswith("restore its minimum")]  # ends a slow `grow`
    logged = Counter((line["action"], line["target"].partition("/")[2]) for line in acted if line["outcome"] == "done")
    counted = (e for e in cluster.items("Event") if OURS + "attempt" in e["metadata"].get("annotations", {}))
    events = Counter((event["reason"], event["involvedObject"]["name"]) for event in counted)
    first_notices = Counter(post["target"] for post in hook.posts if post["event"] == "pending")
    quarter = len(memory) // 4
    early, late = statistics.median(memory[quarter : 2 * quarter]), statistics.median(memory[-quarter:])
    print(
        f"\n{MINUTES:g} minutes, {len(restarts)} restarts, {len(work.expected)} remedies, {len(hook.posts)} posts, "
        f"outcomes {dict(Counter(line['outcome'] for line in acted))}; "
        f"{early:.1f} MB in the second quarter, {late:.1f} MB in the last"
    )
    assert result.code == 0
    assert "fault in vcctl" not in result.stderr
    assert events == Counter((REASONS[action], name) for action, name in work.expected)
    assert logged == Counter(work.expected)
    assert {first_notices[target] for target in work.notified} == {1}
    assert max(first_notices.values()) <= 2  # the pods of a deleted Job, until they are swept, are another wait
    assert len({post["id"] for post in hook.posts}) == len(hook.posts)
    assert late < 1.05 * early
