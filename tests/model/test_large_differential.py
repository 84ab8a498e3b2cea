"""The differential test on clusters of some 50 nodes and hundreds of gangs.

Here Volcano's random choices decide which of the last gangs still find a node, so two of its own runs differ. The test
therefore limits the share of wrong verdicts. MODEL_LARGE_CLUSTERS and MODEL_SEED give the number of clusters and the
first seed. See docs/testing.md.
"""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from tests.model.chance import Draw
from tests.model.test_differential import KINDS, disagreements, outcomes, stage
from tests.support import build
from tests.support.build import GPU

FIRST = int(os.environ.get("MODEL_SEED", "11"))
COUNT = int(os.environ.get("MODEL_LARGE_CLUSTERS", "1"))
MOST_WRONG = 0.05
MOST_UNKNOWN = 0.1
"""Of the gangs that Volcano starts: nine in ten must be told so."""


class LargeDraw(Draw):
    """A draw's configuration, with 45 to 55 nodes, up to 6 leaf queues, 80 running gangs and 160 to 220 that wait."""

    def __init__(self, seed):
        super().__init__(seed)
        self.features -= {"quota"}  # with a quota, the test cannot end jobs
        self.nodes = [self._node(number) for number in range(self.between(45, 55))]
        self.free = {node["metadata"]["name"]: int(node["status"]["allocatable"][GPU]) for node in self.nodes}
        self.gpus = sum(self.free.values())
        self.leaves = [f"q{number}" for number in range(self.between(3, 6))]
        kept = [each for each in self.setting if each["kind"] not in ("Node", "Queue", "HyperNode", "ResourceQuota")]
        self.setting = [*kept, *self._queues(), *self.nodes, *self._extras()]
        self.running, self.running_jobs = [], []
        for number in range(80):
            self._run(f"r{number}")
        self.names = [f"w{number}" for number in range(self.between(160, 220))]
        self.waiting = build.flatten(self._wait(name) for name in self.names)


def group_of(pod):
    return pod["metadata"].get("annotations", {}).get("scheduling.k8s.io/group-name")


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_most_verdicts_are_what_volcano_does(seed, cluster, volcano, vcctl):
    draw = LargeDraw(seed)
    stage(draw, cluster, volcano)
    before = cluster.dump(*KINDS)
    items = vcctl.json("diagnose", "pending", "-A")["items"]
    said = {name: item["verdict"] for item in items if (name := item["target"].partition("/")[2]) in draw.names}
    volcano.start_scheduler("1s")
    did = outcomes(draw, cluster, volcano, first_only=lambda _: False)
    # Nothing makes a bare pod again. A gang that has lost some was placed and evicted between two looks.
    left, made = (Counter(map(group_of, pods)) for pods in (cluster.items("Pod"), draw.waiting))
    did |= {name: "evicted" for name in did if did[name] == "stuck" and left[name] < made[name]}
    wrong = {
        name: pair for name, pair in disagreements(said, did).items() if pair[1] != "evicted" or pair[0] == "stuck"
    }
    if folder := os.environ.get("MODEL_REPORT"):
        build.write_list(Path(folder, f"{seed}-0.cluster.json"), before)
        build.write_list(Path(folder, f"{seed}-0.after.json"), cluster.dump("PodGroup", "Pod"))
        Path(folder, f"{seed}-0.outcome.json").write_text(json.dumps({"said": said, "did": did, "wrong": wrong}))
    assert len(said) == len(draw.names)
    assert len(wrong) <= MOST_WRONG * len(said), wrong
    assert "stuck" not in {verdict for verdict, _ in wrong.values()}, wrong
    started = [said[name] for name in said if did[name] != "stuck"]
    assert started.count("unknown") <= MOST_UNKNOWN * len(started)
