"""CPU time and memory of the diagnosis on hard shapes, built in memory: `python -m benchmarks.model NODES [SHAPE...]`.

Each cluster has ten podgroups and about nineteen pods for each node.
"""

import gc
import random
import resource
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import msgspec

from vcctl.analysis.diagnosis import pending, scope
from vcctl.objects import decoding
from vcctl.objects.kubernetes.core import CONFIG_MAP, PRIORITY_CLASS
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.placement import REQUIRED
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import HYPERNODE, PODGROUP, QUEUE
from vcctl.scheduler.simulation import Simulation

SHAPES = ("busy", "tree", "distinct", "giant", "affinity", "evicting", "bundles", "topology", "rush", "deep")
GPU, HOST, ZONE = "nvidia.com/gpu", "kubernetes.io/hostname", "topology.kubernetes.io/zone"
Made = Iterator[tuple[AnyKind, dict[str, Any], dict[str, Any]]]


def cluster(shape: str, nodes: int) -> Snapshot:
    objects: dict[AnyKind, list[Object]] = defaultdict(list, {JOB: [], HYPERNODE: []})
    for kind, metadata, body in (*_setting(shape, nodes), *_work(shape, nodes)):
        objects[kind].append(decoding.one(kind, msgspec.json.encode({"metadata": metadata, **body})))
    return Snapshot(dict(objects), now=time.time())


def _setting(shape: str, nodes: int) -> Made:
    evicting = {"evicting": "preempt, reclaim, ", "bundles": "gangpreempt, gangreclaim, "}.get(shape, "")
    second: list[dict[str, Any]] = [{"name": n} for n in ("overcommit", "drf", "predicates", "nodeorder", "binpack")]
    second.append({"name": "capacity", "enableHierarchy": True} if shape == "tree" else {"name": "proportion"})
    second += [{"name": "network-topology-aware"}] * (shape == "topology")
    first = [{"name": "priority"}, {"name": "gang", "enablePreemptable": False}, {"name": "conformance"}]
    config = {"actions": f"enqueue, allocate, {evicting}backfill", "tiers": [{"plugins": first}, {"plugins": second}]}
    data = {"volcano-scheduler.conf": msgspec.json.encode(config).decode()}
    yield CONFIG_MAP, {"name": "volcano-scheduler-configmap", "namespace": "volcano-system"}, {"data": data}
    yield from ((PRIORITY_CLASS, {"name": f"p{rank}"}, {"value": rank}) for rank in range(4))
    room = {"cpu": "128", "memory": "1024Gi", GPU: "8", "pods": "110"}
    for i in range(nodes):
        yield NODE, {"name": f"n{i}", "labels": {HOST: f"n{i}", ZONE: f"z{i % 3}"}}, {"status": {"allocatable": room}}
    count, is_open = nodes // 10, {"state": "Open"}
    yield QUEUE, {"name": "root"}, {"status": is_open}
    for i in range(count):
        path = ["root", *(f"d{depth}-{i >> depth}" for depth in range(10, 0, -1) if shape == "tree"), f"q{i}"]
        for depth, (name, parent) in enumerate(zip(path[:0:-1], path[-2::-1], strict=True)):
            if i % 2**depth == 0:
                spec = {"parent": parent, "weight": 1 + i % 5, "deserved": {GPU: 80 << depth}}
                yield QUEUE, {"name": name}, {"spec": spec | {"capability": {GPU: 120 << depth}}, "status": is_open}
    below, kind = [f"n{i}" for i in range(nodes)], "Node"
    for tier in (1, 2, 3) if shape == "topology" else ():
        sets = {f"t{tier}-{start}": below[start : start + 8] for start in range(0, len(below), 8)}
        for name, members in sets.items():
            listed = [{"type": kind, "selector": {"exactMatch": {"name": member}}} for member in members]
            yield HYPERNODE, {"name": name}, {"spec": {"tier": tier, "members": listed}}
        below, kind = list(sets), "HyperNode"


def _work(shape: str, nodes: int) -> Made:
    draw, free = random.Random(1), [8] * nodes
    for number in range(nodes * 10):
        name, space = f"job-{number}", f"ns-{number % 20}"
        phase = draw.choices(["Running", "Pending", "Inqueue", "Completed"], [55, 15, 5, 25])[0]
        size, gpus, want = draw.choice([1, 1, 2, 4, 8]), 8, {"cpu": 2000, "memory": 8192}
        if shape not in ("busy", "giant"):
            gpus = draw.choice([1, 2, 4, 8])
        if shape == "distinct" and phase != "Running":
            want = {"cpu": draw.randrange(500, 9000), "memory": draw.randrange(1024, 65536)}
        if shape == "rush" and phase == "Running":
            phase, gpus = "Inqueue", draw.choice([0, 0, 1])
        if shape in ("affinity", "topology", "tree") and number % 2:
            gpus = 0
        if shape == "giant" and not number:
            phase, size, gpus = "Inqueue", 2000, 0
        spec: dict[str, Any] = {"queue": f"q{draw.randrange(nodes // 10)}", "priorityClassName": f"p{number % 4}"}
        spec |= {"minMember": size, "minResources": {"cpu": f"{want['cpu'] * size}m"}}
        if shape == "deep" and phase in ("Pending", "Inqueue"):
            spec["queue"], spec["minResources"][GPU] = "q0", gpus * size
        if shape == "topology" and phase != "Running":
            spec["networkTopology"] = {"mode": "hard", "highestTierAllowed": 1 + number % 2}
        if shape == "giant" and not number:
            want, spec["minResources"] = {"cpu": 100, "memory": 100}, {}
        yield PODGROUP, {"name": name, "namespace": space}, {"spec": spec, "status": {"phase": phase}}
        has_pods = phase in ("Running", "Inqueue") or (phase == "Pending" and shape in ("distinct", "deep"))
        for index in range(size if has_pods else 0):
            pod: dict[str, Any] = {"schedulerName": "volcano"}
            if phase == "Running":
                node = draw.randrange(nodes)
                gpus, pod["nodeName"] = min(free[node], draw.choice([0, 0, 1, 2])), f"n{node}"
                free[node] -= gpus
            asks = {"cpu": f"{want['cpu']}m", "memory": f"{want['memory']}Mi", GPU: gpus}
            pod["containers"] = [{"resources": {"requests": asks}}]
            if shape == "affinity" and number % 5:
                rule, key = ("podAntiAffinity", HOST) if number % 3 else ("podAffinity", ZONE)
                pod["affinity"] = {
                    rule: {REQUIRED: [{"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": key}]}
                }
            marks = {"scheduling.k8s.io/group-name": name, "volcano.sh/task-spec": "worker"}
            meta = {"name": f"{name}-worker-{index}", "namespace": space, "labels": {"app": name}, "annotations": marks}
            yield POD, meta, {"spec": pod, "status": {"phase": "Running" if phase == "Running" else "Pending"}}


def main(nodes: str, *shapes: str) -> None:
    gc.disable()
    print("shape      session  causes  verdicts  peak MB  verdicts found")
    for shape in shapes or SHAPES:
        snapshot, times = cluster(shape, int(nodes)), [time.process_time()]
        Simulation(snapshot)
        times.append(time.process_time())
        examination = pending.Examination(snapshot, scope.EVERYTHING)
        times.append(time.process_time())
        verdicts = [finding.verdict for finding in examination.looking_ahead().items]
        times.append(time.process_time())
        spent = "".join(f"{after - before:8.2f}" for before, after in pairwise(times))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"{shape:10}{spent}{peak:11}  { ({each: verdicts.count(each) for each in sorted(set(verdicts))}) }")
        del snapshot, examination
        gc.collect()


if __name__ == "__main__":
    main(*sys.argv[1:])
