"""The clusters that are timed: a busy GPU cluster with 10 gangs and about 20 pods a node, and awkward variations.

Every shape has, in namespace ns-0, the jobs `running` and `waiting`, which the commands name.
"""

import random
from collections import Counter
from typing import NamedTuple

from tests.support import build

SHAPES = {
    "ordinary": "50 flat queues; gangs of 1 to 4 pods in a few sizes; a quarter of them wait",
    "deep": "a queue tree six levels deep, under the capacity plugin",
    "varied": "most gangs wait, and no two ask for the same",
    "giant": "one waiting gang of 2,000 pods (20 a node below 100 nodes)",
    "affinity": "pod affinity, anti-affinity or spread on most pods",
    "heavy": "pods of real size: environment, volumes, probes, a sidecar, annotations",
}
NAMESPACE, QUEUE, NODE = "ns-0", "team-1", "gpu-0000"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


class Gang(NamedTuple):
    job: dict
    phase: str
    on: list


def surroundings(shape, nodes, gangs):
    """Everything but the gangs."""
    tree = {"shares": "capacity", "capacity": {"enableHierarchy": True}} if shape == "deep" else {}
    # No scheduler runs, and with the usual period vcctl would soon call it stalled.
    yield from build.installation(build.scheduler_config(**tree), args=["--schedule-period=1000h"])
    yield from (build.priority_class(name, value) for name, value in (("low", 10), ("normal", 100), ("high", 1000)))
    for number in range(nodes):
        labels = {ZONE: f"zone-{number % 3}", "rack": f"rack-{number // 16}", "nvidia.com/gpu.product": "NVIDIA-H100"}
        yield build.node(_node(number), cpu=128, memory=1024, labels=labels)
    parents = {"root": None, "default": "root"}
    for team in range(50):
        path = ["root", *(f"org-{level}-{team % 2**level}" for level in range(1, 6) if shape == "deep"), f"team-{team}"]
        parents |= dict(zip(path[1:], path, strict=False))
    held = Counter()
    for gang in gangs:
        queue = gang.job["spec"]["queue"]
        while queue and gang.on:
            held[queue] += len(gang.on) * _gpus(gang.job)
            queue = parents[queue]
    for position, (name, parent) in enumerate(parents.items()):
        allocated = build.amounts(held[name]) or None
        yield build.queue(name, parent=parent, weight=1 + position % 5, allocated=allocated)
    for number in range(20):
        yield build.disruption_budget("guard", {"app": "guarded"}, namespace=f"ns-{number}")
    yield template()
    yield flow()


def template(name="step"):
    return build.obj("JobTemplate", name, namespace=NAMESPACE, spec=build.job(name)["spec"])


def flow(name="flow"):
    return build.obj("JobFlow", name, namespace=NAMESPACE, spec={"flows": [{"name": "step"}]})


def gangs(shape, nodes):
    rng, free = random.Random(1), [8] * nodes
    free[0] -= 2
    size = min(2000, 20 * nodes) if shape == "giant" else 2
    named = {"namespace": NAMESPACE, "queue": QUEUE}
    running = build.job("running", 2, phase="Running", status={"running": 2}, priorityClassName="low", **named)
    waiting = build.job("waiting", size, gpus=1 if size > 2 else 8, phase="Pending", priorityClassName="high", **named)
    made = [Gang(running, "Running", [NODE] * 2), Gang(waiting, "Inqueue", [])]
    for number in range(10 * nodes - 2):
        odds = (35, 50, 15) if shape == "varied" else (75, 8, 17)
        phase, size = rng.choices(("Running", "Inqueue", "Pending"), odds)[0], rng.choice((1, 1, 2, 4, 4))
        name, first = f"job-{number}", rng.randrange(nodes)
        places = [(first + 3 * member) % nodes for member in range(size)] if phase == "Running" else []
        gpus = min(rng.choice((0, 1, 1, 2)), *(free[n] for n in places)) if places else rng.choice((2, 4, 8))
        for place in places:
            free[place] -= gpus
        asks = {"gpus": gpus, "cpu": 2, "memory": 8} | _twist(shape, name, number, waits=not places)
        job = build.job(
            name,
            namespace=f"ns-{number % 20}",
            queue=f"team-{rng.randrange(50)}",
            tasks=[build.task("worker", size, labels={"app": name}, **asks)],
            priorityClassName=rng.choice(("low", "normal", "normal")),
            phase="Running" if places else "Pending",
            status={"Running": {"running": size}, "Inqueue": {"pending": size}}.get(phase),
        )
        made.append(Gang(job, phase, [_node(place) for place in places]))
    return made


def members(gang, created):
    """The podgroup and pods of a job as the server stored it. A gang that is not admitted has no pods."""
    group, *pods = build.job_members(
        created, on=gang.on or None, phase=gang.phase, hours=1 + len(gang.job["metadata"]["name"])
    )
    return [group] if gang.phase == "Pending" else [group, *pods]


def _node(number):
    return f"gpu-{number:04}"


def _gpus(job):
    return int(job["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["resources"]["limits"].get(build.GPU, 0))


def _twist(shape, name, number, waits):
    if shape == "varied" and waits:
        selector = {"nodeSelector": {ZONE: f"zone-{number % 4}"}} if number % 2 else {}
        return {"cpu": f"{1000 + number}m", "memory": f"{4096 + number}Mi"} | selector
    if shape == "affinity" and number % 5:
        peers, required = (
            {"labelSelector": {"matchLabels": {"app": name}}},
            "requiredDuringSchedulingIgnoredDuringExecution",
        )
        return [
            {"affinity": {"podAntiAffinity": {required: [peers | {"topologyKey": HOST}]}}},
            {"affinity": {"podAffinity": {required: [peers | {"topologyKey": ZONE}]}}},
            {
                "topologySpreadConstraints": [
                    peers | {"topologyKey": "rack", "maxSkew": 4, "whenUnsatisfiable": "DoNotSchedule"}
                ]
            },
        ][number % 3]
    if shape == "heavy":
        probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
        main = {
            "command": ["torchrun", "--nproc-per-node=8", "train.py", *(f"--option-{n}={name}" for n in range(15))],
            "env": [{"name": f"SETTING_{n}", "value": f"{name}-{'x' * 30}"} for n in range(40)],
            "volumeMounts": [{"name": f"volume-{n}", "mountPath": f"/mnt/{n}"} for n in range(6)],
            "livenessProbe": probe,
            "readinessProbe": probe,
        }
        return {
            "container": main,
            "initContainers": [{"name": "logs", "image": "registry.test/logs:1", "restartPolicy": "Always"}],
            "volumes": [{"name": f"volume-{n}", "configMap": {"name": f"settings-{n}"}} for n in range(6)],
            "annotations": {f"example.com/note-{n}": "y" * 120 for n in range(8)},
        }
    return {}
