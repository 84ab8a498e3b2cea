"""`simulate` against what Volcano's own scheduler does after the same random change to a random cluster at rest.

SIMULATE_CHANGES and SIMULATE_SEED give the number of changes and the first seed. With -s, each prints a line.
"""

import copy
import os
import re
from pathlib import Path

import pytest
import urllib3
import yaml

from tests.faults.running import call
from tests.model.chance import EVICTING, HOST, Draw
from tests.model.test_differential import at_rest, disagreements, gangs, has_started, outcomes, stage
from tests.support import build
from tests.support.build import GPU, amounts
from tests.support.programs import eventually

FIRST, COUNT = int(os.environ.get("SIMULATE_SEED", "0")), int(os.environ.get("SIMULATE_CHANGES", "2"))
REPLAYS = 2
DESERVED = re.compile(
    r'(?m)^volcano_queue_deserved_scalar_resources\{queue_name="(\w+)",resource="nvidia.com/gpu"\} (\S+)'
)


class Change:
    """One or two kinds of change, as words for `simulate` and as steps on the cluster."""

    def __init__(self, draw, cluster, folder):
        self.draw, self.cluster, self.folder, self.words, self.steps = draw, cluster, Path(folder), [], []
        kinds = [self.queue, self.configuration, self.job, self.more_nodes, self.lost_node]
        self.kinds = draw.random.sample(kinds, draw.between(1, 2))
        for kind in self.kinds:
            kind()

    def save(self, name, text):
        (self.folder / name).write_text(text)
        self.words += ["-f", self.folder / name]

    def queue(self):
        draw, name = self.draw, self.draw.pick(self.draw.leaves)
        limit, share = (amounts(draw.pick([2, draw.gpus // 2, draw.gpus])) for _ in range(2))
        spec = draw.pick([{"capability": limit}, {"capability": limit, "weight": 8}, {"deserved": share, "weight": 8}])
        self.save("queue.yaml", yaml.safe_dump(build.obj("Queue", name, spec=spec) | {"metadata": {"name": name}}))
        self.steps.append(lambda: self.cluster.patch("Queue", name, {"spec": spec}))

    def configuration(self):
        config = yaml.safe_load(self.draw.config)
        config["actions"] = (
            self.draw.pick(["allocate", f"enqueue, allocate, {self.draw.pick(EVICTING)}"]) + ", backfill"
        )
        self.save("scheduler.conf", text := yaml.safe_dump(config))
        patch = {"data": {"volcano-scheduler.conf": text}}
        self.steps.append(
            lambda: self.cluster.patch("ConfigMap", "volcano-scheduler-configmap", patch, "volcano-system")
        )

    def job(self):
        draw = self.draw
        size = {"gpus": draw.pick([1, 2, 4]), "queue": draw.pick(draw.leaves), "priorityClassName": "high"}
        job = build.job("new", draw.between(1, 3), **size)
        self.save("job.yaml", yaml.safe_dump(job))
        self.steps += [lambda: self.cluster.create(job), lambda: eventually(lambda: "new" in gangs(self.cluster), 60)]

    def more_nodes(self):
        like = self.draw.pick([n for n in self.draw.nodes if "node.kubernetes.io" not in str(n["spec"])] or [None])
        if like and "topology" not in self.draw.features:
            count, name = self.draw.between(1, 2), like["metadata"]["name"]
            self.words += ["--add-nodes", f"{count}:{name}"]
            for new in (f"{name}-new-{number + 1}" for number in range(count)):
                node = copy.deepcopy(like) | {
                    "metadata": {"name": new, "labels": like["metadata"]["labels"] | {HOST: new}}
                }
                self.steps.append(lambda node=node: self.cluster.create(node))
        elif self.job not in self.kinds:
            self.job()

    def lost_node(self):
        name = self.draw.pick(self.draw.nodes)["metadata"]["name"]
        self.words += ["--remove-nodes", name]

        def lose():
            self.cluster.delete("Node", name)
            for meta in (pod["metadata"] for pod in self.cluster.items("Pod") if pod["spec"].get("nodeName") == name):
                path = self.cluster.path("Pod", meta["name"], meta["namespace"])
                self.cluster.call("DELETE", path, {"gracePeriodSeconds": 0})

        self.steps.append(lose)


def placed(state):
    """By the UID of each pod on a node, the name of its gang."""
    pods = ((name, pod) for name, (_, members) in state.items() for pod in members if name)
    return {pod["metadata"]["uid"]: name for name, pod in pods if pod["spec"].get("nodeName")}


def differences(draw, cluster, volcano, folder):
    """What `simulate` said wrongly, and how much it said."""
    stage(draw, cluster, volcano)
    volcano.start(scheduler=False, controllers=["job-controller"])
    volcano.start_scheduler("0.2s")
    at_rest(cluster, volcano)
    volcano.stop_scheduler()
    before, change = gangs(cluster), Change(draw, cluster, folder)
    answer = call("simulate -o json --kubeconfig", cluster.kubeconfig, *change.words).json
    effects = [each | {"name": each["target"].partition("/")[2]} for each in answer["effects"]]
    for step in change.steps:
        step()
    volcano.start_scheduler("0.2s")
    after = at_rest(cluster, volcano)

    def said(**fields):
        return {each["name"] for each in effects if fields.items() <= each.items()}

    def running(state):
        return {name for name, gang in state.items() if name and has_started(*gang)}

    unknown = said(effect="unknown")
    started, evicted = (
        running(after) - running(before),
        {n for u, n in placed(before).items() if u not in placed(after)},
    )
    shares = dict(DESERVED.findall(urllib3.request("GET", volcano.metrics_url).data.decode()))
    ours = {q["name"]: q["after"]["deserved"].get(GPU, 0) for q in answer["queues"] if q["after"]["allocated"].get(GPU)}
    verdicts = {each["name"]: each["after"] for each in effects if each["effect"] in ("starts", "stalls")}
    draw.names = list(verdicts)
    wrong = {
        "started unannounced": started - unknown - said(after="starting"),
        "evicted unannounced": evicted - unknown - said(effect="may-be-evicted"),
        "nobody evicted": set() if evicted else said(effect="may-be-evicted") & before.keys(),
        "shares": {
            q: (ours[q], shares[q]) for q in draw.leaves if q in ours and abs(ours[q] - float(shares[q]) / 1000) > 0.01
        },
        "verdicts": disagreements(verdicts, outcomes(draw, cluster, volcano, lambda did: disagreements(verdicts, did))),
    }
    told = [kind.__name__ for kind in change.kinds], sorted(f"{each['name']} {each['effect']}" for each in effects)
    return {what: found for what, found in wrong.items() if found}, told


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_the_effects_are_what_volcano_does(seed, cluster, volcano, tmp_path):
    """Volcano breaks ties at random, so a change that disagrees is replayed. A wrong rule disagrees every time."""
    for attempt in range(1 + REPLAYS):
        wrong, told = differences(Draw(seed), cluster, volcano, tmp_path)
        print(f"\nseed {seed}, run {attempt + 1}: {told}: {wrong or 'agrees'}")
        if not wrong:
            return
        volcano.stop_scheduler()
        volcano.stop_controller()
        cluster.reset()
    pytest.fail(f"simulate and Volcano disagree in each of {1 + REPLAYS} runs, last on {wrong}")
