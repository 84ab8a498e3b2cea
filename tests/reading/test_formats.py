import csv
import io
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support import build
from vcctl.sources.files import documents
from vcctl.views.render import formats

LISTS = ["queue list", "queue get research", "podgroup list", "podgroup stats", "pod list", "podgroup describe train"]
HOSTILE = "=cmd|'/c'!A1 \x1b]0;title\x07\x9b31m [bold]x[/] <b> \u202e\nnext"


@pytest.mark.parametrize("command", LISTS)
def test_every_format_holds_the_same_rows(offline, command):
    def output(format):
        return offline(*command.split(), "--demo", "-o", format, code=0).stdout

    reply = json.loads(output("json"))
    names = [item["name"] for item in reply["items"]]
    assert names and yaml.safe_load(output("yaml")) == reply
    assert [line.partition("/")[2] for line in output("name").splitlines()] == names
    assert [row[0] for row in csv.reader(io.StringIO(output("csv")))][1:] == names
    assert [line.split()[1] for line in output("markdown").splitlines()[2:]] == names
    assert all(name in text for text in (output("table"), output("wide")) for name in names)


def test_escapes_markup_and_formulas_stay_text(offline, saved):
    condition = {"type": "Unschedulable", "status": "True", "message": HOSTILE}
    file = saved(build.podgroup("g", queue=HOSTILE, status={"conditions": [condition]}))

    for words in (["list"], ["describe", "g"], ["stats"], *(["list", "-o", f] for f in ("json", "yaml", "markdown"))):
        shown = offline.tty("podgroup", *words, "--from", file, columns=300, env={"NO_COLOR": "1"}, code=0).stdout
        assert not set(shown) & set("\x1b\x07\x9b\u202e"), words
        assert "bold" in shown
    assert offline.json("podgroup", "list", "--from", file)["items"][0]["queue"] == HOSTILE
    _, row = csv.reader(io.StringIO(offline("podgroup", "list", "--from", file, "-o", "csv").stdout))
    assert row[1].startswith("'=cmd")
    assert r"cmd\|" in offline("podgroup", "list", "--from", file, "-o", "markdown").stdout


TRICKY = st.sampled_from(["y", "1e3", "0o7", "null", "22:22", "2027-01-01", "", "a: b", 1e22, 0.5, True, 1, None])
NESTED = st.recursive(
    TRICKY | st.text(max_size=6) | st.integers(-(2**63), 2**63),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab1 :", max_size=3), inner, max_size=3),
)


@given(NESTED)
def test_yaml_reads_back_alike_by_pyyamls_rules_and_by_kubectls(value):
    written = formats.as_yaml({"value": value})
    assert yaml.safe_load(written) == documents.parse(written.encode(), "-")[0].manifest() == {"value": value}
