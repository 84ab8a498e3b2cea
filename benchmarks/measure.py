"""Timing programs in turns, so that a busy machine slows each alike."""

import statistics
import subprocess
import sys
from typing import NamedTuple

# A process inherits the peak memory of the one that started it, so a very small one stands between.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
nowhere = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=nowhere), 0)
print(time.perf_counter() - start, usage.ru_maxrss, os.waitstatus_to_exitcode(status))
"""
ENOUGH_SECONDS = 5
ANSWERED = (0, 3)
"""Exit 3 is an answer too: no plan exists, or a safeguard refuses."""


class Failed(Exception):
    """A program gave no answer, so its time means nothing."""


class Figures(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def once(argv, **popen):
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, argv)]
    done = subprocess.run(launch, stdin=subprocess.DEVNULL, capture_output=True, text=True, **popen)
    seconds, peak, code = done.stdout.split() if done.returncode == 0 else (0, 0, 1)
    if int(code) not in ANSWERED:
        raise Failed(f"exit {code}: {' '.join(done.stderr.split())[:120]}")
    if "__complete" in argv and subprocess.run(argv, capture_output=True, **popen).stdout.count(b"\n") < 2:
        raise Failed("no candidates")  # completion exits 0 whatever goes wrong
    return Figures(float(seconds), int(peak) / (1 << 20 if sys.platform == "darwin" else 1 << 10))


def in_turns(programs, rounds, **popen):
    """The medians of each program, or how it failed. One that has run for ENOUGH_SECONDS is not run again."""
    runs = [[] for _ in programs]
    failures = {}
    for _ in range(rounds):
        for position, argv in enumerate(programs):
            if position not in failures and sum(run.seconds for run in runs[position]) < ENOUGH_SECONDS:
                try:
                    runs[position].append(once(argv, **popen))
                except Failed as failure:
                    failures[position] = failure
    return [
        failures.get(position) or Figures(*map(statistics.median, zip(*figures, strict=True)))
        for position, figures in enumerate(runs)
    ]
