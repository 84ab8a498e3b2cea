"""Every reader of a user's file refuses a bomb at a stated limit, in little memory and little processor time."""

import gzip
import resource
import subprocess

import pytest

from tests.faults.test_parsers import MERGES
from tests.reading.test_files import LAUGHS, TOWER

READERS = {
    "kubeconfig": "queue list --kubeconfig",
    "policy": "recover --demo --dry-run --policy",
    "job": "job run --demo --dry-run -f",
    "fit": "diagnose fit --demo -f",
    "flow": "jobflow create --demo --dry-run -f",
    "template": "jobtemplate create --demo --dry-run -f",
}
TOO_MANY, TOO_DEEP = "aliases expand to more than the limit of 16 MiB", "nested more than"
BOMBS = {
    "aliases": (LAUGHS.encode(), TOO_MANY),
    "merges": (MERGES.encode(), TOO_MANY),
    "a tower of aliases": (TOWER.encode(), TOO_DEEP),
    "deep yaml": (b"a: " + b"[" * 500_000, TOO_DEEP),
    "deep json": (b'{"a":' * 150_000 + b"1" + b"}" * 150_000, TOO_DEEP),
    "gzip": (gzip.compress(b" " * (4 << 20)) * 200, "than the limit of"),
}


def refusal(offline, line, file):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    argv, env = [*offline.command, *line.split(), file], offline.env | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(argv, env=env, preexec_fn=cap, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    return done.stderr


@pytest.mark.parametrize("bomb", BOMBS)
@pytest.mark.parametrize("reader", READERS)
def test_a_bomb_is_refused(offline, tmp_path, reader, bomb):
    data, why = BOMBS[bomb]
    (file := tmp_path / "bomb").write_bytes(data)
    never_unpacked = (reader, bomb) == ("kubeconfig", "gzip")
    assert ("not UTF-8" if never_unpacked else why) in refusal(offline, READERS[reader], file)


@pytest.mark.parametrize(("reader", "limit"), [("kubeconfig", "32 MiB"), ("policy", "1 MiB")])
def test_an_endless_file_is_refused(offline, reader, limit):
    assert f"larger than the limit of {limit}" in refusal(offline, READERS[reader], "/dev/zero")
