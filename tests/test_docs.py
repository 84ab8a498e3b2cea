import re
import runpy
import shlex
from pathlib import Path

import pytest

from tests.faults import world
from tests.faults.running import call
from tests.shell.test_manual import invocations
from vcctl.analysis.diagnosis import catalogue
from vcctl.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOT_OUR_KEYS = {
    *("allocated", "guarantee", "capability", "reserved", "deserved", "available", "limitedBy", "needs", "frees"),
    *("requests", "minResources", "minTaskMember", "podsThatFit", "labels", "spec", "status", "changes"),
}
"""Fields that hold a manifest, or a map from names in the cluster."""


def test_generated_pages_are_current(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    for name, make in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == make(), "run python docs/generate.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)$", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text(encoding="utf-8")))
    assert listed == {page.name for page in PAGES[1:]}


def test_every_cause_in_the_manual_is_one_that_the_code_can_give():
    sources = [
        path for path in (ROOT / "vcctl").rglob("*.py") if path.name != "catalogue.py" and "fixes" not in path.parts
    ]
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    assert [code for code in catalogue.ENTRIES if f'"{code}"' not in text] == []


def test_the_readmes_daily_tasks_run_on_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = PAGES[0].read_text(encoding="utf-8").partition("## Daily tasks")[2].partition("\n## ")[0]
    tasks = [task for task in re.findall(r"`vcctl ([^`]+)`", table) if not task.startswith("job logs")]
    assert tasks
    for line, _, file in (task.partition(" > ") for task in tasks):
        result = call(line, "--demo")
        assert result.code == 0, f"{line}: {result.stderr}"
        if file:
            Path(file).write_text(result.stdout)


def test_every_command_in_a_code_block_parses():
    blocks = (block for page in PAGES for block in page.read_text(encoding="utf-8").split("```")[1::2])
    lines = [line for block in blocks for line in block.splitlines() if re.search(r"(^|[$|&] )vcctl ", line)]
    assert lines
    for program, *args in (each for line in lines for each in invocations(line)):
        command, title, words = app.find(program, args)
        assert not command.children, shlex.join(args)
        command.make_context(title, words)


def test_the_manual_names_every_json_field(tmp_path, monkeypatch):
    def fields(value):
        if isinstance(value, list):
            return set().union(*map(fields, value))
        if not isinstance(value, dict):
            return set()
        return set(value).union(*(fields(inner) for key, inner in value.items() if key not in NOT_OUR_KEYS))

    monkeypatch.chdir(tmp_path)
    world.write_files(tmp_path)
    named = set(re.findall(r'[`".](\w+)(?=[`"\[])', "".join(page.read_text(encoding="utf-8") for page in PAGES)))
    results = {line: call(line, "--demo", "-o", "json") for line in world.WITH_FORMATS}
    replies = {line: result.json for line, result in results.items() if '"warnings"' in result.stdout}
    assert {line: sorted(missing) for line, reply in replies.items() if (missing := fields(reply) - named)} == {}
