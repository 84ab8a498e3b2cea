"""Lists that are decoded while they arrive, and whose objects share their equal parts."""

import json
import random

import msgspec
import pytest

from tests.support import build
from vcctl.objects import decoding
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources.client import slicing

SEAM = '},{"metadata":{'


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


@pytest.fixture(autouse=True)
def short_slices(monkeypatch):
    monkeypatch.setattr(slicing, "SLICE_BYTES", 300)


@pytest.mark.parametrize("seed", range(40))
def test_slices_hold_each_item_once_whatever_looks_like_a_seam(seed):
    rng = random.Random(seed)
    decoys = [{}, {"note": SEAM}, {"claims": [{"metadata": {}}] * 3}, {"items": [{"metadata": {}}] * 9}]
    items = [{"metadata": {"name": str(number)}, **rng.choices(decoys, (60, 5, 5, 1))[0]} for number in range(200)]
    fields = [("kind", "List"), ("metadata", {"continue": "next"}), ("items", items)]
    text, slicer = compact(dict(rng.sample(fields, 3))), slicing.Slicer(msgspec.json.decode)
    step = rng.randrange(1, 700)
    for start in range(0, len(text), step):
        slicer.write(text[start : start + step])
    rest = json.loads(slicer.getvalue())
    assert [item for part in (*slicer.decoded, rest) for item in part["items"]] == items
    assert slicer.decoded and rest["metadata"] == {"continue": "next"}


def test_a_reply_that_is_cut_short_is_read_again_from_its_start(cluster, proxy, vcctl, monkeypatch):
    monkeypatch.setattr("vcctl.sources.client.transport.PIECE_BYTES", 1000)
    cluster.create_all([build.gang(f"gang-{number:02}", 2) for number in range(12)])
    cuts = proxy.cut(r"/pods\?"), proxy.cut(r"/podgroups\?")
    pods = vcctl.json("pod", "list", "--all", "--kubeconfig", proxy.kubeconfig)["items"]
    groups = vcctl.json("podgroup", "list", "--kubeconfig", proxy.kubeconfig)["items"]
    assert [cut.hits for cut in cuts] == [1, 1]
    assert [group["name"] for group in groups] == [f"gang-{number:02}" for number in range(12)]
    assert len(pods) == len({pod["name"] for pod in pods}) == 24


@pytest.mark.parametrize("kind", [POD, PODGROUP, JOB], ids=repr)
def test_sharing_changes_no_object(kind):
    rng, made = random.Random(1), []
    for number in range(60):
        volumes = rng.choice([[], [{"name": f"token-{number}"}]])
        task = build.task("worker", 2, gpus=rng.choice([1, 2]), volumes=volumes)
        job = build.job(f"job-{number}", tasks=[task], phase=rng.choice(["Pending", "Running"]))
        made += [job, *build.job_members(job, on=rng.choice([None, ["a", "b"], ["b", "b"]]))]
    items = [each for each in made if each["kind"] == kind.name]
    shared = decoding.page(kind, compact({"items": items})).items
    assert shared == [decoding.one(kind, compact(each)) for each in items]
    parts = {POD: lambda pod: pod.spec.containers, PODGROUP: lambda group: group.spec, JOB: lambda job: job.status}
    assert len({id(parts[kind](each)) for each in shared}) <= 4
