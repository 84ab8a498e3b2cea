"""Files that a released vcctl wrote or read. They are never made again: every later release must open them whole."""

import gzip
import json
from pathlib import Path

from vcctl.objects.kubernetes.selectors import LabelSelector, Requirement
from vcctl.objects.stored.policy import NEVER, Policy, Rule, Terms
from vcctl.sources.files import policy

STORED = Path(__file__).with_name("stored")
SNAPSHOT = STORED / "snapshot-1.json.gz"


def contents(text):
    shelves = json.loads(text)["kinds"]
    return {(shelf["kind"], each["metadata"]["uid"]) for shelf in shelves for each in shelf.get("objects", ())}


def test_a_snapshot_of_version_one_loses_no_object(offline):
    again = offline("snapshot", "-", "--from", SNAPSHOT, code=0)
    assert "malformed" not in again.stderr
    assert contents(again.stdout) == contents(gzip.decompress(SNAPSHOT.read_bytes()))


def test_a_snapshot_of_version_one_gives_the_answers_that_it_gave(offline):
    found = offline.json("diagnose", "pending", "--from", SNAPSHOT)["items"]
    assert {each["target"]: (each["verdict"], each["causes"][0]["code"]) for each in found} == {
        "job/eval": ("stuck", "node-selector-mismatch"),
        "job/finetune": ("waiting", "fragmentation"),
        "job/render": ("stuck", "taint-not-tolerated"),
        "job/rerun": ("stuck", "queue-closed"),
        "job/tokenize": ("stuck", "pvc-missing"),
        "job/train": ("waiting", "queue-capability-full"),
    }
    total = offline.json("gpu", "nodes", "--from", SNAPSHOT)["total"]
    assert (total["cards"], total["freeCards"], total["usableCards"]) == (62, 21, 13)
    assert [each["pod"] for each in offline.json("gpu", "pods", "--idle", "--from", SNAPSHOT)["items"]] == [
        "notebook-worker-0"
    ]


def test_a_policy_of_version_one_keeps_every_setting():
    gold, early = LabelSelector({"tier": "gold"}), LabelSelector({}, [Requirement("tier", "In", ["test", "dev"])])
    allow = frozenset({"notify", "publish", "clean"})
    assert policy.read(str(STORED / "policy-1.yaml"), ["pvc-missing"]) == Policy(
        defaults=Terms(after=1200, allow=allow, cool_down=3600, max_attempts=5, max_gpu_hours=2.5, give_up_after=NEVER),
        rules=[
            Rule(namespaces=["prod", "infra-*"], labels=gold, settings={"allow": {"notify"}, "spare": True}),
            Rule(
                queues=["research", "vision"], labels=early, causes=["pvc-missing"], settings={"give_up_after": 172800}
            ),
        ],
        max_actions_per_hour=4,
        webhook="https://hook.test/path",
    )
