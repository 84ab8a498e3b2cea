import gzip
import json
from pathlib import Path

import pytest

CASES = json.loads(gzip.decompress((Path(__file__).parent / "recordings/stuck.json.gz").read_bytes()))


@pytest.mark.parametrize("name", CASES)
def test_the_diagnosis_agrees_with_what_volcano_did(name, offline, tmp_path):
    expect = CASES[name]["expect"]
    (tmp_path / "cluster.json").write_text(json.dumps(CASES[name]["cluster"]))
    answer = offline.json("diagnose", "pending", expect["target"], "-n", expect["namespace"], "--from", "cluster.json")
    (item,) = answer["items"]
    codes = [cause["code"] for cause in item["causes"]]
    assert codes[0] in [expect["cause"], *expect["alsoTrue"]]
    assert {expect["cause"], expect["then"] or expect["cause"]} <= set(codes)
    assert expect["verdict"] in (None, item["verdict"])
    assert expect["noEviction"] in (None, *(cause["code"] for cause in item["noEviction"]))
    assert any(fix["verified"] for fix in item["fixes"])
