"""Fixtures for testing vcctl through its real entry point, against a real kube-apiserver.

    from tests.support import build
    from tests.support.cluster import rule
    from tests.support.programs import eventually

    def test_a_tenant_sees_their_gang(cluster, vcctl):
        cluster.create(build.volcano(), build.nodes(2), build.gang("train", 2, gpus=4, on="gpu-0", namespace="ml"))
        alice = cluster.user("alice", [rule("get list", "pods podgroups")], namespace="ml")
        assert vcctl("podgroup", "list", kubeconfig=alice, code=0).rows[1][0] == "train"

cluster  support/cluster.py. One control plane for each pytest process; every test finds it with Volcano's CRDs and no
         objects. create, create_all, get, items, names, patch, delete, dump, call, kubectl, user, add_crd (with
         support/crds.py), remove_crd, start_controllers, stop, start, restart. No controller runs unless asked for.
vcctl    support/runner.py. `vcctl(*words, code=, stdin=, kubeconfig=, env=)` gives .code, .stdout, .stderr, .json and
         .rows, and runs in `tmp_path`. `vcctl.json(...)` adds `-o json`, wants exit 0. `vcctl.tty(..., stdin="y\\n")`
         uses a terminal. `vcctl.start(...)` runs in the background: .expect(text), .type(text), .signal(), .wait(),
         .process. A traceback fails the test.
offline  The same with no cluster, for `--demo` and `--from`. Much the quickest.
saved    `saved(*objects)` writes a List file for `--from`, and returns its path.
kubelet  support/kubelet.py. Bound pods become Running and deleted ones go; `kubelet.linger["name-prefix"] = seconds`.
volcano  support/volcano.py. The real scheduler and controller, with `kubelet`: `volcano.start(config)`, then
         `volcano.settle()`. Skipped unless VOLCANO_BIN names a folder with vc-scheduler and vc-controller-manager.
proxy    support/proxy.py. Records requests (.requests, .writes, .seen) and injects faults: `proxy.fail(503, "/pods",
         nth=2)`, .drop, .hang, .cut, .stall, .on(callback). In a test that has it, `vcctl` goes through it, also when
         given another user's kubeconfig.

`@pytest.mark.netns` (or `pytestmark`) runs a test where backends can listen on `netns.ADDRESSES`, which the API
server's pod proxy accepts. Nothing can be downloaded there, so name programs beforehand: `netns(conda=["prometheus"])`.
`programs.conda("zsh") / "zsh"` installs a program from conda-forge, and `programs.Server` runs one that dies with
pytest. Downloads are kept in VCCTL_TEST_CACHE (~/.cache/vcctl-tests). ETCD_BIN names another etcd.
"""

import itertools
import shutil
import signal

import hypothesis
import pytest

from tests.support import build, netns
from tests.support.cluster import Cluster
from tests.support.kubelet import Kubelet
from tests.support.plane import ControlPlane
from tests.support.proxy import Proxy
from tests.support.runner import Vcctl
from tests.support.volcano import Volcano, programs_folder

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    # A shell's background job ignores SIGINT, and nohup SIGHUP. So would every vcctl that a test tries to interrupt.
    for each in (signal.SIGINT, signal.SIGHUP):
        signal.signal(each, signal.default_int_handler)
    config.addinivalue_line("markers", "netns(conda=()): run in a private network namespace")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    netns.divert(items)


def pytest_runtest_logreport(report):
    netns.record(report)


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    """The cluster as the last test left it, for a fixture of wider scope that calls `reset()` itself."""
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        yield Cluster(plane)
    shutil.rmtree(plane.folder / "etcd")


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.reset()
    yield shared_cluster
    shared_cluster.stop_controllers()


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster.plane) as running:
        yield running


@pytest.fixture
def vcctl(cluster, tmp_path, request):
    through = request.getfixturevalue("proxy").kubeconfig_for if "proxy" in request.fixturenames else str
    runner = Vcctl(tmp_path, cluster.kubeconfig, through)
    yield runner
    runner.close()


@pytest.fixture
def offline(tmp_path):
    runner = Vcctl(tmp_path)
    yield runner
    runner.close()


@pytest.fixture
def saved(tmp_path):
    numbers = itertools.count()
    return lambda *objects: build.write_list(tmp_path / f"objects-{next(numbers)}.json", *objects)


@pytest.fixture
def kubelet(cluster):
    with Kubelet(cluster) as running:
        yield running


@pytest.fixture
def volcano(request, tmp_path):
    if not programs_folder():
        pytest.skip("VOLCANO_BIN is not set")
    request.getfixturevalue("kubelet")
    with Volcano(request.getfixturevalue("cluster"), tmp_path / "volcano") as running:
        yield running
