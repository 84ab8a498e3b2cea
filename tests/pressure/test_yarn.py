"""YARN containers and kubelets' summaries, behind the real API server's proxy."""

import shutil
import tempfile

import pytest

from tests.evict.scenes import leaving
from tests.pressure import backends, scenes
from tests.pressure.backends import container
from tests.pressure.scenes import GI, gauge, going, spared
from tests.support.cluster import rule

pytestmark = pytest.mark.netns
COMMAND = ("evict", "pressure", "--memory", "80:70", "--timeout", "0")
GRACEFUL, FORCEFUL = "GRACEFUL_SHUTDOWN", "FORCEFUL_SHUTDOWN"


@pytest.fixture
def servers():
    with backends.Backends() as running:
        yield running


@pytest.fixture
def yarn(cluster, servers):
    """A node that must shed 20 GiB, with a pod of 25 and five containers of 10."""
    scenes.hot(cluster, 90, {"a": 25})
    cluster.create(backends.yarn_pods())
    fake = backends.Yarn()
    servers.serve((backends.NM_ADDRESS, 8042), fake.node_manager)
    servers.serve((backends.RM_ADDRESS, 8088), fake.resource_manager)
    return fake


@pytest.fixture
def copilot(cluster, servers, yarn):
    """The flags that reach the agent, whose socket has a name that a shell would act on, and the commands run."""
    if not shutil.which("perl"):
        pytest.skip("needs perl")
    socket, commands = servers.enter_context(tempfile.TemporaryDirectory()) + "/-a b;$x'.sock", []
    servers.serve(socket, yarn.copilot)
    servers.kubelet(cluster, backends.executor(socket, commands))
    cluster.create(scenes.pod("koordlet", labels={}, container={"name": "yarn-copilot-agent"}))
    return ("--yarn-via", "copilot", "--yarn-socket", socket), commands


def outcomes(result):
    return [(int(each["id"][-6:]), each.get("outcome")) for each in result["containers"]]


def test_opportunistic_then_newest_go_ahead_of_pods(cluster, vcctl, yarn):
    yarn.opportunistic, yarn.states[container(6)], yarn.states[container(7)] = {container(2)}, "DONE", "SCHEDULED"
    yarn.states["../../not-an-id"] = "SCHEDULED"
    plan = vcctl.json(*COMMAND, "--dry-run")
    assert (outcomes(plan), going(plan), yarn.signals) == ([(2, None), (5, None)], [], [])
    assert plan["containers"][0]["frees"] == {"cpu": 1, "memory": 10 * GI}
    assert spared(plan)[f"container/{container(1)}"] == "an ApplicationMaster"
    shown = vcctl(*COMMAND, "n1", "--yes", code=0).stdout
    assert f"{container(5)} killed" in shown
    assert (sorted(yarn.signals), leaving(cluster)) == ([(2, GRACEFUL), (5, GRACEFUL)], [])
    assert gauge(vcctl.json(*COMMAND, "--yes"))["state"] == "waiting"


def test_a_task_that_ignores_sigterm_gets_sigkill(vcctl, yarn):
    yarn.deaf = {container(5)}
    assert outcomes(vcctl.json(*COMMAND, "--yes", "--yarn-grace", "0.1s")) == [(5, "killed"), (4, "killed")]
    assert yarn.signals[2:] == [(5, FORCEFUL)]


def test_a_failed_kill_is_reported_and_the_next_taken(vcctl, yarn):
    yarn.broken = {container(5)}
    result = vcctl.json(*COMMAND, "--yes")
    assert (outcomes(result), going(result)) == ([(5, "failed"), (4, "killed"), (3, "killed")], [])
    assert "it answered 500" in result["containers"][0]["detail"]


def test_a_container_that_ended_by_itself_is_not_replaced(proxy, vcctl, yarn):
    proxy.on(lambda _: yarn.states.update({container(5): "DONE"}), f"{container(5)}/signal")
    assert outcomes(vcctl.json(*COMMAND, "--yes")) in (
        [(5, "already-gone"), (4, "killed")],
        [(4, "killed"), (5, "already-gone")],
    )


def test_a_kill_that_cannot_be_confirmed_claims_no_further_victim(cluster, proxy, vcctl, yarn):
    proxy.fail(503, "/node/containers", nth=2, times=None)
    result = vcctl.json(*COMMAND, "--yes", "--yarn-grace", "0", code=4)
    assert ({state for _, state in outcomes(result)}, yarn.alive, leaving(cluster)) == ({"terminating"}, [1, 2, 3], [])


@pytest.mark.parametrize("known", [True, False])
def test_a_master_need_not_be_number_one(cluster, vcctl, yarn, known):
    cluster.delete("Pod", "a")
    cluster.patch("NodeMetric", "n1", {"status": {"podsMetric": None}})
    yarn.states, yarn.master = dict.fromkeys(map(container, (3, 4)), "RUNNING"), container(3) if known else ""
    plan = vcctl.json(*COMMAND, "--dry-run")
    assert (outcomes(plan), gauge(plan)["missing"]) == ([(4, None)], 10 * GI)
    asked = vcctl.json(*COMMAND, "--dry-run", "--yarn-masters")
    assert [each["master"] for each in asked["containers"]] == [False, True if known else None]


def test_the_active_resource_manager_is_found_or_named(cluster, servers, vcctl, yarn):
    labels = {"app.kubernetes.io/component": "yarn-rm"}
    standby = cluster.create(backends.pod("rm-0", backends.STANDBY_ADDRESS, labels, namespace="yarn", on="elsewhere"))
    servers.serve((backends.STANDBY_ADDRESS, 8088), lambda _: (200, {"clusterInfo": {"haState": "STANDBY"}}))
    cluster.create(backends.service("idle", standby, 8088))
    assert "it is standby" in vcctl.json(*COMMAND, "--dry-run", "--yarn-rm", "yarn/idle")["warnings"][0]
    assert outcomes(vcctl.json(*COMMAND, "--yes")) == [(5, "killed"), (4, "killed")]


def test_the_usual_service_serves_where_no_pod_is_labelled(cluster, vcctl, yarn):
    unlabelled = cluster.patch("Pod", "rm-1", {"metadata": {"labels": None}}, "yarn")
    cluster.create(backends.service("resource-manager", unlabelled, 8088))
    cluster.patch("Pod", "nm", {"metadata": {"labels": {"app.kubernetes.io/component": None, "is": "nm"}}}, "yarn")
    vcctl(*COMMAND, "--yes", "--yarn-label-key", "is", "--yarn-label-value", "nm", code=0)
    assert yarn.alive == [1, 2, 3]


def test_out_of_reach_yarn_is_said_and_pods_go(cluster, vcctl, yarn):
    result = vcctl.json(*COMMAND, "--yes", "--yarn-port", "8043")
    assert (outcomes(result), leaving(cluster)) == ([], ["a"])
    assert result["warnings"][0].startswith("YARN on n1 is left out: its containers could not be listed")


def test_without_the_right_to_signal_pods_go(cluster, vcctl, yarn):
    user = cluster.user("bob", [rule("get list", "*"), rule("create", "pods/eviction events")])
    result = vcctl.json(*COMMAND, "--yes", kubeconfig=user)
    assert (sorted(outcomes(result)), leaving(cluster), yarn.signals) == ([(4, "failed"), (5, "failed")], ["a"], [])


def test_the_containers_of_a_node_manager_that_is_not_best_effort_stay(cluster, vcctl, yarn):
    cluster.patch("Pod", "nm", {"metadata": {"labels": dict.fromkeys(scenes.BE)}}, "yarn")
    plan = vcctl.json(*COMMAND, "--dry-run")
    assert (outcomes(plan), going(plan)) == ([], ["a"])
    assert "not marked best-effort" in spared(plan)["pod/nm"]


def test_the_copilot_agent_kills_one_by_one(vcctl, yarn, copilot):
    flags, commands = copilot
    yarn.broken = {container(4)}
    result = vcctl.json(*COMMAND, "--yes", *flags)
    assert result["warnings"] == []
    assert (sorted(outcomes(result)), yarn.alive) == ([(3, "killed"), (4, "failed"), (5, "killed")], [1, 2, 4])
    assert {route for route, _ in commands} == {"/exec/default/koordlet/yarn-copilot-agent"}
    assert {argv[6] for _, argv in commands} == {"/v1/containers", "/v1/killContainer"}
    assert len({argv[2] for _, argv in commands}) == 1  # the program's text never varies


def test_exec_is_done_as_the_impersonated_user(cluster, vcctl, copilot):
    flags, commands = copilot
    cluster.user("bob", [rule("get list", "nodes pods nodemetrics poddisruptionbudgets events replicasets")])
    plan = vcctl.json(*COMMAND, "--dry-run", "--as", "bob", *flags)
    assert (commands, going(plan)) == ([], ["a"])
    assert 'User "bob" cannot' in " ".join(plan["warnings"])


@pytest.mark.parametrize("listed", [True, False])
def test_the_kubelet_is_believed_when_it_is_freshest_or_alone(cluster, servers, vcctl, listed):
    a, b = scenes.hot(cluster, 90, {"a": 25, "b": 1})
    cluster.patch("NodeMetric", "n1", {"status": {"updateTime": scenes.stamp(30)}})
    if not listed:
        cluster.remove_crd("NodeMetric")
    servers.kubelet(cluster, lambda _: (200, scenes.summary(85, [(a, 1), (b, 30)])))
    plan = vcctl.json(*COMMAND, "--dry-run")
    assert (going(plan), gauge(plan)["sample"]["source"], gauge(plan)["needed"]) == (["b"], "kubelet", 15 * GI)
    vcctl("snapshot", "s.json", code=0)
    assert going(vcctl.json(*COMMAND, "--dry-run", "--from", "s.json")) == ["a" if listed else "b"]
