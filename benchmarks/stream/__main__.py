"""python -m benchmarks.stream: one seeded stream of jobs on two clusters at once, of which one runs `vcctl recover`.

VOLCANO_BIN names the folder with vc-scheduler and vc-controller-manager. It exits 1 if a job was evicted in vain or
ended, a change was left behind, or recover met a fault of its own.
"""

import argparse
import json
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tabulate import tabulate

from benchmarks.stream import arrivals, figures
from benchmarks.stream.world import World
from tests.support import build
from tests.support.cluster import Cluster
from tests.support.plane import ControlPlane
from tests.support.runner import Vcctl
from tests.support.volcano import Volcano
from vcctl.objects import clock
from vcctl.objects.stored.policy import REMEDIES

ARMS = ("without", "with")
RECOVER = ("recover", "-A", "--watch", "--yes", "-o", "json")
SAMPLE_SECONDS = 20.0
HELD = "vcctl.volcano.sh/held"


def name_of(item):
    return item["target"].partition("/")[2]


def sample(vcctl, until, log):
    """The verdicts of `diagnose pending`, now and then."""
    verdicts = []
    while (began := time.time() + SAMPLE_SECONDS) < until:
        time.sleep(SAMPLE_SECONDS)
        reply = vcctl("diagnose", "pending", "-A", "-o", "json").json
        verdicts += [(time.time(), name_of(item), item["verdict"]) for item in reply["items"]]
        print(json.dumps({"began": began, "time": time.time()} | reply), file=log, flush=True)
    return verdicts


def remedies(result):
    assert result.code == 0, result.stderr
    lines = map(json.loads, result.stdout.splitlines())
    taken = (e for e in lines if e.get("action") in REMEDIES and e["outcome"] in ("done", "incomplete", "failed"))
    return [
        (clock.moment(e["time"]) + 1, name_of(e), e["action"], e["outcome"]) for e in taken
    ]  # it gives whole seconds


def settings(cluster):
    return {
        f"{kind}/{item['metadata']['name']}": item["spec"] for kind in ("Node", "Queue") for item in cluster.items(kind)
    }


def leftovers(cluster, before):
    held = (item for kind in ("Node", "Queue", "PodGroup", "Pod") for item in cluster.items(kind, labelSelector=HELD))
    changed = [name for name, spec in settings(cluster).items() if spec != before[name]]
    return [*changed, *(item["metadata"]["name"] for item in held)]


def phases(cluster):
    suspended = set(cluster.names("Job", labelSelector=HELD))
    found = {
        job["metadata"]["name"]: job.get("status", {}).get("state", {}).get("phase") for job in cluster.items("Job")
    }
    return found | dict.fromkeys(suspended, "suspended")


def arm(name, args, folder, ready):
    folder.mkdir(parents=True)
    gpus, logs = args.nodes * 8, args.logs or folder
    with ControlPlane(folder / "plane") as plane, Volcano(cluster := Cluster(plane), folder / "volcano") as volcano:
        cluster.create(build.volcano(build.scheduler_config(args.actions)), arrivals.cluster_objects(args.nodes))
        volcano.start(scheduler=False)
        volcano.start_scheduler("1s")
        world, vcctl, before = World(cluster), Vcctl(folder, cluster.kubeconfig), settings(cluster)
        ready.wait(300)
        recover = None
        if name == "with":
            recover = vcctl.start(*RECOVER, "--policy", args.policy.resolve())
            recover.expect("Watching")
        began = time.time()
        ended = began + args.seconds
        with ThreadPoolExecutor() as pool, open(logs / f"{name}-verdicts.jsonl", "w") as log:
            try:
                verdicts = pool.submit(sample, vcctl, ended, log)
                world.play(arrivals.arrivals(args.seed, args.seconds, gpus, args.load), began, ended)
                stopped = pool.submit(recover.signal, signal.SIGTERM) if recover else None
                while stopped and not stopped.done():
                    world.play((), began, time.time() + 1)
                world.play((), began, time.time() + 3)
                actions = remedies(stopped.result()) if stopped else []
                verdicts.result()
            finally:
                if recover:
                    recover.close()
                    (logs / "recover.jsonl").write_text(recover.stdout)
                    (logs / "recover.stderr").write_text(recover.stderr)
        volcano.cycles()  # raises if the scheduler has crashed
        left = leftovers(cluster, before)
        faults = [line for line in recover.stderr.splitlines() if "fault in vcctl" in line] if recover else []
        seen = verdicts.result(), actions, phases(cluster), left, faults
        return figures.Record(world.lives, began, ended, gpus, *seen)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--nodes", type=int, default=24)
    parser.add_argument("--load", type=float, default=0.95, help="the part of the GPUs that the jobs ask for")
    parser.add_argument("--actions", default="enqueue, allocate, backfill", help="the scheduler's")
    parser.add_argument("--policy", type=Path, default=Path(__file__).with_name("policy.yaml"))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--logs", type=Path, help="a folder in which to keep what vcctl said, and each job's runs")
    args = parser.parse_args()
    if args.logs:
        args.logs.mkdir(parents=True, exist_ok=True)
    ready = threading.Barrier(len(args.arms))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        running = {name: pool.submit(arm, name, args, Path(folder, name), ready) for name in args.arms}
        records = {name: each.result() for name, each in running.items()}
    for name, record in records.items() if args.logs else ():
        (args.logs / f"{name}-record.json").write_text(json.dumps(record, default=vars))
    tables = [figures.table(record) for record in records.values()]
    print(tabulate([[row, *(table[row] for table in tables)] for row in tables[0]], ["", *records], "github"))
    for name, record in records.items():
        false = [
            f"{job} {verdict} at {when - record.began:.0f} s" for when, job, verdict in figures.false_verdicts(record)
        ]
        for what, which in (figures.harms(record) | {"False verdicts": false}).items():
            if which:
                print(f"{what}, {name} recover: {', '.join(which)}")
    return any(any(figures.harms(record).values()) for record in records.values())


if __name__ == "__main__":
    sys.exit(main())
