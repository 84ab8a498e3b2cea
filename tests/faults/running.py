"""Runs the entry point inside the test's process, where thousands of runs are affordable, and picks which to run."""

import contextlib
import io
import os
import resource
import shlex
import signal
import traceback
import zlib
from unittest import mock

import pytest

from tests.support.runner import Result
from vcctl.cli import main

EVERYTHING = os.environ.get("VCCTL_ALL_FAULTS") == "1"
CPU_SECONDS = 10
MEMORY_BYTES = 2 << 30


def sampled(name, one_in):
    """Whether the case of this name runs: always the same few, unless VCCTL_ALL_FAULTS=1."""
    return EVERYTHING or zlib.crc32(str(name).encode()) % one_in == 0


class _Stream(io.TextIOWrapper):
    def __init__(self, terminal=False):
        super().__init__(io.BytesIO(), encoding="utf-8")
        self._terminal = terminal

    def isatty(self):
        return self._terminal

    def text(self):
        self.flush()
        return self.buffer.getvalue().decode(errors="replace")


def _crashed(error, explained=main._explained):
    told = explained(error)
    if isinstance(error, MemoryError) or told.message.startswith("internal error"):
        pytest.fail("".join(traceback.format_exception(error, limit=-5, chain=False)), pytrace=False)
    return told


def _spinning(_, frame):
    pytest.fail("It spins in:\n" + "".join(traceback.format_stack(frame, limit=8)), pytrace=False)


@contextlib.contextmanager
def _bounded(in_memory):
    handler, limits = signal.signal(signal.SIGPROF, _spinning), resource.getrlimit(resource.RLIMIT_DATA)
    if in_memory:  # threads' stacks count too, so a cap would only get in the way of the proxy
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, limits)
        signal.signal(signal.SIGPROF, handler)


def call(line, *words, terminal=False):
    """The test fails if vcctl crashes, spins, runs out of memory, or fails without a word.

    KUBECONFIG names an empty file, so only a kubeconfig among the words can be used.
    """
    out, err = _Stream(terminal), _Stream(terminal)
    with (
        mock.patch.multiple("sys", stdin=_Stream(), stdout=out, stderr=err),
        mock.patch.dict(os.environ, KUBECONFIG=os.devnull, KUBERNETES_SERVICE_HOST="", NO_COLOR="1", TERM="dumb"),
        mock.patch.object(main, "_explained", _crashed),
        _bounded("--from" in words),
    ):
        code = main.run([*shlex.split(line), *map(str, words)])
    result = Result(code, out.text(), err.text())
    assert "internal error (" not in result.stdout + result.stderr, result.stderr or result.stdout
    assert code in (0, 3) or (code in (1, 2, 4) and result.stderr), result
    return result


class Complaints:
    """Collects the failures of many runs, so that the first does not hide the rest."""

    def __init__(self):
        self.runs, self._found = 0, {}

    @contextlib.contextmanager
    def about(self, case):
        self.runs += 1
        try:
            yield
        except (AssertionError, pytest.fail.Exception) as failure:
            self._found.setdefault(str(failure).split("\nassert ")[0], []).append(case)

    def report(self):
        if self._found:
            said = (f"== {'; '.join(cases)}\n{failure}" for failure, cases in self._found.items())
            pytest.fail("\n".join(said), pytrace=False)
