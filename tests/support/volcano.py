"""Volcano's real scheduler and controller, from the folder that VOLCANO_BIN names. VOLCANO_TAG is their release."""

import os
import time
from pathlib import Path

from tests.support import build
from tests.support.programs import Server, eventually, free_port

CONTROLLERS = ("job-controller", "queue-controller", "pg-controller")
TAG = os.environ.get("VOLCANO_TAG", "v1.15.1")


def programs_folder():
    return Path(os.environ["VOLCANO_BIN"]).expanduser() if os.environ.get("VOLCANO_BIN") else None


class Volcano:
    def __init__(self, cluster, folder):
        self._cluster, self._folder, self._servers = cluster, Path(folder), {}
        self._config = self._folder / "config/volcano-scheduler.conf"  # the scheduler watches the whole folder
        self._config.parent.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self._servers):
            self._stop(name)

    def start(self, config=None, *, scheduler=True, controllers=CONTROLLERS):
        """Create what is missing of `build.volcano(config)`, and run the two programs."""
        for body in build.volcano(config, scheduler=scheduler, controller=bool(controllers), version=TAG):
            if not self._cluster.get(body["kind"], body["metadata"]["name"], "volcano-system"):
                self._cluster.create(body)
        if controllers:
            chosen = [] if TAG.startswith("v1.9.") else [f"--controllers={','.join(controllers)}"]  # v1.9 runs all
            self._start("vc-controller-manager", *chosen)
        if scheduler:
            self.start_scheduler()

    def start_scheduler(self, period="100ms"):
        """Returns after its first cycle. Its metrics are at `metrics_url`."""
        self._follow_config()
        address = f"127.0.0.1:{free_port()}"
        self.metrics_url = f"http://{address}/metrics"
        flags = [f"--scheduler-conf={self._config}", f"--schedule-period={period}", "--cache-dumper=false", "-v=3"]
        self._start("vc-scheduler", *flags, "--enable-metrics=true", f"--listen-address={address}")
        eventually(self.cycles, 60, "the scheduler's first cycle")

    def has_panicked(self):
        """Whether the scheduler died as releases before v1.12 do when guarantees overdraw the cluster."""
        server = self._servers["vc-scheduler"]
        return server.process.poll() is not None and b"resource is not sufficient to do" in server.log.read_bytes()

    def stop_scheduler(self):
        self._stop("vc-scheduler")

    def stop_controller(self):
        self._stop("vc-controller-manager")

    def cycles(self):
        self._servers["vc-scheduler"].check()
        return self._servers["vc-scheduler"].log.read_bytes().count(b"Close Session")

    def settle(self, cycles=10, seconds=60):
        """Wait until no job, podgroup or pod has moved for that many scheduling cycles."""
        last, since = None, 0

        def at_rest():
            nonlocal last, since
            self._follow_config()
            for server in self._servers.values():
                server.check()
            now = self.cycles() if "vc-scheduler" in self._servers else time.monotonic() * 5
            if (state := self._state()) != last:
                last, since = state, now
            # The controller gives every Job a phase, so until then it has not caught up.
            waiting = "vc-controller-manager" in self._servers and not all(phase for _, phase in state[0])
            return now - since >= cycles and not waiting

        eventually(at_rest, seconds, "Volcano to come to rest")

    def _state(self):
        jobs, groups, pods = (self._cluster.items(kind, resourceVersion="0") for kind in ("Job", "PodGroup", "Pod"))
        return (
            [(job["metadata"]["uid"], job.get("status", {}).get("state", {}).get("phase")) for job in jobs],
            {group["metadata"]["uid"]: group.get("status", {}).get("phase") for group in groups},
            {pod["metadata"]["uid"]: (pod["spec"].get("nodeName"), pod["status"]["phase"]) for pod in pods},
        )

    def _follow_config(self):
        """As the kubelet would, bring the mounted file up to date with the ConfigMap."""
        stored = self._cluster.get("ConfigMap", "volcano-scheduler-configmap", "volcano-system")
        text = stored["data"]["volcano-scheduler.conf"]
        if not self._config.exists() or self._config.read_text() != text:
            self._config.write_text(text)

    def _start(self, name, *flags):
        self._stop(name)
        argv = [programs_folder() / name, f"--kubeconfig={self._cluster.kubeconfig}", "--leader-elect=false"]
        argv += ["--kube-api-qps=1000", "--kube-api-burst=1000", *flags]
        self._servers[name] = Server(argv, self._folder / f"{name}.log", {"DEBUG_SOCKET_DIR": str(self._folder)})

    def _stop(self, name):
        if server := self._servers.pop(name, None):
            server.stop()
