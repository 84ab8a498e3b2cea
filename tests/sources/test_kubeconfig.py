"""Choosing the cluster: by kubectl's rules, with kubectl itself as the judge."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import programs
from vcctl.errors import UsageError, VcctlError
from vcctl.sources.client import kubeconfig
from vcctl.sources.client.kubeconfig import Overrides, context_names, resolve

PLAIN = """\
apiVersion: v1
kind: Config
current-context: prod
contexts:
- name: prod
  context: {cluster: c, user: u, namespace: ml}
- name: lab
  context: {cluster: c, user: nobody}
clusters:
- name: c
  cluster: {server: "https://prod.test:6443/", certificate-authority: certs/ca.crt, tls-server-name: inner}
users:
- name: u
  user: {token: SECRET, tokenFile: ../token, exec: {command: ./login, apiVersion: v, args: null, env: null}}
"""


@pytest.fixture
def load(tmp_path):
    def load(content, **overrides):
        (path := tmp_path / "config").write_bytes(content.encode() if isinstance(content, str) else content)
        return resolve(Overrides(kubeconfig=str(path), **overrides))

    return load


NAMES = st.sampled_from("ab")
FILES = st.sampled_from(["missing", "empty"]) | st.fixed_dictionaries(
    {
        "current": st.sampled_from(["", "a", "b"]),
        "contexts": st.dictionaries(NAMES, st.tuples(NAMES, NAMES, st.sampled_from(["", "ml"]))),
        "clusters": st.sets(NAMES, min_size=1),
        "users": st.sets(NAMES),
    }
)


def write_files(folder, files):
    """Every entry carries the number of its file, so the outcome shows which file won."""
    for number, file in enumerate(files):
        if file == "empty":
            (folder / str(number)).touch()
        elif file != "missing":
            contexts = [
                {"name": name, "context": {"cluster": cluster, "user": user, "namespace": namespace}}
                for name, (cluster, user, namespace) in file["contexts"].items()
            ]
            document = {
                "current-context": file["current"],
                "contexts": contexts or None,
                "clusters": [{"name": n, "cluster": {"server": f"https://{n}{number}.test"}} for n in file["clusters"]],
                "users": [{"name": n, "user": {"token": f"{n}{number}"}} for n in file["users"]],
            }
            (folder / str(number)).write_text(yaml.safe_dump(document))
    return os.pathsep.join(str(folder / str(number)) for number in range(len(files)))


def whole(current):
    return {"current": current, "contexts": dict.fromkeys("ab", ("a", "b", "")), "clusters": {"a"}, "users": {"b"}}


@settings(max_examples=60)
@given(st.lists(FILES, min_size=1, max_size=4), st.sampled_from(["", "a"]))
@example(["empty", whole("a"), "missing", whole("b")], "")
@example([whole(""), whole("b")], "")
def test_merging_agrees_with_kubectl(kubectl, files, context):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", write_files(Path(folder), files))
        view = json.loads(subprocess.check_output([kubectl, "config", "view", "--raw", "-o", "json"]))
        merged = {n: {entry["name"]: entry[n] for entry in view[n + "s"] or []} for n in ("context", "cluster", "user")}
        assert context_names() == sorted(merged["context"])
        name = context or view.get("current-context")
        chosen = merged["context"].get(name)
        if not chosen or chosen["cluster"] not in merged["cluster"]:
            with pytest.raises(VcctlError):
                resolve(Overrides(context=context))
            return
        ours = resolve(Overrides(context=context))
        assert (ours.context, ours.namespace) == (name, chosen.get("namespace", "default"))
        assert ours.server == merged["cluster"][chosen["cluster"]]["server"]
        assert ours.login.token == merged["user"].get(chosen["user"], {}).get("token", "")


@pytest.fixture(scope="module")
def kubectl():
    return programs.kubernetes("kubectl")


def test_paths_are_relative_to_the_file_that_names_them(load, tmp_path):
    connection = load(PLAIN)
    assert connection.endpoint.certificate_authority == str(tmp_path / "certs/ca.crt")
    assert connection.login.token_file == str(tmp_path.parent / "token")
    assert connection.login.plugin.command == str(tmp_path / "login")
    assert load(PLAIN.replace("./login", "aws")).login.plugin.command == "aws"


def test_flags_override_the_file(load):
    connection = load(PLAIN, context="lab", server="https://me:SECRET@other.test", as_user="al", as_groups=("g",))
    assert (connection.server, connection.namespace) == ("https://other.test", "default")
    assert (connection.endpoint.tls_server_name, connection.login.as_groups) == ("", ["g"])
    with pytest.raises(UsageError):
        load(PLAIN, as_groups=("g",))


def test_the_flag_beats_the_variable_which_beats_the_home_folder(tmp_path, monkeypatch):
    (tmp_path / ".kube").mkdir()
    for name in (".kube/config", "variable", "flag"):
        (tmp_path / name).write_text(PLAIN.replace("ml", name))
    assert resolve(Overrides()).namespace == ".kube/config"
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "variable"))
    assert resolve(Overrides()).namespace == "variable"
    assert resolve(Overrides(kubeconfig=str(tmp_path / "flag"))).namespace == "flag"
    with pytest.raises(VcctlError, match="No such file"):
        resolve(Overrides(kubeconfig=str(tmp_path / "gone")))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "gone"))
    with pytest.raises(VcctlError, match="no cluster is configured") as caught:
        resolve(Overrides())
    assert "--demo" in caught.value.hint


SAVED_AS = {
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "UTF-8 with a mark": PLAIN.encode("utf-8-sig"),
    "UTF-16, by PowerShell": PLAIN.encode("utf-16"),
    "JSON with tabs": json.dumps(yaml.safe_load(PLAIN), indent="\t"),
    "joined to an older file, of which kubectl also sees nothing": PLAIN.replace("prod", "old") + PLAIN,
    "document markers": f"---\n{PLAIN}---\n",
    "a date": PLAIN + "extensions: [{name: x, extension: {last-update: 2024-13-45}}]\n",
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=list(SAVED_AS))
def test_how_the_file_was_saved_does_not_matter(load, content):
    assert load(content) == load(PLAIN)


BAD = {
    "cut short": (PLAIN[: PLAIN.index("SECRET") + 6], "line 1[45]: it is not valid YAML"),
    "a token that starts like an alias": (PLAIN.replace("SECRET", "*SECRET"), "line 14: an alias"),
    "another kind": ("kind: Pod\n", "is not a kubeconfig"),
    "plain text": ("SECRET\n", "is not a kubeconfig"),
    "binary": (b"\x1f\x8b\x08\x00", "not UTF-8"),
    "too deep": ("[" * 200 + "]" * 200, "nested more than"),
    "wrong type": (PLAIN.replace("token: SECRET", "token: [SECRET]"), r"malformed user 'u': .*\$.token"),
    "twins": (PLAIN.replace("name: lab", "name: prod"), "two contexts named 'prod'"),
    "no current context": (PLAIN.replace("current-context: prod", ""), "has no current context"),
    "misspelt context": (PLAIN.replace("current-context: prod", "current-context: prd"), "no context named 'prd'"),
    "missing cluster": (PLAIN.replace("name: c", "name: d"), "no cluster named 'c'"),
    "bad TLS name": (PLAIN.replace("inner", "a..b"), "is not a host name"),
    "bad address": (PLAIN.replace("6443", "port"), "not a server address"),
    "blank in the address": (PLAIN.replace("prod.test", "prod test"), "not a server address"),
}


@pytest.mark.parametrize(("content", "message"), BAD.values(), ids=list(BAD))
def test_a_bad_file_is_explained_without_quoting_secrets(load, content, message):
    with pytest.raises(VcctlError, match=message) as caught:
        load(content)
    assert "SECRET" not in caught.value.message + caught.value.hint


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (PLAIN, PLAIN.replace(": ", ":\xa0").partition("contexts")[0], "non-breaking space"),
        ("kind: ", "kind:\xa0", "non-breaking space"),
        ("  user:", "\tuser:", "not tabs"),
    ],
)
def test_damage_from_pasting_is_named(load, old, new, cause):
    with pytest.raises(VcctlError) as caught:
        load(PLAIN.replace(old, new))
    assert cause in caught.value.hint


def test_a_password_that_starts_like_a_tag_is_not_quoted(load):
    assert load(PLAIN.replace("token: SECRET", "password: !SECRET ")).login.password == ""


@given(st.integers(0, len(PLAIN)), st.integers(0, 30), st.text("{}[]:-,&*!?|>#'\"\n\t a0=<~", max_size=4))
@settings(max_examples=300)
def test_a_slip_of_the_keyboard_is_never_a_crash_or_a_leak(position, removed, typed):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(PLAIN[:position] + typed + PLAIN[position + removed :])
        file.flush()
        try:
            shown = repr(resolve(Overrides(kubeconfig=file.name)).login)
        except VcctlError as error:
            shown = error.message
    assert "SECRET" not in shown


def test_in_a_pod_the_service_account_is_used_unless_there_is_a_kubeconfig(cluster, connect, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(json.loads(Path(cluster.kubeconfig).read_text())["users"][0]["user"]["token"])
    (tmp_path / "ca.crt").write_bytes(cluster.plane.authority.pem)
    (tmp_path / "namespace").write_text("ml\n")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.plane.port))
    api = connect("")
    assert (api.connection.context, api.connection.namespace) == ("in-cluster", "ml")
    assert json.loads(api.get("/api/v1/pods"))["kind"] == "PodList"
    monkeypatch.setenv("KUBECONFIG", cluster.kubeconfig)
    assert connect("").connection.context == "test"
