"""What `__complete` answers, and what real shells make of it."""

import json
import os
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import build, programs
from tests.support.installed import BIN, as_program
from tests.support.runner import ROOT, Vcctl
from vcctl.cli.completion import answers as completing

TRAP = "trap$(touch${IFS}ran)`touch ran`"
ARN = "arn:aws:eks:eu:1:cluster/me@prod"


def offered(runner, line, **options):
    result = runner("__complete-line", line, code=0, **options)
    assert result.stderr == ""
    *candidates, directive = result.stdout.splitlines()
    return "files" if directive == ":0" else [each.partition("\t")[0] for each in candidates]


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("vcctl jo", ["job", "jobflow", "jobtemplate"]),
        ("X=1 vcctl --context job -v 1 job re", ["resume", "resubmit"]),
        ("vcctl help queue o", ["operate"]),
        ("vcctl job list --sel", ["--selector"]),
        ("vcctl job list -o j", ["json"]),
        ("vcctl job list --output=y", ["--output=yaml"]),
        ("vcctl queue operate -a ", ["open", "close", "update"]),
        ("vcctl job wait --for r", ["running"]),
        ("vcctl job run -f ", "files"),
        ("vcctl --from=a", "files"),
        ("vcctl snapshot ", "files"),
        ("vcctl job run -i ", []),
        ("vcctl nonsense ", []),
        ("vcctl job view 'unclosed", []),
    ],
)
def test_commands_options_and_values(offline, line, wanted):
    assert offered(offline, line) == wanted


@given(st.lists(st.text(st.characters(exclude_characters="\0$~", codec="utf-8")), min_size=1))
def test_a_line_is_split_into_the_words_that_the_shell_would_pass(words):
    assert completing._split(shlex.join(["vcctl", *words])) == words


def test_live_names_follow_what_is_already_typed(cluster, vcctl, proxy):
    cluster.create(build.queue("research"), build.job("train"), build.job("tune", namespace="ml"), build.gang("g", 2))
    assert offered(vcctl, "vcctl job view t") == ["train"]
    assert offered(vcctl, "vcctl -nml job delete -N ") == ["tune"]
    assert offered(vcctl, "vcctl job list -n m") == ["ml"]
    assert offered(vcctl, "vcctl queue get -n ") == ["research"]
    assert offered(vcctl, "vcctl evict pod g-0 ") == ["g-1"]
    assert offered(vcctl, "vcctl podgroup describe ") == ["g"]
    assert offered(as_program(vcctl, "vjobs"), "vjobs -N ml -n ") == ["tune"]
    assert all("as=Table" in request.headers["Accept"] for request in proxy.requests if request.path != "/apis")
    in_ml = cluster.plane.write_kubeconfig(namespace="ml")
    assert offered(vcctl, "vcctl -k $OTHER --context test job view ", env={"OTHER": in_ml}) == ["tune"]
    assert offered(vcctl, "vcctl --context absent job view ") == []


def test_names_from_files(offline, saved):
    dump = saved(build.job("train", namespace="ml"))
    assert offered(offline, f"vcctl --from {dump} job view -n ") == ["ml"]
    assert offered(offline, f"vcctl job view --from {dump} -n ml ") == ["train"]
    assert "default" in offered(offline, "vcctl --demo queue get ")


def test_trouble_is_met_with_silence(cluster, vcctl, proxy, tmp_path):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "IfAvailable", "command": "sh"}
    prompting = plugin | {"args": ["-c", "echo Password: >&2; echo Password: >/dev/tty; sleep 600"]}
    os.mkfifo(tmp_path / "endless")
    proxy.hang("/queues")
    for line, kubeconfig in (
        ("vcctl queue get ", None),
        ("vcctl job view ", cluster.user("nobody")),
        ("vcctl job view ", cluster.plane.write_kubeconfig(user={"exec": prompting})),
        ("vcctl --from endless job view ", None),
        ("vcctl --from - -v 9 job view ", None),
    ):
        assert vcctl.tty("__complete-line", line, kubeconfig=kubeconfig, timeout=60).plain in ("", ":4\n")


def test_as_a_kubectl_plugin(cluster, vcctl):
    cluster.create(build.job("train"))
    vcctl.command, env = (programs.kubernetes("kubectl"),), {"PATH": f"{BIN}:{os.environ['PATH']}"}
    assert vcctl("vc", "job", "list", "-o", "name", env=env, code=0).stdout == "job/train\n"
    assert "'kubectl vc job list --help'" in vcctl("vc", "job", "list", "--bogus", env=env, code=2).stderr
    assert vcctl("__complete", "vc", "job", "view", "", env=env, code=0).stdout == "train\n:4\n"


# What is typed, and the last word after Tab. A trailing space means that the shell ended the word.
TYPED = {
    "vcctl job susp": "suspend ",
    "vcctl job list --output=j": "--output=json ",
    "vcctl --from dump.json job view tr": "train ",
    "vjobs --from dump.json -n tr": "train ",
    "vcctl --context arn:aws:e": f"{ARN} ",
    "vcctl --context=arn:aws:eks:eu:1:cluster/me@p": f"--context={ARN} ",
    "vcctl evict job --from dump.json trap": "trap",
    "vcctl preempt jo": "job/",
    "vcctl reserve jo": "job/",
    "vcctl defrag jo": "job/",
    "vcctl job run -f du": "dump.json ",
    "vcctl job list --from=du": "--from=dump.json ",
    "vcctl job run -i du": "du",
}


@pytest.fixture
def shell(tmp_path):
    build.write_list(tmp_path / "dump.json", build.job("train"), build.job(TRAP))
    contexts = [{"name": name, "context": {}} for name in (ARN, TRAP)]
    (tmp_path / "config").write_text(json.dumps({"contexts": contexts}))
    runner = Vcctl(tmp_path, tmp_path / "config")
    runner.env |= {"PATH": f"{BIN}:{os.environ['PATH']}", "PS1": "ready> "}
    yield runner
    runner.close()
    assert not (tmp_path / "ran").exists()


def after_tab(running, setup):
    """Press Tab on each line, add a full stop, and turn the line into one that prints its last word or two."""
    running.type(f"{setup}; echo set''up\n")
    running.expect("setup")
    for number, line in enumerate(TYPED):
        running.type(f"{line}\t.\x01printf '<%s>' \x05 end''{number}\n")
        running.expect(f"<end{number}>")
    running.type("exit\n")
    found = re.findall(r"<([^<>]*?)(><)?\.><end\d+>", running.wait().plain)
    return [word + " " * bool(gap) for word, gap in found]


BASH = {"printed": 'eval "$(vcctl completion bash)"', "installed": f"source {ROOT}/completions/bash/vjobs"}
ZSH = {
    "printed": "compinit -u; source <(vcctl completion zsh)",
    "installed": f"fpath+={ROOT}/completions/zsh; compinit -u",
}


@pytest.mark.parametrize("setup", BASH.values(), ids=list(BASH))
def test_in_bash(shell, setup):
    shell.command = ("bash", "--norc", "-i")
    assert after_tab(shell.start(terminal=(40, 200)), setup) == list(TYPED.values())


@pytest.mark.parametrize("setup", ZSH.values(), ids=list(ZSH))
def test_in_zsh(shell, setup):
    shell.command = (programs.conda("zsh") / "zsh", "-f", "-i")
    running = shell.start(terminal=(40, 200))
    assert after_tab(running, f"bindkey -e; autoload -U compinit; {setup}") == list(TYPED.values())


def only_candidates(output):
    return [each.strip().partition("\t")[0] for each in output.split("--end--")[:-1]]


ONLY = [{"trap": "", "du": ""}.get(word, word.strip()) for word in TYPED.values()]


@pytest.mark.parametrize(
    "setup", ["vcctl completion fish | source", f"set -p fish_complete_path {ROOT}/completions/fish"]
)
def test_in_fish(shell, setup):
    shell.command = (programs.conda("fish") / "fish", "--no-config", "-c")
    asked = "".join(f"; complete --do-complete '{line}'; echo --end--" for line in TYPED)
    assert only_candidates(shell(setup + asked, code=0).stdout) == ONLY


def test_in_powershell(shell):
    folder = programs.conda("powershell")
    shell.command = (folder / "pwsh", "-NoProfile", "-NonInteractive", "-Command")
    shell.env |= {"DOTNET_ROOT": str(folder.parent / "lib/dotnet"), "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    shell.env |= {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    ask = "; try {{ (TabExpansion2 '{0}' {1}).CompletionMatches.CompletionText }} catch {{}}; '--end--'"
    asked = "".join(ask.format(line, len(line)) for line in TYPED)
    answers = shell(f"vcctl completion powershell | Out-String | Invoke-Expression{asked}", code=0).stdout
    assert only_candidates(answers.replace("./", "")) == ONLY
