import pytest

from benchmarks import cases, measure, report, shapes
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
    jobs = offline.json("job", "list", "-A", "--from", file)["items"]
    assert sum(job["pods"]["running"] for job in jobs) == sum(pod["phase"] == "Running" for pod in pods)


def test_a_program_that_fails_gets_no_figure():
    good, bad = measure.in_turns([["/bin/sh", "-c", "exit 0"], ["/bin/sh", "-c", "echo why >&2; exit 1"]], 1)
    assert good.megabytes > 0
    assert str(bad) == "exit 1: why"


def test_the_tables_give_ratios_and_growth():
    base, heavy = report.Variation("ordinary", "live", "table"), report.Variation("heavy", "live", "table")
    rows = [
        report.Row(nodes, variation, "status", measure.Figures(seconds, 10 * nodes), "download", measure.Figures(2, 1))
        for nodes, variation, seconds in ((2, base, 1), (20, base, 8), (2, heavy, 3), (20, heavy, 40))
    ]
    commands, variations = (table.splitlines()[2:] for table in report.tables(rows, base))
    assert commands == ["| `status` | download | 1.00 s (2.0x) | 8.00 s (0.2x) | 200 | 1 | 8.0 | 10.0 |"]
    assert variations == ["| heavy | 3.0; 3.0 `status` | 5.0; 5.0 `status` | 13.3 `status` | 10.0 `status` |"]
