import pytest

from benchmarks import cases, measure, shapes
from tests.support import build
from vcctl.cli import tree


def test_every_command_is_timed():
    commands = {path for path in tree.COMMANDS if not tree.children(path)}
    timed = {path for path in commands for case in cases.CASES if f"{case.command} ".startswith(f"{path} ")}
    assert commands - timed == set(cases.UNTIMED)


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_each_shape_is_a_cluster_that_could_exist(offline, saved, shape):
    gangs = shapes.gangs(shape, 12)
    made = build.flatten([shapes.surroundings(shape, 12, gangs), ([g.job, shapes.members(g, g.job)] for g in gangs)])
    file = saved(made)
    queues = offline.json("queue", "list", "--from", file)
    assert (sum(sum(queue["podGroups"].values()) for queue in queues["items"]), queues["warnings"]) == (120, [])
    pods = offline.json("pod", "list", "-A", "--from", file)["items"]
    for node in {pod["node"] for pod in pods} - {None}:
        assert sum(pod["requests"].get(build.GPU, 0) for pod in pods if pod["node"] == node) <= 8


def test_a_program_that_fails_gets_no_figure():
    good, bad = measure.in_turns([["/bin/sh", "-c", "exit 0"], ["/bin/sh", "-c", "echo why >&2; exit 1"]], 1)
    assert good.megabytes > 0
    assert str(bad) == "exit 1: why"
