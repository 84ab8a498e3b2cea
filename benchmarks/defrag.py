"""What `defrag` loses on fragmented clusters, beside a greedy plan that empties the emptiest nodes.

    python -m benchmarks.defrag [--nodes 100] [--clusters 20]

The nodes and pods are made up. Their sizes and mix are modelled on Alibaba's gpu-v2023 trace: nodes of 2, 4 and 8 GPUs,
mostly pods of one GPU with very different needs of CPU and memory, and run times from minutes to days.
"""

import argparse
import itertools
import math
import random
import statistics
import time
from collections import defaultdict
from typing import NamedTuple

from tests.support import build
from vcctl.analysis.preemption import moving, planner
from vcctl.objects import decoding, kinds
from vcctl.objects.kubernetes import selectors
from vcctl.objects.kubernetes.core import BUDGET
from vcctl.objects.kubernetes.owners import AUTOSCALER
from vcctl.objects.snapshot import Snapshot

NODES = {(8, 96, 384): 45, (2, 104, 512): 32, (2, 16, 120): 9, (8, 128, 768): 5, (4, 32, 128): 5, (8, 96, 768): 4}
"""GPUs, cores and GiB, with the percent of nodes that are so."""
PODS = {
    (1, 3, 5): 22,
    (1, 4, 20): 12,
    (1, 8, 30): 10,
    (1, 11, 47): 33,
    (1, 18, 60): 9,
    (0, 12, 56): 8,
    (0, 32, 48): 5,
    (2, 16, 64): 0.2,
    (4, 32, 128): 0.2,
    (8, 88, 320): 0.6,
}
MEDIAN_HOURS, SPREAD = 0.17, 1.9
"""Of the run times, which are log-normal."""
WANTED = (8, 64, 256)
"""A pod of the waiting gang."""


class Pod(NamedTuple):
    size: tuple
    node: int
    hours: float


def fits(size, room):
    return all(want <= have for want, have in zip(size, room, strict=True))


def changed(room, size, sign):
    return tuple(have + sign * want for want, have in zip(size, room, strict=True))


def fragmented(rng, count, load):
    """Each pod is on a random node that fits. Those that run at a given moment are mostly the long ones."""
    nodes = rng.choices(list(NODES), list(NODES.values()), k=count)
    free, pods, left = list(nodes), [], load * sum(node[0] for node in nodes)
    for size in rng.choices(list(PODS), list(PODS.values()), k=20 * count):
        tries = (rng.randrange(count) for _ in range(60 if left > 0 else 0))
        if (node := next((n for n in tries if fits(size, free[n])), None)) is not None:
            free[node], left = changed(free[node], size, -1), left - size[0]
            lasts = rng.lognormvariate(math.log(MEDIAN_HOURS) + SPREAD**2, SPREAD)
            pods.append(Pod(size, node, round(rng.random() * lasts * 3600 + 1) / 3600))
    return nodes, pods


def greedy(nodes, pods, count, *, whole):
    """GPU-hours lost; None if it finds no plan. It skips a node whose pods do not fit elsewhere.

    From each node it moves only what is in the way, youngest first, to the fullest node that fits.
    """
    free, residents, loss, done = list(nodes), defaultdict(list), 0.0, set()
    for pod in pods:
        free[pod.node] = changed(free[pod.node], pod.size, -1)
        residents[pod.node].append(pod)
    suitable = [n for n, node in enumerate(nodes) if node[0] == 8 and (whole or fits(WANTED, node))]
    for node in sorted(suitable, key=lambda n: (-free[n][0], len(residents[n]))):
        room, moved = list(free), []
        for pod in sorted(residents[node], key=lambda pod: (-pod.size[0], pod.hours)):
            if fits((8, 0, 0) if whole else WANTED, room[node]):
                break
            others = (n for n in range(len(nodes)) if n != node and n not in done and fits(pod.size, room[n]))
            if (to := min(others, key=room.__getitem__, default=None)) is None:
                break
            room[node], room[to] = changed(room[node], pod.size, 1), changed(room[to], pod.size, -1)
            moved.append(pod._replace(node=to))
        if fits((8, 0, 0) if whole else WANTED, room[node]):
            free, loss = room, loss + sum(pod.size[0] * pod.hours for pod in moved)
            for pod in moved:
                residents[pod.node].append(pod._replace(hours=0))
            done.add(node)
            if len(done) == count:
                return loss
    return None


def objects(nodes, pods, count):
    def asks(size):
        return dict(zip(("gpus", "cpu", "memory"), size, strict=True))

    yield build.volcano()
    yield [build.node(f"gpu-{n}", labels={"gpus": str(size[0])}, **asks(size)) for n, size in enumerate(nodes)]
    for number, pod in enumerate(pods):
        job = build.job(f"job-{number}", phase="Running", hours=pod.hours, **asks(pod.size))
        yield [job, build.job_members(job, on=f"gpu-{pod.node}", hours=pod.hours)]
    if count:
        job = build.job("train", count, phase="Pending", **asks(WANTED))
        yield [job, build.job_members(job)]


def snapshot(made):
    found = defaultdict(list, {BUDGET: [], AUTOSCALER: []})
    for each in build.flatten(made):
        kind = kinds.named(each["apiVersion"], each["kind"])
        found[kind].append(decoding.convert(kind, each))
    return Snapshot(dict(found), now=build.NOW.timestamp())


def planned(world, count, *, whole):
    if not whole:
        return planner.for_target(world, "train", "default", method=moving.METHOD)
    eights = selectors.parse("gpus=8")
    return moving.WholeNodes(world, eights, planner.DEFAULT_RULES, planner.DEFAULT_REACH, 10, "").plan(count)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--clusters", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    given, both, rows = parser.parse_args(), [], []
    for seed in range(given.seed, given.seed + given.clusters):
        rng = random.Random(seed)
        load, count, whole = rng.uniform(0.7, 0.92), rng.choice((1, 2, 4)), bool(seed % 2)
        nodes, pods = fragmented(rng, given.nodes, load)
        count += next(
            n for n in itertools.count() if greedy(nodes, pods, n + 1, whole=whole) != 0
        )  # those that are free
        theirs = greedy(nodes, pods, count, whole=whole)
        world, began = snapshot(objects(nodes, pods, 0 if whole else count)), time.process_time()
        plan = planned(world, count, whole=whole)
        ours, seconds = None if plan.refusal else plan.gpu_hours, time.process_time() - began
        rows.append((ours, theirs, plan.gap))
        both += [(ours, theirs)] if None not in (ours, theirs) else []
        shown = ("no plan" if hours is None else f"{hours:.1f}" for hours in (ours, theirs))
        print(
            f"{seed:3} {load:4.0%} full, {count} {'nodes' if whole else 'pods '}:",
            "defrag {}, greedy {},".format(*shown),
            f"gap {plan.gap or 0:.0%}, {seconds:.2f} s",
        )
    total, median = sum(a for a, _ in both) / sum(b for _, b in both), statistics.median(a / b for a, b in both)
    print(f"Both had a plan for {len(both)} of {len(rows)} clusters.")
    print(f"On those, defrag lost {total:.0%} of what greedy did. The median was {median:.0%}.")
    alone = (sum(row[n] is not None and row[1 - n] is None for row in rows) for n in (0, 1))
    print(
        "Only defrag had one for {}, and only greedy for {}.".format(*alone),
        f"Proved least: {sum(gap == 0 for _, _, gap in rows)}.",
    )


if __name__ == "__main__":
    main()
