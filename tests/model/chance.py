"""Small random clusters in which gangs compete: a seed gives a configuration, nodes, queues and work."""

import random

import yaml

from tests.support import build
from tests.support.build import GPU, amounts

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOST, ZONE, GROUP = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "volcano.sh/nodegroup-name"
EVICTING = ["preempt", "reclaim", "preempt, reclaim", "gangpreempt", "gangreclaim", "gangpreempt, gangreclaim"]
ODDS = {
    "jobs": 0.5,
    "guarantees": 0.25,
    "quota": 0.1,
    "sla": 0.1,
    "priorities": 0.5,
    "sub-groups": 0.25,
    "selectors": 0.3,
    "taints": 0.25,
    "neighbours": 0.35,
    "node-groups": 0.12,
    "topology": 0.22,
    "gates": 0.12,
    "best-effort": 0.15,
    "evictions": 0.4,
}


class Draw:
    """`setting` must exist before `running`, and that before `waiting`. Running Jobs are in `running_jobs`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.between = self.random.choice, self.random.randint
        self.features = {name for name, odds in ODDS.items() if self.odds(odds)}
        if "evictions" in self.features:
            self.features = (self.features | {"priorities"}) - {"quota"}
        self.shares = self.pick(["proportion", "proportion", "capacity", "tree"])
        self.nodes = [self._node(number) for number in range(self.between(2, 6))]
        self.free = {node["metadata"]["name"]: int(node["status"]["allocatable"][GPU]) for node in self.nodes}
        self.gpus = sum(self.free.values())
        self.config = self._config()
        self.leaves = [f"q{number}" for number in range(self.between(1 + ("reclaim" in self.config), 3))]
        ranks = [build.priority_class(name, value) for name, value in (("low", 10), ("mid", 100), ("high", 1000))]
        self.setting = [*build.volcano(self.config), *self._queues(), *ranks, *self.nodes, *self._extras()]
        self.running, self.running_jobs = [], []
        for number in range(
            self.between(1, 3) * len(self.nodes) if "evictions" in self.features else self.between(0, 4)
        ):
            self._run(f"r{number}")
        self.names = [f"w{number}" for number in range(self.between(3, 7))]
        self.waiting = build.flatten(self._wait(name) for name in self.names)

    def odds(self, chance):
        return self.random.random() < chance

    def has(self, feature, chance=1.0):
        return feature in self.features and self.odds(chance)

    def everything(self):
        """All of it at once, for a file."""
        jobs = [[job, build.job_members(job, on=nodes)] for job, nodes in self.running_jobs]
        return build.flatten([self.setting, self.running, jobs, self.waiting])

    def _config(self):
        evicting = self.pick(EVICTING) if "evictions" in self.features else None
        actions = ["enqueue" if self.odds(0.9) else None, "allocate", evicting, "backfill" if self.odds(0.9) else None]
        plugins = {"quota": "resourcequota", "node-groups": "nodegroup", "topology": "network-topology-aware"}
        settings = {"capacity": {"enableHierarchy": self.shares == "tree"}}
        if self.odds(0.3):
            settings["overcommit"] = {"arguments": {"overcommit-factor": self.pick([1.0, 1.5, 3.0])}}
        if self.odds(0.2):
            settings["binpack"] = {"arguments": {"binpack.weight": 10, "binpack.resources": GPU}}
        if self.odds(0.2):
            settings["gang"] = {}
        text = build.scheduler_config(
            ", ".join(filter(None, actions)),
            shares="proportion" if self.shares == "proportion" else "capacity",
            add=[plugin for feature, plugin in plugins.items() if feature in self.features],
            drop=["overcommit"] if self.odds(0.7 if evicting else 0.2) else [],
            **settings,
        )
        config = yaml.safe_load(text)
        if "sla" in self.features:
            config["tiers"][0]["plugins"].append({"name": "sla"})
        return yaml.safe_dump(config)

    def _node(self, number):
        labels = {ZONE: f"z{number % 2}", "model": self.pick(["a100", "a100", "h100"])}
        if self.has("node-groups", 0.9):
            labels[GROUP] = self.pick(["g0", "g1"])
        options = {"gpus": self.pick([4, 8, 8]), "cpu": self.pick([24, 32, 48, 64]), "memory": self.pick([128, 256])}
        if self.has("taints", 0.4):
            taint = {"key": "reserved", "effect": self.pick(["NoSchedule", "NoSchedule", "PreferNoSchedule"])}
            options |= self.pick([{"taints": [taint]}, {"taints": [taint]}, {"unschedulable": True}, {"ready": False}])
        return build.node(f"n{number}", labels=labels, pods=self.pick([110] * 9 + [4]), **options)

    def _queues(self):
        parents = ["p0", "p1"] if self.shares == "tree" else []
        for name in parents:
            limit = amounts(self.between(self.gpus // 2, self.gpus)) if self.odds(0.6) else None
            yield build.queue(name, capability=limit, deserved=amounts(self.gpus // 2))
        for name in self.leaves:
            spec = {"weight": self.between(1, 4), "parent": self.pick(parents or ["root"])}
            if self.odds(0.35):
                spec["capability"] = amounts(self.between(4, self.gpus), self.pick([0, 0, 24]))
            if self.shares != "proportion" and self.odds(0.8):
                spec["deserved"] = amounts(self.between(2, self.gpus * 2 // 3), self.pick([0, 0, 32]))
            if self.has("guarantees", 0.6):
                spec["guarantee"] = amounts(self.between(1, self.gpus // 3))
            if self.has("priorities", 0.2):
                spec["priority"] = self.between(1, 2)
            if self.has("evictions", 0.1):
                spec["reclaimable"] = False
            if self.has("node-groups", 0.9):
                spec["affinity"] = {"nodeGroupAffinity": {REQUIRED: self.pick([["g0"], ["g1"], ["g0", "g1"]])}}
            yield build.queue(name, **spec)

    def _extras(self):
        if "quota" in self.features:
            hard = {f"requests.{GPU}": str(self.between(4, 12))}
            status = {"hard": hard, "used": dict.fromkeys(hard, "0")}
            yield build.obj("ResourceQuota", "gpus", namespace="team", spec={"hard": hard}, status=status)
        if "topology" in self.features:
            names = list(self.free)
            racks = {f"rack{start}": names[start : start + 2] for start in range(0, len(names), 2)}
            yield from (hypernode(rack, 1, members) for rack, members in racks.items())
            yield hypernode("spine", 2, list(racks)[:2])

    def _rank(self, names):
        return {"priorityClassName": self.pick(names)} if self.has("priorities", 0.8) else {}

    def _run(self, name):
        size, nodes = {"gpus": self.pick([1, 2, 2, 4]), "cpu": self.pick([1, 2]), "memory": self.pick([2, 8])}, []
        for _ in range(self.between(1, 3)):
            if roomy := [node for node, free in self.free.items() if free >= size["gpus"]]:
                nodes.append(self.pick(roomy))
                self.free[nodes[-1]] -= size["gpus"]
        if not nodes:
            return
        options = {"queue": self.pick(self.leaves), "minimum": self.pick([1, len(nodes)])} | size
        options |= self._rank(["low", "low", "mid"])
        if self.odds(0.12):
            for index, node in enumerate(nodes):
                self.running.append(build.pod(f"{name}-{index}", node=node, schedulerName="default-scheduler", **size))
        elif self.has("jobs", 0.4):
            self.running_jobs.append((build.job(name, len(nodes), phase="Running", **options), nodes))
        else:
            marks = {"volcano.sh/preemptable": "false"} if self.has("evictions", 0.1) else {}
            self.running += build.gang(name, len(nodes), on=nodes, annotations=marks, **options)

    def _wait(self, name):
        roles = [("worker", self.between(1, 4), self._template(name))]
        if self.odds(0.35):
            roles.insert(0, ("master", 1, self._template(name)))
        minimums = {role: self.between(1, count) if self.odds(0.3) else count for role, count, _ in roles}
        spec, parts = {"queue": self.pick(self.leaves)} | self._rank(["low", "mid", "high", "high"]), None
        if self.has("sub-groups", 0.5):
            total, size = self.between(1, 3), self.between(1, 2)
            parts = {"totalPartitions": total, "partitionSize": size, "minPartitions": self.between(1, total)}
            parts |= {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}} if self.has("topology", 0.7) else {}
            roles[-1], minimums["worker"] = ("worker", total * size, roles[-1][2]), parts["minPartitions"] * size
        if self.has("topology", 0.6):
            spec["networkTopology"] = {"mode": "hard", "highestTierAllowed": self.between(1, 2)}
        if self.has("sla", 0.5):
            spec["annotations"] = {"sla-waiting-time": self.pick(["1ms", "20ms"])}
        if self.has("jobs", 0.5) or self.has("quota", 0.5):
            tasks = [
                build.task(role, count, minimum=minimums[role], labels={"app": name}, **template)
                for role, count, template in roles
            ]
            tasks[-1] |= {"partitionPolicy": parts} if parts else {}
            return build.job(name, tasks=tasks, namespace="team" if "quota" in self.features else "default", **spec)
        return self._by_hand(name, roles, minimums, parts, spec)

    def _by_hand(self, name, roles, minimums, parts, spec):
        rank = {key: spec[key] for key in spec.keys() & {"priorityClassName"}}
        pods = []
        for role, count, template in roles:
            for index in range(count):
                labels = {"app": name}
                labels |= {"part": str(index // parts["partitionSize"])} if parts and role == "worker" else {}
                gates = {"schedulingGates": [{"name": "example.com/hold"}]} if self.has("gates", 0.2) else {}
                options = template | rank | gates
                pods.append(build.pod(f"{name}-{role}-{index}", group=name, task=role, labels=labels, **options))
        needs = [sum(template[r] * minimums[role] for role, _, template in roles) for r in ("gpus", "cpu", "memory")]
        if self.odds(0.5):
            spec["minTaskMember"] = minimums
        if parts:
            policy = {"name": "parts", "matchLabelKeys": ["part"], "subGroupSize": parts["partitionSize"]}
            policy |= {key: parts[key] for key in parts.keys() & {"networkTopology"}}
            spec["subGroupPolicy"] = [policy | {"minSubGroups": parts["minPartitions"]}]
        stated = amounts(*needs) if self.odds(0.85) else None
        return [build.podgroup(name, minimum=sum(minimums.values()), needs=stated, **spec), *pods]

    def _template(self, name):
        if self.has("best-effort", 0.35):
            spec = {"gpus": 0, "cpu": 0, "memory": 0}
        else:
            spec = {"gpus": self.pick([0, 1, 1, 1, 2, 2, 4, 4, 8]), "cpu": self.pick([1, 2, 4, 12])}
            spec["memory"] = self.pick([1, 8, 32])
        if self.has("selectors", 0.3):
            spec["nodeSelector"] = self.pick([{"model": "a100"}, {"model": "h100"}, {ZONE: "z0"}])
        elif self.has("selectors", 0.2):
            term = {"matchExpressions": [{"key": HOST, "operator": "NotIn", "values": ["n0"]}]}
            spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
        if self.has("taints", 0.4):
            spec["tolerations"] = [{"key": "reserved", "operator": "Exists"}]
        if self.has("evictions", 0.05):
            spec["annotations"] = {"volcano.sh/preemptable": "false"}
        return spec | (self._neighbourly(name) if self.has("neighbours", 0.6) else {})

    def _neighbourly(self, name):
        term = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": self.pick([HOST, HOST, ZONE])}
        other = term | {"labelSelector": {"matchLabels": {"app": self.pick(["r0", "r1", "w0"])}}}
        return self.pick(
            [
                {"container": {"ports": [{"containerPort": 80, "hostPort": self.pick([8000, 8001])}]}},
                {"affinity": {"podAntiAffinity": {REQUIRED: [self.pick([term, term, other])]}}},
                {"affinity": {"podAffinity": {REQUIRED: [self.pick([term, term, other])]}}},
                {"topologySpreadConstraints": [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]},
            ]
        )


def hypernode(name, tier, members):
    kind = "Node" if tier == 1 else "HyperNode"
    listed = [{"type": kind, "selector": {"exactMatch": {"name": member}}} for member in members]
    return build.obj("HyperNode", name, spec={"tier": tier, "members": listed})
