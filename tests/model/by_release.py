"""Clusters for one release: random ones with only the features that it has, and scenes that pin its rules."""

import re
from typing import NamedTuple

import yaml

from tests.model.chance import REQUIRED, Draw
from tests.model.scenes import (
    HIGH,
    IDLE,
    LOW,
    RACKS,
    RANKS,
    STARTING,
    STUCK,
    TEAMS,
    TREE,
    WAITING,
    config,
    hard,
    unstated,
)
from tests.support import build
from tests.support.build import amounts, gang, nodes, queue

FEATURES_SINCE = {"topology": (1, 12, 0), "sub-groups": (1, 14, 0)}


def release_of(tag):
    return tuple(map(int, re.findall(r"\d+", tag)[:3]))


class ReleaseDraw(Draw):
    """Some of these run both share plugins."""

    def __init__(self, seed, tag):
        self.release = release_of(tag)
        super().__init__(seed)
        installed = build.installation(self.config, version=tag)
        self.setting[: len(installed)] = installed

    def _config(self):
        self.features -= {name for name, since in FEATURES_SINCE.items() if self.release < since}
        if self.shares == "tree" and self.release < (1, 11, 0):
            self.shares = "capacity"
        loaded = yaml.safe_load(super()._config())
        if self.release < (1, 15, 0):
            loaded["actions"] = loaded["actions"].replace("gang", "")
        if self.shares != "proportion" and self.odds(0.25):
            plugins = loaded["tiers"][1]["plugins"]
            plugins.insert(self.pick([0, len(plugins)]), {"name": "proportion"})
        return yaml.safe_dump(loaded)

    def _queues(self):
        """Before v1.14 nearly every random tree would halt the scheduler, so most are made to add up."""
        queues = list(super()._queues())
        if self.shares == "tree" and self.release < (1, 14, 0) and self.odds(0.8):
            parents = {each["metadata"]["name"]: each["spec"] for each in queues[:2]}
            for spec in parents.values():
                spec["capability"] = amounts(self.gpus)
            for name, spec in parents.items():
                children = [each["spec"] for each in queues[2:] if each["spec"]["parent"] == name]
                for child in children:
                    child.pop("guarantee", None)
                    child["deserved"] = amounts(max(self.gpus // 2 // len(children), 1))
                spec["deserved"] = amounts(self.gpus // 2)
        return queues


class History(NamedTuple):
    verdicts: dict
    """What becomes of the gang `new`, from each release on."""
    config: str
    objects: list
    has_cause: bool = True
    """If not, vcctl says `unknown` in place of `stuck`."""

    def under(self, tag):
        """None if the release is older than the scene."""
        known = [verdict for since, verdict in self.verdicts.items() if release_of(since) <= release_of(tag)]
        return known[-1] if known else None


def shared(name, gpus, **spec):
    return queue(name, deserved=amounts(gpus, 32, 128), **spec)


OVERDRAWN = [
    *(nodes(1), queue("a", guarantee=amounts(5)), queue("b", weight=3), queue("c", weight=3), gang("new", queue="a")),
    [gang(f"in{name}", 3, minimum=1, gpus=1, queue=name) for name in "bc"],
]
"""proportion's first round gives b and c 3 of the 8 GPUs each, and a its guarantee of 5."""
FLAT = {"shares": "capacity"}
BOTH = config(**TREE, add=["proportion"], drop=["overcommit"])
HISTORIES = {
    "a child's capability is above the cluster": History(
        {"v1.11.0": STUCK, "v1.14.0": STARTING},
        config(**TREE),
        [nodes(1), queue("a", capability=amounts(9)), queue("b"), gang("new", queue="b")],
    ),
    "a child limits a device that its parent does not": History(
        {"v1.11.0": STUCK, "v1.13.0": STARTING},
        config(**TREE),
        [nodes(1), queue("p"), queue("a", parent="p", capability=amounts(4)), gang("new", queue="a")],
    ),
    "children deserve more than the cluster has": History(
        {"v1.11.0": STARTING, "v1.12.0": STUCK, "v1.14.0": STARTING},
        config(**TREE),
        [nodes(1), queue("a", deserved=amounts(6)), queue("b", deserved=amounts(6)), gang("new", queue="b")],
    ),
    "an idle parent's children deserve a device": History(
        {"v1.11.0": STUCK, "v1.12.0": STARTING},
        config(**TREE),
        [nodes(1), queue("p", deserved=amounts(4)), queue("a", parent="p", deserved=amounts(4)), gang("new")],
    ),
    "children are guaranteed more than their parent": History(
        {"v1.11.0": STUCK, "v1.14.0": STARTING},
        config(**TREE),
        [nodes(1), shared("p", 4), queue("a", parent="p", guarantee=amounts(2)), gang("new", queue="a")],
    ),
    "a queue that deserves nothing is served first": History(
        {"v1.9.0": STARTING, "v1.14.0": WAITING},
        config(**FLAT),
        [nodes(1), queue("a"), shared("b", 8), gang("new", gpus=8, queue="a"), gang("one", gpus=8, queue="b")],
    ),
    "capacity minds a closed queue": History(
        {"v1.10.0": STARTING, "v1.12.0": STUCK},
        config(**FLAT),
        [nodes(1), queue("a", state="Closed"), gang("new", queue="a")],
    ),
    "a queue gets one turn too many": History(
        {"v1.9.0": WAITING, "v1.10.0": STARTING},
        config(**FLAT, drop=["overcommit"]),
        [
            *(nodes(1), shared("a", 4), shared("b", 4)),
            [unstated(name, gpus=4, queue="a") for name in ("one", "two")],
            unstated("new", gpus=4, queue="b"),
        ],
    ),
    "a pod that does not fit ends the attempt": History(
        {"v1.9.0": STUCK, "v1.10.0": STARTING},
        config(**FLAT),
        [
            nodes(2),
            build.podgroup("new", minimum=1, needs=None),
            build.pod("new-large-0", group="new", task="large", gpus=9),
            build.pod("new-small-1", group="new", task="small", gpus=1),
        ],
    ),
    "a pod with no requests that does not fit ends backfill": History(
        {"v1.9.0": STUCK, "v1.12.0": STARTING},
        config(),
        [nodes(1), unstated("lost", nodeSelector={"no": "such"}, **IDLE), unstated("new", **IDLE)],
        has_cause=False,
    ),
    "a hard topology binds without its plugin": History(
        {"v1.12.0": STUCK, "v1.14.0": STARTING}, config(), [RACKS, gang("new", 3, gpus=8, group=hard(1))]
    ),
    "a hard topology needs HyperNodes": History(
        {"v1.12.0": STUCK, "v1.14.0": STARTING},
        config(add=["network-topology-aware"]),
        [nodes(1), gang("new", group=hard(1))],
    ),
    "reclaim needs a share of every resource": History(
        {"v1.9.0": STARTING, "v1.10.0": WAITING, "v1.13.1": STARTING},
        config("reclaim", **FLAT),
        [nodes(1), TEAMS, gang("old", 2, minimum=1, gpus=4, on="gpu-0", queue="a"), gang("new", gpus=4, queue="b")],
    ),
    "preempt frees a queue on several nodes": History(
        {"v1.10.0": STARTING, "v1.15.0": WAITING},
        config("preempt", **FLAT),
        [
            *(nodes(2), RANKS, queue("a", capability=amounts(8))),
            gang("old", 2, gpus=4, on=["gpu-0", "gpu-1"], queue="a", **LOW),
            unstated("new", gpus=8, queue="a", **HIGH),
        ],
    ),
    "node groups bind a pod that names no queue": History(
        {"v1.9.0": STARTING, "v1.13.0": STUCK},
        config(add=["nodegroup"]),
        [
            *(nodes(1), queue("a", affinity={"nodeGroupAffinity": {REQUIRED: ["none"]}})),
            *(gang("bound", queue="a", annotations={"volcano.sh/queue-name": "a"}), gang("new", queue="a")),
        ],
    ),
    "capacity holds back what proportion allows": History(
        {"v1.12.0": WAITING},
        BOTH,
        [
            *(nodes(1), queue("p", capability=amounts(6)), queue("a", parent="p"), queue("b", parent="p")),
            *(gang("old", gpus=4, on="gpu-0", queue="b"), gang("new", gpus=4, queue="a")),
        ],
    ),
    "proportion holds back what capacity allows": History(
        {"v1.11.0": STUCK},
        BOTH,
        [
            nodes(1),
            queue("a"),
            queue("b"),
            unstated("lost", gpus=8, queue="b", nodeSelector={"no": "such"}),
            unstated("new", gpus=8, queue="a"),
        ],
    ),
}
