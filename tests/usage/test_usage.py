"""`vcctl usage`: now, and from a real Prometheus that scrapes `vcctl metrics`."""

import json
import re
import socket
import time

import pytest
import urllib3
from hypothesis import given
from hypothesis import strategies as st

from tests.gpu.test_metrics import serve, values
from tests.support import build, programs
from tests.support.cluster import rule
from tests.support.programs import eventually
from tests.usage.scenes import CASES, NOW, PRODUCT, ago, event, heading
from vcctl.analysis.usage import losses
from vcctl.analysis.usage.jobs import Identity
from vcctl.objects import clock


def busy():
    def ran(start, end):
        state = {"terminated": {"exitCode": 1, "startedAt": ago(start), "finishedAt": ago(end)}}
        return {"containerStatuses": [{"name": "main", "state": state}]}

    phases = [{"status": "Running", "lastTransitionTime": ago(3660)}]
    team = {"labels": {"example.com/team": "red"}}
    return [
        build.volcano(),
        [build.queue(name) for name in "ab"],
        build.node("h", labels={PRODUCT: "NVIDIA-H100"}),
        build.node("n", gpus=0, extra={"huawei.com/Ascend910": 8}),
        build.gang("big", 2, queue="a", gpus=3, on="h", hours=2, **team),
        build.gang("npu", queue="b", gpus=0, extra={"huawei.com/Ascend910": 4}, on="n", hours=10, namespace="web"),
        build.gang("next", queue="b", gpus=8, hours=1, phase="Inqueue", **team),
        build.gang("typo", queue="b", gpus=1, hours=3, phase="Inqueue", nodeSelector={PRODUCT: "H1000"}),
        build.job("paused", gpus=8, queue="a", phase="Aborted", hours=2, status={"conditions": phases}),
        event("paused-worker-0", 60),
        build.pod("crashed", gpus=2, node="h", phase="Failed", status=ran(1860, 60), hours=1),
    ]


def table(reply, *fields):
    return [(item["name"], *(item[field] for field in fields)) for item in reply["items"]]


def test_who_holds_the_most(offline):
    reply = offline.json("usage", "-A", "--from", CASES / "who-holds-most/cluster.json.gz")
    assert table(reply, "gpus", "idleGpus", "waitingGpus") == [("research", 12, None, 8)]


@pytest.mark.parametrize(
    ("words", "rows"),
    [
        ("-A", [("a", 6, 12, 0), ("b", 4, 40, 9)]),
        ("-n web", [("b", 4, 40, 0)]),
        ("-A --by namespace", [("default", 6, 12, 9), ("web", 4, 40, 0)]),
        ("-A --by label:example.com/team", [("red", 6, 12, 8), (None, 4, 40, 1)]),
        ("-A --by model", [("H100", 6, 12, 8), ("huawei.com/Ascend910", 4, 40, 0), ("no match", 0, 0, 1)]),
        ("--by job", [("podgroup/big", 6, 12, 0), ("podgroup/next", 0, 0, 8), ("podgroup/typo", 0, 0, 1)]),
    ],
)
def test_each_grouping(offline, saved, words, rows):
    reply = offline.json("usage", *words.split(), "--from", saved(heading(), busy()))
    assert table(reply, "gpus", "gpuHours", "waitingGpus") == rows


def test_the_demo_has_idle_and_shared_cards_and_a_past(offline):
    rows = {name: rest for name, *rest in table(offline.json("usage", "--by", "job", "--demo"), "gpus", "idleGpus")}
    assert (rows["job/notebook"], rows["statefulset/lab"]) == ([1, 1], [1.173, 0])
    screen = offline("usage", "-A", "--since", "7d", "--demo", code=0).stdout
    assert "97% of it has data" in screen and max(map(len, screen.splitlines())) <= 80


def test_a_tenant_gets_other_queues_from_their_status(cluster, vcctl):
    queues = [build.queue(name, allocated=build.amounts(gpus)) for name, gpus in (("a", 2), ("b", 6))]
    cluster.create(build.volcano(), queues, build.nodes(1), build.gang("mine", gpus=2, queue="a", on="gpu-0"))
    cluster.create(build.gang("theirs", gpus=6, queue="b", on="gpu-0", namespace="web"))
    cluster.user("alice", [rule("list", "queues")])
    alice = cluster.user("alice", [rule("list", "pods podgroups")], namespace="default")
    reply = vcctl("usage", "-A", "-o", "json", kubeconfig=alice, code=0).json
    assert table(reply, "gpus", "waitingGpus") == [("b", 6, None), ("a", 2, None)]
    by_label = vcctl("usage", "-A", "--by", "label:team", kubeconfig=alice, code=0).stdout
    assert " 2+ " in by_label and "at least 2 GPUs allocated" in by_label
    assert table(vcctl("usage", "-o", "json", kubeconfig=alice, code=0).json, "gpus", "waitingGpus") == [("a", 2, 0)]
    assert reply["items"][0]["gpuHours"] is None and "queue's status" in " ".join(reply["warnings"])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--by", "user"], "is not one of queue"),
        (["--by", 'label:a"} or up{'], "is not the key of a label"),
        (["--since", "0s"], "between 1s and"),
        (["--since", "1d"], "needs --prometheus"),
        (["--prometheus", "http://127.0.0.1"], "needs a period"),
        (["--since", "1d", "--prometheus", "secret@127.0.0.1"], "is not an http://"),
        (["--since", "1d", "--series", "a}=b"], "is not a Prometheus label"),
    ],
)
def test_bad_options(offline, saved, words, said):
    result = offline("usage", *words, "--from", saved(heading()), code=2)
    assert said in result.stderr and "secret" not in result.stderr


@pytest.mark.parametrize(("listens", "why"), [(False, "connection refused"), (True, "(no answer in 0.3s|timed out)")])
def test_an_unreachable_prometheus_leaves_the_present(offline, listens, why):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        words = ["--since", "1d", "--prometheus", f"http://me:secret@{host}", "--request-timeout", "0.3s"]
        reply = offline.json("usage", "-A", "--demo", *words)
    (warning,) = reply["warnings"]
    assert re.fullmatch(f"Prometheus at http://{host} cannot be reached: {why}. Only the present is shown.", warning)
    assert (reply["period"], table(reply, "gpus", "gpuHours")[0]) == (None, ("research", 21, None))


def test_a_past_period_from_a_real_prometheus(offline, saved, tmp_path):
    file, odd = saved(heading(), busy()), 'b"} or up{x="\\n\u00e9'
    exporter = serve(offline, "--from", file, "--job-label", "example.com/team")
    assert values(exporter.get(), "vcctl_job_lost_gpu_hours", "workload", "reason") == {
        "job/paused eviction": 8,
        "pod/crashed failure": 1,
    }
    targets, port = [exporter.url.split("/")[2]], programs.free_port()
    scrapes = [  # the second is set up as the Prometheus Operator does it
        {"job_name": "a", "honor_labels": True, "static_configs": [{"targets": targets, "labels": {"cluster": "a"}}]},
        {"job_name": "b", "static_configs": [{"targets": targets, "labels": {"cluster": odd, "namespace": "mon"}}]},
    ]
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": scrapes}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    flags = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    program = [programs.conda("prometheus") / "prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"]
    prometheus, url = programs.Server(program, tmp_path / "prometheus.log"), f"http://127.0.0.1:{port}"
    period = round(time.time() - NOW) + 600  # reaches back to the losses
    ripe = f"count(count_over_time(vcctl_up[1h]) > {period // 1000 + 4}) == 2"

    def is_ripe():
        try:
            return (
                b'"value"' in urllib3.request("GET", f"{url}/api/v1/query", fields={"query": ripe}, retries=False).data
            )
        except urllib3.exceptions.HTTPError:
            return False

    def usage(*words, source=("--from", file), at=url):
        return offline.json("usage", "--since", f"{period}s", "--prometheus", at, *source, *words)

    try:
        eventually(is_ripe, 90, "some scrapes")
        both, renamed = usage("-A"), usage("-n", "web", "--by", "job", "--series", f"cluster={odd}")
        teams = usage("-A", "--by", "label:example.com/team", "--series", "cluster=a", source=("--from", "missing"))
        unkept, nobody = usage("-A", "--by", "label:user"), usage("-n", 'web"} or vcctl_job_gpus{a="')
        wrong = usage("-A", at=f"{url}/wrong")
    finally:
        prometheus.stop()

    def cards(reply):
        hours = reply["period"]["coveredSeconds"] / 3600
        return {item["name"]: pytest.approx(item["gpuHours"], rel=0.2, abs=6e-4) for item in reply["items"]}, hours

    found, hours = cards(both)
    assert found == {"a": 6 * hours, "b": 4 * hours, None: 0} and 0 < both["period"]["coverage"] < 0.2
    assert "2 exporters" in both["warnings"][0]
    waits, lost = both["total"]["waits"], both["total"]["losses"]
    assert (waits["count"], waits["medianSeconds"], waits["worstSeconds"]) == (2, 7200, 10800)
    assert {each["cause"] for each in waits["byCause"]} >= {"node-selector-mismatch"} and len(waits["byCause"]) == 2
    assert {reason: (each["count"], each["gpuHours"]) for reason, each in lost.items()} == {
        "eviction": (1, 8),
        "failure": (1, 1),
    }
    found, hours = cards(renamed)
    assert (found, renamed["items"][0]["namespace"], renamed["warnings"]) == ({"podgroup/npu": 4 * hours}, "web", [])
    found, hours = cards(teams)
    assert found == {"red": 6 * hours, None: 4 * hours} and "Only the past is shown" in teams["warnings"][0]
    assert unkept["period"] is None and "--job-label" in unkept["warnings"][0]
    assert nobody["items"] == [] and nobody["period"]
    assert "answered 404" in wrong["warnings"][0]


def test_the_exporter_remembers_a_failure_whose_pod_is_gone(cluster, vcctl):
    def lost():
        return values(exporter.get(), "vcctl_job_lost_gpu_hours", "workload", "reason")

    times = {"startedAt": clock.stamp((now := time.time()) - 1800), "finishedAt": clock.stamp(now)}
    main = {"name": "main", "image": "a", "imageID": "", "ready": False, "restartCount": 0}
    status = {"containerStatuses": [main | {"state": {"terminated": {"exitCode": 1, **times}}}]}
    cluster.create(build.volcano(), build.nodes(1), build.pod("a", gpus=4, node="gpu-0", phase="Failed", status=status))
    exporter = serve(vcctl)
    assert lost() == {"pod/a failure": 2}
    cluster.delete("Pod", "a")
    cluster.create(build.gang("b", on="gpu-0"))
    eventually(lambda: values(exporter.get(), "vcctl_job_gpus", "workload"))
    assert (cluster.names("Pod"), lost()) == (["b-0"], {"pod/a failure": 2})


JOB = Identity("ml", "job/a", "q")
LOSSES = st.builds(
    losses.Loss,
    st.just(JOB),
    st.sampled_from(["eviction", "failure"]),
    st.integers(0, 600),
    st.none() | st.integers(0, 9),
)


@given(st.lists(LOSSES, max_size=8))
def test_seeing_a_loss_again_adds_nothing(some):
    once = losses.distinct(some)
    assert losses.distinct([*some, *some]) == once == losses.distinct(once)


def test_the_failures_that_follow_an_eviction_are_its_cost():
    seen = [
        losses.Loss(JOB, "failure", 30, 16),
        losses.Loss(JOB, "eviction", 0, 4),
        losses.Loss(JOB, "failure", 900, 1),
    ]
    assert losses.distinct(seen) == [losses.Loss(JOB, "eviction", 0, 16), losses.Loss(JOB, "failure", 900, 1)]
