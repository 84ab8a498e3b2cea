"""Requests against a real API server, with faults injected on the way."""

import contextlib
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import build
from tests.support.programs import free_port
from vcctl.sources.client import api as api_module
from vcctl.sources.client import transport
from vcctl.sources.client.alarms import Alarms
from vcctl.sources.client.api import ApiError, Stream, TooLarge, Unreachable

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture
def api(connect, proxy):
    return connect(proxy.kubeconfig)


@pytest.fixture
def pauses(monkeypatch):
    """The waits between tries, noted in place of being slept."""
    noted = []
    monkeypatch.setattr(api_module, "time", SimpleNamespace(**vars(api_module.time) | {"sleep": noted.append}))
    return noted


def decode(body):
    page = json.loads(body)
    return [item["metadata"]["name"] for item in page["items"]], page["metadata"].get("continue", "")


PASSING_FAULTS = {
    "500": lambda proxy: proxy.fail(500, times=2),
    "a gateway's page": lambda proxy: proxy.fail(502, body=b"<html>Bad gateway</html>", times=2),
    "429 with no Retry-After": lambda proxy: proxy.fail(429, times=2),
    "hang-up": lambda proxy: proxy.drop(times=2),
    "cut body": lambda proxy: proxy.cut(times=2),
}


@pytest.mark.parametrize("fault", PASSING_FAULTS.values(), ids=list(PASSING_FAULTS))
@pytest.mark.parametrize("limit", [None, 1 << 20])
def test_a_read_outlasts_a_passing_fault(proxy, api, pauses, fault, limit):
    fault(proxy)
    assert json.loads(api.get(PODS, limit=limit))["kind"] == "PodList"
    assert len(proxy.requests) == 3


def test_a_read_waits_as_long_as_it_is_told_but_not_past_its_time(proxy, api, pauses):
    proxy.fail(429, retry_after=2, times=5)
    api.get(PODS)
    assert pauses == [2] * 5
    proxy.fail(429, retry_after=3600)
    with pytest.raises(ApiError) as caught:
        api.get(PODS)
    assert (caught.value.retry_after, len(pauses)) == (3600, 5)


def test_a_lasting_fault_names_the_context_and_the_server(proxy, api, pauses):
    proxy.fail(503, times=None, message="etcd\n\x1b[31mis down")
    with pytest.raises(ApiError) as caught:
        api.get(PODS)
    assert caught.value.message == f"context 'test' ({proxy.server}) answered 503: etcd [31mis down"
    assert len(proxy.requests) == 4


def test_completion_and_probes_try_once(proxy, api, connect):
    proxy.fail(503, times=None)
    for call in (lambda: api.get(PODS, retry=False), lambda: connect(proxy.kubeconfig, patient=False).get(PODS)):
        with pytest.raises(ApiError):
            call()
    assert len(proxy.requests) == 2


def test_an_error_carries_the_status_only_if_there_is_one(api):
    with pytest.raises(ApiError, match='pods "x" not found') as named:
        api.get(f"{PODS}/x")
    with pytest.raises(ApiError) as bare:
        api.get("/apis/none.test/v1/things")
    assert (named.value.code, named.value.reason, named.value.status["details"]["name"]) == (404, "NotFound", "x")
    assert (bare.value.code, bare.value.status, bare.value.body) == (404, {}, b"404 page not found\n")


SLOW = {"no reply": lambda p: p.hang(), "stalled body": lambda p: p.stall(), "trickle": lambda p: p.stall(trickle=0.2)}


@pytest.mark.parametrize("fault", SLOW.values(), ids=list(SLOW))
def test_no_reply_outlasts_the_time_out(proxy, api, fault):
    api.get(PODS)
    fault(proxy)
    with pytest.raises(Unreachable, match=r"no answer from context 'test' .* timed out after 0\.5s") as caught:
        api.get(PODS, timeout=0.5)
    assert caught.value.sent
    assert api.get(PODS)


def test_a_closed_port_means_that_nothing_was_sent(cluster, connect):
    server = f"https://127.0.0.1:{free_port()}"
    with pytest.raises(Unreachable) as caught:
        connect(cluster.kubeconfig, server=server).write("POST", PODS, build.pod("a"))
    assert caught.value.message == f"cannot reach context 'test' ({server}): connection refused"
    assert not caught.value.sent


def test_a_redirect_is_not_followed(proxy, api):
    proxy.fail(302, body=b"", headers={"Location": f"{proxy.server}/version"})
    with pytest.raises(ApiError, match="redirect"):
        api.get(PODS)
    assert len(proxy.requests) == 1


def test_the_limit_counts_bytes_after_decompression(proxy, api):
    body = b'{"kind": "PodList"'.ljust(99_999) + b"}"
    proxy.fail(200, body=gzip.compress(body), headers={"Content-Encoding": "gzip"}, times=2)
    assert api.get(PODS, limit=100_000) == body
    with pytest.raises(TooLarge):
        api.get(PODS, limit=99_999)
    assert json.loads(api.get(PODS))["kind"] == "PodList"


@pytest.mark.parametrize(("disabled", "encoding"), [(False, "gzip"), (True, "identity")])
def test_a_remote_server_is_asked_to_compress(cluster, proxy, connect, monkeypatch, disabled, encoding):
    monkeypatch.setattr(transport, "is_loopback", lambda _: False)
    cluster.create(build.obj("ConfigMap", "large", data={"text": "x" * 200_000}))
    api = connect(cluster.plane.write_kubeconfig(server=proxy.server, **{"disable-compression": disabled}))
    assert len(json.loads(api.get(cluster.path("ConfigMap", "large")))["data"]["text"]) == 200_000
    assert proxy.requests[0].headers["Accept-Encoding"] == encoding


def test_pages_are_of_one_moment(cluster, proxy, api):
    cluster.create([build.pod(name) for name in "abcde"])
    proxy.on(lambda _: cluster.delete("Pod", "e"), "continue=")
    assert api.pages(PODS, {"limit": "2"}, decode) == [["a", "b"], ["c", "d"], ["e"]]
    assert not proxy.seen("resourceVersion")


def test_an_expired_page_starts_the_list_again(cluster, proxy, api):
    cluster.create([build.pod(name) for name in "abcde"])
    proxy.on(lambda _: cluster.delete("Pod", "a"), "continue=", nth=2)
    proxy.fail(410, "continue=", nth=2)
    assert api.pages(PODS, {"limit": "2"}, decode) == [["b", "c"], ["d", "e"]]
    proxy.fail(410, "continue=", times=None)
    assert api.pages(PODS, {"limit": "2"}, decode) == [["b", "c", "d", "e"]]


AMBIGUOUS = {
    "500": lambda proxy: proxy.fail(500, after=True),
    "504 with Retry-After": lambda proxy: proxy.fail(504, retry_after=0, after=True),
    "hang-up": lambda proxy: proxy.drop(after=True),
    "cut body": lambda proxy: proxy.cut(),
}


@pytest.mark.parametrize("fault", AMBIGUOUS.values(), ids=list(AMBIGUOUS))
def test_a_write_that_may_have_been_applied_is_not_repeated(cluster, proxy, api, fault):
    fault(proxy)
    with pytest.raises((ApiError, Unreachable)) as caught:
        api.write("POST", PODS, build.pod("a"))
    assert getattr(caught.value, "sent", True)
    assert (len(proxy.writes), cluster.names("Pod")) == (1, ["a"])


def test_a_throttled_write_is_repeated(cluster, proxy, api):
    proxy.fail(429, body=b"Too many requests, please try again later.", retry_after=0)
    api.write("POST", PODS, build.pod("a"))
    assert cluster.names("Pod") == ["a"]


def test_a_disruption_budget_s_refusal_is_left_to_the_caller(cluster, proxy, api):
    unprocessed = build.disruption_budget("guard", {"app": "a"}) | {"status": {}}
    cluster.create(build.gang("a", on="gpu-0"), unprocessed)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a-0"}}
    with pytest.raises(ApiError, match="disruption budget") as caught:
        api.write("POST", f"{PODS}/a-0/eviction", eviction)
    assert (caught.value.code, caught.value.retry_after, len(proxy.writes)) == (429, 10, 1)


def test_the_server_s_warning_about_a_write_is_shown_once(api, capsys):
    for _ in range(2):
        api.write("POST", PODS, build.pod("a", misspelt=1), query={"dryRun": "All"})
    assert capsys.readouterr().err == 'warning: unknown field "spec.misspelt"\n'


def test_a_server_address_may_have_a_path(cluster, proxy, connect):
    proxy.fail(200, body=b"ok")
    assert connect(cluster.kubeconfig, server=f"{proxy.server}/k8s/clusters/c-1/").get("/version") == b"ok"
    assert proxy.requests[0].path == "/k8s/clusters/c-1/version"


def test_requests_run_side_by_side(proxy, api):
    everyone = threading.Barrier(32, timeout=60)
    proxy.on(lambda _: everyone.wait(), times=32)
    with ThreadPoolExecutor(32) as pool:
        assert len(set(pool.map(api.get, ["/version"] * 32))) == 1


def test_a_stream_outlives_the_request_time_out_and_ends_on_silence(cluster, connect):
    lines = connect(cluster.kubeconfig, timeout=1).stream(PODS, {"watch": "true", "resourceVersion": "0"}, idle=3)
    threading.Timer(1.2, cluster.create, [build.pod("late")]).start()
    with pytest.raises(Unreachable, match="silent for 3s"):
        seen = []
        for line in lines:
            seen.append(json.loads(line)["object"]["metadata"]["name"])
    assert "late" in seen


def test_a_broken_stream_is_an_error_and_a_closed_one_is_not(proxy, api):
    closed, broken = (api.stream(PODS, {"watch": "true"}, idle=None) for _ in range(2))
    threading.Timer(0.05, closed.close).start()
    assert list(closed) == []
    proxy.disconnect()
    with pytest.raises(Unreachable):
        list(broken)


def test_requests_share_one_thread_for_their_deadlines(cluster, connect):
    api = connect(cluster.kubeconfig)
    api.get("/version")
    with mock.patch.object(threading.Thread, "start") as start, contextlib.suppress(ApiError):
        api.get("/nothing")
    assert not start.called


def test_an_early_alarm_is_not_held_up_by_a_late_or_cancelled_one():
    alarms, late, cancelled, early = Alarms(), threading.Event(), threading.Event(), threading.Event()
    alarms.set(late.set, 3600)
    alarms.set(cancelled.set, 0.5)
    alarms.cancel(cancelled.set)
    alarms.set(early.set, 0.6)
    assert (early.wait(30), cancelled.is_set(), late.is_set()) == (True, False, False)


@given(st.lists(st.text("ab\n", min_size=1).map(str.encode)))
def test_lines_do_not_depend_on_how_the_bytes_arrive(chunks):
    exchange, arriving = transport.Exchange(1), iter(chunks)
    exchange.response = SimpleNamespace(read1=lambda _: next(arriving, b""), close=list, release_conn=list)
    assert list(Stream(None, exchange, None)) == b"".join(chunks).splitlines()
