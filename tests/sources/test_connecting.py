"""Connecting, as a user meets it through the real entry point."""

import os

import pytest

from tests.support import build
from tests.support.cluster import rule
from tests.support.plane import ADMIN_TOKEN
from tests.support.programs import eventually, free_port


def said(result):
    return " ".join(result.stderr.split())


def test_with_no_cluster_the_demo_is_suggested(offline):
    assert "--demo" in offline("queue", "list", code=1).stderr


def test_the_first_kubeconfig_in_the_list_wins(cluster, vcctl, tmp_path):
    cluster.create(build.queue("research"))
    dead = cluster.plane.write_kubeconfig(server=(server := f"https://127.0.0.1:{free_port()}"))
    (empty := tmp_path / "empty").touch()
    listed = os.pathsep.join([str(empty), "missing", cluster.kubeconfig, dead])
    assert "research" in vcctl("queue", "list", kubeconfig=listed, code=0).stdout
    failed = vcctl("queue", "list", "-k", dead, kubeconfig=listed, code=1)
    assert f"cannot reach context 'test' ({server}): connection refused" in said(failed)
    assert "Did you mean 'test'?" in vcctl("queue", "list", "--context", "tset", code=1).stderr


def test_an_expired_login_is_said_to_be_one(cluster, vcctl):
    result = vcctl("queue", "list", "-v", "9", kubeconfig=cluster.plane.write_kubeconfig(user={"token": "SECRET"}))
    assert result.code == 1
    assert f"the login for context 'test' ({cluster.server}) has expired" in said(result)
    assert "SECRET" not in result.stderr


def test_as_has_the_rights_of_that_user(cluster, vcctl):
    cluster.create(build.queue("research"))
    assert 'User "alice" cannot list' in said(vcctl("queue", "list", "--as", "alice", code=1))
    cluster.user("alice", [rule("list", "queues podgroups")])
    assert "research" in vcctl("queue", "list", "--as", "alice", code=0).stdout


def test_passing_faults_do_not_change_the_answer(cluster, vcctl, proxy):
    cluster.create(build.queue(), build.gang("train", on="gpu-0"))
    calm = vcctl("queue", "list", code=0)
    faults = [proxy.fail(429, "/queues", retry_after=0), proxy.cut("/podgroups"), proxy.fail(503, "/podgroups")]
    assert vcctl("queue", "list") == calm
    assert [fault.hits for fault in faults] == [1, 1, 1]


def test_a_tenant_s_certificate_passes_through_the_proxy(cluster, vcctl, proxy):
    assert 'User "bob" cannot list' in said(vcctl("queue", "list", kubeconfig=cluster.user("bob"), code=1))
    assert ADMIN_TOKEN not in str(proxy.requests[0].headers)


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_stalled_server_ends_in_a_time_out_or_at_ctrl_c(vcctl, proxy, interrupt):
    stalled = proxy.stall(times=None)
    running = vcctl.start("queue", "list", "--request-timeout", "10m" if interrupt else "1s")
    if interrupt:
        eventually(lambda: stalled.hits)
        assert running.signal().code == 130
    else:
        assert "after 1s" in said(result := running.wait()) or "while connecting" in said(result)
        assert result.code == 1
