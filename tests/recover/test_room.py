"""When `recover` reserves nodes or moves jobs, and the policy's limits on that."""

import json
import signal

import pytest

from tests.recover.scenes import OURS, RANKS, base, detail, outcomes, running_job, waiting_job
from tests.recover.test_choices import create, ledger, report
from tests.support import build
from tests.support.programs import eventually

__all__ = ["create", "report"]


@pytest.fixture
def fragmented(create):
    base(create, nodes=2, capability=16)
    running_job(create, "young", 1, gpus=4, hours=1, priorityClassName="low", runningEstimate="80m", namespace="other")
    running_job(create, "older", 1, gpus=4, hours=2, on="gpu-1", priorityClassName="mid")
    waiting_job(create, "train", gpus=8, admitted=True, priorityClassName="high")


def actions(result):
    return {action: outcome for (_, action), outcome in outcomes(result).items()}


def test_both_are_off_unless_allowed_and_the_gentlest_is_taken(fragmented, report):
    assert actions(report()) == {"reserve": "could", "defrag": "could", "preempt": "skipped"}
    assert actions(report("allow: [preempt]")) == {"preempt": "skipped"}
    result = report("allow: [reserve, defrag, preempt]")
    assert actions(result) == {"reserve": "would"}
    assert "until job/young (other) has ended" in detail(result, "job/train", "reserve")


LIMITS = {
    "maxReserveTime: 10m": ("reserve", "waits 20m, and the policy allows 10m"),
    "maxIdleGpus: 4": ("reserve", "up to 8 GPUs idle, and the policy allows 4"),
    "maxGpuHours: 3": ("defrag", "loses 4.00 GPU-hours, and the policy allows 3"),
    "maxMovedJobs: 0": ("defrag", "moves 1 job, and the policy allows 0"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_limits(fragmented, report, limit):
    action, said = LIMITS[limit]
    result = report(f"allow: [{action}]\n{limit}")
    assert actions(result) == {action: "skipped"} and said in detail(result, "job/train", action)


def test_rules_by_priority_class_pick_targets_and_spare_victims(fragmented, report):
    assert actions(report("rules: [{match: {priorityClasses: [mid]}, allow: [defrag]}]")) == {}
    rules = "[{match: {priorityClasses: [hi*]}, allow: [defrag]}, {match: {priorityClasses: [low]}, spare: true}]"
    assert detail(report(f"rules: {rules}"), "job/train", "defrag").startswith("move job/older, which loses 8.0")


def recorded(name, **fields):
    return {OURS + "attempts": json.dumps({"version": 1, "uid": build.job(name)["metadata"]["uid"], **fields})}


def tried(*actions, failed=False):
    attempts = [{"id": str(n), "action": each, "at": build.ago(1), "failed": failed} for n, each in enumerate(actions)]
    return recorded("train", attempts=attempts)


@pytest.mark.parametrize(
    ("past", "policy", "expected"),
    [
        (tried("reserve"), "", {"reserve": "skipped", "defrag": "would"}),
        (tried("reserve"), "maxGpuHours: 0", {"reserve": "would"}),
        (tried(*["defrag"] * 8, failed=True), "", {"reserve": "would"}),
        (tried(*["defrag"] * 9, failed=True), "", {"reserve": "skipped", "defrag": "skipped"}),
    ],
)
def test_what_follows_earlier_attempts(create, report, past, policy, expected):
    base(create, nodes=2, capability=16)
    running_job(create, "young", 1, gpus=4, hours=1)
    running_job(create, "older", 1, gpus=4, hours=2, on="gpu-1")
    waiting_job(create, "train", gpus=8, admitted=True, annotations=past)
    assert actions(report(f"allow: [reserve, defrag]\n{policy}")) == expected


@pytest.mark.parametrize("past", [ledger, lambda hours: recorded("hog", evicted=build.ago(hours))])
@pytest.mark.parametrize(("hours", "moved"), [(0.1, "job/older"), (0.9, "job/hog")])
def test_a_job_is_no_victim_soon_after_a_remedy_for_it_or_at_its_cost(create, report, past, hours, moved):
    base(create, nodes=2, capability=16)
    running_job(create, "hog", 1, gpus=4, hours=1, annotations=past(hours))
    running_job(create, "older", 1, gpus=4, hours=2, on="gpu-1")
    waiting_job(create, "train", gpus=8, admitted=True)
    assert detail(report("allow: [defrag]"), "job/train", "defrag").startswith(f"move {moved},")


def test_the_event_of_a_remedy_names_no_other_tenants_job(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1))
    cluster.create(
        build.gang("secret", gpus=4, on="gpu-0", namespace="other"), build.gang("train", gpus=8, phase="Inqueue")
    )
    process = vcctl.start("recover", "--after", "0s", "--allow", "reserve", "--yes")
    eventually(lambda: cluster.get("Node", "gpu-0")["spec"].get("taints"))
    process.signal(signal.SIGINT)
    process.wait()
    (event,) = cluster.items("Event")
    assert "until work in queue default has ended" in event["message"] and "secret" not in event["message"]


@pytest.mark.parametrize(("policy", "outcome"), [("", "skipped"), ("reserveAnyQueue: true", "would")])
def test_a_reservation_above_the_share_needs_the_policys_word(create, report, policy, outcome):
    create(build.volcano(), RANKS, build.nodes(1), build.queue("team"), build.queue("other", weight=3))
    running_job(create, "theirs", 1, gpus=8, queue="other")
    waiting_job(create, "train", gpus=8, admitted=True)
    assert actions(report(f"allow: [reserve]\n{policy}")) == {"reserve": outcome}
