"""The policy file, through `recover --dry-run`."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.recover import scenes
from vcctl.objects.stored.policy import ACTIONS, Policy, Rule
from vcctl.sources.files import policy as policies
from vcctl.sources.files.documents import BadFile

HEAD = "version: 1\n"
RULE = HEAD + "rules:\n  - match: {queues: [a]}\n    after: 1m\n"
MISTAKES = {
    "no version": ("after: 1m\n", 1, "needs the line 'version: 1'"),
    "a later version": ("# ours\nfuture: 1\nversion: 2\n", 3, "reads version 1, not 2"),
    "a misspelt key": (HEAD + "cooldown: 1m\n", 2, "did you mean 'coolDown'"),
    "a misspelt action": (HEAD + "allow:\n  - notify\n  - suspnd\n", 4, "did you mean 'suspend'"),
    "a number with no unit": (HEAD + "\nafter: 15\n", 3, "needs a unit"),
    "no duration": (HEAD + "after: soon\n", 2, "not a duration"),
    "no value": (HEAD + "allow:\n", 2, "has no value"),
    "a negative count": (HEAD + "maxAttempts: -1\n", 2, "whole number"),
    "a number in quotes": (HEAD + "maxGpuHours: '7.5'\n", 2, "remove the quotes"),
    "a repeated key": (HEAD + "after: 1m\nafter: 2m\n", 3, "appears twice"),
    "a misspelt cause": (RULE + "  - match:\n      causes: [fragmentaton]\n", 6, "did you mean 'fragmentation'"),
    "a rule that matches nothing in particular": (RULE + "  - allow: [preempt]\n", 5, "needs 'match'"),
    "an empty list of namespaces": (RULE + "  - match:\n      namespaces: []\n", 6, "everything or nothing"),
    "a setting inside match": (RULE + "  - match:\n      queues: b\n      allow: []\n", 7, "no key 'allow'"),
    "an overall limit in a rule": (RULE + "    maxActionsPerHour: 1\n", 5, "no key 'maxActionsPerHour'"),
    "a label that YAML reads as true": (RULE + "  - match:\n      labels: {spot: yes}\n", 6, "in quotes"),
    "a bad selector": (RULE + "  - match:\n      labels: a b\n", 6, "not a selector"),
    "a no-break space": (HEAD + "after:\xa01m\n", 2, "no-break space"),
    "two documents": (HEAD + "---\n" + HEAD, 3, "one document"),
    "JSON": ('{\n\t"version": 1,\n\t"alow": []\n}', 3, "did you mean 'allow'"),
    "a webhook that is no URL": (HEAD + "webhook: ftp://hook.test/s3cret\n", 2, "not an http"),
}


@pytest.mark.parametrize(("text", "line", "words"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_names_its_line(tmp_path, text, line, words):
    (path := tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(BadFile) as caught:
        policies.read(str(path), ["fragmentation"])
    assert f", line {line}: " in caught.value.message
    assert words in caught.value.message
    assert "s3cret" not in caught.value.message


def test_a_mistake_stops_the_start_before_any_connection(offline, tmp_path):
    (tmp_path / "p.yaml").write_text(HEAD + "alow: [clean]\n")
    assert "file 'p.yaml', line 2" in offline("recover", "--watch", "--policy", "p.yaml", "--yes", code=1).stderr
    (tmp_path / "p.yaml").write_text("#" * (2 << 20))
    assert "limit of 1 MiB" in offline("recover", "--policy", "p.yaml", code=1).stderr
    assert "did you mean 'clean'" in offline("recover", "--allow", "notify,claen", code=2).stderr
    assert "s3cret" not in offline("recover", "--webhook", "hook.test/s3cret", code=2).stderr


SUSPEND = {"allow": ["suspend"]}
RULES = {
    "by namespace pattern": ([{"match": {"namespaces": ["def*"]}} | SUSPEND], True),
    "another namespace": ([{"match": {"namespaces": "ml"}} | SUSPEND], False),
    "by queue and label": ([{"match": {"queues": "team", "labels": "tier in (test)"}} | SUSPEND], True),
    "every criterion must hold": ([{"match": {"queues": "team", "labels": {"tier": "prod"}}} | SUSPEND], False),
    "by cause": ([{"match": {"causes": ["node-selector-mismatch"]}} | SUSPEND], True),
    "the first rule wins": ([{"match": {"queues": "team"}}, {"match": {"queues": "*"}} | SUSPEND], False),
    "a threshold of its own": ([{"match": {"queues": "team"}, "after": "2h"} | SUSPEND], False),
}


@pytest.fixture
def planned(offline, saved, tmp_path):
    scenes.blocked(scenes.collect(objects := []), labels={"tier": "test"})

    def plan(content, *words):
        (tmp_path / "p.yaml").write_bytes(content)
        return scenes.outcomes(
            offline.json("recover", "--from", saved(objects), "--dry-run", "--policy=p.yaml", *words)
        )

    return plan


@pytest.mark.parametrize(("rules", "suspends"), RULES.values(), ids=list(RULES))
def test_rules(planned, rules, suspends):
    found = planned(yaml.safe_dump({"version": 1, "rules": rules}).encode())
    assert found == ({("job/hog", "suspend"): "would"} if suspends else {})


def test_the_command_line_caps_what_a_rule_allows(planned):
    content = json.dumps({"version": 1, "rules": RULES["by cause"][0]}).encode()
    assert ("job/hog", "suspend") not in planned(content, "--allow", "notify")


def test_a_file_saved_on_windows_reads_the_same(planned):
    assert planned("version: 1\r\nallow: suspend\r\n".encode("utf-16")) == {("job/hog", "suspend"): "would"}


ALLOWED = st.frozensets(st.sampled_from(ACTIONS))


@given(st.lists(ALLOWED), ALLOWED)
def test_no_rule_ever_exceeds_the_command_line(allows, ceiling):
    policy = Policy(rules=[Rule(settings={"allow": each}) for each in allows]).overridden(allow=ceiling)
    assert policy.allowed == ceiling


KEYS = st.sampled_from(["after", "allow", "rules", "match", "labels", "queues", "causes", "maxGpuHours", "webhook"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 99) | st.text(max_size=4) | st.sampled_from(["1m", "clean"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_document_is_read_or_refused_with_a_line(tmp_path_factory, document):
    (path := tmp_path_factory.getbasetemp() / "any.yaml").write_text(yaml.safe_dump({"version": 1} | document))
    try:
        assert policies.read(str(path), ["clean"]).allowed <= set(ACTIONS)
    except BadFile as error:
        assert ", line " in error.message
