"""What a test does to a control plane, as its administrator. Needs no pytest: `Cluster(plane)`."""

import itertools
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

from tests.support import crds
from tests.support.build import KINDS, flatten
from tests.support.plane import b64
from tests.support.programs import Server, eventually, kubernetes

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
RBAC = "rbac.authorization.k8s.io"
# Emptied for every test, as vcctl or a controller may create them. Other kinds are once a test has created one.
ALWAYS_EMPTIED = ["Command", "JobFlow", "JobTemplate", "Job", "Pod", "PodGroup", "Queue", "Event", "ConfigMap"]
ALWAYS_EMPTIED += ["Secret", "Service", "Lease", "PersistentVolumeClaim", "PriorityClass", "Node"]
BUILT_IN_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}
BUILT_IN_NAMES = ("system:", "system-", "apiserver-", "extension-apiserver-", "kube-apiserver-")


class Rejected(Exception):
    """The API server said no to the test itself."""


def rule(verbs, resources, groups="*", names=()):
    """An RBAC rule from words: `rule("get list", "pods podgroups")`, `rule("create", "pods/eviction")`."""
    return {
        "verbs": verbs.split(),
        "resources": resources.split(),
        "apiGroups": groups.split(" "),
        "resourceNames": list(names),
    }


class Cluster:
    """A `kind` is a name in `build.KINDS` or of a CRD added here, or is spelt in full, as in "batch/v1/Job"."""

    def __init__(self, plane):
        self.plane, self.call = plane, plane.call
        self.kubeconfig, self.server = plane.kubeconfig, plane.server
        self._versions, self._resources = dict(KINDS), {}
        self._namespaces, self._used = set(BUILT_IN_NAMESPACES), set()
        self._crds, self._controllers = {}, []
        self._numbers = itertools.count()
        self.add_crd(*crds.VOLCANO.values())

    def path(self, kind, name=None, namespace="default"):
        """The URL path of an object or, with no name, of a collection (of all namespaces if `namespace` is None)."""
        version, _, kind = kind.rpartition("/")
        version = version or self._versions[kind]
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        if (version, kind) not in self._resources:
            for resource in self.must("GET", root)["resources"]:
                if "/" not in resource["name"]:
                    self._resources[version, resource["kind"]] = resource["name"], resource["namespaced"]
        plural, namespaced = self._resources[version, kind]
        return "/".join(filter(None, [root, namespaced and namespace and f"namespaces/{namespace}", plural, name]))

    def must(self, method, path, body=None, content_type="application/json"):
        code, reply = self.call(method, path, body, content_type)
        if code >= 300:
            raise Rejected(f"{method} {path}: {code} {reply['message'] if isinstance(reply, dict) else reply}")
        return reply

    def create(self, *objects):
        """Create objects, or nested lists of them, in order, with their namespace and status. Returns the last."""
        made = None
        for made in flatten(objects):
            made = self._create(made)
        return made

    def create_all(self, *objects):
        """The same for many objects, side by side within each run of one kind. Returns them all."""
        with ThreadPoolExecutor(8) as pool:
            runs = itertools.groupby(flatten(objects), key=lambda body: body["kind"])
            return [made for _, run in runs for made in pool.map(self._create, run)]

    def _create(self, body):
        kind, namespace = f"{body['apiVersion']}/{body['kind']}", body["metadata"].get("namespace", "default")
        if body["kind"] == "CustomResourceDefinition":
            return self.add_crd(body)
        if namespace not in self._namespaces:
            self.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
            self._namespaces.add(namespace)
        self._used.add(kind)
        path = self.path(kind, namespace=namespace)
        for pause in (0.05, 0.2, 1, None):  # admission learns of a new PriorityClass or quota a moment late
            try:
                made = self.must("POST", path, body)
                break
            except Rejected as error:
                if pause is None or ": 403 " not in str(error):
                    raise
                time.sleep(pause)
        wanted, stored = body.get("status", {}), made.get("status", {})
        if any(stored.get(key) != value for key, value in wanted.items()) and body["kind"] != "Node":
            made = self.patch(kind, made["metadata"]["name"], {"status": wanted}, namespace)
        return made

    def get(self, kind, name, namespace="default"):
        """The object, or None if there is none."""
        code, reply = self.call("GET", self.path(kind, name, namespace))
        assert code in (200, 404), reply
        return reply if code == 200 else None

    def items(self, kind, namespace=None, **query):
        return self.must("GET", f"{self.path(kind, namespace=namespace)}?{urlencode(query)}")["items"]

    def names(self, kind, namespace=None, **query):
        return [item["metadata"]["name"] for item in self.items(kind, namespace, **query)]

    def patch(self, kind, name, patch, namespace="default"):
        """Apply a merge patch. Its "status" goes to the status subresource where the kind has one."""
        path, merge = self.path(kind, name, namespace), "application/merge-patch+json"
        if "status" in patch:
            code, reply = self.call("PATCH", f"{path}/status", {"status": patch["status"]}, merge)
            if code not in (200, 404):
                raise Rejected(f"PATCH {path}/status: {code} {reply}")
            if code == 200 and len(patch) == 1:
                return reply
        return self.must("PATCH", path, patch, merge)

    def delete(self, kind, name, namespace="default", *, grace=0):
        """Delete at once; with a `grace` in seconds a bound pod stays Terminating."""
        return self.must("DELETE", self.path(kind, name, namespace), {"gracePeriodSeconds": grace})

    def dump(self, *kinds):
        """The objects of these kinds, as `kubectl get KINDS -A -o json` lists them."""
        return [{"apiVersion": self._versions[k], "kind": k, **item} for k in kinds for item in self.items(k)]

    def kubectl(self, *args, stdin=None):
        """What the real kubectl prints; it must succeed."""
        argv = [kubernetes("kubectl"), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.plane.folder}/cache"]
        done = subprocess.run([*argv, *args], input=stdin, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def user(self, name, rules=(), namespace=None):
        """The kubeconfig of a user who holds `rules` in `namespace` (also the context's), or else cluster-wide.

        Call it again with the same name to grant more.
        """
        if rules:
            self._grant(name, list(rules), namespace)
        certificate, key = self.plane.authority.issue(name)
        login = {"client-certificate-data": b64(certificate), "client-key-data": b64(key)}
        return self.plane.write_kubeconfig(user=login, namespace=namespace)

    def _grant(self, user, rules, namespace):
        role, name = "Role" if namespace else "ClusterRole", f"test-{next(self._numbers)}"
        head = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name, "namespace": namespace or "default"}}
        binding = {"roleRef": {"kind": role, "name": name}, "subjects": [{"kind": "User", "name": user}]}
        marker = rule("get", name)  # shows when the authorizer has seen this very grant
        self.create(head | {"kind": role, "rules": [*rules, marker]}, head | {"kind": f"{role}Binding"} | binding)
        attributes = {"verb": "get", "resource": name, "namespace": namespace}
        review = {"spec": {"user": user, "resourceAttributes": attributes}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        eventually(lambda: self.must("POST", path, review)["status"]["allowed"], what="the grant")

    def add_crd(self, *definitions):
        """Install CRDs (see `crds.crd`) for this test, in place of any of the same name."""
        for definition in definitions:
            kind = definition["spec"]["names"]["kind"]
            if kind in self._crds:
                self.remove_crd(kind)
            self.must("POST", CRDS, definition)
            self._crds[kind] = definition
        for spec in (definition["spec"] for definition in definitions):
            kind, version = spec["names"]["kind"], f"{spec['group']}/{spec['versions'][0]['name']}"
            self._versions[kind] = version
            self._resources[version, kind] = spec["names"]["plural"], spec["scope"] == "Namespaced"
            self._await(self.path(kind, namespace=None), 200)

    def remove_crd(self, *kinds):
        """Uninstall CRDs for this test. `remove_crd(*crds.VOLCANO)` leaves a cluster without Volcano."""
        for kind in kinds:
            self.empty(kind)
        names = {kind: self._crds.pop(kind)["metadata"]["name"] for kind in kinds}
        for name in names.values():
            self.must("DELETE", f"{CRDS}/{name}")
        for kind, name in names.items():
            self._await(f"{CRDS}/{name}", 404)
            self._await(self.path(kind, namespace=None), 404)

    def _await(self, path, code):
        eventually(lambda: self.call("GET", path)[0] == code, what=f"{code} from {path}")

    def start_controllers(self, *names):
        """Run these controllers of kube-controller-manager for this test: "disruption", "garbagecollector", ..."""
        argv = [kubernetes("kube-controller-manager"), f"--kubeconfig={self.kubeconfig}", "--leader-elect=false"]
        argv += ["--secure-port=0", f"--controllers={','.join(names)}"]
        self._controllers.append(Server(argv, self.plane.folder / f"controllers-{next(self._numbers)}.log"))
        self._used |= {"ReplicaSet", "ControllerRevision"}

    def stop_controllers(self):
        while self._controllers:
            self._controllers.pop().stop()

    def stop(self):
        """Kill the API server; etcd keeps the objects."""
        self.plane.stop_apiserver()

    def start(self):
        self.plane.start_apiserver()

    def restart(self):
        self.stop()
        self.start()

    def reset(self):
        """Back to a running API server with Volcano's CRDs and no objects."""
        self.stop_controllers()
        self.start()
        self.remove_crd(*(kind for kind, definition in self._crds.items() if crds.VOLCANO.get(kind) != definition))
        self.add_crd(*(definition for kind, definition in crds.VOLCANO.items() if kind not in self._crds))
        # Webhooks and policies first, as they may forbid the rest.
        for kind in [*sorted(self._used - {"v1/Namespace"}, key=lambda k: "admission" not in k), *ALWAYS_EMPTIED]:
            self.empty(kind)
        for name in set(self.names("Namespace")) - BUILT_IN_NAMESPACES:
            leaving = self.must("DELETE", f"/api/v1/namespaces/{name}")
            self.call("PUT", f"/api/v1/namespaces/{name}/finalize", leaving | {"spec": {"finalizers": []}})
        self._namespaces, self._used = set(BUILT_IN_NAMESPACES), set()

    def empty(self, kind):
        code, reply = self.call("GET", self.path(kind, namespace=None))
        for meta in [item["metadata"] for item in reply["items"]] if code == 200 else []:
            bootstrap = "kubernetes.io/bootstrapping" in meta.get("labels", {})
            if bootstrap or meta["name"] == "kubernetes" or meta["name"].startswith(BUILT_IN_NAMES):
                continue
            path = self.path(kind, meta["name"], meta.get("namespace"))
            if meta.get("finalizers"):
                self.call("PATCH", path, {"metadata": {"finalizers": None}}, "application/merge-patch+json")
            self.call("DELETE", path, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
