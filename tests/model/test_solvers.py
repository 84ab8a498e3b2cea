"""HiGHS has one pool of threads in a process, and refuses a program that asks for a pool of another size."""

import highspy

from tests.faults.running import call
from tests.model.scenes import HIGH, LOW, RANKS, snapshot_of
from tests.support import build
from vcctl.scheduler.api import packing
from vcctl.scheduler.simulation import Simulation


def test_a_packing_does_not_break_the_search_for_victims(saved):
    highspy.Highs.resetGlobalScheduler(True)
    table = Simulation(snapshot_of(build.volcano(), build.nodes(1))).node_table
    pods = packing.PodSet(request={"nvidia.com/gpu": 1000}, count=1, nodes=table.everywhere)
    assert packing._solved(table, [pods], table.idle)
    work = build.gang("old", gpus=8, on="gpu-0", **LOW), build.gang("new", gpus=8, **HIGH)
    answer = call("preempt new --force --dry-run -o json --from", saved(build.volcano(), build.nodes(1), RANKS, work))
    assert [victim["target"] for victim in answer.json["victims"]] == ["podgroup/old"]
