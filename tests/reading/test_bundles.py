"""`--from` on what support tickets hold: folders, globs, archives and whatever kubectl printed."""

import gzip
import io
import json
import os
import tarfile
import zipfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.faults.running import call
from tests.support import build
from vcctl.errors import VcctlError
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Want
from vcctl.sources.files import documents, loading


def listed(*objects):
    return json.dumps({"apiVersion": "v1", "items": build.flatten(objects), "kind": "List"}, indent=4).encode()


def at_version(item, version):
    return item | {"metadata": item["metadata"] | {"resourceVersion": str(version)}}


TICKET = {
    "a/groups.json": listed(at_version(build.podgroup("a", phase="Running"), 10)),
    "a/logs.txt": b'\xff{"apiVersion": broken',
    "b/earlier.yaml": yaml.safe_dump(json.loads(listed(at_version(build.podgroup("a"), 9)))).encode(),
    "b/more.txt": b"Warning: v1 is deprecated\r\n".decode().encode("utf-16")
    + listed(build.podgroup("b")).decode().encode("utf-16-le"),
    "b/deep/c.json.gz": gzip.compress(listed(build.podgroup("c"))),
    "b/._more.json": b'\0"apiVersion":',
    "mine.yaml": b"apiVersion: scheduling.volcano.sh/v1beta1\nkind: PodGroup\nmetadata: {name: unsent}\n",
    "notes.md": b"We ran this:\n```\napiVersion: v1\n```\n",
    "scheduler.log.1": b"apiVersion: [",
    "screen.png": b"\x89PNG\r\n\x1a\n\0\0",
    "values.yaml": b"- {{ broken",
}
GROUPS = [["a", "Running"], ["b", "Pending"], ["c", "Pending"]]


def tarred(files, mode="w"):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as tar:
        for name, content in files.items():
            (member := tarfile.TarInfo(f"./{name}")).size = len(content)
            tar.addfile(member, io.BytesIO(content))
        link = tarfile.TarInfo("link.json")
        link.type, link.linkname = tarfile.SYMTYPE, "gone.json"
        tar.addfile(link)
    return data.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as opened:
        for name, content in files.items():
            opened.writestr(name, content)
    return data.getvalue()


@pytest.fixture
def write(tmp_path, monkeypatch):
    def files(contents, under="."):
        for name, content in contents.items():
            (path := Path(under, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    monkeypatch.chdir(tmp_path)
    return files


def groups(line):
    reply = call(line)
    assert reply.code == 0, reply.stderr
    return [row[0:3:2] for row in reply.rows[1:]]


ARCHIVES = {
    **{mode: tarred(TICKET, f"w:{mode}") for mode in ("tar", "gz", "bz2", "xz")},
    "zip": zipped(TICKET),
    "a tar in a zip": zipped({"inner.tgz": tarred(TICKET, "w:gz")}),
}


@pytest.mark.parametrize("form", ARCHIVES)
def test_an_archive_is_read_like_its_files_and_nothing_is_extracted(write, form):
    write({"ticket": ARCHIVES[form]})
    assert groups("podgroup list --from ticket") == GROUPS
    assert os.listdir() == ["ticket"]


def test_an_archive_can_be_piped(offline):
    assert len(offline("podgroup", "list", "--from", "-", stdin=ARCHIVES["gz"], code=0).rows) == 4


@pytest.mark.parametrize(
    "line",
    [
        "podgroup list --from t",
        "podgroup list --from t/a t/b t/mine.yaml t/notes.md t/scheduler.log.1 t/screen.png t/values.yaml",
        "--from t/a t/b podgroup list",
        "podgroup list --from 't/*'",
    ],
)
def test_a_tree_or_a_glob_is_read_with_the_newest_copy_of_each_object(write, line):
    write(TICKET, "t")
    os.mkfifo("t/a/pipe.json")
    os.symlink("..", "t/a/loop")
    assert groups(line) == GROUPS


def test_a_repeated_option_still_lets_the_last_copy_count(write):
    write(TICKET)
    assert groups("podgroup list --from a --from b/earlier.yaml") == [["a", "Pending"]]


def test_a_commands_own_arguments_are_not_taken_for_files(write):
    write({"1.json": listed(build.podgroup("train")), "2.json": listed(build.queue()), "train/code.py": b""})
    for line in ("--from 1.json 2.json train", "--from 1.json train", "train --from 1.json 2.json"):
        assert call(f"podgroup describe -o json {line}").code == 0, line
    assert "FILE" in call("snapshot --from 1.json 1.json 2.json").stderr  # and the last match is not overwritten
    for line in 2 * ["--from 1.json out.json", "--from 1.json 2.json train/out.json", "out.json --from 1.json 2.json"]:
        assert call(f"snapshot {line}").code == 0, line
    assert "is also being read" in call("snapshot train/out.json --from train").stderr
    assert Path("2.json").read_bytes() == listed(build.queue())


SNAPSHOT = b'{"apiVersion": "vcctl.volcano.sh/v1", "kind": "Snapshot"}'
SPACES = b'{"apiVersion": "v1"}'.ljust(30 << 20)
REFUSED = {
    "only logs": (lambda: tarred({"a.log": b"x"}), "contains no Kubernetes objects"),
    "cut JSON": (lambda: zipped({"pods.json": listed(build.pod("p"))[:99]}), "'bad/pods.json', line"),
    "cut text": (lambda: zipped({"pods.txt": b"Warning: x\n" + listed(build.pod("p"))[:99]}), "'bad/pods.txt', line"),
    "no kind": (lambda: zipped({"pods.json": listed(build.pod("p") | {"kind": ""})}), "lacks apiVersion or kind"),
    "cut YAML": (lambda: zipped({"pods.yaml": b"apiVersion: v1\nitems:\n- kind: Pod\n"}), "Was it cut short?"),
    "a tar cut between files": (lambda: tarred({"a.json": listed(), "b.json": listed()})[:1024], "cut short"),
    "a tar cut in a file": (lambda: ARCHIVES["tar"][:600], "cut short"),
    "a cut zip": (lambda: ARCHIVES["zip"][:-40], "cut short"),
    "a cut xz": (lambda: ARCHIVES["xz"][:-40], "cut short"),
    "bzip2 in a zip": (lambda: zipped(TICKET, zipfile.ZIP_BZIP2), "Unpack it"),
    "two snapshots": (lambda: zipped({"1.json": SNAPSHOT, "2.json": SNAPSHOT}), "are both snapshots"),
    "many small bombs": (lambda: zipped({f"{n}.json.gz": gzip.compress(SPACES) for n in "abc"}), "400 times"),
    "nesting": (lambda: zipped({"1.zip": zipped({"2.zip": zipped({"3.zip": zipped({})})})}), "more than 3 deep"),
    "a cut log": (lambda: listed() + b"\n==== START logs for container a of pod b/c ====\n", "middle of a pod's log"),
    "kubectl's error": (lambda: listed() + b"\nError from server (Forbidden): no\n", "may lack objects"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_bundle_is_refused_in_a_sentence(write, name):
    write({"bad": REFUSED[name][0]()})
    reply = call("podgroup list", "--from", "bad")
    assert reply.code == 1 and REFUSED[name][1] in " ".join(reply.stderr.split())


def test_the_limit_on_size_is_for_all_files_together(write, monkeypatch):
    write(dict.fromkeys(("1.json", "2.json"), text := listed(build.podgroup("g"))))
    monkeypatch.setattr(documents, "MOST_BYTES", len(text) + 1)
    assert "with the files before it" in call("podgroup list --from .").stderr


@given(st.sampled_from(["tar", "zip", "gz"]), st.integers(0, 4000), st.binary(min_size=1, max_size=4))
def test_a_damaged_archive_is_read_or_refused_and_never_crashes(tmp_path_factory, form, at, put):
    data, path = ARCHIVES[form], tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data[: at % len(data)] + put + data[at % len(data) + len(put) :])
    try:
        assert not loading.load([str(path)]).read(Want(POD)).all(POD)
    except VcctlError as error:
        assert "damaged" in error.message


def test_kubectls_warnings_are_passed_over_and_lines_keep_their_numbers(write):
    asides = b"Warning: v1 Endpoints is deprecated: use: x\nE0104 12:00:00.1  7 memcache.go:2] couldn't get: it\n"
    write({"both": asides + listed(build.podgroup("a")) + b"\n" + asides + listed(build.podgroup("b"))})
    write({"broken": asides + b'{"kind": "List",\n}'})
    assert [name for name, _ in groups("podgroup list --from both")] == ["a", "b"]
    assert "line 4" in call("podgroup list --from broken").stderr


def test_real_dumps_answer_as_the_cluster_or_say_that_they_are_partial(cluster, write):
    cluster.create(build.volcano(), build.node("gpu-0"))  # with no address, so that no kubelet is asked for logs
    cluster.create(build.gang("big", gpus=8, on="gpu-0", namespace="ml"), build.gang("late", gpus=8, phase="Inqueue"))
    rest = "queues,podgroups,configmaps,priorityclasses"
    write({"rest.json": cluster.kubectl("get", rest, "-A", "-o", "json").encode()})
    write({"own.json": cluster.kubectl("get", "queues,podgroups", "-o", "json").encode()})

    def verdict(*paths):
        reply = call("diagnose pending podgroup/late -o json", "--from", *paths).json
        return reply["items"][0]["verdict"], any("Take it with -A" in each for each in reply["warnings"])

    for form in ("json", "yaml"):
        printed = cluster.kubectl("cluster-info", "dump", "-A", "-o", form)
        assert "==== START logs" in printed
        write({f"printed.{form}": printed.encode()})
        cluster.kubectl("cluster-info", "dump", "-A", "-o", form, f"--output-directory={Path(form).absolute()}")
        assert verdict(f"printed.{form}", "rest.json") == verdict(f"./{form}", "./rest.json") == ("waiting", False)
    write({"narrow.json": cluster.kubectl("cluster-info", "dump").encode()})
    assert verdict("narrow.json", "own.json") == verdict("narrow.json", "rest.json") == ("unknown", True)


def holding(gpus):
    return build.queue("team") | {"status": {"state": "Open", "allocated": build.amounts(gpus)}}


def running(namespace, gpus=8):
    return build.gang(namespace, gpus=gpus, on="gpu-0", namespace=namespace, queue="team")


DOWN = [each | {"status": {}} if each["kind"] == "Deployment" else each for each in build.volcano()]
DUMPS = {
    "all that the queue holds": ([build.volcano(), holding(8), running("ml")], True),
    "less than the queue holds": ([build.volcano(), holding(9), running("ml")], False),
    "a status that lags": ([build.volcano(), holding(17), running("ml"), running("cv")], True),
    "two namespaces of many": ([build.volcano(), holding(32), running("ml"), running("cv")], False),
    "a scheduler that is down": ([DOWN, holding(32), running("ml")], True),
    "only the podgroups of all namespaces": ([running("ml"), running("cv")[:1]], False),
    "a cluster with no trace of Volcano": ([at_version(build.node("n"), 1), running("ml")], False),
    "an example": ([build.node("n"), running("ml")], True),
}


@pytest.mark.parametrize(("objects", "is_whole"), DUMPS.values(), ids=list(DUMPS))
def test_a_dump_is_partial_if_its_objects_say_so(saved, objects, is_whole):
    read = loading.load([saved(objects)]).read(Want(POD))
    assert (read.sees(POD), read.sees(POD, "ml")) == (is_whole, True)


def test_a_snapshot_of_a_partial_dump_stays_partial(saved, write):
    assert call("snapshot kept.json", "--from", saved(holding(16), running("ml"))).code == 0
    assert not loading.load(["kept.json"]).read(Want(POD)).sees(POD)
    assert "It has those of ml" in call("pod list -n cv --from kept.json").stderr


@pytest.mark.parametrize(
    ("later", "is_refused"),
    [("stays new", True), ("stays ends new", False), ("stays", False), ("new", False)],
)
def test_dumps_of_pods_from_different_times_are_not_mixed(write, later, is_refused):
    def dump(names, version):
        return listed([at_version(build.pod(name, hours=1 if name == "new" else 5), version) for name in names.split()])

    write({"monday.json": dump("stays ends", 1), "friday.json": dump(later, 2)}, under="t")
    if is_refused:
        with pytest.raises(VcctlError, match=r"monday\.json.* and .*friday\.json.* list pods at different times"):
            loading.load(["t"])
    else:
        assert {pod.name for pod in loading.load(["t"]).read(Want(POD)).all(POD)} == {"stays", "ends", *later.split()}
