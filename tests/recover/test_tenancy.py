"""Whatever recover tells a tenant names no other namespace, nor its work."""

import gzip
import json
import lzma
import re
from pathlib import Path

import msgspec
import pytest

from tests.gpu import stacks
from tests.model.scenes import config, snapshot_of
from tests.support import build
from vcctl import sentences
from vcctl.analysis.diagnosis import pending
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.fixes import search
from vcctl.analysis.recovery import published, tenancy
from vcctl.objects import ownership
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Gap, Snapshot
from vcctl.objects.stored.recovery import Published
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE
from vcctl.views import diagnosis

RECORDINGS = Path(__file__).parents[1] / "diagnosis/recordings"


def clusters(file):
    """Every list of objects in a file of recordings."""

    def lists(value):
        if isinstance(value, list) and value and all(isinstance(each, dict) and "kind" in each for each in value):
            yield value
        elif isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from lists(inner)

    unpack = lzma.decompress if file.endswith(".xz") else gzip.decompress
    return lists(json.loads(unpack((RECORDINGS / file).read_bytes())))


def among_tenants(objects):
    """Each Job or podgroup in a namespace of its own, with its pods."""
    objects = json.loads(json.dumps(objects))
    homes = {}
    for kind in ("Job", "PodGroup", "Pod"):
        for meta in (each["metadata"] for each in objects if each["kind"] == kind):
            group = meta.get("annotations", {}).get("scheduling.k8s.io/group-name")
            links = [group, *(owner["name"] for owner in meta.get("ownerReferences", ()))]
            home = next((homes[link] for link in links if link in homes), f"tenant-{len(homes)}")
            meta["namespace"] = homes[meta["name"]] = home
    return objects


def strangers(snapshot, namespace):
    def names(is_own):
        for kind in (POD, PODGROUP):
            for each in snapshot.all(kind):
                if (each.namespace == namespace) == is_own:
                    yield from (each.namespace, ownership.label_of(snapshot, each), f"{each.namespace}/{each.name}")
                    yield from [each.name] * (kind == POD)

    return set(names(False)) - set(names(True)) - {namespace}


def words(document):
    return set(re.findall(r"[\w/.-]*\w", msgspec.json.encode(document, enc_hook=sentences.encoder()).decode()))


def hidden_in(snapshot):
    """The causes whose sentences had something to hide."""
    for finding in pending.diagnose(snapshot).items:
        others = strangers(snapshot, finding.namespace)
        told = [
            diagnosis.item(tenancy.for_tenant(finding), 0),
            finding.group and published.record(finding, finding.group, 0),
        ]
        assert not words(json.loads(msgspec.json.encode(told))) & others
        said = {cause.code: [cause.message, cause.detail] for cause in finding.causes}
        said |= {"evicts": finding.evicts, "notes": finding.notes}
        yield from (where for where, texts in said.items() if words(texts) & others)


@pytest.mark.parametrize(
    ("file", "expected"),
    [("mixed.json.xz", "outranked"), ("stuck.json.gz", "queue-hierarchy-broken")],
)
def test_recorded_clusters_with_a_tenant_for_each_job(file, expected):
    hidden = {where for objects in clusters(file) for where in hidden_in(snapshot_of(among_tenants(objects)))}
    assert expected in hidden


def as_tenant(snapshot, namespace):
    """What someone sees who may read that namespace, queues and nodes."""
    objects = {
        k: [o for o in items if o.namespace == namespace] for k, items in snapshot.objects.items() if k.namespaced
    }
    gaps = {kind: Gap("forbidden", "Hidden.", (namespace,)) for kind in objects}
    gaps |= {kind: Gap("forbidden", "Hidden.") for kind in snapshot.objects if not kind.namespaced}
    for kind in (NODE, QUEUE):
        objects[kind] = snapshot.all(kind)
        del gaps[kind]
    return Snapshot(objects, now=snapshot.now, gaps=gaps)


@pytest.mark.parametrize("file", ["mixed.json.xz", "stuck.json.gz"])
def test_a_tenants_firm_verdict_is_the_administrators(file):
    firm = 0
    for objects in clusters(file):
        snapshot = snapshot_of(among_tenants(objects))
        for truth in pending.diagnose(snapshot).items:
            for seen in pending.diagnose(as_tenant(snapshot, truth.namespace), Scope(truth.namespace)).items:
                if seen.target == truth.target and seen.verdict != "unknown":
                    assert truth.verdict in (seen.verdict, "unknown"), (seen.target, seen.causes, truth.causes)
                    firm += 1
    assert firm >= 25


def test_published_fixes_survive_storing_and_name_nobody_else():
    kept = 0
    for objects in clusters("stuck.json.gz"):
        snapshot = snapshot_of(among_tenants(objects))
        for finding in (each for each in pending.diagnose(snapshot).items[:2] if each.group):
            finding.fixes = search.own_fixes(snapshot, finding)
            text = msgspec.json.encode(published.record(finding, finding.group, snapshot.now))
            assert not words(json.loads(text)) & strangers(snapshot, finding.namespace)
            stored = msgspec.json.decode(text, type=Published).fixes
            for fix, each in zip(finding.fixes, stored, strict=True):
                opened = published._fix(each, finding.namespace)
                assert list(map(str, opened.commands)) == list(map(str, fix.commands))
                kept += 1
    assert kept >= 15


def test_what_the_scheduler_will_evict():
    ranks = build.priority_class("low", 1), build.priority_class("high", 9)
    old = build.gang("old", 2, minimum=1, gpus=4, on="gpu-0", namespace="rivals", priorityClassName="low")
    new = build.gang("new", gpus=4, phase="Inqueue", priorityClassName="high", group={"priorityClassName": "high"})
    snapshot = snapshot_of(build.volcano(config("preempt")), build.nodes(1), build.queue(), ranks, old, new)
    assert list(hidden_in(snapshot)) == ["evicts"]


def test_a_pod_whose_cards_cannot_be_read():
    held = stacks.vgpu_held("n", 1000)
    held["annotations"]["volcano.sh/vgpu-ids-new"] = "GPU-n-0,NVIDIA,lots,0:"
    work = build.gang("secret", on="n", namespace="rivals", **held), build.gang("mine", **stacks.vgpu(memory=1000))
    snapshot = snapshot_of(build.volcano(stacks.deviceshare()), stacks.vgpu_node("n"), build.queue(), work)
    assert list(hidden_in(snapshot)) == ["notes"]


def test_a_name_that_two_tenants_use_is_hidden_when_it_is_the_others():
    first = build.gang("train", gpus=8, namespace="rivals", hours=2)
    done = build.gang("train", gpus=0, on="gpu-0")
    snapshot = snapshot_of(build.volcano(), build.nodes(1), build.queue(), first, done, build.gang("late", gpus=8))
    (late,) = (each for each in pending.diagnose(snapshot).items if each.target == "podgroup/late")
    assert "the resources go to work in queue default first" in tenancy.for_tenant(late).causes[-1].message
