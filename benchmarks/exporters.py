"""python -m benchmarks.exporters: `gpu nodes` with slow and hanging exporters, and a scrape of `metrics --serve`.

It runs in a private network namespace, since the API server's proxy refuses loopback.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

import urllib3

from benchmarks import lab, measure
from tests.gpu import stacks
from tests.support import netns, programs

VCCTL = Path(sys.executable).with_name("vcctl")
SLOW, HANGING, DELAY, TIMEOUT = 200, 10, 0.1, 5
UNREAD = dict.fromkeys((f"OTHER_{number}" for number in range(18)), 1)
"""With the figures that vcctl reads, as many as dcgm-exporter serves by default."""


def exporter_pods(exporters, nodes):
    """The hanging ones come last, which is the worst order."""
    text = "".join(stacks.dcgm("n", index, FB_RESERVED=500, XID_ERRORS=0, **UNREAD) for index in range(8))
    for position, node in enumerate(nodes[: SLOW + HANGING]):
        hangs, listens = position >= SLOW, position in (0, SLOW)
        yield exporters.pod(node, netns.ADDRESSES[hangs], text if listens else None, delay=600 if hangs else DELAY)


def scrapes(plane, env):
    """Seconds for each of many scrapes while the page is being made again, and its size."""
    url = f"http://127.0.0.1:{(port := programs.free_port())}/metrics"
    server = programs.Server([VCCTL, "metrics", "--serve", port], plane.folder / "metrics.log", env)
    try:
        programs.eventually(lambda: server.check() or "Serving" in server.log.read_text(), 600, "the first page")
        seconds = []
        for _ in range(100):
            started = time.perf_counter()
            body = urllib3.request("GET", url).data
            seconds.append(time.perf_counter() - started)
            assert b"vcctl_up 1" in body
            time.sleep(0.4)
        return seconds, len(body)
    finally:
        server.stop()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exporters", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.nodes < SLOW + HANGING:
        parser.error(f"give at least {SLOW + HANGING} nodes")
    if not asked.inside:
        programs.kubernetes("kube-apiserver")  # nothing can be downloaded in there
        again = [sys.executable, "-m", "benchmarks.exporters", "--inside", *sys.argv[1:]]
        os.execvpe(
            netns.ENTER[0], [*netns.ENTER, *again], os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        )
    with lab.running("ordinary", asked.nodes) as plane, stacks.Exporters() as exporters:
        env, pods = {"KUBECONFIG": str(plane.kubeconfig)}, "/api/v1/namespaces/monitoring/pods"
        nodes = [node["metadata"]["name"] for node in plane.call("GET", "/api/v1/nodes")[1]["items"]]
        plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": "monitoring"}})
        try:
            for pod in exporter_pods(exporters, nodes):
                made = plane.call("POST", pods, pod)[1]
                assert (
                    plane.call("PUT", f"{pods}/{pod['metadata']['name']}/status", made | {"status": pod["status"]})[0]
                    == 200
                )
            command = [VCCTL, "gpu", "nodes"]
            pair = [[*command, "--no-usage"], [*command, "--scrape-timeout", TIMEOUT]]
            bare, scraping = measure.in_turns(pair, 3, env=os.environ | env)
            assert len(exporters.scrapes) / (SLOW + HANGING) in (3, 4), "not every exporter was asked in every run"
            print(f"gpu nodes --no-usage: {bare.seconds:.2f} s")
            print(f"with {SLOW} exporters of {DELAY} s and {HANGING} that hang: {scraping.seconds:.2f} s")
            print(f"on top of the {TIMEOUT} s time-out: {scraping.seconds - bare.seconds - TIMEOUT:.2f} s", flush=True)
            seconds, size = scrapes(plane, env)
            print(
                f"scrapes of {size / 1e6:.1f} MB: median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s"
            )
        finally:  # the cluster is kept for the other benchmarks
            plane.call("DELETE", f"{pods}?gracePeriodSeconds=0")


if __name__ == "__main__":
    main()
