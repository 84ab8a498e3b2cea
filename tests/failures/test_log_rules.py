"""The log rules, on real failures of torchrun, and through the API server from a stand-in for the kubelet.

logs/FAULT-N.txt is the output of pod N, with the time of each line, and paths shortened. They are from PyTorch 2.10 on
CPU with gloo: `torchrun --nnodes=2`, with rank 0 in pod 0 and ranks 1 and 2 in pod 1. In the third step of an
all-reduce loop, rank 2 met the fault; under `every-rank` all did. Every pod exited with 1.
"""

import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.failures.scenes import at, ended, failed_job
from tests.jobs.test_logs import node  # noqa: F401
from tests.support import build
from tests.support.cluster import rule
from vcctl.analysis.failures import diagnosis, log_rules
from vcctl.objects import decoding
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB

LOGS = Path(__file__).parent / "logs"


def log(fault, pod):
    return (LOGS / f"{fault}-{pod}.txt").read_text()


def diagnosed(fault, seconds):
    job, *pods = failed_job("a", *({"seconds": each} for each in seconds))
    around = Snapshot({POD: [decoding.convert(POD, pod) for pod in pods]}, now=time.time())
    (failure,) = diagnosis.of(around, [(JOB, decoding.convert(JOB, job))])
    failure.logs = {end: log_rules.read(log(fault, end.pod.name[-1])) for end in failure.exits}
    return failure


@pytest.mark.parametrize("seconds", [(63, 60), (60, 60), (60, 65)], ids=["ends first", "tied", "ends last"])
@pytest.mark.parametrize(
    ("fault", "blame", "code", "shown"),
    [
        ("exception", "job", "python-exception", "KeyError: 'label'"),
        ("allocation", "job", "out-of-memory", "can't allocate memory"),
        ("killed", "unknown", "killed", "exitcode  : -9"),
        ("segfault", "unknown", "crashed", "exitcode  : -11"),
        ("exit", "unknown", "exit-code", "exitcode  : 3"),
    ],
)
def test_the_rank_at_fault_is_found_whenever_its_pod_ends(fault, blame, code, shown, seconds):
    failure = diagnosed(fault, seconds)
    reading, verdict = failure.log[1], failure.verdict
    assert (failure.first.pod.name, reading.rank) == ("a-worker-1", 2)
    assert (verdict.blame, verdict.causes[0].code) == (blame, code)
    assert shown in reading.lines[-1] and len(reading.lines) <= 3


@pytest.mark.parametrize("seconds", [(60, 60), (60, 61)])
def test_a_rank_that_hangs_leaves_only_timeouts_and_no_culprit(seconds):
    failure = diagnosed("hang", seconds)
    assert (failure.first, failure.verdict.blame) == (None, "unknown")
    assert failure.verdict.causes[0].code == "collective-timeout"


def test_an_error_that_was_logged_after_a_silent_death_is_not_its_cause():
    failure = diagnosed("exception", (60, 200))
    silent, later = failure.exits
    failure.logs = {silent: log_rules.read("step 9"), later: log_rules.read(f"{at(190)} {TRACE}OSError: peer")}
    assert failure.first is silent


def test_a_bug_on_every_rank_is_the_jobs():
    failure = diagnosed("every-rank", (60, 60))
    assert (failure.first, failure.verdict.blame) == (None, "job")
    assert "shapes cannot be multiplied" in failure.log[1].lines[-1]


TRACE = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    step()\n'
WRITTEN = {  # after the libraries' messages, as no GPU produced them here
    TRACE + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB": "gpu-out-of-memory",
    TRACE + "RuntimeError: CUDA error: uncorrectable ECC error encountered": "gpu-hardware-error",
    TRACE + "RuntimeError: CUDA error: an illegal memory access was encountered": "cuda-error",
    "[rank3]:[E] [Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)": "collective-timeout",
    "ERROR: Unexpected bus error. This might be caused by insufficient shared memory (shm).": "out-of-shared-memory",
    "CUDA out of memory, so trying a smaller batch\n" + TRACE + "KeyError: 'x'": "python-exception",
    "2027-01-01T00:00:00Z CUDA out of memory, so trying a smaller batch\n2027-01-01T02:00:00Z step 900": "",
    "loss 0.3, ECC errors: 0": "",
}


@pytest.mark.parametrize(("text", "code"), WRITTEN.items(), ids=range(len(WRITTEN)))
def test_other_messages(text, code):
    assert log_rules.read(text).rule.code == code


@given(st.lists(st.one_of(st.text(), st.sampled_from([*log("exception", 1).split("\n"), "gloo" * 9000])), max_size=30))
def test_any_log_gives_a_few_short_lines(lines):
    reading = log_rules.read("\n".join(lines))
    assert reading is None or (0 < len(reading.lines) <= 3 and max(map(len, reading.lines)) < 310)


def test_on_a_live_cluster(cluster, node, vcctl, proxy):  # noqa: F811
    _, *pods = failed_job("a", {}, {}, create=cluster.create)
    for pod in pods:
        pod["spec"]["nodeName"] = "gpu-0"
    cluster.create(pods[0], ended(pods[1], restarts=1))
    hostile = "KeyError: '\x1b]0;title\x07 [red]secret-label'"
    for number in (0, 1):
        lines = log("exception", number).replace("KeyError: 'label'", hostile).splitlines()
        node.logs[f"a-worker-{number}"] = [line.partition(" ")[2].encode() for line in lines]

    rights = [rule("get list", "jobs pods events"), rule("get", "pods/log")]
    tenant = cluster.user("alice", rights, namespace="default")
    proxy.clear()
    shown = vcctl("diagnose", "failed", "a", kubeconfig=tenant, code=0).stdout
    assert "first     a-worker-1" in shown and r"\x1b]0;title\x07 [red]secret-label" in shown and "\x1b" not in shown
    assert dict(node.asked)["a-worker-1"]["previous"] == "true" and not proxy.writes
    assert all("/namespaces/default/" in request.path for request in proxy.requests)
    assert "secret-label" not in vcctl("snapshot", "-", "--no-usage", code=0).stdout

    node.shutdown()
    node.server_close()
    result = vcctl.json("diagnose", "failed", "a")
    assert result["items"][0]["causes"][0]["code"] == "tied"
    assert "The kubelet of gpu-0 gave no log of a-worker-0" in result["warnings"][0]

    blind = cluster.user("bob", rights[:1], namespace="default")
    assert "pods/log" in vcctl("diagnose", "failed", "a", kubeconfig=blind, code=0).stderr


def test_wait_gives_the_reason(cluster, vcctl):
    _, *pods = failed_job("a", {"seconds": 70}, {"code": 137, "reason": "OOMKilled"}, create=cluster.create)
    cluster.create(build.nodes(2), pods)
    said = vcctl("job", "wait", "a", code=3).stderr
    assert "is Failed; a-worker-1 failed first, with OOMKilled" in said and "diagnose failed job/a" in said
