"""docs/rights.md is true: each command works with what the page says it needs, and asks for nothing that it omits."""

import re

import pytest
import yaml

from tests.evict.scenes import RANKS
from tests.faults import world
from tests.faults.running import call
from tests.faults.test_writing import UNPLACED, WRITES, hot
from tests.pressure.scenes import KOORDINATOR
from tests.support import build
from tests.support.cluster import rule
from tests.support.runner import ROOT
from vcctl.cli import tree

PAGE = (ROOT / "docs/rights.md").read_text(encoding="utf-8")
SETS = dict(re.findall(r"^\| \*\*(\w+)\*\* \| (.+) \|$", PAGE, re.MULTILINE))
COMMANDS = {
    command: (needs, uses)
    for commands, needs, uses in re.findall(r"^\| (`.+?) \| (.+?) \|(.+)\|$", PAGE, re.MULTILINE)
    for command in re.findall(r"`(.+?)`", commands)
}
PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+(?=/))?/([^/]+)(?:/([^/]+)(/[^/]+)?.*)?")


def rights(cell):
    """The pairs of verb and resource that a cell of the page names."""
    found = set()
    for clause in re.sub(r" \((?:[^()]|\([^()]*\))*\)", "", cell).split(";"):
        found.update(*(rights(SETS[name]) for name in re.findall(r"\*\*(\w+)\*\*", clause)))
        resources = re.findall(r"[a-z/]+", clause.rpartition("`")[2])
        found.update((verb, resource) for verb in re.findall(r"`(\w+)`", clause) for resource in resources)
    return found


def asked(request):
    resource, name, part = PATH.fullmatch(request.path).groups("")
    verbs = {"GET": "get" if name else "list", "POST": "create", "PUT": "update"}
    return verbs.get(request.method, request.method.lower()), resource + part


def all_asked(proxy):
    """Discovery is open to every user."""
    return {asked(request) for request in proxy.requests if request.path != "/apis"}


def check(line, cluster, proxy, namespace):
    command = next(command for command in COMMANDS if f"{line} ".startswith(f"{command} "))
    needs, uses = map(rights, COMMANDS[command])
    uses |= rights(SETS["expiry"]) if line in WRITES else set()
    user = command.replace(" ", "-")
    cluster.user(user, [rule(*each) for each in sorted(needs)])
    proxy.clear()
    result = call(line, "--kubeconfig", proxy.kubeconfig_for(cluster.user(user, namespace=namespace)))
    assert result.code == 0 or (command, result.code) in UNPLACED, f"{line}: {result.stderr}"
    assert all_asked(proxy) - needs - uses == set(), line
    return needs | uses


def test_the_page_has_every_command():
    assert set(COMMANDS) == {path for path in tree.COMMANDS if not tree.children(path)} - {*world.NEED_NO_CLUSTER}


def test_reading(cluster, proxy, complaints):
    cluster.add_crd(*KOORDINATOR)
    world.install(cluster, world.objects())
    administrator = proxy.kubeconfig_for(cluster.plane.write_kubeconfig(namespace="ml"))
    for line in (*world.LOOKING, *world.OWN_FORMAT, "job wait detect --for running"):
        with complaints.about(line):
            named = check(line, cluster, proxy, "ml")
            call(line, "--kubeconfig", administrator)  # who sees more, and so asks for more
            assert all_asked(proxy) - named == set()
    complaints.report()


@pytest.mark.parametrize("line", WRITES)
def test_writing(line, cluster, proxy):
    cluster.add_crd(*KOORDINATOR * (WRITES[line] is hot))
    cluster.create(build.installation(), RANKS)
    WRITES[line](cluster)
    check(line, cluster, proxy, "default")


def test_the_deployed_roles_grant_what_recover_needs():
    roles = [role for path in ROOT.glob("deploy/recover/*.yaml") for role in yaml.safe_load_all(path.read_text())]
    rules = [each for role in roles for each in role.get("rules", ())]
    granted = {(verb, resource) for each in rules for verb in each["verbs"] for resource in each["resources"]}
    assert rights(COMMANDS["recover"][0]) - granted == set()
