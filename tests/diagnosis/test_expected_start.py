"""When a waiting job will start, and who has overtaken it."""

import statistics

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.faults.running import call
from tests.model.chance import Draw
from tests.model.scenes import HIGH, RANKS, snapshot_of, unstated
from tests.support import build
from tests.support.build import ago, amounts, gang, job, node, nodes, queue
from vcctl.analysis.diagnosis import expectations, pending
from vcctl.analysis.diagnosis.run_times import Survival
from vcctl.analysis.recovery import published
from vcctl.objects.stored import recovery

HOUR = 3600


@pytest.fixture
def ask(saved):
    def run(name, *objects):
        line = f"diagnose pending {name} -n default --no-fixes --from"
        file = saved(build.volcano(), objects)
        (item,) = call(line, file, "-o", "json").json["items"]
        return item, " ".join(call(line, file).stdout.split())

    return run


def running(name, on, hours, gpus=8, **spec):
    made = job(name, gpus=gpus, phase="Running", hours=hours, **spec)
    return [made, build.job_members(made, on=on, hours=hours)]


def finished(name, hours, gpus=8):
    state = {"terminated": {"exitCode": 0, "finishedAt": ago(50 - hours)}}
    status = {"startTime": ago(50), "containerStatuses": [{"name": "main", "state": state}]}
    return build.pod(f"{name}-0", group=name, node="gpu-0", phase="Succeeded", gpus=gpus, status=status)


def start(hours, basis, *after):
    return {"seconds": pytest.approx(hours * HOUR, abs=120), "basis": basis, "after": list(after)}


def test_it_starts_when_enough_jobs_reach_their_estimates(ask):
    old = [running(f"old-{i}", f"gpu-{i}", hours, runningEstimate="2h") for i, hours in enumerate((0.5, 1.5, 0.1))]
    item, said = ask("train", nodes(3), old, gang("train", 2, gpus=8))
    assert item["expectedStart"] == start(1.5, "declared", "job/old-1", "job/old-0")
    assert "It starts by itself in about 90m, when job/old-1 and job/old-0 end." in said


def test_the_jobs_ahead_of_it_run_first(ask):
    old = running("old", "gpu-0", 1, runningEstimate="2h")
    item, _ = ask("last", nodes(1), old, gang("first", gpus=8, hours=0.5, activeDeadlineSeconds=HOUR), gang("last"))
    assert item["expectedStart"] == start(2, "declared", "job/old", "podgroup/first")


def test_a_job_that_ends_sooner_but_frees_too_little_is_not_named(ask):
    old = [running("small", "gpu-0", 1, 0, runningEstimate="70m"), running("large", "gpu-0", 1, runningEstimate="3h")]
    assert ask("train", nodes(1), old, gang("train"))[0]["expectedStart"] == start(2, "declared", "job/large")


def test_jobs_that_fill_its_queue_are_named_wherever_they_run(ask):
    old = [running(f"old-{i}", "gpu-0", 1, 2, queue="a", runningEstimate=f"{2 + i}h") for i in range(2)]
    new = gang("train", gpus=4, queue="a", nodeSelector={"kubernetes.io/hostname": "gpu-1"})
    item, _ = ask("train", nodes(2), queue("a", capability=amounts(4)), old, new)
    assert item["expectedStart"] == start(2, "declared", "job/old-0", "job/old-1")


@pytest.mark.parametrize(
    ("version", "kind", "spec"),
    [
        ("batch/v1", "Job", {"activeDeadlineSeconds": 3 * HOUR}),
        ("kubeflow.org/v1", "PyTorchJob", {"runPolicy": {"activeDeadlineSeconds": 3 * HOUR}}),
        ("ray.io/v1", "RayJob", {"activeDeadlineSeconds": 3 * HOUR}),
    ],
)
def test_an_operators_deadline_counts(ask, version, kind, spec):
    metadata = {"name": "old", "namespace": "default", "uid": "1"}
    owner = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
    item, _ = ask("train", nodes(1), owner, gang("old", gpus=8, on="gpu-0", hours=1, owner=owner), gang("train"))
    assert item["expectedStart"]["seconds"] == pytest.approx(2 * HOUR, abs=120)


@pytest.mark.parametrize("spec", [{}, {"runningEstimate": "30m"}, {"runningEstimate": "soon"}])
def test_with_no_usable_run_time_it_names_the_jobs_and_no_time(ask, spec):
    item, said = ask("train", nodes(2), running("a", "gpu-0", 2, **spec), running("b", "gpu-1", 1), gang("train"))
    assert item["expectedStart"] == {"seconds": None, "basis": None, "after": ["job/a"]}
    assert "when other jobs end, such as job/a" in said


def test_history_goes_by_the_most_like_jobs_that_ran_longer(ask):
    past = [finished(f"bert-{i}", hours) for i, hours in enumerate((0.1, 0.2, 3, 4, 5))]
    others = [finished(f"other-{i}", 20) for i in range(9)]
    item, said = ask("train", nodes(1), past, others, gang("bert-7", gpus=8, on="gpu-0", hours=1), gang("train"))
    assert item["expectedStart"] == start(3, "history", "podgroup/bert-7")
    assert "rough estimate" in said


def test_a_stuck_job_has_no_start(ask):
    item, _ = ask("train", nodes(1), running("old", "gpu-0", 1, runningEstimate="2h"), gang("train", gpus=9))
    assert (item["verdict"], item["expectedStart"]) == ("stuck", None)


def test_a_starving_job_is_told_who_overtook_it(ask):
    young = [gang(f"small-{i}", gpus=2, on="gpu-0", hours=1) for i in range(3)]
    bystanders = [gang("older", gpus=2, on="gpu-0", hours=3), gang("cpu", gpus=0, on="gpu-0"), gang("far", on="tiny")]
    item, said = ask("whale", nodes(1), node("tiny", gpus=2), young, bystanders, unstated("whale", gpus=8, hours=2))
    assert (item["verdict"], item["overtakenBy"]) == ("waiting", 3)
    assert "3 younger jobs have overtaken it" in said
    assert "by itself" not in said


def test_a_job_that_yields_to_higher_priority_does_not_starve(ask):
    item, said = ask("low", nodes(1), RANKS, gang("high", gpus=4, on="gpu-0", **HIGH), gang("low", gpus=8, hours=1))
    assert item["overtakenBy"] == 1 and "starts by itself" in said and not item["notes"]


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_estimates_change_no_verdict(seed):
    snapshot = snapshot_of(Draw(seed).everything())
    plain, timed = (pending.diagnose(snapshot, estimates=each).items for each in (False, True))
    assert [(f.verdict, [c.message for c in f.causes]) for f in plain] == [
        (f.verdict, [c.message for c in f.causes]) for f in timed
    ]


@given(st.lists(st.integers(1, 1000), min_size=3, max_size=30), st.integers(0, 500))
def test_with_no_job_running_the_estimate_is_the_plain_median(lengths, age):
    longer = [seconds - age for seconds in lengths if seconds > age]
    expected = statistics.median_low(longer) if len(longer) >= 3 else None
    assert Survival((seconds, False) for seconds in lengths).median_left(age) == expected


def test_jobs_that_still_run_lengthen_the_estimate():
    ended = [(seconds, False) for seconds in (10, 20, 30)]
    assert (Survival(ended).median_left(0), Survival([*ended, (99, True), (99, True)]).median_left(0)) == (20, 30)


def test_beyond_its_steps_it_names_the_largest_holders(ask, monkeypatch):
    monkeypatch.setattr(expectations, "_STEPS_FOR_ONE_JOB", 0)
    monkeypatch.setattr(expectations, "_STEPS_FOR_A_LIST", 0)
    item, _ = ask("train", nodes(1), running("old", "gpu-0", 1, runningEstimate="2h"), gang("train"))
    assert (item["verdict"], item["expectedStart"]) == (
        "waiting",
        {"seconds": None, "basis": None, "after": ["job/old"]},
    )


def test_a_tenant_reads_the_published_time_and_no_name_of_another_namespace():
    old, new = running("secret", "gpu-0", 1, runningEstimate="2h", namespace="other"), gang("train", gpus=8)
    new[0]["metadata"]["uid"] = "1"
    snapshot = snapshot_of(build.volcano(), nodes(1), old, new)
    (finding,) = pending.diagnose(snapshot, estimates=True).items
    record = published.record(finding, finding.group, snapshot.now)
    new[0]["metadata"]["annotations"] = {recovery.DIAGNOSIS: msgspec.json.encode(record).decode()}
    (read,) = pending.diagnose(snapshot_of(build.volcano(), new), estimates=True).items
    assert read.published_at and read.expected_start.after == ["work in queue default"]
    assert read.expected_start.seconds == pytest.approx(HOUR, abs=120)
