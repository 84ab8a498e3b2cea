"""The parsers of text that others write into a cluster or onto the command line."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.evict.scenes import HOLD
from tests.faults import world
from tests.faults.running import call
from tests.reading.test_files import LAUGHS, TOWER
from tests.support import build
from vcctl.analysis.privacy import config_maps
from vcctl.errors import VcctlError
from vcctl.objects import decoding, ownership, yamlstream
from vcctl.objects.kubernetes.deployments import Program
from vcctl.objects.snapshot import Want
from vcctl.objects.stored import holds
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import RegexMatch
from vcctl.scheduler import config
from vcctl.sources.files import loading

SHIPPED = build.scheduler_config(add=["deviceshare", "sla"])
SCALARS = [".nan", ".inf", "-1", "0", "1e99", "9" * 400, "2020-13-45", "!!binary x", "!!set {a}", "[1]", "{1: 2}", "~"]
ARGUMENTS = {
    "overcommit": ["overcommit-factor"],
    "binpack": ["binpack.weight", "binpack.cpu", "binpack.resources"],
    "capacity": ["ancestorReclaimLevel"],
    "sla": ["sla-waiting-time"],
    "deviceshare": ["deviceshare.SchedulePolicy", "deviceshare.VGPUEnable"],
}
MERGES = "a0: &a0 {k: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
BOMBS = {"aliases": LAUGHS, "a tower": TOWER, "merges": MERGES, "depth": "a: " + "[" * 500_000}
USERS = ["diagnose pending -A --fixes", "diagnose cluster", "gpu cards", "snapshot - --anonymize"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


def contest(settings):
    running = build.gang("old", gpus=4, on="gpu-0", queue="other")
    return [build.volcano(settings), build.queue("other"), build.nodes(2), running, build.gang("train", 2, gpus=8)]


@pytest.mark.parametrize("scalar", SCALARS, ids=range(len(SCALARS)))
def test_any_value_of_a_plugins_argument(scalar, saved):
    plugins = {name: {"arguments": dict.fromkeys(keys, "VALUE")} for name, keys in ARGUMENTS.items()}
    actions = "enqueue, allocate, reclaim"
    text = build.scheduler_config(actions, shares="capacity", add=["deviceshare", "sla"], **plugins)
    file = saved(contest(text.replace("VALUE", scalar)), world.EMPTY_LISTS)
    assert [call(line, "--from", file).code for line in USERS] == [0] * len(USERS)


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_bomb_in_a_configmap_is_called_invalid(bomb, saved):
    sharing = build.node("t4", annotations={"hami.io/node-nvidia-register": "GPU-1,10,16000,100,T4,0,true:"})
    data = {"device-config.yaml": BOMBS[bomb]}
    devices = build.obj("ConfigMap", "hami-scheduler-device", namespace="kube-system", data=data)
    file = saved(contest(SHIPPED + BOMBS[bomb]), sharing, devices, world.EMPTY_LISTS)
    results = [call(line, "--from", file) for line in USERS]
    assert "Volcano ignores ConfigMap" in results[0].stderr and results[-1].code == 0


@given(st.data())
def test_a_damaged_configuration_is_read_or_called_invalid(data):
    start = data.draw(st.integers(0, len(SHIPPED)))
    patch = data.draw(st.sampled_from(SCALARS) | st.text("-:[]{}&*!|>'\"\n \ta\0", max_size=4))
    try:
        read = config.parse(SHIPPED[:start] + patch + SHIPPED[start + data.draw(st.integers(0, 12)) :])
    except config.InvalidConfig as error:
        assert str(error).startswith("it ")
    else:
        assert set(read.actions) <= set(config.known_actions(config.LATEST))


def test_settings_are_read_as_volcano_reads_them():
    assert yamlstream.settings("a: 1\na: 2\nb: off\n---\n[") == {"a": 2, "b": False}
    assert yamlstream.settings(SHIPPED) == yaml.safe_load(SHIPPED)


@given(st.lists(st.text("0189.exo_yn~+-", max_size=5)) | JSON)
def test_what_is_written_as_yaml_reads_back(value):
    assert yamlstream.settings(yamlstream.written({"a": value})) == {"a": value}


SECRETIVE = "a: 1\nmetrics:\n  password: SECRET\n  b: [2, 3]\nc: {d: 4}\n"


@given(st.data())
def test_damage_around_a_password_never_uncovers_it(data):
    lines = SECRETIVE.splitlines(keepends=True)
    place = data.draw(st.sampled_from([0, 1, 3, 4]))
    cut = data.draw(st.integers(0, len(lines[place]) - 1))
    lines[place] = lines[place][:cut] + data.draw(st.text("-:[]{}&*!|>'\"# \ta", max_size=4)) + lines[place][cut:]
    assert "SECRET" not in config_maps.kept("volcano-scheduler.conf", "".join(lines))


@given(st.lists(st.tuples(st.sampled_from("ab"), st.text("xy/=:,", min_size=1), st.sampled_from("= "))), st.booleans())
def test_flags_are_found_however_they_are_passed(flags, by_shell):
    written = [f"--{name}{joint}{value}" for name, value, joint in flags]
    program = Program(args=[" ".join(written)] if by_shell else [word for each in written for word in each.split()])
    assert program.flag("a") == [value for name, value, _ in flags if name == "a"]


@given(st.sampled_from(["version", "lever", "changes", "run", "renewed", "retryCount", "deliberate"]), JSON, JSON)
def test_a_damaged_hold_is_still_seen_and_can_touch_only_counts(key, value, before):
    change = {"path": ["spec", "tasks", "worker", "replicas"], "before": before, "held": 0}
    record = json.loads(world.held(world.JOBS, "scale", change)[HOLD]) | {key: value}
    found = holds.on(JOB, decoding.convert(JOB, build.job("a", annotations={HOLD: json.dumps(record)})))
    assert found.state
    assert not found.record or all(each.path[-1] == "replicas" for each in found.record.changes)


DEMO = loading.demo()
PIECES = ["job", "pod", "pg", "jobs.batch", "train", "lab", "statefulset", "/", ".", " ", "\0", "İ", "*"]


@given(st.lists(st.sampled_from(PIECES), max_size=4).map("".join))
def test_a_target_is_what_it_names_or_an_error(text):
    snapshot = DEMO.read(*(Want(kind) for kind in (JOB, ownership.POD, ownership.PODGROUP)))
    try:
        assert ownership.resolve(snapshot, text, "ml").label.partition("/")[2] == text.rpartition("/")[2]
    except VcctlError as error:
        assert "named" in error.message


def test_a_hypernodes_pattern_is_gos_and_never_backtracks(saved):
    assert RegexMatch(r"^gpu-[[:digit:]]\z").among(["gpu-1", "gpu-x"]) == ["gpu-1"]
    assert RegexMatch(r"(?=gpu)").among(["gpu-1"]) == []
    members = [{"type": "Node", "selector": {"regexMatch": {"pattern": "^(a|a)+$"}}}]
    rack = build.obj("HyperNode", "rack", spec={"tier": 1, "members": members})
    job = build.job("train", networkTopology={"mode": "hard", "highestTierAllowed": 1})
    settings = build.scheduler_config(add=["network-topology-aware"])
    file = saved(build.volcano(settings), build.node("a" * 60 + "b"), rack, job, world.EMPTY_LISTS)
    assert [call(line, "--from", file).code for line in USERS] == [0] * len(USERS)


def test_a_job_of_billions_of_pods_does_not_stop_the_diagnosis_of_another(saved):
    most = 2**31 - 1
    jobs = [build.job("huge", tasks=[build.task(f"t{n}", most, minimum=1) for n in range(50)]), build.job("a", gpus=9)]
    file = saved(build.volcano(), build.nodes(2), jobs, build.podgroup("c", minimum=most), world.EMPTY_LISTS)
    assert call("diagnose pending -o json", "--from", file).json["items"][0]["verdict"] == "stuck"
