"""Fixes in the scheduler's ConfigMap change one setting, and neither show nor overwrite the rest of the file."""

import difflib
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from tests.diagnosis.scenes import train
from tests.diagnosis.test_fixes import paste
from tests.support import build
from vcctl.analysis.fixes import changes
from vcctl.objects.kubernetes.deployments import USUAL_SCHEDULER_CONF
from vcctl.scheduler import config, settings

NAMESPACE, NAME, KEY = USUAL_SCHEDULER_CONF
TIERS = "tiers:\n- plugins:\n  - name: gang\n  - name: predicates\n  - name: proportion\n"
PLAIN = "actions: enqueue, backfill\n" + TIERS
LOGIN = "metrics:\n  type: elasticsearch\n  elasticsearch.password: hunter2\n"
TYPED = '# ask Zoë first\r\nactions:\t"enqueue, backfill"  # why\r\n' + (TIERS + LOGIN).replace("\n", "\r\n").rstrip()
ACTIONS = ("actions", "enqueue,allocate")
FACTOR = ("overcommit-factor", "1.5")
CACHE = ("predicateErrorCacheEnable", "false")
PLUGIN = "tiers:\n- plugins:\n  - name: overcommit"
EDITS = [
    (ACTIONS, "actions: enqueue, x # c\n", "actions: enqueue, allocate # c\n"),
    (ACTIONS, "# é😀\r\n'actions' : 'x'\r\na: b", "# é😀\r\n'actions' : 'enqueue, allocate'\r\na: b"),
    (ACTIONS, "\ufeffactions: x", '\ufeffactions: "enqueue, allocate"'),
    (ACTIONS, "{p: é😀, actions: x, a: b}", '{p: é😀, actions: "enqueue, allocate", a: b}'),
    (ACTIONS, "actions: >- # c\n  x,\n  y\n\na: b\n", "actions: >- # c\n  enqueue, allocate\n\na: b\n"),
    (ACTIONS, "actions:\n  x,\n  y\na: b\n", "actions:\n  enqueue, allocate\na: b\n"),
    (ACTIONS, "actions: |\n  x\na: b\n", "actions: |\n  enqueue, allocate\na: b\n"),
    (ACTIONS, "actions: # c\na: b\n", 'actions: "enqueue, allocate" # c\na: b\n'),
    (ACTIONS, "actions: [x, y]\n", 'actions: "enqueue, allocate"\n'),
    (ACTIONS, "actions: x\nactions: y\n---\nactions: z", 'actions: x\nactions: "enqueue, allocate"\n---\nactions: z'),
    (ACTIONS, "---\n  a: b # c\n#actions: x\n", "---\n  a: b # c\n  actions: enqueue, allocate\n#actions: x\n"),
    (ACTIONS, "a: |\n  actions: x\n", "a: |\n  actions: x\nactions: enqueue, allocate\n"),
    (ACTIONS, "# c\n", "# c\nactions: enqueue, allocate\n"),
    (ACTIONS, "", "actions: enqueue, allocate"),
    (ACTIONS, "actions: enqueue,allocate\n", "actions: enqueue,allocate\n"),
    (FACTOR, f"{PLUGIN} # c", f"{PLUGIN} # c\n    arguments:\n      overcommit-factor: 1.5"),
    (FACTOR, f"{PLUGIN}\n    arguments:\n", f'{PLUGIN}\n    arguments: {{"overcommit-factor": 1.5}}\n'),
    (FACTOR, f"{PLUGIN}\n    arguments: {{}}\n", f'{PLUGIN}\n    arguments: {{"overcommit-factor": 1.5}}\n'),
    (
        FACTOR,
        f"{PLUGIN}\n    arguments: {{overcommit-factor: '1.5'}} # c\n",
        f"{PLUGIN}\n    arguments: {{overcommit-factor: 1.5}} # c\n",
    ),
    (
        FACTOR,
        "tiers: [plugins: [name: overcommit]]",
        'tiers: [plugins: [{name: overcommit, "arguments": {"overcommit-factor": 1.5}}]]',
    ),
    (
        CACHE,
        "actions: x\r\na: b",
        f"actions: x\r\nconfigurations:\r\n- name: allocate\r\n  arguments:\r\n    {CACHE[0]}: false\r\na: b",
    ),
    (
        CACHE,
        "configurations:\n  # c\n  - name: x # d\na: b\n",
        f"configurations:\n  # c\n  - name: x # d\n  - name: allocate\n    arguments:\n      {CACHE[0]}: false\na: b\n",
    ),
]


@pytest.mark.parametrize(("setting", "before", "after"), EDITS)
def test_only_the_setting_changes(setting, before, after):
    assert settings.edited(before, *setting) == after
    assert settings.current(after, setting[0]) == setting[1]


@pytest.mark.parametrize(
    "text",
    [
        f"{PLUGIN}\n    arguments: &shared {{a: hunter2}}\n  - name: x\n    arguments: *shared\n",
        f"{PLUGIN}\n    arguments: [hunter2]\n",
        "tiers: hunter2",
        'password: "hunter2',
    ],
)
def test_an_edit_that_would_change_more_is_refused(text):
    with pytest.raises(config.InvalidConfig) as refusal:
        settings.edited(text, *FACTOR)
    assert "hunter2" not in str(refusal.value)


@examples(max_examples=150)
@given(
    setting=st.sampled_from([ACTIONS, FACTOR, CACHE]),
    arguments=st.sampled_from([None, {}, {"a": "é"}, {FACTOR[0]: 1.2, CACHE[0]: True}]),
    configured=st.sampled_from([None, "allocate", "enqueue"]),
    layout=st.fixed_dictionaries(
        {
            "default_flow_style": st.sampled_from([True, False, None]),
            "default_style": st.sampled_from([None, None, '"', "'"]),
            "line_break": st.sampled_from(["\n", "\r\n"]),
            "indent": st.integers(2, 5),
            "width": st.sampled_from([20, 200]),
            "sort_keys": st.booleans(),
            "explicit_start": st.booleans(),
        }
    ),
    final_newline=st.booleans(),
)
def test_any_layout_keeps_its_other_lines(setting, arguments, configured, layout, final_newline):
    data = {
        "actions": "enqueue, backfill",
        "tiers": [{"plugins": [{"name": "gang"}, {"name": "overcommit", "arguments": arguments}]}],
        "configurations": [{"name": configured, "arguments": arguments}] if configured else [],
        "metrics": {"password": "hunter2"},
    }
    before = (
        yaml.safe_dump(json.loads(json.dumps(data)), allow_unicode=True, **layout) + "# the end" + "\n" * final_newline
    )
    after = settings.edited(before, *setting)
    assert settings.current(after, setting[0]) == setting[1]
    assert config.load(after)["metrics"] == data["metrics"]
    edits = difflib.SequenceMatcher(None, before.splitlines(), after.splitlines(), autojunk=False).get_opcodes()
    assert len([edit for edit in edits if edit[0] != "equal"]) == 1


def stored(cluster):
    return cluster.get("ConfigMap", NAME, NAMESPACE)["data"][KEY]


@pytest.mark.parametrize("snapshot", [None, [], ["--anonymize"]])
def test_the_pasted_command_edits_one_line_of_the_real_file(snapshot, cluster, vcctl):
    cluster.create(build.volcano(TYPED), build.nodes(1), train())
    if snapshot is not None:
        vcctl("snapshot", "s.json", *snapshot, code=0)
    words = ["diagnose", "pending", "-A", "--fixes", *(() if snapshot is None else ("--from", "s.json"))]
    shown = vcctl(*words).stdout + vcctl(*words, "-o", "json").stdout
    assert not any(word in shown for word in ("hunter2", "REDACTED", "Zo", "elasticsearch"))
    fix = vcctl.json(*words)["items"][0]["fixes"][0]
    assert fix["verified"]
    assert [change["op"] for change in fix["changes"]] == ["configure"]
    if not snapshot:
        paste(fix, cluster, vcctl)
        assert stored(cluster) == TYPED.replace("enqueue, ", "enqueue, allocate, ")


@pytest.mark.parametrize(
    "more",
    [LOGIN, "# hunter2\n", "---\nhunter2\n", "  - name: extender\n    arguments: {extender.urlPrefix: hunter2}\n"],
)
def test_a_file_with_more_than_volcanos_words_is_left_out_of_the_changes(more, cluster, vcctl):
    cluster.create(build.volcano(PLAIN + more), build.nodes(1), train())
    answer = vcctl("diagnose", "pending", "train", "-o", "json")
    assert "hunter2" not in answer.stdout
    (change,) = answer.json["items"][0]["fixes"][0]["changes"]
    assert change["op"] == "configure"
    assert change["settings"] == {"actions": {"old": "enqueue,backfill", "new": "enqueue,allocate,backfill"}}


def test_the_patch_of_a_plain_file_fits_only_the_version_that_was_read(cluster, vcctl):
    cluster.create(build.volcano(PLAIN), build.nodes(1), train())
    (change,) = vcctl.json("diagnose", "pending", "train")["items"][0]["fixes"][0]["changes"]
    assert change["patch"]["data"] == {KEY: PLAIN.replace("enqueue, ", "enqueue, allocate, ")}
    cluster.patch("ConfigMap", NAME, {"data": {KEY: PLAIN + LOGIN}}, namespace=NAMESPACE)
    with pytest.raises(Exception, match="409"):
        cluster.patch("ConfigMap", NAME, change["patch"], namespace=NAMESPACE)


def test_it_refuses_a_file_that_has_changed(cluster, vcctl, proxy):
    cluster.create(build.volcano(PLAIN + LOGIN))
    words = ["scheduler", "set", "actions=enqueue,allocate"]
    assert "is now 'enqueue,backfill'" in vcctl(*words, "--was", "actions=enqueue", code=3).stderr
    assert vcctl.json(*words, "--dry-run")["items"][0]["outcome"] == "planned"
    assert not proxy.writes
    rotated = {"data": {KEY: PLAIN + LOGIN.replace("hunter2", "hunter3")}}
    proxy.on(lambda _: cluster.patch("ConfigMap", NAME, rotated, namespace=NAMESPACE), method="PATCH")
    assert "has changed" in vcctl(*words, code=3).stderr
    for outcome in ("done", "unchanged"):
        result = vcctl(*words, "--was", "actions=enqueue, backfill", "-o", "json", "-v", "9", code=0)
        assert result.json["items"][0]["outcome"] == outcome
        assert "hunter" not in result.stdout + result.stderr
    assert stored(cluster) == rotated["data"][KEY].replace("backfill", "allocate")


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["actions=alocate", "--dry-run"], 2, "no action named 'alocate'"),
        (["metrics=x", "--dry-run"], 2, "not a setting"),
        (["actions", "--dry-run"], 2, "actions=VALUE"),
        (["overcommit-factor=0.5", "--dry-run"], 2, "from 1 up"),
        (["actions=allocate", "--was", "overcommit-factor=", "--dry-run"], 2, "not being set"),
        (["overcommit-factor=2", "--dry-run"], 3, "does not use the overcommit plugin"),
        (["actions=allocate", "--key", "x", "--dry-run"], 1, "no key named 'x'"),
        (["actions=allocate"], 2, "live cluster"),
    ],
)
def test_bad_input(words, code, said, offline, saved):
    assert said in offline("scheduler", "set", *words, "--from", saved(build.volcano(PLAIN)), code=code).stderr


def test_a_new_annotation_does_not_replace_those_that_a_snapshot_left_out(cluster, vcctl):
    job = build.job("train", tasks=[build.task("a"), build.task("b")])
    job["spec"]["tasks"][0]["template"]["metadata"] = {"annotations": {"vault": "hunter2"}}
    cluster.create(job)
    whole = [changes.put(["spec", "tasks", i, "template", "metadata"], {"annotations": {"a/b": "1"}}) for i in (0, 1)]
    change = {"op": "resubmit", "apiVersion": job["apiVersion"], "kind": "Job", "name": "train", "jsonPatch": whole}
    paste({"commands": [str(changes.command(change))]}, cluster, vcctl)
    notes = [task["template"]["metadata"]["annotations"] for task in cluster.get("Job", "train")["spec"]["tasks"]]
    assert notes == [{"vault": "hunter2", "a/b": "1"}, {"a/b": "1"}]


def test_a_higher_overcommit_factor_is_added_below_its_plugin(cluster, vcctl):
    before = PLAIN.replace("backfill", "allocate").replace("proportion", "overcommit # why") + LOGIN
    admitted = build.gang("lost", gpus=8, phase="Inqueue", nodeSelector={"pool": "none"})
    cluster.create(build.volcano(before), build.nodes(1), admitted)
    cluster.create(build.gang("train", gpus=8))
    fixes = vcctl.json("diagnose", "pending", "train")["items"][0]["fixes"]
    (fix,) = (each for each in fixes if each["summary"] == "Raise overcommit-factor to 2")
    assert fix["commands"] == ["vcctl scheduler set overcommit-factor=2 --was overcommit-factor="]
    paste(fix, cluster, vcctl)
    assert stored(cluster) == before.replace("# why\n", "# why\n    arguments:\n      overcommit-factor: 2.0\n")
