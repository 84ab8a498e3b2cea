"""The cluster, and the jobs that a seed sends to it. One second stands for about a minute of a real cluster."""

import itertools
import math
import random
from dataclasses import dataclass

from tests.support import build

MODEL = "nvidia.com/gpu.product"
MODELS = ("a100", "h100")
QUEUES = {"vision": 3, "speech": 2, "language": 3, "ranking": 1, "research": 1}
"""Each queue's weight, which is also its part of the jobs. Its namespace has the same name."""
PRIORITIES = {"low": (10, 20), "normal": (100, 65), "high": (1000, 15)}
"""The value of each class, and its part of the jobs of any size."""
SMALL = ((1, 1), (1, 1), (1, 2), (1, 2), (2, 2), (1, 4), (1, 4), (2, 4))
LARGE = ((2, 8), (2, 8), (4, 4), (3, 8))
"""Pods, and GPUs for each."""
LARGE_PART, MEAN_SECONDS, SPREAD = 0.2, 60.0, 0.5
POLICIES = (
    [],
    [],
    [{"event": "PodEvicted", "action": "RestartJob"}],
    [{"event": "PodEvicted", "action": "RestartJob"}],
    [{"event": "PodEvicted", "action": "TerminateJob"}],
)


@dataclass(frozen=True)
class Arrival:
    name: str
    at: float
    queue: str
    priority: str
    pods: int
    gpus: int
    """For each pod."""
    model: str | None
    seconds: float
    """How long all its pods must run together. After an eviction it starts from nothing."""
    estimate: int | None
    fails: bool
    policies: list
    grace: float

    @property
    def is_large(self):
        return (self.pods, self.gpus) in LARGE

    @property
    def can_run(self):
        return self.model in (None, *MODELS)

    def manifest(self):
        selector = {"nodeSelector": {MODEL: self.model}} if self.model else {}
        return build.job(
            self.name,
            tasks=[build.task("worker", self.pods, gpus=self.gpus, cpu=4 * self.gpus, **selector)],
            namespace=self.queue,
            queue=self.queue,
            labels={"size": "large" if self.is_large else "small"},
            priorityClassName=self.priority,
            policies=self.policies,
            **{"runningEstimate": f"{self.estimate}s"} if self.estimate else {},
        )


def cluster_objects(nodes):
    return [
        [build.node(f"gpu-{number}", labels={MODEL: MODELS[number % 2]}) for number in range(nodes)],
        [build.queue(name, weight=weight) for name, weight in QUEUES.items()],
        [build.priority_class(name, value) for name, (value, _) in PRIORITIES.items()],
    ]


def arrivals(seed, seconds, gpus, load):
    """In order of time. They ask for `load` of the `gpus`; those at time 0 fill the cluster that far."""
    chance, numbers, found = random.Random(seed), itertools.count(), []

    def arrival(at, shapes, part_left=1.0):
        pods, each = chance.choice(shapes)
        run = max(part_left * MEAN_SECONDS * chance.lognormvariate(-(SPREAD**2) / 2, SPREAD), 5.0)
        fails, is_typo = chance.random() < 0.1, shapes is SMALL and chance.random() < 0.01
        return Arrival(
            name=f"{'large' if shapes is LARGE else 'small'}-{next(numbers):04}",
            at=at,
            queue=chance.choices([*QUEUES], [*QUEUES.values()])[0],
            priority=chance.choices([*PRIORITIES], [part for _, part in PRIORITIES.values()])[0],
            pods=pods,
            gpus=each,
            model="a1000" if is_typo else chance.choice((None, None, *MODELS)),
            seconds=run * (chance.uniform(0.2, 1) if fails else 1),
            estimate=math.ceil(run * chance.uniform(0.9, 1.5)) if chance.random() < 0.5 else None,
            fails=fails,
            policies=chance.choice(POLICIES),
            grace=chance.uniform(0, 2),
        )

    while sum(each.pods * each.gpus for each in found) < gpus * load:
        found.append(arrival(0.0, SMALL, chance.random()))
    for shapes, part in ((SMALL, 1 - LARGE_PART), (LARGE, LARGE_PART)):
        work = MEAN_SECONDS * sum(pods * each for pods, each in shapes) / len(shapes)
        at = 0.0
        while (at := at + chance.expovariate(gpus * load * part / work)) < seconds:
            found.append(arrival(at, shapes))
    return sorted(found, key=lambda each: each.at)
