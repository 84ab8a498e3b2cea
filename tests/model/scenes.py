"""Small clusters, each of which pins one rule. `verdicts` says what becomes of the gangs that it names."""

from typing import NamedTuple

import msgspec
import yaml

from tests.model.chance import GROUP, HOST, REQUIRED, ZONE, hypernode
from tests.support import build
from tests.support.build import amounts, gang, job, node, nodes, queue, task
from vcctl.sources import reading
from vcctl.sources.files import documents, loading

STARTING, WAITING, STUCK = "starting", "waiting", "stuck"
RANKS = [build.priority_class("low", 10), build.priority_class("high", 1000)]
LOW, HIGH = {"priorityClassName": "low"}, {"priorityClassName": "high"}


class Scene(NamedTuple):
    config: str
    objects: list
    verdicts: dict
    evicted: int = 0
    """How many pods the scheduler evicts."""


def snapshot_of(*objects):
    listed = msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": build.flatten(objects)})
    return reading.read_cluster(loading.Files(documents.parse(listed, "scene"), "a scene"), "default")


def config(evicting="", *, first=(), arguments=None, **options):
    """The shipped configuration with more actions, more plugins in the first tier, or arguments of actions."""
    actions = ", ".join(filter(None, ["enqueue, allocate", evicting, "backfill"]))
    loaded = yaml.safe_load(build.scheduler_config(actions, **{"drop": ["overcommit"] if evicting else []} | options))
    loaded["tiers"][0]["plugins"] += [{"name": name} for name in first]
    loaded["configurations"] = [{"name": name, "arguments": given} for name, given in (arguments or {}).items()]
    return yaml.safe_dump(loaded)


def unstated(name, size=1, group=None, **options):
    """A gang with no minResources, which passes enqueue whatever its size."""
    return gang(name, size, group={"needs": None} | (group or {}), **options)


def zoned(count):
    return [node(f"gpu-{number}", labels={ZONE: f"z{number % 2}"}) for number in range(count)]


def term(app, key=HOST):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}


def spread(app):
    return {"topologySpreadConstraints": [term(app, ZONE) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]}


def hard(tier=1):
    return {"networkTopology": {"mode": "hard", "highestTierAllowed": tier}}


def partitioned(name, total, size, least, gpus, **topology):
    policy = {"totalPartitions": total, "partitionSize": size, "minPartitions": least} | topology
    worker = task("worker", total * size, minimum=least * size, gpus=gpus, fields={"partitionPolicy": policy})
    return job(name, tasks=[worker])


RACKS = [*nodes(4), hypernode("rack0", 1, ["gpu-0", "gpu-1"]), hypernode("rack1", 1, ["gpu-2", "gpu-3"])]
RACKS.append(hypernode("spine", 2, ["rack0", "rack1"]))
AWARE = {"add": ["network-topology-aware"]}
PORT = {"container": {"ports": [{"containerPort": 80, "hostPort": 8000}]}}
IDLE = {"gpus": 0, "cpu": 0, "memory": 0}
TREE = {"shares": "capacity", "capacity": {"enableHierarchy": True}}
TEAMS = [queue("a", deserved=amounts(4)), queue("b", deserved=amounts(4))]
FULL = [*nodes(1), *RANKS, gang("old", 2, gpus=4, on="gpu-0", **LOW)]
BORROWED = [*nodes(1), *TEAMS, gang("old", 2, minimum=1, gpus=4, on="gpu-0", queue="a")]
LEAKED = build.podgroup("leak", needs=amounts(8), phase="Inqueue")

SCENES = {
    "an elastic gang starts later though its surplus never fits": Scene(
        config(), [*FULL, gang("new", 3, minimum=1, gpus=8)], {"new": WAITING}
    ),
    "two gangs above half of the cluster keep each other out": Scene(
        config(drop=["overcommit"]),
        [*nodes(2), *TEAMS, gang("one", 3, gpus=4, queue="a"), gang("two", 3, gpus=4, queue="b")],
        {"one": STUCK, "two": STUCK},
    ),
    "capacity lets a queue borrow": Scene(
        config(shares="capacity"), [*nodes(1), *TEAMS, gang("new", gpus=8, queue="a")], {"new": STARTING}
    ),
    "a guarantee is kept from other queues": Scene(
        config(), [*nodes(1), queue("a", guarantee=amounts(2)), gang("new", gpus=8)], {"new": STUCK}
    ),
    "an ancestor's capability binds": Scene(
        config(**TREE),
        [
            *nodes(2),
            queue("top", capability=amounts(8)),
            [queue(name, parent="top") for name in "ab"],
            gang("old", gpus=6, on="gpu-0", queue="a"),
            gang("new", gpus=4, queue="b"),
        ],
        {"new": WAITING},
    ),
    "priority decides who gets the room": Scene(
        config(),
        [*nodes(1), *RANKS, gang("early", gpus=8, **LOW), gang("late", gpus=8, **HIGH)],
        {"early": WAITING, "late": STARTING},
    ),
    "a leaked podgroup keeps its reservation": Scene(config(), [*nodes(1), LEAKED, gang("new")], {"new": STUCK}),
    "sla overrides the gates of a later tier": Scene(
        config(first=["sla"]),
        [*nodes(1), LEAKED, gang("new", group={"annotations": {"sla-waiting-time": "1ms"}})],
        {"new": STARTING},
    ),
    "a queue learns a cycle late of what sla admitted": Scene(
        config(first=["sla"], drop=["overcommit"]),
        [
            *nodes(1),
            build.podgroup("leak", needs=amounts(8), annotations={"sla-waiting-time": "1ms"}),
            gang("new"),
        ],
        {"new": STARTING},
    ),
    "a node that refused a role is not tried again for it": Scene(
        config(), [*zoned(2), gang("new", 4, **spread("new"))], {"new": STUCK}
    ),
    "unless the error cache is off": Scene(
        config(arguments={"allocate": {"predicateErrorCacheEnable": False}}),
        [*zoned(2), gang("new", 4, **spread("new"))],
        {"new": STARTING},
    ),
    "siblings that shun each other need a node each": Scene(
        config(),
        [*nodes(2), gang("new", 3, affinity={"podAntiAffinity": {REQUIRED: [term("new")]}})],
        {"new": STUCK},
    ),
    "a running pod's anti-affinity repels": Scene(
        config(),
        [*nodes(1), gang("old", on="gpu-0", affinity={"podAntiAffinity": {REQUIRED: [term("new")]}}), gang("new")],
        {"new": WAITING},
    ),
    "but not within the cycle that places it": Scene(
        config(),
        [*nodes(1), gang("loner", affinity={"podAntiAffinity": {REQUIRED: [term("new")]}}), gang("new")],
        {"loner": STARTING, "new": STARTING},
    ),
    "a peer must match every affinity term": Scene(
        config(),
        [
            *nodes(1),
            [gang(name, on="gpu-0") for name in ("x", "y")],
            gang("new", affinity={"podAffinity": {REQUIRED: [term("x"), term("y")]}}),
            gang("near", affinity={"podAffinity": {REQUIRED: [term("x"), term("x")]}}),
        ],
        {"new": STUCK, "near": STARTING},
    ),
    "a host port is free once its holder ends": Scene(
        config(), [*nodes(1), gang("old", on="gpu-0", **PORT), gang("new", **PORT)], {"new": WAITING}
    ),
    "a queue keeps to its node group": Scene(
        config(add=["nodegroup"]),
        [
            [node(name, labels={GROUP: name}) for name in ("g0", "g1")],
            queue("a", affinity={"nodeGroupAffinity": {REQUIRED: ["g0"]}}),
            gang("new", 2, gpus=8, queue="a"),
        ],
        {"new": STUCK},
    ),
    "Volcano's own gate stays without its feature gate": Scene(
        config(),
        [*nodes(1), gang("new", schedulingGates=[{"name": "scheduling.volcano.sh/queue-allocation-gate"}])],
        {"new": STUCK},
    ),
    "a best-effort role needs backfill though other pods make up the number": Scene(
        build.scheduler_config("enqueue, allocate"),
        [*nodes(1), job("new", tasks=[task("master", **IDLE), task("worker", 3, minimum=1)])],
        {"new": STUCK},
    ),
    "a gang must fit one rack": Scene(
        config(**AWARE),
        [*RACKS, gang("wide", 3, gpus=8, group=hard(1)), unstated("tall", 3, gpus=8, group=hard(2))],
        {"wide": STUCK, "tall": STARTING},
    ),
    "a rack must have room for the surplus too": Scene(
        config(**AWARE), [*RACKS, gang("new", 3, minimum=2, gpus=8, group=hard(1))], {"new": STUCK}
    ),
    "a soft topology spreads over the cluster if it must": Scene(
        config(**AWARE),
        [*RACKS, gang("new", 3, gpus=8, group={"networkTopology": {"mode": "soft"}})],
        {"new": STARTING},
    ),
    "a gang's further pods stay in its rack": Scene(
        config(**AWARE),
        [
            *RACKS,
            gang("old", gpus=8, on="gpu-1"),
            build.podgroup("new", minimum=2, phase="Inqueue", **hard(1)),
            build.pod("new-0", group="new", gpus=8, node="gpu-0"),
            build.pod("new-1", group="new", gpus=8),
        ],
        {"new": WAITING},
    ),
    "topology is void without its plugin": Scene(
        config(), [*RACKS, gang("new", 3, gpus=8, group=hard(1))], {"new": STARTING}
    ),
    "each partition finds a rack of its own": Scene(
        config(**AWARE), [*RACKS, partitioned("new", 2, 2, 2, 8, **hard(1))], {"new": STARTING}
    ),
    "a partition does not straddle racks": Scene(
        config(**AWARE),
        [*RACKS, gang("old", 2, on=["gpu-0", "gpu-2"]), partitioned("new", 2, 2, 1, 8, **hard(1))],
        {"new": WAITING},
    ),
    "preempt takes lower priority": Scene(
        config("preempt"), [*FULL, unstated("new", gpus=4, **HIGH)], {"new": STARTING}, 1
    ),
    "preempt spares equal priority": Scene(
        config("preempt"), [*FULL, unstated("new", gpus=4, **LOW)], {"new": WAITING}
    ),
    "a gang held at enqueue evicts nothing": Scene(
        config("preempt"), [*FULL, gang("new", gpus=4, **HIGH)], {"new": WAITING}
    ),
    "gang's vote protects a minimum": Scene(
        config("preempt", gang={}), [*FULL, unstated("new", gpus=4, **HIGH)], {"new": WAITING}
    ),
    "nothing is evicted for a part of a gang": Scene(
        config("preempt"), [*FULL, unstated("new", 3, gpus=4, **HIGH)], {"new": STUCK}
    ),
    "a pod placed in this cycle is no victim, and the failed attempt ends preempting": Scene(
        config("preempt"),
        [
            *nodes(1),
            node("spare", unschedulable=True),
            *RANKS,
            gang("old", gpus=4, on="gpu-0", **LOW),
            gang("mid", gpus=4, **LOW),
            gang("new", 2, gpus=4, **HIGH),
        ],
        {"mid": STARTING, "new": WAITING},
    ),
    "a nomination does not end preempting for a pod that its queue holds back": Scene(
        config("preempt"),
        [*FULL, unstated("new", gpus=4, status={"nominatedNodeName": "gpu-0"}, **HIGH)],
        {"new": STARTING},
        1,
    ),
    "reclaim takes what was borrowed": Scene(
        config("reclaim", shares="capacity"), [*BORROWED, gang("new", gpus=4, queue="b")], {"new": STARTING}, 1
    ),
    "reclaim stops at the claimant's deserved": Scene(
        config("reclaim", shares="capacity"), [*BORROWED, gang("new", gpus=8, queue="b")], {"new": WAITING}
    ),
    "reclaim breaks a gang when the first tier offers nothing": Scene(
        config("reclaim"),
        [*nodes(1), *TEAMS, gang("old", 2, gpus=4, on="gpu-0", queue="a"), gang("new", gpus=4, queue="b")],
        {"new": STARTING},
        1,
    ),
    "pdb spares what a budget covers": Scene(
        config("preempt", first=["pdb"]),
        [*FULL, build.disruption_budget("old", {"app": "old"}, healthy=2), unstated("new", gpus=4, **HIGH)],
        {"new": WAITING},
    ),
    "cdp spares a pod that has only just started": Scene(
        config("preempt", first=["cdp"]),
        [
            *nodes(1),
            *RANKS,
            gang("old", gpus=8, on="gpu-0", labels={"volcano.sh/cooldown-time": "10h"}, **LOW),
            unstated("new", gpus=4, **HIGH),
        ],
        {"new": WAITING},
    ),
    "drf preempts at equal priority when the first tier offers nothing": Scene(
        config("preempt", drf={}), [*FULL, unstated("new", gpus=2, **LOW)], {"new": STARTING}, 1
    ),
    "an ancestor's deserved lets its child reclaim": Scene(
        config(
            "reclaim", shares="capacity", capacity={"enableHierarchy": True, "arguments": {"ancestorReclaimLevel": 1}}
        ),
        [*BORROWED, queue("top", deserved=amounts(4)), queue("c", parent="top"), unstated("new", gpus=4, queue="c")],
        {"new": STARTING},
        1,
    ),
    "but not by default": Scene(
        config("reclaim", **TREE),
        [*BORROWED, queue("top", deserved=amounts(4)), queue("c", parent="top"), unstated("new", gpus=4, queue="c")],
        {"new": WAITING},
    ),
    "gangpreempt takes a whole gang": Scene(
        config("gangpreempt"), [*FULL, unstated("new", gpus=4, **HIGH)], {"new": STARTING}, 2
    ),
    "victims keep the order that they had before losing their surplus": Scene(
        config("gangpreempt"),
        [
            *nodes(1),
            *RANKS,
            gang("large", 2, minimum=1, gpus=2, on="gpu-0", **LOW),
            gang("small", 3, on="gpu-0", **LOW),
            unstated("new", gpus=5, **HIGH),
        ],
        {"new": STARTING},
        2,
    ),
    "gangpreempt takes none if whole bundles are forbidden": Scene(
        config("gangpreempt", arguments={"gangpreempt": {"allowWholeBundle": False}}),
        [*FULL, unstated("new", gpus=4, **HIGH)],
        {"new": WAITING},
    ),
    "gangpreempt wants room for the surplus too": Scene(
        config("gangpreempt"), [*FULL, unstated("new", 3, minimum=1, gpus=4, **HIGH)], {"new": WAITING}
    ),
    "gangpreempt takes only what is inside one rack": Scene(
        config("gangpreempt", **AWARE),
        [
            *RACKS,
            *RANKS,
            gang("old", 2, gpus=1, on=["gpu-0", "gpu-2"], **LOW),
            gang("new", 2, gpus=8, group=hard(1), **HIGH),
        ],
        {"new": STARTING},
        1,
    ),
    "gangreclaim takes the surplus first": Scene(
        config("gangreclaim", shares="capacity"), [*BORROWED, gang("new", gpus=4, queue="b")], {"new": STARTING}, 1
    ),
}
