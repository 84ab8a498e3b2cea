"""Runs the tests marked `netns` in a private network namespace, where 192.0.2.0/24 is local.

The API server's proxy refuses loopback addresses, so a backend behind it needs another. A module's marked tests run
together in one inner pytest, with a control plane of its own, and each outer test reports its inner result.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import programs

ADDRESSES = [f"192.0.2.{number}" for number in range(10, 250)]
RESULTS = "VCCTL_NETNS_RESULTS"
ENTER = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && ip addr add 192.0.2.1/24 dev lo && exec "$@"', "sh"]


@functools.cache
def available():
    try:
        return subprocess.run([*ENTER, "true"], capture_output=True, env=_environment()).returncode == 0
    except OSError:
        return False


def _environment():
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return inherited | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}


def divert(items):
    """Outside the namespace, make each marked test a stand-in for its run inside."""
    if RESULTS in os.environ:
        return
    modules = {}
    for item in items:
        if item.get_closest_marker("netns"):
            modules.setdefault(item.path, []).append(item)
    for marked in modules.values():
        results = functools.cache(functools.partial(_run_inside, marked))
        for item in marked:
            item.fixturenames = []
            item.runtest = functools.partial(_report, item.nodeid, results)


def record(report):
    """Inside the namespace, note how each test went."""
    if RESULTS in os.environ and (report.when == "call" or not report.passed):
        with open(os.environ[RESULTS], "a") as file:
            print(json.dumps([report.nodeid, [report.outcome, report.longreprtext]]), file=file)


def _run_inside(items):
    programs.kubernetes("kube-apiserver")  # nothing can be downloaded in there
    for spec in {spec for item in items for spec in item.get_closest_marker("netns").kwargs.get("conda", ())}:
        programs.conda(spec)
    with tempfile.TemporaryDirectory() as folder:
        (results := Path(folder, "results")).touch()
        argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={folder}/tmp"]
        inner = programs.Server(
            ["env", "-u", "PYTEST_ADDOPTS", *ENTER, *argv, *(_address(item) for item in items)],
            Path(folder, "pytest.log"),
            _environment() | {RESULTS: str(results)},
        )
        try:
            inner.process.wait()
        finally:
            inner.stop()
        return dict(map(json.loads, results.read_text().splitlines())), inner.log.read_text()


def _address(item):
    return f"{item.path}::{item.nodeid.partition('::')[2]}"


def _report(nodeid, results):
    if not available():
        pytest.skip("needs `unshare -rn` and `ip`")
    outcomes, log = results()
    outcome, details = outcomes.get(nodeid, ("failed", log))
    if outcome == "skipped":
        pytest.skip(details)
    if outcome == "failed":
        pytest.fail(details, pytrace=False)
