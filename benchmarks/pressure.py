"""python -m benchmarks.pressure: a plan for every node, against the download of the lists that it reads.

The nodes have no address, so each call to a hot node's kubelet fails at once and the listed samples are used.
"""

import argparse
import os
import random
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import lab, measure, peers, shapes
from tests.pressure import scenes
from tests.support import programs
from tests.support.cluster import CRDS
from tests.support.plane import ADMIN_TOKEN

VCCTL = Path(sys.executable).with_name("vcctl")
SOURCES = {"NodeMetric": scenes.KOORDINATOR[:1], "metrics.k8s.io": scenes.METRICS_API}
MARKS = {"one node in 20": "80:78", "every node": "50:49.5"}
WORK = [lab.SURVEY[kind] for kind in ("Node", "Pod", "PodGroup", "Job", "PodDisruptionBudget")]


def collection(definition):
    return f"/apis/{definition['spec']['group']}/{definition['spec']['versions'][0]['name']}", definition["spec"][
        "names"
    ]["plural"]


def samples(plane, source):
    """Paths and objects. Of its 1024 GiB every 20th node uses 820, and the others 513."""
    rng, pods = random.Random(1), defaultdict(list)
    for pod in plane.call("GET", lab.SURVEY["Pod"])[1]["items"]:
        figures = {"memory": f"{rng.randrange(1 << 20, 8 << 20)}Ki", "cpu": f"{rng.randrange(2 * 10**9)}n"}
        pods[pod["spec"].get("nodeName")].append(({k: pod["metadata"][k] for k in ("namespace", "name")}, figures))
    root, plural = collection(SOURCES[source][0])
    for number, node in enumerate(plane.call("GET", lab.SURVEY["Node"])[1]["items"]):
        name, use = node["metadata"]["name"], 513 if number % 20 else 820
        if source == "NodeMetric":
            made = scenes.node_metric(use, name=name)
            made["status"]["podsMetric"] = [meta | {"podUsage": {"resources": used}} for meta, used in pods[name]]
        else:
            made, shape = scenes.metrics(use, {"any": 0}, name=name)
            for meta, used in pods[name]:
                own = shape | {"metadata": meta, "containers": [{"name": "main", "usage": used}]}
                yield f"{root}/namespaces/{meta['namespace']}/pods", own
        yield f"{root}/{plural}", made


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pressure", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--shape", choices=shapes.SHAPES, default="ordinary", help="default: %(default)s")
    parser.add_argument("--source", choices=SOURCES, default="NodeMetric", help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    asked = parser.parse_args()
    definitions = SOURCES[asked.source]
    lists = ["/".join(collection(definition)) for definition in definitions]
    with lab.running(asked.shape, asked.nodes) as plane, ThreadPoolExecutor(8) as pool:
        try:
            for definition, path in zip(definitions, lists, strict=True):
                plane.call("POST", CRDS, definition)
                programs.eventually(lambda path=path: plane.call("GET", path)[0] == 200, 120, path)
            assert set(pool.map(lambda each: plane.call("POST", *each)[0], samples(plane, asked.source))) == {201}
            env = os.environ | {"KUBECONFIG": str(plane.kubeconfig)}
            download = [sys.executable, peers.__file__, "download", plane.server, ADMIN_TOKEN, plane.folder / "ca.crt"]
            command = [VCCTL, "evict", "pressure", "--dry-run", "--max-age", "1h", "-l", "volcano.sh/job-name"]
            plans = [[*command, "--memory", marks] for marks in MARKS.values()]
            floor, *timed = measure.in_turns([[*download, *WORK, *lists], *plans], asked.rounds, env=env)
            print(f"downloading the lists: {floor.seconds:.2f} s")
            for what, plan, figures in zip(MARKS, plans, timed, strict=True):
                victims = subprocess.run([*plan, "-o", "name"], env=env, capture_output=True, check=True).stdout.split()
                assert victims
                ratio = figures.seconds / floor.seconds
                print(f"{what} hot, {len(victims)} victims: {figures.seconds:.2f} s, {ratio:.2f} times the download")
        finally:  # the cluster is kept for the other benchmarks
            for definition in definitions:
                plane.call("DELETE", path := f"{CRDS}/{definition['metadata']['name']}")
                programs.eventually(lambda path=path: plane.call("GET", path)[0] == 404, 900, "the samples to go")


if __name__ == "__main__":
    main()
