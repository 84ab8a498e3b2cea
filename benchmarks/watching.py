"""python -m benchmarks.watching: how soon each --watch notices a change, and what it costs while nothing changes."""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

from benchmarks import lab, shapes
from tests.support import programs

VCCTL = Path(sys.executable).with_name("vcctl")
QUEUE = f"/apis/scheduling.volcano.sh/v1beta1/queues/{shapes.QUEUE}/status"
MERGE = "application/merge-patch+json"
COMMANDS = {
    "diagnose pending -A": "queue-closed",
    "recover -A --after 0s --allow notify,publish,clean,restart,shrink,suspend,preempt --dry-run": "queue-closed",
    "queue list": "Closed",
}
"""Each with the word by which its output shows that the queue has been closed."""


def usage(process):
    """Seconds of CPU so far, and resident megabytes."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return seconds, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def come_to_rest(server):
    """Wait until it has worked through what it found."""
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline:
        before = usage(server.process)[0]
        time.sleep(5)
        server.check()
        if usage(server.process)[0] - before < 0.2:
            return
    raise SystemExit("it never came to rest")


def measure(plane, command, word, quiet, rounds):
    argv, env = [VCCTL, *command.split(), "--watch"], {"KUBECONFIG": str(plane.kubeconfig)}
    server, delays, efforts = programs.Server(argv, plane.folder / "watch.log", env), [], []
    try:
        programs.eventually(lambda: server.check() or server.log.stat().st_size, 600, "the first output")
        come_to_rest(server)
        before = usage(server.process)[0]
        time.sleep(quiet)
        share = (usage(server.process)[0] - before) / quiet
        for _ in range(rounds):
            with open(server.log) as log:
                log.seek(0, os.SEEK_END)
                started, before = time.monotonic(), usage(server.process)[0]
                assert plane.call("PATCH", QUEUE, {"status": {"state": "Closed"}}, MERGE)[0] == 200
                programs.eventually(lambda log=log: word in log.read(), 120, word)
                delays.append(time.monotonic() - started)
                efforts.append(usage(server.process)[0] - before)
            plane.call("PATCH", QUEUE, {"status": {"state": "Open"}}, MERGE)
            come_to_rest(server)
        return share, delays, efforts, usage(server.process)[1]
    finally:
        plane.call("PATCH", QUEUE, {"status": {"state": "Open"}}, MERGE)  # the cluster is kept for other benchmarks
        server.stop()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.watching", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the commands that contain one of these")
    parser.add_argument("--nodes", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--quiet", type=float, default=180, help="seconds of quiet to measure; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="changes to time; default: %(default)s")
    asked = parser.parse_args()
    print(
        "| --watch | Quiet, of a core | Noticed, median | worst | CPU until then | Memory |\n|---|---|---|---|---|---|"
    )
    with lab.running("ordinary", asked.nodes) as plane:
        for command, word in COMMANDS.items():
            if not asked.words or any(each in command for each in asked.words):
                share, delays, efforts, memory = measure(plane, command, word, asked.quiet, asked.rounds)
                noticed = f"{statistics.median(delays):.1f} s | {max(delays):.1f} s | {max(efforts):.1f} s"
                print(f"| `{command}` | {share:.1%} | {noticed} | {memory:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
