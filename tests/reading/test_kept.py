"""A snapshot keeps all that the answers depend on, and nothing else."""

import json
import re
from pathlib import Path

import pytest

from tests.faults import world
from tests.faults.running import call
from tests.reading.test_anonymize import CLUSTERS
from tests.support import build
from vcctl.analysis.privacy import config_maps
from vcctl.objects.integrations import colocation, device_settings

SECRET = "hunter2"
CASES = sorted((Path(__file__).parents[1] / "diagnosis/cases").glob("*/cluster.json.gz"))
QUESTIONS = ("diagnose pending -A", "diagnose cluster", "gpu cards")


def answers(file, questions=QUESTIONS):
    """Without the file's name, or the query of a URL in a message, which a snapshot blanks."""
    replies = (call(f"{question} -o json", "--from", file) for question in questions)
    return [(reply.code, re.sub(r"\?[\w=]+", "", reply.stdout.replace(str(file), ""))) for reply in replies]


def snapshot_of(file, folder, *options):
    assert call("snapshot", folder / "saved.json", *options, "--from", file).code == 0
    return folder / "saved.json"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.parent.name)
def test_a_recorded_cluster_and_its_snapshot_give_the_same_answers(case, tmp_path):
    assert answers(snapshot_of(case, tmp_path)) == answers(case)


@pytest.mark.parametrize("name", CLUSTERS)
def test_a_scene_and_its_snapshot_give_the_same_diagnosis(name, saved, tmp_path):
    file = saved(CLUSTERS[name], world.EMPTY_LISTS)
    assert answers(snapshot_of(file, tmp_path), QUESTIONS[:1]) == answers(file, QUESTIONS[:1])


SETTINGS = {
    "a metrics server": "metrics: {address: 'https://es/SECRET', key: SECRET}",
    "a comment": "# SECRET",
    "a second document": "---\nactions: SECRET",
    "a vendor's plugin": "  - {name: vendor, licence: SECRET, arguments: {vendor.key: SECRET}}",
    "an unknown argument": "  - {name: sla, arguments: {sla.key: SECRET, sla.pin: 8642, sla.more: {SECRET: [SECRET]}}}",
    "a misspelt switch": "  - {name: sla, enableJobOrdr: SECRET}",
    "a mistyped argument": "  - {name: numa-aware, arguments: {weight: SECRET}}",
    "a mistyped switch": "  - {name: sla, enableJobOrder: SECRET}",
    "an extender": "  - {name: extender, arguments: {extender.urlPrefix: SECRET, extender.predicateVerb: SECRET}}",
    "a part of an argument": "  - {name: resource-strategy-fit, arguments: {proportional: {key: SECRET}, sra: SECRET}}",
    "an action's argument": "configurations: [{name: allocate, key: SECRET, arguments: {key: SECRET}}]",
    "a tier's key": "- {plugins: [], key: SECRET}",
    "a list of the wrong shape": "configurations: SECRET",
    "broken YAML": "key: SECRET\nbroken: [SECRET",
    "an alias of nothing": "a: &SECRET 1\nb: *other",
}


@pytest.mark.parametrize("is_fork", [False, True], ids=["stock", "fork"])
@pytest.mark.parametrize("name", SETTINGS)
def test_what_the_model_does_not_know_is_noticed_and_loses_its_value(name, is_fork, saved, tmp_path):
    marks = dict.fromkeys(("volcano.sh/licence", "volcano.sh/bind-time", "hami.io/key", "scheduling.acme/key"), SECRET)
    volcano = build.volcano(build.scheduler_config() + SETTINGS[name].replace("SECRET", SECRET) + "\n")
    if is_fork:
        volcano[1]["spec"]["template"]["spec"]["containers"][0]["image"] = "acme/vc-scheduler:v1.15.1"
    file = saved(volcano, build.node("n", annotations=marks), build.gang("g", annotations=marks), world.EMPTY_LISTS)
    kept = snapshot_of(file, tmp_path)
    assert SECRET not in kept.read_text() and ": 8642" not in kept.read_text()
    found, wanted = (answers(each, QUESTIONS[:2]) for each in (kept, file))
    if name == "an alias of nothing":  # the same finding, for another reason
        assert "scheduler-config-invalid" in found[1][1]
    else:
        assert found == wanted
    assert ("does not model" in found[0][1]) == is_fork


def test_other_settings_keep_only_the_fields_that_are_read():
    devices = f"nvidia: {{defaultMemory: 5, key: {SECRET}}}\nvnpus: [{{commonWord: A, key: {SECRET}}}]\nkey: {SECRET}"
    assert config_maps.kept(device_settings.FILE, devices).split() == [
        *("nvidia:", "defaultMemory:", "5", "vnpus:", "-", "commonWord:", "A"),
        *("resourceName:", "''", "resourceMemoryName:", "''"),
    ]
    marks = json.dumps({"clusterStrategy": {"enable": True, "key": SECRET}})
    assert config_maps.kept(colocation.KOORDINATOR_KEY, marks) == '{"clusterStrategy":{"enable":true}}'
    assert SECRET not in config_maps.kept(colocation.VOLCANO_KEY, marks[:-1])
