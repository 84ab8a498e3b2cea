"""What holds for every screen: it fits 80 columns, its colours suit any background, and its commands can be copied."""

import re
import shlex
import signal
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.color import Color

from tests.faults import world
from tests.support import build
from tests.support.cluster import rule
from vcctl import sentences
from vcctl.cli import app, env, main, tree
from vcctl.views.render import formats, terminal, text
from vcctl.views.render.view import Column, Screen, View

MISTAKES = ["nonsense", "job list -o xml", "diagnose pending trian", "preempt eval --dry-run", "evict job embed"]
DIAGNOSES = [f"diagnose pending {job}" for job in ("train", "rerun", "eval", "render", "tokenize")]
SCREENS = [*world.WITH_FORMATS, *DIAGNOSES, *MISTAKES, "gpu nodes --by use", "gpu pods -A --idle"]
TOO_WIDE = {"podgroup list -A"}
"""A podgroup's name ends in a UID, and names are never cut."""
COLOUR = re.compile(r"\x1b\[([0-9;]*)m")


@pytest.fixture
def shown(capsys, monkeypatch, tmp_path):
    """Runs a command line in this process, and gives all that a terminal of that width would get."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    world.write_files(tmp_path)

    def run(line, *words, columns=80, program="vcctl"):
        monkeypatch.setenv("COLUMNS", str(columns))
        with monkeypatch.context() as patch:
            patch.setattr(sys.stdout, "isatty", lambda: True)
            patch.setattr(sys, "stderr", sys.stdout)
            main.run([*shlex.split(line), *words], program)
        output = re.sub(r".*\r\x1b\[K", "", capsys.readouterr().out)
        assert output and "internal error" not in output
        return output

    return run


def rows(output):
    return COLOUR.sub("", output).splitlines()


def too_long(output):
    """A command is left for the terminal to fold, which puts no line break into a copy."""
    return [row for row in rows(output) if len(row) > 80 and not row.lstrip().startswith(("vcctl ", "kubectl "))]


def luminance(rgb):
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in rgb)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def is_legible(number):
    """By WCAG's contrast ratio, on white and on a dark grey. The first 16 colours are whatever a theme makes them."""
    own, dark = luminance(Color.from_ansi(number).get_truecolor().normalized) + 0.05, luminance([0.12] * 3) + 0.05
    return number >= 16 and min(1.05 / own, own / dark) >= 3


@pytest.mark.parametrize("line", SCREENS)
def test_a_screen_fits_and_is_legible_on_light_and_dark(shown, line):
    output = shown(line, "--demo")
    assert line in TOO_WIDE or too_long(output) == []
    for style in set(COLOUR.findall(output)):
        match = re.fullmatch(r"[012]|(?:[12];)?38;5;(\d+)", style)
        assert match and (not match[1] or is_legible(int(match[1]))), style


@pytest.mark.parametrize("path", ["", *tree.COMMANDS, *tree.PROGRAMS])
def test_help_fits_and_breaks_no_word(shown, path):
    output = shown("--help", program=path) if path in tree.PROGRAMS else shown(path, "--help")
    assert too_long(output) == [] and output.isascii()
    assert [row for row in rows(output) if row.count("`") % 2] == []
    command, unwrapped = app.load(path), " ".join(output.split())
    meanings = [meaning for _, listed in command.sections(command.context_class(command)) for _, meaning in listed]
    wanted = (" ".join(each.replace("\b", "").split()) for each in (command.help, *meanings))
    assert [each for each in wanted if each not in unwrapped] == []


def test_help_gives_defaults_with_their_units(shown):
    said = " ".join(shown("evict node --help").split())
    assert "How long to wait. Default: 10m." in said and "grace period. At least 1." in said


@pytest.mark.parametrize("sentence", ["To uncordon: {}", "It is still held; `{}` lifts that.", "  {}"])
def test_a_command_inside_prose_stays_on_one_row(sentence):
    command, (before, after) = sentences.vcctl("release", f"node/{'gke-pool-' * 6}0", "-n", "ml"), sentence.split("{}")
    wrapped = terminal.render([text.prose(before + command + after)], Screen(False, True, 80))
    assert any(str(command) in row for row in wrapped)


WORDS = st.sampled_from(["a", "queue", "[bold]", "训练任务", "n" * 50, "`" + sentences.vcctl("release", "job/a") + "`"])


@given(st.lists(st.tuples(WORDS, st.sampled_from(["", "bold"])), max_size=30), st.integers(40, 90), st.integers(0, 12))
def test_wrapping_loses_nothing_and_only_a_word_too_wide_sticks_out(words, width, hang):
    line = text.prose("Label:".ljust(hang + 1), *((" " + word, style) for word, style in words), hang=hang)
    wrapped = rows("\n".join(terminal.render([line], Screen(False, True, width))))
    assert " ".join(wrapped).split() == " ".join(["Label:", *(str(word) for word, _ in words)]).split()
    assert all(row.count("`") % 2 == 0 for row in wrapped)
    assert all(len(row) - len(row.lstrip()) == hang for row in wrapped[1:])
    assert all(cell_len(row) <= width or row.endswith("n" * 50) for row in wrapped)


def test_the_queue_tree_has_branches_on_a_terminal_and_indents_in_a_pipe(shown, offline, saved):
    parents = {"root": "", "a": "root", "a1": "a", "lost": "gone"}
    file = saved(build.volcano(), build.nodes(1), (build.queue(name, parent=up) for name, up in parents.items()))
    drawn = ["root", "├── a", "│   └── a1", "└── default", "lost"]
    assert [row[:11].rstrip() for row in rows(shown("queue tree --from", file))[1:6]] == drawn
    piped = offline("queue", "tree", "--from", file, code=0).stdout.splitlines()[1:]
    assert [row[:11].rstrip() for row in piped] == ["root", "  a", "    a1", "  default", "lost"]


@pytest.mark.parametrize("count", [0, 2, 2000])
def test_markdown_has_the_same_cells_at_any_length(count):
    columns = [Column("Name", lambda _: "a|b"), Column("Version", lambda _: "1.10")]
    table = formats.as_markdown(View(rows=range(count), columns=columns, name=str, data=dict))
    header, rule, *body = table.replace(" ", "").splitlines()
    assert (header, set(rule), body) == ("|Name|Version|", {"|", "-"}, [r"|a\|b|1.10|"] * count)


def test_only_a_narrow_terminal_loses_columns_and_it_says_which(shown, offline):
    every = offline("job", "list", "--demo", code=0).rows[0]
    header, *_, note = rows(shown("job list --demo", columns=90))
    assert note == "Left out to fit: Creation, JobType, Replicas, Min, Unknown, RetryCount (see -o wide)"
    assert header.split() == [name for name in every if name not in note]
    assert rows(shown("job list --demo", columns=160))[0].split() == every
    assert [name for name in rows(shown("job list --demo -o wide"))[0].split() if name in every] == every
    assert rows(shown("job list --demo", columns=30))[0].split() == every  # it wraps whatever is left out


def test_progress_never_wraps(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with terminal.Terminal().progress("Reading context 'arn:aws:eks:eu-west-1:123456789012:cluster/production'"):
        assert len(capsys.readouterr().err) == 39


def test_a_queue_with_many_holders_does_not_show_some_as_all(shown, saved):
    gangs = (build.gang(f"g{number}", gpus=1, on=f"gpu-{number % 2}") for number in range(11))
    assert "and others" in " ".join(
        shown("queue describe default --from", saved(build.volcano(), build.nodes(2), gangs)).split()
    )
    assert "and others" not in " ".join(shown("queue describe research --demo").split())


def test_status_counts_the_causes_that_it_leaves_out(shown):
    assert "and 1 more cause" in shown("status --demo")


def test_status_does_not_take_unseen_for_absent(cluster, vcctl):
    cluster.create(build.volcano(), build.gang("elsewhere", namespace="other"))
    alice = cluster.user("alice", [rule("list", "podgroups pods")], namespace="ml")
    said = {row[0]: " ".join(row[1:]) for row in vcctl("status", kubeconfig=alice, code=0).rows if row}
    assert (said["Controller:"], said["Pending:"]) == ("unknown", "nothing, in what could be read")


def test_suggested_commands_come_with_the_options_that_chose_the_cluster(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1), build.queue("shut", state="Closed"), build.gang("a", queue="shut"))
    asked, aimed = ("diagnose", "pending", "a"), "vcctl --context test queue operate shut -a open"
    assert aimed in vcctl(*asked, "--context", "test", code=0).stdout
    assert vcctl.json(*asked, "--context", "test")["items"][0]["fixes"][0]["commands"] == [aimed]
    assert "vcctl queue operate shut" in vcctl(*asked, code=0).stdout
    late = vcctl(*shlex.split(aimed)[1:], "--wait", "--timeout", "0.1s", code=4)
    assert "vcctl --context test status" in late.stderr


def test_options_reach_each_step_of_a_pipeline_and_no_text_that_only_looks_like_a_command():
    said = "printf %s 'x | kubectl delete: `vcctl release` {}' | "
    assert sentences.render(said + sentences.kubectl("create", "a b"), "-k") == said + "kubectl -k create 'a b'"


@pytest.mark.parametrize("form", ["table", "wide", "json", "yaml", "csv", "markdown"])
def test_every_suggested_command_in_every_format_has_the_options(shown, saved, monkeypatch, form):
    monkeypatch.setattr(env.Env, "cluster_options", "--context prod")
    file = saved(world.heading(), world.EMPTY_LISTS, world.objects())
    more = ["diagnose pending -A --fixes", "diagnose pending left", "diagnose evicted left", "job view left"]
    more += [f"{line} --dry-run" for line in ("job resume left", "evict job left --hold", "preempt render")]
    said = "\n".join(shown(line, "--from", str(file), "-o", form) for line in [*world.WITH_FORMATS, *more])
    verbs = "|".join(["status", "queue", "job", "diagnose", "evict", "preempt", "release", "recover", "scheduler"])
    assert re.findall(rf".*(?:vcctl (?:{verbs})\b|kubectl (?!--context prod)).*", said) == []
    assert said.count("vcctl --context prod ") >= 3


def test_notes_and_watch_lines_have_the_options_too(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1))
    plan = vcctl.json("evict", "node", "gpu-0", "--dry-run", "--context", "test")
    assert plan["notes"] == ["To uncordon: vcctl --context test release node/gpu-0"]
    cluster.create(build.job("train", hours=1))
    cluster.patch("Job", "train", {"status": {"state": {"phase": "Aborted"}}})
    cluster.patch("Job", "train", {"metadata": {"annotations": world.held(world.JOBS, "abort")}})
    watching = vcctl.start("diagnose", "pending", "--watch", "-o", "json", "--context", "test")
    watching.expect("vcctl --context test release job/train -n default")


def test_the_command_that_lifts_a_hold_names_its_namespace(shown, saved):
    assert "`vcctl release job/left -n ml`" in shown("diagnose evicted left -n ml --from", saved(world.objects()))


def test_a_watch_wraps_its_warnings_where_it_would_cut_them(cluster, vcctl):
    cluster.create(build.volcano(), build.podgroup("lost", queue="gone" * 12))
    watch = vcctl.start("queue", "list", "--watch", terminal=(24, 80))
    watch.expect("Watching")
    seen = watch.signal().plain
    assert "does not exist" in " ".join(seen.split()) and too_long(seen) == []


def test_a_watch_that_is_killed_leaves_the_cursor_visible_on_a_new_row(cluster, vcctl):
    cluster.create(build.volcano())
    watch = vcctl.start("queue", "list", "--watch", terminal=(24, 80))
    watch.expect("Ctrl-C stops.")
    result = watch.signal(signal.SIGKILL)
    assert result.stdout.rfind("\x1b[?25h") >= result.stdout.rfind("\x1b[?25l") and result.plain.endswith("stops.\n")


def test_a_findings_heading_breaks_between_its_facts(shown):
    first = "job/finetune (ml)  waiting  pending for 18m"
    rest = "  queue research  position 1 of 2  1 pod x 8 GPUs"
    assert f"{first}\n{rest}\n" in "\n".join(rows(shown("diagnose pending job/finetune --demo")))
    assert f"{first}{rest}\n" in "\n".join(rows(shown("diagnose pending job/finetune --demo", columns=120)))
