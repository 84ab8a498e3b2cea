"""Every command that reads or plans, with every fault of the API server."""

import re
import shlex
import threading

import pytest

from tests.faults import world
from tests.faults.judging import assert_honest, assert_same, content
from tests.faults.running import EVERYTHING, call, sampled
from tests.faults.test_writing import WRITES
from tests.pressure.scenes import KOORDINATOR
from tests.support.proxy import Proxy
from vcctl.cli import tree
from vcctl.sources.client import api
from vcctl.sources.threads import side_by_side

# With -o json, a dry run of a creation prints the manifest and asks the cluster nothing.
LINES = [line if re.match("job run|[a-z]+ create", line) else f"{line} -o json" for line in world.WITH_FORMATS]
LINES += [*world.OWN_FORMAT, *world.LIVE_ONLY]
PORTAL = b"<html>Please sign in</html>"

PASSING = {
    "throttled": lambda proxy, path: proxy.fail(429, path, retry_after=0, times=2),
    "5xx": lambda proxy, path: proxy.fail(503, path),
    "a cut body": lambda proxy, path: proxy.cut(path),
    "a token that expires": lambda proxy, path: proxy.fail(401, path),
    "a restart": lambda proxy, path: (proxy.drop(path), proxy.fail(503, path, retry_after=0)),
}
"""These strike every request of a run, and must change nothing."""
LASTING = {
    "forbidden": lambda proxy, path: proxy.fail(403, path, times=None),
    "5xx": lambda proxy, path: proxy.fail(500, path, times=None),
}
"""These strike each request in turn."""
BROKEN = {
    "throttled": lambda proxy, path: proxy.fail(429, path, retry_after=0, times=None),
    "a cut body": lambda proxy, path: proxy.cut(path, times=None),
    "a stalled body": lambda proxy, path: proxy.stall(path, times=None),
    "a login that has ended": lambda proxy, path: proxy.fail(401, path, times=None),
    "a sign-in page": lambda proxy, path: proxy.fail(200, path, body=PORTAL, times=None),
    "a gateway's own JSON": lambda proxy, path: proxy.fail(200, path, body={"message": "sign in"}, times=None),
    "a page that always expires": lambda proxy, path: proxy.fail(410, path, times=None),
}
"""These strike one request of a run, and then all of them."""


@pytest.fixture(scope="module")
def busy(shared_cluster):
    shared_cluster.reset()
    shared_cluster.add_crd(*KOORDINATOR)
    world.install(shared_cluster, world.objects())
    return shared_cluster


class Trial:
    """One command line. `whole` is its answer when nothing goes wrong, and `paths` match what it then asks for."""

    def __init__(self, proxy, kubeconfig, line):
        self.proxy, self._kubeconfig, self._line = proxy, kubeconfig, line
        proxy.clear()
        self.whole = self.run()
        assert self.whole.code in (0, 3) or line == "job logs eval", self.whole.stderr
        self.found = {r.path for r in proxy.requests if r.code == 200}
        self.paths = sorted({request.path for request in proxy.requests if request.method == "GET"})

    def run(self, *words):
        return call(self._line, "--kubeconfig", self._kubeconfig, *words)

    def under(self, fault, patterns, *words):
        self.proxy.clear()
        for pattern in patterns:
            fault(self.proxy, pattern)
        result = self.run(*words)
        self.proxy.disconnect()
        assert not [r.target for r in self.proxy.writes if "dryRun" not in r.query and "reviews" not in r.path]
        return result


def exactly(path):
    return rf"^{re.escape(path)}(\?|$)"


def anywhere(path):
    """The same kind in any namespace."""
    group, _, plural = re.sub("/namespaces/[^/]+/", "/", path).rpartition("/")
    return rf"^{re.escape(group)}(/namespaces/[^/]+)?/{re.escape(plural)}\b"


@pytest.fixture(scope="module")
def gateway(busy):
    with Proxy(busy.plane, remember=True) as proxy:
        yield proxy, busy.plane.write_kubeconfig(server=proxy.server, namespace="ml")


@pytest.fixture
def trial(gateway, monkeypatch, line):
    monkeypatch.setattr(api, "BACKOFF", (0, 0, 0))
    monkeypatch.setattr(side_by_side, "__defaults__", (2,))  # TLS handshakes would be most of the cost
    return Trial(*gateway, line)


def test_every_command_has_a_line():
    def commands(lines):
        return {path for path in every for line in lines if f"{line} ".startswith(f"{path} ")}

    every = {path for path in tree.COMMANDS if not tree.children(path)}
    assert every - commands([*LINES, *world.NEED_NO_CLUSTER]) == set()
    assert commands(line for line in LINES if "--dry-run" in shlex.split(line)) - commands(WRITES) == set()


@pytest.mark.parametrize("line", [line for line in LINES if sampled(line, 12)])
def test_a_passing_fault_changes_nothing(trial, complaints, monkeypatch):
    paths = [exactly(path) for path in trial.paths if "/proxy/" not in path]  # a kubelet is asked only once
    for name, fault in PASSING.items():
        with complaints.about(name):
            assert_same(trial.under(fault, paths), trial.whole)
    monkeypatch.setattr(api, "PAGE_SIZE", 7)
    with complaints.about("a page that expires"):
        later_pages = [rf"^{re.escape(path)}\?.*continue=" for path in trial.paths]
        assert_same(trial.under(lambda proxy, path: proxy.fail(410, path), later_pages), trial.whole)
    with complaints.about("a later page that never comes"):
        assert_honest(trial.under(LASTING["5xx"], ["continue="]), trial.whole)
    complaints.report()


@pytest.mark.parametrize("line", LINES)
def test_each_list_is_hidden_in_turn(trial, complaints, line):
    cases = [(name, anywhere(path), path) for path in sorted(trial.found & set(trial.paths)) for name in LASTING]
    cases += [("forbidden", exactly(path), f"{path} outside ml") for path in trial.paths if _is_namespaced(path)]
    for name, pattern, what in cases:
        if sampled((line, name, what), 10):
            with complaints.about(f"{what} {name}"):
                assert_honest(result := trial.under(LASTING[name], [pattern]), trial.whole)
                if what.endswith("/poddisruptionbudgets") and line.startswith(("evict", "preempt", "defrag")):
                    plans = [] if result.code else result.json.get("items", [result.json])
                    assert not any(plan["victims"] for plan in plans), "it would evict without seeing the budgets"
    complaints.report()


def _is_namespaced(path):
    return re.search(r"/v1\w*/(pods|podgroups|jobs|deployments|poddisruptionbudgets|resourcequotas)$", path)


@pytest.mark.parametrize("line", [line for line in LINES if sampled(("broken", line), 20)])
def test_a_server_that_stays_broken(trial, complaints, line):
    one = next((path for path in trial.paths if path.endswith("/pods")), trial.paths[-1])
    for name, fault in BROKEN.items():
        patience = ("--request-timeout", "0.5s") if "stalled" in name else ()
        with complaints.about(f"{name} at {one}"):
            assert_honest(trial.under(fault, [anywhere(one)], *patience), trial.whole)
        if not patience:
            with complaints.about(f"{name} everywhere"):
                result = trial.under(fault, [""])
                assert result.code == 1 or content(result) == content(trial.whole) or "warning" in "".join(result[1:])
    complaints.report()


@pytest.mark.parametrize("line", [line for line in LINES if sampled(("missing", line), 10)])
def test_each_optional_crd_is_missing_in_turn(trial, complaints):
    """The proxy answers as the server does for a kind that it does not have."""
    for path in sorted(path for path in trial.found if re.match(r"/apis/[\w.]+\.sh/", path)):
        with complaints.about(path):
            absent = lambda proxy, path: proxy.fail(404, path, body=b"404 page not found\n", times=None)  # noqa: E731
            result = trial.under(absent, [anywhere(path)])
            assert "page not found" not in result.stderr
            assert result.code != 1 or re.search("installed|has no|no sample|no usage", result.stderr), result.stderr
    complaints.report()


@pytest.mark.skipif(not EVERYTHING, reason="set VCCTL_ALL_FAULTS=1")
def test_a_real_restart(busy, complaints):
    """Each command is run while the server is down, and then while it comes up."""
    kubeconfig = busy.plane.write_kubeconfig(namespace="ml")
    whole = {line: call(line, "--kubeconfig", kubeconfig) for line in LINES}
    busy.stop()
    for line in LINES:
        with complaints.about(f"{line}, down"):
            assert "cannot reach" in "".join(call(line, "--kubeconfig", kubeconfig)[1:])
    (starting := threading.Thread(target=busy.start)).start()
    while starting.is_alive():
        for line in LINES:
            with complaints.about(f"{line}, starting"):
                assert_honest(call(line, "--kubeconfig", kubeconfig), whole[line])
    complaints.report()
