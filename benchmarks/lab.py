"""A filled control plane, kept in a cache folder between runs, with the files that `--from` reads."""

import contextlib
import fcntl
import json
import shutil
import sys
import zlib
from pathlib import Path

from benchmarks import shapes
from tests.support import build, programs
from tests.support.cluster import Cluster
from tests.support.plane import ControlPlane

SURVEY = {
    "Pod": "/api/v1/pods",
    "Node": "/api/v1/nodes",
    "ConfigMap": "/api/v1/namespaces/volcano-system/configmaps",
    "Deployment": "/apis/apps/v1/deployments",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
    "PodDisruptionBudget": "/apis/policy/v1/poddisruptionbudgets",
    "Queue": "/apis/scheduling.volcano.sh/v1beta1/queues",
    "PodGroup": "/apis/scheduling.volcano.sh/v1beta1/podgroups",
    "Job": "/apis/batch.volcano.sh/v1alpha1/jobs",
    "JobFlow": "/apis/flow.volcano.sh/v1alpha1/jobflows",
    "JobTemplate": "/apis/flow.volcano.sh/v1alpha1/jobtemplates",
}


@contextlib.contextmanager
def running(shape, nodes):
    """The control plane. Its folder holds dump.json and the manifests that commands submit."""
    recipe = zlib.crc32(Path(shapes.__file__).read_bytes())
    folder = programs.CACHE / "benchmarks" / f"{shape}-{nodes}-{recipe:08x}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "filled").exists():
            print(f"Filling {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            with ControlPlane(folder) as plane:
                _fill(plane, shape, nodes)
            (folder / "filled").touch()
        with ControlPlane(folder) as plane:  # a fresh server, so that a first run is like any other
            for path in SURVEY.values():
                programs.eventually(lambda path=path: plane.call("GET", f"{path}?limit=1")[0] == 200, 600, path)
            yield plane


def _fill(plane, shape, nodes):
    cluster, gangs = Cluster(plane), shapes.gangs(shape, nodes)
    cluster.create(build.obj("Namespace", f"ns-{number}") for number in range(20))
    cluster.create_all(shapes.surroundings(shape, nodes, gangs))
    for start in range(0, len(gangs), 1000):
        some = gangs[start : start + 1000]
        created = cluster.create_all(gang.job for gang in some)
        members = build.flatten(map(shapes.members, some, created))
        cluster.create_all(sorted(members, key=lambda member: member["kind"], reverse=True))
    with open(plane.folder / "dump.json", "w") as dump:
        dump.write('{"apiVersion": "v1", "kind": "List", "items": [\n')
        for position, item in enumerate(_items(cluster)):
            dump.write((",\n" if position else "") + json.dumps(item, indent=4))
        dump.write("]}\n")
    new = build.job("new", 2, gpus=4, queue=shapes.QUEUE, namespace=shapes.NAMESPACE)
    for name, manifest in (("job", new), ("flow", shapes.flow("new")), ("template", shapes.template("new"))):
        del manifest["metadata"]["uid"], manifest["metadata"]["creationTimestamp"]
        (plane.folder / f"{name}.yaml").write_text(json.dumps(manifest))


def _items(cluster):
    """As kubectl prints them."""
    for kind, path in SURVEY.items():
        token = None
        while token != "":
            page = cluster.must("GET", f"{path}?limit=2000&continue={token or ''}")
            token = page["metadata"].get("continue", "")
            for item in page["items"]:
                item["metadata"].pop("managedFields", None)
                yield {"apiVersion": build.KINDS[kind], "kind": kind} | item
