"""A filled control plane, kept in a cache folder between runs, with the files that `--from` reads."""

import contextlib
import fcntl
import shutil
import sys
import zlib
from pathlib import Path

import msgspec

from benchmarks import shapes
from benchmarks.bulk import Bulk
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
        with ControlPlane(folder) as plane:  # a fresh server, so that a first run is like any other
            for path in SURVEY.values():
                programs.eventually(lambda path=path: _is_cached(plane, path), 900, path)
            if not (folder / "filled").exists():
                _write_files(plane)
                (folder / "filled").touch()
            yield plane


def _is_cached(plane, path):
    """Until its cache is ready, the server turns away a list with a selector."""
    return plane.call("GET", f"{path}?labelSelector=none")[0] == 200


def _fill(plane, shape, nodes):
    cluster, gangs = Cluster(plane), shapes.gangs(shape, nodes)
    cluster.create(build.obj("Namespace", f"ns-{number}") for number in range(20))
    cluster.create_all(shapes.surroundings(shape, nodes, gangs))
    bulk = Bulk(cluster)
    for gang in gangs:
        for member in shapes.members(gang, bulk.store(gang.job)):
            bulk.store(member)
    bulk.flush()


def _write_files(plane):
    with open(plane.folder / "dump.json", "wb") as dump:
        dump.write(b'{"apiVersion": "v1", "kind": "List", "items": [\n')
        for position, item in enumerate(_items(plane)):
            dump.write(b",\n" * bool(position) + msgspec.json.format(msgspec.json.encode(item), indent=4))
        dump.write(b"]}\n")
    new = build.job("new", 2, gpus=4, queue=shapes.QUEUE, namespace=shapes.NAMESPACE)
    for name, manifest in (("job", new), ("flow", shapes.flow("new")), ("template", shapes.template("new"))):
        del manifest["metadata"]["uid"], manifest["metadata"]["creationTimestamp"]
        (plane.folder / f"{name}.yaml").write_bytes(msgspec.json.encode(manifest))


def _items(plane):
    """As kubectl prints them."""
    for kind, path in SURVEY.items():
        token = None
        while token != "":
            code, page = plane.call("GET", f"{path}?limit=2000&continue={token or ''}")
            assert code == 200, page
            token = page["metadata"].get("continue", "")
            for item in page["items"]:
                item["metadata"].pop("managedFields", None)
                yield {"apiVersion": build.KINDS[kind], "kind": kind} | item
