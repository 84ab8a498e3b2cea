import gzip
import json
import resource
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support import build
from vcctl.objects.kubernetes.core import BUDGET, PRIORITY_CLASS
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.kubernetes.storage import CLAIM
from vcctl.objects.snapshot import Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources.files import documents, loading

GROUPS = [build.podgroup("a", hours=2, labels={"by": "José"}), build.podgroup("b", phase="Running", hours=1)]
LIST = {"apiVersion": "v1", "kind": "List", "items": GROUPS}
JSON, YAML = json.dumps(LIST, indent=4, ensure_ascii=False), yaml.safe_dump(LIST, allow_unicode=True)
BARE = [{key: value for key, value in group.items() if key not in ("apiVersion", "kind")} for group in GROUPS]
SAVED_AS = {
    "kubectl json": JSON.encode(),
    "kubectl yaml": YAML.encode(),
    "json with a BOM": JSON.encode("utf-8-sig"),
    "json from PowerShell": JSON.replace("\n", "\r\n").encode("utf-16"),
    "yaml from PowerShell": YAML.replace("\n", "\r\n").encode("utf-16"),
    "gzipped": gzip.compress(JSON.encode()),
    "two gzip members": b"".join(gzip.compress(json.dumps(group).encode()) for group in GROUPS),
    "appended json": "".join(json.dumps(group, indent=2) for group in GROUPS).encode(),
    "a jq array": json.dumps(GROUPS).encode(),
    "a yq sequence": yaml.safe_dump(GROUPS).encode(),
    "a stream with empty documents": f"# saved\n---\n---\n{yaml.safe_dump_all(GROUPS[::-1])}---\n".encode(),
    "json between dashes": "\n---\n".join(map(json.dumps, GROUPS)).encode(),
    "unquoted times": YAML.replace("'", "").encode(),
    "a raw API list": json.dumps(
        {"apiVersion": GROUPS[0]["apiVersion"], "kind": "PodGroupList", "items": BARE}
    ).encode(),
}


@pytest.mark.parametrize("data", SAVED_AS.values(), ids=list(SAVED_AS))
def test_a_file_as_people_save_it_gives_the_same_answer(offline, data):
    assert offline("podgroup", "list", "--from", "-", stdin=data, code=0).rows[1:] == [
        ["a", "default", "Pending", "1", "0", "<none>", "60m"],
        ["b", "default", "Running", "1", "0", "<none>", "0s"],
    ]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
TOWER = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000))
REFUSED = {
    "empty": (b"", "contains no Kubernetes objects"),
    "foreign": (b'{"name": "left-pad", "items": [1]}', "contains no Kubernetes objects"),
    "a table": (b"NAME   STATUS\na      Running\n", "line 1: it holds something other than a JSON or YAML mapping"),
    "binary": (b"\x89PNG\r\n\x1a\n\x00\x00", "not UTF-8 or UTF-16 text"),
    "cut json": (JSON.encode()[:200], "ends in the middle of its JSON"),
    "cut gzip": (gzip.compress(JSON.encode())[:-20], "cut short"),
    "cut kubectl yaml": (YAML.encode()[:-30], "lacks apiVersion or kind"),
    "a stray comma": (b'{"kind": "List",\n"items": [],\n}', "line 3: it is not valid JSON: trailing comma"),
    "a tab": (b"kind: List\nitems:\n\t- a\n", "Indent YAML with spaces"),
    "pasted from a chat": (b"```yaml\n" + YAML.encode() + b"```\n", "Remove the lines of backticks"),
    "pasted from a page": (b"kind:\xc2\xa0List\nitems: []\n", "non-breaking spaces"),
    "no dashes between": (YAML.encode() * 2, "the key 'apiVersion' appears twice"),
    "a document with no kind": (YAML.encode() + b"---\nspec: {}\n", "lacks apiVersion or kind"),
    "an alias bomb": (LAUGHS.encode(), "aliases expand to more than the limit of 16 MiB"),
    "an alias of itself": (b"a: &a [*a]", "no finished anchor"),
    "a tower of aliases": (TOWER.encode(), "nested more than 100 levels"),
    "deep yaml": (b"a: " + b"[" * 1_000_000, "nested more than 100 levels"),
    "deep json": (b'{"a":' * 1_000_000, "nested more than 100 levels"),
    "a gzip bomb": (gzip.compress(b" " * (32 << 20)) * 200, "more than the limit of 400 times its size"),
}


@pytest.mark.parametrize(("data", "why"), REFUSED.values(), ids=list(REFUSED))
def test_a_bad_file_is_refused_in_a_sentence_and_in_little_memory(offline, tmp_path, data, why):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))

    (tmp_path / "bad").write_bytes(data)
    argv = [*offline.command, "podgroup", "list", "--from", "bad"]
    done = subprocess.run(argv, cwd=tmp_path, env=offline.env, preexec_fn=cap, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: cannot read file 'bad'") and why in done.stderr


def test_a_missing_or_huge_file_is_named(offline, tmp_path):
    assert "file 'gone': no such file" in offline("queue", "list", "--from", "gone", code=1).stderr
    with open(tmp_path / "huge", "wb") as sparse:
        sparse.truncate(documents.MOST_BYTES + 1)
    assert "limit of 2 GiB" in offline("queue", "list", "--from", "huge", code=1).stderr


@pytest.mark.parametrize("write", [lambda value: json.dumps(value, indent=1), yaml.safe_dump])
def test_a_malformed_object_is_placed_and_hides_no_other(offline, tmp_path, write):
    text = write(LIST | {"items": [*GROUPS, {"apiVersion": GROUPS[0]["apiVersion"], "kind": "PodGroup", "spec": 7}]})
    (tmp_path / "dump").write_text(text)
    reply = offline.json("podgroup", "list", "--from", "dump")
    last = max(n for n, line in enumerate(text.splitlines(), 1) if line.startswith(("- ", "  {")))
    assert len(reply["items"]) == 2
    assert reply["warnings"][0].startswith(f"The PodGroup in file 'dump', line {last} is malformed")


def test_a_kind_that_a_file_lacks_is_unknown_until_another_file_supplies_it(offline, saved):
    queues, groups = saved(build.queue()), saved(GROUPS)
    assert offline.json("queue", "list", "--from", queues)["items"][0]["podGroups"] is None
    assert "contains no queues" in offline("queue", "list", "--from", groups, code=1).stderr
    later = saved(build.podgroup("a", phase="Running"))
    reply = offline.json("queue", "list", "--from", queues, "--from", groups, "--from", later)
    assert (reply["items"][0]["podGroups"]["running"], reply["warnings"]) == (2, [])


MOUNT = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
WHOLE_DUMPS = {
    "no budgets": (BUDGET, [], True),
    "a waiting pod's claim": (CLAIM, [build.pod("p", volumes=MOUNT)], True),
    "a running pod's claim": (CLAIM, [build.pod("p", volumes=MOUNT, node="gpu-0")], False),
    "a waiting gang's pods": (POD, [build.podgroup("g")], True),
    "a running gang's pods": (POD, build.gang("g", on="gpu-0")[:1], False),
    "a running pod's podgroup": (PODGROUP, build.gang("g", on="gpu-0")[1:], False),
    "a pod's priority class": (PRIORITY_CLASS, [build.pod("p", priorityClassName="high")], False),
    "a live pod's owner": (JOB, [build.pod("p", owner=build.job("j"))], False),
    "a finished pod's owner": (JOB, [build.pod("p", owner=build.job("j"), phase="Failed")], True),
}


@pytest.mark.parametrize(("kind", "objects", "is_empty"), WHOLE_DUMPS.values(), ids=list(WHOLE_DUMPS))
def test_a_whole_dump_lacks_nothing_unless_its_objects_say_so(saved, kind, objects, is_empty):
    assert loading.load([saved(build.volcano(), build.nodes(1), objects)]).read(Want(kind)).sees(kind) is is_empty
    assert not loading.load([saved(build.nodes(1), objects)]).read(Want(kind)).sees(kind)


def test_yaml_scalars_and_merges_are_read_as_kubectl_reads_them(cluster):
    text = """\
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: odd}
spec:
  base: &base {a: 1, b: 2}
  merged: {<<: *base, b: 3}
  scalars: [yes, Off, ~, 010, 0x1F, 1_000, 1e3, .5, 22:22, 2027-01-01, 1.2.3, "7", 8Gi, 09, !!str 5]
"""
    theirs = json.loads(cluster.kubectl("create", "--dry-run=client", "--validate=false", "-f-", "-ojson", stdin=text))
    assert documents.parse(text.encode(), "-")[0].manifest()["spec"] == theirs["spec"]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc: #", max_size=4), inner, max_size=3),
)


@given(VALUES)
def test_a_manifest_comes_back_as_it_was_written(value):
    manifest = {"apiVersion": "v1", "kind": "Thing", "spec": value}
    for text in (json.dumps(manifest), yaml.safe_dump(manifest, default_style='"')):
        assert [each.manifest() for each in documents.parse(text.encode(), "-")] == [manifest]


@given(st.sampled_from([JSON, YAML]), st.integers(0, len(YAML)), st.integers(0, 30), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(text, at, cut, put):
    data = text.encode()
    try:
        source = loading.Files(documents.parse(data[:at] + put + data[at + cut :], "f"), "file 'f'")
    except documents.BadFile as error:
        assert error.message.startswith("cannot read file 'f'")
    else:
        assert len(source.read(Want(PODGROUP)).all(PODGROUP)) <= len(GROUPS)


def test_a_malformed_object_is_a_gap_only_where_it_could_be(offline, saved):
    good, bad = (build.pod("p", namespace=space, labels={"volcano.sh/job-name": "j"}) for space in ("ml", "cv"))
    bad["spec"]["containers"] = "none"
    unplaced = build.pod("q", labels={"volcano.sh/job-name": "j"})
    del unplaced["metadata"]["namespace"]
    file = saved(good, bad, unplaced)
    seen = {space: offline.json("pod", "list", "-n", space, "--from", file) for space in ("ml", "cv", "default")}
    assert [([pod["name"] for pod in each["items"]], len(each["warnings"])) for each in seen.values()] == [
        (["p"], 0),
        ([], 1),
        (["q"], 0),
    ]
