"""Text from a cluster stays text: in every format, in errors, in completion, and in the commands that are suggested."""

import csv
import json
import re
import shlex
import signal

import pytest
import yaml

from tests.faults import world
from tests.faults.running import call, sampled
from tests.support import build

CONTROLS = "\x1b[31m\x1b]0;x\x07\x9b2J\u202e\r"
SHELL = " $(Q);`Q` 'Q"
MARKUP = "[bold]<b>|{0}%s"
RENAMED = r"""(?x) \b(ml|research|vision|batch(?![./])|legacy|finetune|detect|eval|render|rerun|tokenize|sweep-a
    |embed|segment|paused|left|loose|step|nightly|keep|h100-3|a100-2|a100-3|corpus-v2|dedicated|inference|high|low)\b"""


def renamed(text, tail):
    return re.sub(RENAMED, lambda name: f"={name[0]}{tail}", text)


def odd_file(saved, tail):
    """The busy cluster, with `tail` in the names of things and in every message."""

    def walk(value, key=""):
        if isinstance(value, dict):
            return {inner: walk(each, inner) for inner, each in value.items()}
        if isinstance(value, list):
            return [walk(each, key) for each in value]
        if not isinstance(value, str) or "json" in key or value.startswith("{"):
            return value
        return f"=1+1{tail}{value}" if key == "message" else renamed(value, tail)

    return saved(walk(world.objects()), world.EMPTY_LISTS, world.heading(renamed("ml", tail)))


def run(line, file, tail, *more, **options):
    return call("", *(renamed(word, tail) for word in shlex.split(line)), "--from", file, *more, **options)


def assert_inert(text):
    assert not (found := [line for line in text.split("\n") if not line.isprintable()]), f"controls in {found[0]!r}"


@pytest.mark.parametrize("form", ["table", "wide", "json", "yaml", "name", "csv", "markdown"])
def test_in_every_format(form, saved, complaints):
    file = odd_file(saved, tail := CONTROLS + MARKUP)
    lines = [f"{line} -o {form}" for line in world.WITH_FORMATS] + world.OWN_FORMAT * (form == "table")
    for line in (line for line in lines if sampled(line, 3)):
        with complaints.about(line):
            result = run(line, file, tail, terminal=form == "table" and not line.startswith("snapshot"))
            assert_inert(result.stdout + result.stderr)
            if form == "csv":
                cells = (cell for row in csv.reader(result.stdout.splitlines()) for cell in row)
                assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]
            elif form == "markdown":
                assert not re.search(r"(?<!\\)(<b>|\[bold)", result.stdout)
            elif form in ("json", "yaml") and result.stdout:
                assert isinstance((json.loads if form == "json" else yaml.safe_load)(result.stdout), dict)
    complaints.report()


def test_the_odd_names_do_reach_the_output(saved):
    file = odd_file(saved, CONTROLS + MARKUP)
    shown = run("diagnose pending job/finetune", file, CONTROLS + MARKUP, terminal=True).stdout
    assert r"=finetune\x1b[31m" in shown and MARKUP in shown and "fragmentation" in shown


@pytest.mark.parametrize(
    "line", ["queue get", "job view", "podgroup describe", "evict pod", "evict node", "preempt", "reserve", "defrag"]
)
def test_in_completion(line, saved):
    for tail in (CONTROLS, "\tword\nline"):
        names = call(f"__complete --from {odd_file(saved, tail)} {line} ''").stdout
        assert_inert(names.replace("\t", ""))
        assert "line" not in names.split()


def test_in_suggested_commands(saved, complaints):
    """A shell must get each name as one word, with nothing in it to expand."""
    file, seen = odd_file(saved, SHELL), 0
    more = ["diagnose pending -A --fixes", "job resume detect --dry-run", "job suspend left --dry-run", "job view x"]
    for line in (*world.WITH_FORMATS, *more):
        with complaints.about(line):
            result = run(line, file, SHELL)
            for command in re.findall(r"\b(?:vcctl|kubectl) [a-z]+ .*\$\(Q.*", result.stdout + result.stderr):
                seen += 1
                assert "Q" not in re.sub(r"""'[^']*'|"'\"""", "", command), command
    complaints.report()
    assert seen > 10


def test_in_the_servers_errors_and_warnings(cluster, proxy):
    proxy.fail(403, "/pods", message=f"no{CONTROLS}", times=None)
    proxy.fail(502, "/nodes", body=f"no{CONTROLS}".encode(), times=None)
    proxy.fail(422, method="POST", message=f"no{CONTROLS}", times=None)
    for line in ("pod list", "diagnose pending -o table", "queue create new", "gpu nodes", "queue get a\x1bb"):
        result = call("", *line.split(" "), "--kubeconfig", proxy.kubeconfig, "-v", "1")
        assert_inert(result.stdout + result.stderr)


@pytest.mark.parametrize("line", ["diagnose pending -A --after 0s", "podgroup list -A -o wide", "queue list"])
@pytest.mark.parametrize("terminal", [True, None])
def test_in_a_watch(cluster, vcctl, line, terminal):
    odd = build.queue("odd", state=f"Open{CONTROLS}{MARKUP}")
    cluster.create(build.volcano(), build.nodes(1), odd, build.gang("train", queue=f"q{CONTROLS}{MARKUP}"))
    watch = vcctl.start(*line.split(), "--watch", terminal=terminal and (40, 300))
    watch.expect(r"\x1b[31m")
    shown = "".join(watch.signal(signal.SIGTERM)[1:])
    assert not re.search("\x1b]0;x|\x07|\x9b|\u202e", shown)
