"""Help, the manual and the package, for every command there is."""

import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml

from tests.support.runner import ROOT
from vcctl.cli import app, manual, tree

PATHS = ["", *tree.COMMANDS, *tree.PROGRAMS]


def invocations(example):
    """The vcctl command lines inside a line of shell."""
    lexer = shlex.shlex(example.replace('"$(', "(").replace(')"', ")"), posix=True, punctuation_chars=True)
    lexer.whitespace_split, words = True, None
    for word in [*lexer, ";"]:
        if words is not None and word and not word.strip("|&;<>()"):
            yield words
            words = None
        elif words is not None:
            words.append(word)
        elif word in ("vcctl", *tree.PROGRAMS):
            words = [word]


@pytest.mark.parametrize("path", PATHS)
def test_help_has_an_example_and_every_example_parses(path):
    _, _, examples = app.load(path).help.partition("Examples:\n")
    shown = set()
    for program, *args in (each for line in examples.splitlines() for each in invocations(line)):
        command, title, words = app.find(program, args)
        if "--help" not in words:
            command.make_context(title, words)
        shown.add(command.path)
    assert any(each.startswith(path) for each in shown)


@pytest.mark.parametrize("path", PATHS)
def test_no_flag_has_two_meanings(path):
    flags = [flag for param in app.load(path).params for flag in param.opts if flag.startswith("-")]
    assert len(flags) == len(set(flags))


def test_the_committed_manual_and_completions_are_current():
    present = [*ROOT.glob("man/*"), *ROOT.glob("completions/*/*")]
    committed, wanted = {str(path.relative_to(ROOT)): path.read_text() for path in present}, manual.files()
    stale = sorted(name for name in committed.keys() | wanted.keys() if committed.get(name) != wanted.get(name))
    assert not stale, "Run: python -m vcctl.cli.manual"


@pytest.mark.skipif(not shutil.which("groff"), reason="needs groff")
def test_the_manual_formats_without_warnings():
    pages = "".join(text for name, text in manual.files().items() if name.startswith("man/"))
    done = subprocess.run(
        ["groff", "-k", "-man", "-Tutf8", "-ww", "-P-cbou"], input=pages, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "vsub -n train -N ml --gpus 4 -i my/image -c 'python train.py'" in done.stdout


@pytest.mark.parametrize(("name", "verb"), [("vcctl-diagnose", "pending"), ("vcctl-failed", "failed")])
def test_the_k9s_plugin_names_a_command_that_parses(name, verb):
    plugin = yaml.safe_load((ROOT / "deploy/k9s-plugin.yaml").read_text())["plugins"][name]
    command, title, words = app.find("vcctl", plugin["args"][plugin["args"].index("vcctl") + 1 :])
    assert title == f"vcctl diagnose {verb}"
    assert "$RESOURCE_NAME/$NAME" in str(command.make_context(title, words).params)


def test_the_wheel_holds_the_programs_the_manual_and_the_completions(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        entry_points = wheel.read(next(name for name in names if name.endswith("entry_points.txt"))).decode()
    for program in ("vcctl", *tree.PROGRAMS):
        assert f"\n{program} = " in entry_points
        for shared in (f"man/man1/{program}.1", f"bash-completion/completions/{program}"):
            assert any(name.endswith(f".data/data/share/{shared}") for name in names)
    assert "vcctl/cli/completion/scripts/zsh" in names
