"""Programs from conda-forge, and running servers that cannot outlive us."""

import fcntl
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

CACHE = Path(os.environ.get("VCCTL_TEST_CACHE") or Path.home() / ".cache/vcctl-tests")
KUBERNETES = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd")


def conda(*specs):
    """The bin folder of a cached environment that holds these conda-forge packages: `conda("zsh") / "zsh"`."""
    prefix = CACHE / re.sub(r"[^\w.]+", "-", " ".join(specs))
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            # In a process of its own, so that rattler's threads and memory do not stay with the tests.
            subprocess.run([sys.executable, "-P", __file__, prefix, *specs], check=True)
            (prefix / "complete").touch()
    return prefix / "bin"


def kubernetes(name):
    """The path of etcd, kube-apiserver, kube-controller-manager or kubectl. ETCD_BIN names another etcd."""
    if name == "etcd" and os.environ.get("ETCD_BIN"):
        return Path(os.environ["ETCD_BIN"]).expanduser()
    return conda(*KUBERNETES) / name


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=30, what=None):
    """Poll until `check()` is truthy, and return that value."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while not (value := check()):
        assert time.monotonic() < deadline, f"gave up after {seconds}s waiting for {what or check}"
        time.sleep(pause := min(pause * 1.5, 0.2))
    return value


class Server:
    """A background program. A shell beside it kills it when our end of a pipe closes, even if we die of SIGKILL."""

    GUARD = 'exec 3<&0; (read _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-'

    def __init__(self, argv, log, env=None):
        self.log = Path(log)
        with open(log, "wb") as output:
            self.process = subprocess.Popen(
                ["sh", "-c", self.GUARD, "sh", *map(str, argv)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=os.environ | (env or {}),
                start_new_session=True,
            )

    def check(self):
        """Raise, with the end of the log, if the program has exited."""
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.log.stem} exited:\n{self.log.read_text(errors='replace')[-3000:]}")

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()


async def _install(prefix, specs):
    import rattler

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    import asyncio

    asyncio.run(_install(sys.argv[1], sys.argv[2:]))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
