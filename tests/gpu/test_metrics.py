"""`vcctl metrics`, once and served, and what Prometheus makes of it."""

import json
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.gpu import stacks
from tests.support import build, programs
from tests.support.cluster import rule
from tests.support.programs import eventually

ALERTS = Path(__file__).parents[2] / "deploy/alerts.yaml"


def values(text, name, *labels):
    """By the given labels' values."""
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples if s.name == name)
    return {" ".join(sample.labels[label] for label in labels): sample.value for sample in samples}


def serve(runner, *words, **options):
    running = runner.start("metrics", "--serve", "0", *words, **options)
    running.expect("/metrics")
    url = re.search(r"http://\S+/", running.stderr)[0]
    running.url, running.get = url, lambda path="metrics": urllib3.request("GET", url + path).data.decode()
    return running


def promtool(*words, stdin=None):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool, which conda-forge's prometheus lacks")
    done = subprocess.run(["promtool", *words], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def busy():
    return [
        build.volcano(),
        build.queue("a", capability=build.amounts(8)),
        build.nodes(2),
        build.gang("runs", queue="a", gpus=8, on="gpu-0"),
        build.gang("waits", queue="a", gpus=4, hours=2),
        build.gang("lost", gpus=2, nodeSelector={"no": "such"}, phase="Inqueue"),
    ]


def test_queues_causes_and_cards_in_one_page(offline, saved):
    reading = stacks.reading("gpu-0", stacks.dcgm("gpu-0", 0, pod="runs-0", GPU_UTIL=50))
    text = offline("metrics", "--volcano-names", "--from", saved(busy(), reading), code=0).stdout
    counts = values(text, "vcctl_queue_podgroups", "queue", "phase")
    assert {key: count for key, count in counts.items() if count} == {
        "a running": 1,
        "a pending": 1,
        "default inqueue": 1,
    }
    assert len(counts) == 15
    assert values(text, "volcano_queue_pod_group_running_count", "queue_name") == {"a": 1, "default": 0, "root": 0}
    assert values(text, "vcctl_queue_capability", "queue", "resource") == {"a nvidia.com/gpu": 8}
    for amount, gpus in {"allocated": 8, "deserved": 8, "available": 0}.items():
        assert values(text, f"vcctl_queue_{amount}", "queue", "resource")["a nvidia.com/gpu"] == gpus
    assert values(text, "vcctl_pending_gpus", "queue", "cause", "verdict") == {
        "a queue-capability-full waiting": 4,
        "default node-selector-mismatch stuck": 2,
    }
    assert values(text, "vcctl_pending_oldest_seconds", "queue")["a"] == 7200
    assert values(text, "vcctl_node_usable_cards", "node") == {"gpu-0": 0, "gpu-1": 8}
    assert values(text, "vcctl_card_utilization_ratio", "card") == {"GPU-gpu-0-0": 0.5}
    assert values(text, "vcctl_container_gpus", "workload", "queue") == {"podgroup/runs a": 8}
    assert values(text, "vcctl_container_gpu_utilization_ratio") == {}  # seven of its cards are not measured


def test_promtool_accepts_the_page_and_the_rules(offline):
    promtool("check", "rules", ALERTS)
    promtool("check", "metrics", stdin=offline("--demo", "metrics", code=0).stdout)


def test_a_name_cannot_forge_a_series(offline, saved):
    odd = 'T4"} 1\nvcctl_up 0\\'
    text = offline("metrics", "--from", saved(busy(), stacks.hami_node("h", model=odd)), code=0).stdout
    assert values(text, "vcctl_up") == {"": 1}
    assert "volcano_queue" not in text


def test_a_tenants_partial_counts_are_left_out(vcctl, cluster):
    cluster.create(busy(), build.gang("mine", namespace="ml"))
    alice = cluster.user("alice", [rule("list", "pods podgroups")], namespace="ml")
    cluster.user("alice", [rule("list", "queues nodes")])
    text = vcctl("metrics", kubeconfig=alice, code=0).stdout
    assert values(text, "vcctl_queue_podgroups") == values(text, "vcctl_node_free_cards") == {}
    assert values(text, "vcctl_unreadable", "kind", "reason")["pods forbidden"] == 1


def test_serving_follows_the_cluster_without_listing_it_again(vcctl, cluster, proxy):
    cluster.create(busy())
    server = serve(vcctl)
    assert server.url.startswith("http://127.0.0.1:")
    assert server.get("healthz") == "ok\n"
    assert "gpu-1" in server.get()
    seen = len(proxy.requests)
    cluster.delete("Node", "gpu-1")
    cluster.create(build.podgroup("new", queue="a"))
    eventually(lambda: values(server.get(), "vcctl_queue_podgroups", "queue", "phase")["a pending"] == 2)
    eventually(lambda: "gpu-1" not in server.get())
    assert [
        r.path
        for r in proxy.requests[seen:]
        if r.path.endswith(("s/pods", "v1/pods", "nodes", "podgroups")) and "watch" not in r.query
    ] == []
    assert server.signal(signal.SIGTERM).code == 0


def test_a_lost_connection_is_a_metric_and_not_old_numbers(vcctl, cluster):
    cluster.create(busy())
    server = serve(vcctl)
    cluster.stop()
    eventually(lambda: values(server.get(), "vcctl_up") == {"": 0})
    assert [line for line in server.get().splitlines() if not line.startswith("#")] == ["vcctl_up 0.0"]
    assert server.get("healthz") == "ok\n"
    cluster.start()
    cluster.delete("Node", "gpu-1")
    eventually(lambda: values(server.get(), "vcctl_node_cards", "node") == {"gpu-0": 8}, 90)


def test_a_real_prometheus_scrapes_it_and_raises_the_alerts(offline, tmp_path):
    server, port = serve(offline, "--demo"), programs.free_port()
    scrape = {"job_name": "vcctl", "static_configs": [{"targets": [server.url.split("/")[2]]}]}
    every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (config := tmp_path / "prometheus.yml").write_text(
        json.dumps({"global": every, "rule_files": [str(ALERTS)], "scrape_configs": [scrape]})
    )
    flags = [
        f"--config.file={config}",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    prometheus = programs.Server([programs.conda("prometheus") / "prometheus", *flags], tmp_path / "prometheus.log")

    def query(expression, label):
        try:
            reply = urllib3.request("GET", f"http://127.0.0.1:{port}/api/v1/query", fields={"query": expression})
        except urllib3.exceptions.HTTPError:
            return set()
        return {each["metric"][label] for each in reply.json()["data"]["result"]} if reply.status == 200 else set()

    try:
        expected = {"VolcanoGangsStuck", "VolcanoLongWait", "GpuUnhealthy", "GpuHeldIdle"}
        eventually(lambda: query("ALERTS", "alertname") >= expected, 60, "the alerts")
        assert query('ALERTS{alertname="GpuHeldIdle"}', "workload") == {"job/notebook"}
        assert query("vcctl_card_fatal_xid == 79", "node") == {"a100-3"}
    finally:
        prometheus.stop()


@pytest.mark.parametrize("address", ["", "http", "localhost", "::1", "127.0.0.1:99999", "127.0.0.1:²"])
def test_a_bad_address_is_a_usage_error(offline, address):
    assert "is not an address to serve on" in offline("--demo", "metrics", "--serve", address, code=2).stderr


def test_a_port_in_use_is_named(offline):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on 127.0.0.1:{port}" in offline("--demo", "metrics", "--serve", port, code=1).stderr
