"""A stand-in for every node's kubelet: bound pods run at once, and deleted pods go away."""

import contextlib
import datetime
import threading
import time

import urllib3

from tests.support import build


class Kubelet:
    def __init__(self, cluster):
        self.linger = {}  # start of a pod's name -> seconds it stays Terminating; "" matches every pod
        self.held = set()  # starts of the names of pods that stay Pending on their node
        self.removed = []  # names of the pods whose deletion it finished, in order
        self._cluster, self._leaving = cluster, {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._stop.set()
        self._thread.join()

    def _run(self):
        while not self._stop.wait(0.1):
            with contextlib.suppress(urllib3.exceptions.HTTPError):  # a test may restart the API server
                code, reply = self._cluster.call("GET", "/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName!=")
                for pod in reply["items"] if code == 200 else []:
                    self._tend(pod)

    def _tend(self, pod):
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        path = self._cluster.path("Pod", name, pod["metadata"]["namespace"])
        if "deletionTimestamp" in pod["metadata"]:
            waits = [seconds for start, seconds in list(self.linger.items()) if name.startswith(start)]
            if time.monotonic() - self._leaving.setdefault(uid, time.monotonic()) >= max(waits, default=0):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
                if pod["metadata"]["deletionGracePeriodSeconds"]:
                    self.removed.append(name)
                    self._cluster.call("DELETE", path, options)
        elif pod["status"]["phase"] == "Pending" and not name.startswith(tuple(self.held)):
            status = build.running_status(pod["spec"], f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H:%M:%SZ}")
            patch = {"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status}
            self._cluster.call("PATCH", f"{path}/status", patch, "application/merge-patch+json")
