"""How the program ends when something goes wrong around it, and how it reads a command line."""

import shlex
import signal
import subprocess
import sys

import pytest

from tests.support import build
from tests.support.programs import eventually


def in_shell(offline, script):
    """`$VCCTL` is the program. The runner would fail a test on an internal error, so this goes round it."""
    env = offline.env | {"VCCTL": shlex.join(offline.command)}
    return subprocess.run(["bash", "-c", script], env=env, cwd=offline.folder, capture_output=True, text=True)


def test_a_closed_pipe_is_quiet(offline, saved):
    dump = saved(build.job(f"job-{number}") for number in range(3000))
    done = in_shell(offline, f'$VCCTL job list --from {dump} | head -1 >/dev/null; exit "${{PIPESTATUS[0]}}"')
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize("words", ["version", "--help", "completion bash", "job list -A --demo -o json"])
def test_a_full_disk(offline, words):
    done = in_shell(offline, f"$VCCTL {words} >/dev/full")
    assert (done.returncode, done.stderr) == (1, "error: cannot write the output: no space left on device\n")


def test_closed_streams(offline):
    assert in_shell(offline, "$VCCTL version <&- >&- 2>&-").returncode == 0
    assert in_shell(offline, "$VCCTL nonsense 2>/dev/full").returncode == 2


def test_output_that_the_terminal_cannot_encode(offline, saved):
    dump = saved(build.job("a", labels={"volcano.sh/job-type": "café"}))
    result = offline("job", "list", "--from", dump, env={"PYTHONIOENCODING": "ascii"}, code=1)
    assert "encoding lacks" in result.stderr


def test_an_argument_that_is_not_text(vcctl):
    assert "not valid UTF-8" in vcctl("job", "view", "caf\udce9", code=1).stderr


def test_ctrl_c(vcctl, proxy):
    proxy.hang()
    running = vcctl.start("job", "list")
    eventually(lambda: proxy.requests)
    assert running.signal(signal.SIGINT) == (130, "", "error: interrupted\n")


def test_a_bug_is_one_sentence_unless_asked_and_never_shows_locals(offline):
    (offline.folder / "broken.py").write_text(
        "import os, platform\n"
        "from vcctl.cli.main import main\n"
        "def broken():\n"
        "    token = os.environ['TOKEN']\n"
        "    return 1 / 0\n"
        "platform.machine = broken\n"
        "main()\n"
    )
    quiet, verbose = (in_shell(offline, f"TOKEN=hunter2 {sys.executable} broken.py version {v}") for v in ("", "-v 1"))
    assert (quiet.returncode, "internal error" in quiet.stderr, "Traceback" in quiet.stderr) == (1, True, False)
    assert (verbose.returncode, "Traceback" in verbose.stderr, "hunter2" in verbose.stderr) == (1, True, False)


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("job list -A -q=q", "b"),
        ("job list -Aqq", "b"),
        ("job list --all_namespaces=TRUE -q other --queue q", "b"),
        ("job list -A --all-namespaces=false", "a"),
        ("job list -A=0", "a"),
        ("job list -Aq=q", "b"),
        ("job list -Aqq -A=false", ""),
        ("job list -A -q --all_namespaces=false", ""),
        ("job list --all-namespaces true", "a b"),
        ("-n ml job list", "b"),
        ("job -A -q q list", "b"),
        ("job list -q=", "a"),
    ],
)
def test_forms_that_go_programs_accept(offline, saved, words, wanted):
    first, second = saved(build.job("a")), saved(build.job("b", namespace="ml", queue="q"))
    result = offline("--from", first, *words.split(), "--from", second, "-oname", code=0)
    assert result.stdout.split() == [f"job/{name}" for name in wanted.split()]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("jbo list -n ml", "Did you mean 'vcctl job'?"),
        ("job get -A", "Did you mean 'vcctl job list'?"),
        ("job get train", "Did you mean 'vcctl job view'?"),
        ("get queues", "Did you mean 'vcctl queue list'?"),
        ("describe pg train", "Did you mean 'vcctl podgroup describe'?"),
        ("nodes", "Did you mean 'vcctl gpu nodes'?"),
        ("drain gpu-0", "Did you mean 'vcctl evict node'?"),
        ("diagnose train", "Its commands are pending, fit, cluster, failed, evicted."),
        ("queue get vision -n ml", "-n is the name and not a namespace"),
        ("queue describe vision -n ml", "-n is the name and not a namespace"),
        ("queue describe queue/", "name is empty"),
        ("help nonsense", "no command 'nonsense'"),
        ("job list --all-namespaces=maybe", "true or false"),
        ("job view a b", "extra argument"),
        ("job run a b -- c", "extra argument(s) (b)"),
        ("job list -o xml", "not one of"),
    ],
)
def test_wrong_usage(offline, words, message):
    result = offline(*words.split(), code=2)
    assert (result.stdout, message in result.stderr) == ("", True)


def test_words_after_two_dashes_are_left_as_they_are(offline):
    words = ["--dry-run=false", "--all_namespaces", "--", "-h"]
    shown = offline("job", "run", "a", "--dry-run", "-o", "json", "--", *words, code=0).json
    assert shown["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["command"] == words


def test_help_keeps_a_commands_own_options_apart(offline):
    shown = offline("help", "job", "list", code=0).stdout
    assert shown == offline("job", "-h", "list", code=0).stdout
    own, shared = shown.split("Shared options:")
    assert ("--queue" in own, "--context" in own, "--context" in shared) == (True, False, True)


@pytest.mark.parametrize("words", ["--help", "__complete job l", "job run --help"])
def test_help_and_completing_a_command_import_no_heavy_library(offline, words):
    imported = offline(*words.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}, code=0).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"urllib3", "yaml", "msgspec", "rich", "pydantic"}


@pytest.mark.parametrize("words", ["queue tree", "diagnose pending train"])
def test_a_table_in_a_pipe_imports_no_drawing_library(offline, words):
    imported = offline(*words.split(), "--demo", env={"PYTHONPROFILEIMPORTTIME": "1"}, code=0).stderr
    assert not {line.rpartition("|")[2].strip() for line in imported.splitlines()} & {"rich", "tabulate"}
