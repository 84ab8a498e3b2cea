"""The stream benchmark must see the harm that it reports as absent."""

from dataclasses import replace

import pytest

from benchmarks.stream import arrivals, figures
from benchmarks.stream.world import Life, Run

STREAM = arrivals.arrivals(1, 20_000, 192, 0.95)


def life(name, *runs, **fields):
    arrival = replace(STREAM[-1], **{"name": name, "pods": 2, "gpus": 8, "model": None} | fields)
    return Life(arrival, {}, 0.0, list(runs))


def record(*lives, verdicts=(), actions=(), **phases):
    phases = {each.arrival.name: "Running" for each in lives} | phases
    return figures.Record({each.arrival.name: each for each in lives}, 0, 100, 32, verdicts, actions, phases, [], [])


def test_a_seed_gives_the_same_jobs_and_they_ask_for_the_load():
    assert arrivals.arrivals(1, 20_000, 192, 0.95) == STREAM
    asked = sum(each.pods * each.gpus * each.seconds for each in STREAM) / (192 * 20_000)
    assert asked == pytest.approx(0.95 * 0.96, rel=0.03)  # one job in ten fails, on average after 60% of its time


@pytest.mark.parametrize(("runs", "in_vain"), [([Run(33)], []), ([Run(70)], ["victim"]), ([], ["victim"])])
def test_an_eviction_is_in_vain_unless_its_target_starts_whatever_recover_says(runs, in_vain):
    seen = record(life("victim", Run(0, 30, True)), life("train", *runs), actions=[(35, "train", "preempt", "done")])
    assert figures.harms(seen)["Jobs evicted in vain"] == in_vain
    assert figures.gpu_seconds(seen, evicted=True) == 16 * 30
    assert figures.waits(seen, large=True) == [100, runs[0].began if runs else 100]


def test_an_eviction_that_no_remedy_explains_is_in_vain_and_a_terminated_job_has_ended():
    harms = figures.harms(record(life("victim", Run(0, 30, True)), victim="Terminated"))
    assert harms["Jobs evicted in vain"] == harms["Jobs ended by vcctl"] == ["victim"]


def test_verdicts_that_prove_false():
    true = [(5, "late", "waiting"), (45, "late", "starting"), (5, "typo", "stuck"), (5, "typo", "unknown")]
    false = [(5, "late", "stuck"), (5, "late", "starting"), (5, "typo", "waiting")]
    seen = record(life("late", Run(50)), life("typo", model="a1000"), verdicts=true + false)
    assert figures.false_verdicts(seen) == false
