"""Objects with fields dropped, nulled or extreme get an answer or an error, in bounded time and memory."""

import os
from random import Random

import pytest

from tests.diagnosis.scenes import SCENES
from tests.faults import world
from tests.faults.running import EVERYTHING, call
from tests.faults.spoiling import Spoiler
from tests.support import build

FIRST = int(os.environ.get("VCCTL_FIRST_SEED", 0))
MODELLING = ["diagnose pending -A --fixes --explain", "diagnose cluster", "status", "preempt train --dry-run"]
MODELLING += ["reserve train --dry-run", "defrag train --dry-run", "defrag"]
MODELLING += ["recover -A --after 0s --allow suspend,clean,shrink,restart,preempt --dry-run", "queue describe"]
PLUGINS = ["resourcequota", "sla", "nodegroup", "network-topology-aware", "pdb", "cdp", "deviceshare"]


def seeds(few, many):
    return pytest.mark.parametrize("seed", range(FIRST, FIRST + (many if EVERYTHING else few)))


@seeds(2, 30)
def test_every_command_on_a_busy_cluster(seed, saved, complaints):
    random = Random(seed)
    made = Spoiler(random, world.objects()).spoilt(60)
    file = saved(made, world.heading(), world.EMPTY_LISTS)
    for line in (*world.WITH_FORMATS, *world.OWN_FORMAT):
        form = random.choice(["json", "wide", "table", "csv"]) if line in world.WITH_FORMATS else None
        with complaints.about(f"{line} -o {form}"):
            call(line, "--from", file, *(("-o", form) if form else ()), terminal=form == "table")
    complaints.report()


@seeds(18, 360)
def test_the_model_on_a_gang_that_waits(seed, saved, complaints):
    random, scene = Random(seed), list(SCENES.values())[seed % len(SCENES)]
    actions = random.choice(["enqueue, allocate, backfill", "enqueue, allocate, preempt, reclaim", "allocate"])
    config = build.scheduler_config(actions, shares=random.choice(["proportion", "capacity"]), add=PLUGINS)
    made = build.flatten([build.volcano(scene.config or config), scene.objects])
    file = saved(Spoiler(random, made).spoilt(random.choice([3, 6, 12])), world.EMPTY_LISTS)
    for line in MODELLING:
        with complaints.about(line):
            call(line, "--from", file, "-o", random.choice(["json", "wide"]))
    complaints.report()
