"""Holds and reservations in an anonymized snapshot."""

import gzip
import json

import pytest

from tests.diagnosis.test_held import DELIBERATE, EXPIRED, JOBS, hold
from tests.support import build
from vcctl.objects.stored import holds, waited


@pytest.fixture
def file(saved):
    secret = {"run": "acme7f", "by": "acme@acme.example", "reason": "acme's launch", "later": "acme"}
    taint = {"key": holds.RESERVED, "value": "acme7f", "effect": "NoSchedule"}
    zero = [{"path": ["spec", "tasks", "acme", "replicas"], "before": 1, "held": 0}]
    more = [{"path": [*holds.GUARANTEE, "acme.example/acme"], "before": "acme", "held": "4"}]

    def job(name, notes):
        return build.job(name, tasks=[build.task("acme", 0)], phase="Running", annotations=notes)

    return saved(
        build.volcano(),
        build.node("gpu-0", taints=[taint], annotations=hold("nodes", "reserve", **secret, beneficiary="job/acme")),
        build.queue("acme", annotations=hold("queues.scheduling.volcano.sh", "guarantee", more, **secret)),
        job("a", hold(JOBS, "scale", zero, ends=DELIBERATE, **secret, beneficiary="work in queue acme")),
        job("b", hold(JOBS, "scale", zero, ends=EXPIRED) | {waited.KEY: '{"version":1,"uid":"acme","seconds":5}'}),
        job("c", {holds.KEY: "{acme", waited.KEY: "acme"}),
        job("d", hold(JOBS, "scale", [{"path": ["acme"], "before": 1, "held": 0}])),
        job("e", hold("acmes.acme.example", "scale")),
        build.gang("outsider"),
        build.gang("target", tolerations=[taint]),
    )


def test_they_read_the_same_and_name_nobody(offline, file, tmp_path):
    anonymous = tmp_path / "anonymous.json.gz"
    offline("snapshot", str(anonymous), "--anonymize", "--from", file, code=0)
    text = gzip.decompress(anonymous.read_bytes()).decode()
    assert "acme" not in text and "alice" not in text
    assert json.dumps('"seconds":5')[1:-1] in text

    def reading(path):
        pending = offline.json("diagnose", "pending", "-A", "--from", str(path))["items"]
        problems = offline.json("diagnose", "cluster", "--from", str(path))["items"]
        causes = [(item["verdict"], *(cause["code"] for cause in item["causes"])) for item in pending]
        return sorted(causes), sorted(item["code"] for item in problems)

    causes, problems = reading(anonymous)
    assert (causes, problems) == reading(file)
    assert {"nodes-reserved", "held-by-vcctl"} <= {code for each in causes for code in each}
    assert {"hold-damaged", "hold-expired"} <= set(problems)
