"""Verdicts that depend on the scheduler's gates and clock, on the API server's rules, or on a change a moment ago."""

import time

import msgspec
import pytest

from tests.diagnosis import test_reality
from tests.faults.running import call
from tests.gpu import stacks
from tests.gpu.test_vendors import taint_rule
from tests.model.scenes import snapshot_of, unstated
from tests.model.test_rules import findings
from tests.model.test_uncovered import DRA_ON
from tests.support import build
from vcctl import sentences
from vcctl.analysis.privacy import anonymizing, stripping
from vcctl.cli.env import Env
from vcctl.objects.kubernetes.core import LIMIT_RANGE, RUNTIME_CLASS
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.sources.files import loading


@pytest.mark.parametrize(
    ("version", "gates", "by_driver", "by_rule"),
    [
        ("v1.13.2", "DRADeviceTaints=true", "starting", "starting"),
        ("v1.15.1", "", "starting", "starting"),
        ("v1.15.1", "DynamicResourceAllocation=true,DRADeviceTaints=true", "stuck", "stuck"),
        ("v1.16.0-alpha.1", "", "stuck", "starting"),
        ("v1.16.0-alpha.1", "DRADeviceTaintRules=True", "stuck", "stuck"),
        ("v1.16.0-alpha.1", "DRADeviceTaints=false", "starting", "starting"),
    ],
)
def test_device_taints_count_only_with_their_gate(version, gates, by_driver, by_rule):
    def verdict(*published):
        installed = build.volcano(build.scheduler_config(**DRA_ON), version=version, args=[f"--feature-gates={gates}"])
        claims = stacks.device_class(), stacks.template("one"), stacks.claim("unused")
        gang = build.gang("g", **stacks.claiming(template="one"))
        return findings(snapshot_of(installed, build.node("n", gpus=0), claims, gang, published))["g"].verdict

    tainted = stacks.dra_slice("n")
    for device in tainted["spec"]["devices"]:
        device["taints"] = [{"key": "example.com/repair", "effect": "NoSchedule"}]
    assert (verdict(tainted), verdict(stacks.dra_slice("n"), taint_rule({}))) == (by_driver, by_rule)


@pytest.mark.parametrize(
    ("variable", "verdict"),
    [
        ({"name": "TZ", "value": "Asia/Shanghai"}, "unknown"),
        ({"name": "TZ", "valueFrom": {"configMapKeyRef": {"name": "site", "key": "zone"}}}, "unknown"),
        ({"name": "TZ", "value": "UTC"}, "starting"),
        ({"name": "TOKEN", "value": "Asia/Shanghai"}, "starting"),
    ],
)
def test_tdm_does_not_take_a_local_clock_for_utc(variable, verdict):
    hours = {"arguments": {"tdm.revocable-zone.rz": "0:00-0:00"}}
    installed = build.volcano(build.scheduler_config(add=["tdm"], tdm=hours))
    installed[1]["spec"]["template"]["spec"]["containers"][0]["env"] = [variable]
    zone = "volcano.sh/revocable-zone"
    snapshot = snapshot_of(installed, build.node("n", labels={zone: "rz"}), build.gang("g", annotations={zone: "*"}))
    assert findings(snapshot)["g"].verdict == verdict
    assert b"Shanghai" not in msgspec.json.encode(snapshot.all(DEPLOYMENT))
    saved, _ = anonymizing.anonymized(stripping.stripped(snapshot), "default")
    assert any(d.scheduler and d.scheduler.has_local_time for d in saved.all(DEPLOYMENT)) == (verdict == "unknown")


def limit_range(**limit):
    return build.obj("LimitRange", "sizes", spec={"limits": [{"type": "Container", **limit}]})


def runtime_class(name, **more):
    made = build.obj("RuntimeClass", name, apiVersion="node.k8s.io/v1", handler="kata", **more)
    made["metadata"].pop("namespace", None)
    return made


@pytest.mark.parametrize(
    ("rules", "spec", "verdict", "said"),
    [
        ([limit_range(max={"cpu": "64"}, default={"cpu": "1"})], {}, "starting", ""),
        ([limit_range(max={"nvidia.com/gpu": "4"})], {}, "stuck", "LimitRange sizes demands a limit of at most 4 GPUs"),
        ([limit_range(defaultRequest={"example.com/nic": "1"})], {}, "stuck", "example.com/nic"),
        ([runtime_class("kata")], {"runtimeClassName": "kata"}, "starting", ""),
        (
            [runtime_class("kata", scheduling={"nodeSelector": {"sandbox": "yes"}})],
            {"runtimeClassName": "kata"},
            "stuck",
            "sandbox",
        ),
    ],
)
def test_pods_that_do_not_exist_yet_meet_the_api_servers_rules(rules, spec, verdict, said):
    made = build.job("new", tasks=[build.task(gpus=8, **spec)])
    group = build.job_members(made, phase="Pending")[0]
    found = findings(snapshot_of(build.volcano(), build.nodes(1), rules, made, group))["new"]
    assert found.verdict == verdict and said in " ".join(str(cause.message) for cause in found.causes)


def test_the_rules_are_read_only_for_a_job_that_waits():
    def read(*work):
        snapshot = snapshot_of(build.volcano(), build.nodes(1), limit_range(), runtime_class("kata"), work)
        return [kind for kind in (LIMIT_RANGE, RUNTIME_CLASS) if kind in snapshot.objects]

    running = build.job("old", phase="Running")
    assert read(running, build.job_members(running, on="gpu-0")) == []
    assert read(build.job("new")) == [LIMIT_RANGE]


def test_no_fix_is_offered_that_a_limit_range_refuses(saved):
    def summaries(*rules):
        made = build.job("new", gpus=1, cpu=500)
        path = saved(build.volcano(), build.nodes(1), rules, made, build.job_members(made, phase="Pending")[0])
        (item,) = call("diagnose pending job/new -o json --from", path).json["items"]
        return [fix["summary"] for fix in item["fixes"] if any(c["op"] == "resubmit" for c in fix["changes"])]

    assert summaries() and not summaries(limit_range(min={"cpu": "400"}))


@pytest.mark.parametrize(
    "command", ["diagnose pending -A", "status", "job view train", "job list -o wide", "preempt job/train --dry-run"]
)
def test_a_contradiction_gets_a_second_look(command, tmp_path, monkeypatch):
    """The first reading comes just after an uncordon. By the second, the scheduler has placed the job."""

    def cluster(**placed):
        group, pod = build.job_members(made, **placed, hours=1)
        if not placed.get("on"):
            pod["status"] = pod.get("status", {}) | test_reality.refused()[1]["status"]
        return build.write_list(tmp_path / "cluster.json", test_reality.scene(made, group, pod))

    def is_alarmed():
        answer = call(f"{command} --from", path)
        screen = " ".join((answer.stdout + answer.stderr).split())
        return "model-contradicted" in screen or "does not match this cluster" in screen

    made = build.job("train", gpus=8, phase="Pending", hours=1)
    path = cluster(phase="Inqueue")
    assert is_alarmed()
    monkeypatch.setattr(Env, "is_live", True)
    monkeypatch.setattr(Env, "source", property(lambda env: loading.load(env.paths)))
    monkeypatch.setattr(time, "sleep", lambda seconds: cluster(on="gpu-1"))
    assert not is_alarmed()


def hung(reason, hours, make=build.gang, **place):
    status = {"phase": "Pending", "containerStatuses": [{"name": "main", "state": {"waiting": {"reason": reason}}}]}
    return make("hung", gpus=8, hours=hours, status=status, **place)


@pytest.mark.parametrize(
    ("holder", "verdict"),
    [
        (hung("ContainerCreating", 0.001, on="gpu-0"), "waiting"),
        (hung("ContainerCreating", 1, on="gpu-0"), "unknown"),
        (hung("ImagePullBackOff", 0.001, on="gpu-0"), "unknown"),
        (hung("ImagePullBackOff", 1, build.pod, node="gpu-0"), "unknown"),
    ],
)
def test_a_holder_that_does_not_start_may_never_end(holder, verdict):
    work = build.gang("old", gpus=8, on="gpu-1"), build.gang("both", 2, gpus=8), build.gang("one", gpus=8)
    found = findings(snapshot_of(build.volcano(), build.nodes(2), holder, work, unstated("huge", gpus=9)))
    assert [found[name].verdict for name in ("both", "one", "huge")] == [verdict, "waiting", "stuck"]
    assert ("hung (not started: " in " ".join(map(sentences.render, found["both"].notes))) == (verdict == "unknown")
