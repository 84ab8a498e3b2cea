"""Neither `reserve` nor `defrag` acts on a model that the real scheduler contradicts."""

import pytest

from tests.diagnosis.test_reality import lease, refused, served
from tests.evict.test_preempt_plan import old, waiting
from tests.faults.running import call
from tests.support import build

LINES = ["reserve train", "defrag train", "defrag --free-nodes 1"]


@pytest.fixture
def planned(saved):
    def run(line, *more):
        halves = old("young", on="gpu-0", hours=2), old("older", on="gpu-1", hours=9)
        queues = build.queue("root"), build.queue("default", allocated=build.amounts(8, 2, 2))
        objects = served(build.installation(), queues, build.nodes(2), halves, waiting(gpus=8, admitted=True), more)
        classes = [build.priority_class(name, value, hours=24) for name, value in (("low", 1), ("high", 9))]
        return call(f"{line} --dry-run --from", saved(objects, served(classes), build.obj("Namespace", "default")))

    return run


@pytest.mark.parametrize("line", LINES)
def test_a_job_that_the_model_starts_and_the_scheduler_does_not(planned, line):
    other = refused("other", gpus=0)
    assert planned(line).code == 0
    result = planned(line, other)
    assert result.code == 3 and "does not match this cluster" in " ".join(result.stderr.split())
    assert planned(f"{line} --allow-unmodelled", other).code == 0


@pytest.mark.parametrize("line", LINES)
def test_a_scheduler_that_has_stopped_is_not_overridden(planned, line):
    assert planned(f"{line} --allow-unmodelled", lease(1)).code == 3
