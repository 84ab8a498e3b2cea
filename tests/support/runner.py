"""Runs the real entry point as a user would: in its own process, with an environment that names no other cluster."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
import threading
from pathlib import Path
from typing import NamedTuple

from tests.support.programs import eventually

ROOT = Path(__file__).resolve().parents[2]
INHERITED = ("PATH", "TMPDIR", "LD_LIBRARY_PATH", "COVERAGE_PROCESS_START")


class Result(NamedTuple):
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, f"exit {self.code} with no output: {self.stderr}"
        return json.loads(self.stdout)

    @property
    def rows(self):
        """The output's lines split into words, the heading first."""
        return [line.split() for line in self.stdout.splitlines()]

    @property
    def plain(self):
        """The output without a terminal's escape sequences and carriage returns."""
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", self.stdout)


class Running:
    """A vcctl in the background. `stdout` and `stderr` grow as it writes; on a terminal both are in `stdout`."""

    def __init__(self, argv, *, stdin=None, terminal=None, **popen):
        self._output = bytearray(), bytearray()
        if terminal:
            self._keyboard, device = pty.openpty()
            termios.tcsetwinsize(device, terminal)
            # Reopening the terminal in the new session makes it the controlling one, so that Ctrl-C works.
            argv = ["sh", "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(device), *argv]
            self.process = subprocess.Popen(argv, stdout=device, start_new_session=True, **popen)
            os.close(device)
            sources = [open(self._keyboard, "rb", buffering=0, closefd=False)]  # noqa: SIM115
        else:
            self._keyboard, pipe = None, subprocess.PIPE
            keyboard = subprocess.DEVNULL if stdin is None else pipe
            self.process = subprocess.Popen(
                argv, bufsize=0, stdin=keyboard, stdout=pipe, stderr=pipe, start_new_session=True, **popen
            )
            sources = [self.process.stdout, self.process.stderr]
        self._threads = [
            threading.Thread(target=_drain, args=pair) for pair in zip(sources, self._output, strict=False)
        ]
        if stdin is not None and not terminal:
            self._threads.append(threading.Thread(target=_feed, args=(self.process.stdin, stdin)))
        for thread in self._threads:
            thread.daemon = True
            thread.start()
        if stdin and terminal:
            self.type(stdin)

    @property
    def stdout(self):
        return bytes(self._output[0]).decode(errors="replace")

    @property
    def stderr(self):
        return bytes(self._output[1]).decode(errors="replace")

    def expect(self, text, seconds=60):
        """Wait until `text` has appeared on either stream."""
        with contextlib.suppress(AssertionError):
            eventually(lambda: text in self.stdout + self.stderr or not self._threads[0].is_alive(), seconds)
        if text not in self.stdout + self.stderr:
            self._threads[-1].join(1)
        assert text in self.stdout + self.stderr, f"{text!r} did not appear in:\n{self.stdout}{self.stderr}"

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def signal(self, number=signal.SIGINT):
        """Send a signal, by default Ctrl-C's, and wait for the end."""
        self.process.send_signal(number)
        return self.wait()

    def wait(self, seconds=120):
        try:
            self.process.wait(seconds)
        finally:
            self.close()
        for crash in ("Traceback (most recent call last)", "internal error ("):
            assert crash not in self.stdout + self.stderr, self.stderr or self.stdout
        return Result(self.process.returncode, self.stdout, self.stderr)

    def close(self):
        self.process.kill()
        self.process.wait()
        for thread in self._threads:
            thread.join(5)
        if self._keyboard is not None:
            os.close(self._keyboard)
            self._keyboard = None


def _drain(source, into):
    with source, contextlib.suppress(OSError):  # a terminal ends with EIO
        while chunk := source.read(1 << 16):
            into += chunk


def _feed(sink, data):
    with sink, contextlib.suppress(BrokenPipeError), open(sink.fileno(), "wb", closefd=False) as buffered:
        buffered.write(data.encode() if isinstance(data, str) else data)


class Vcctl:
    """Call it with the command line's words. `kubeconfig` and `env` override; None in `env` unsets a variable."""

    command = (sys.executable, "-m", "vcctl")

    def __init__(self, folder, kubeconfig=None, through=str):
        """`through` turns each kubeconfig's path into the one to use."""
        self.folder, self._through, self._started = Path(folder), through, []
        (home := self.folder / "home").mkdir(exist_ok=True)
        self.env = {name: os.environ[name] for name in INHERITED if name in os.environ}
        self.env |= {"HOME": str(home), "PYTHONPATH": str(ROOT), "LANG": "C.UTF-8", "TERM": "xterm-256color"}
        self.env |= {"KUBECONFIG": through(kubeconfig)} if kubeconfig else {}

    def __call__(self, *args, code=None, timeout=120, **options):
        """Run to the end, with `stdin` as input. If `code` is given, that must be the exit code."""
        result = self.start(*args, **options).wait(timeout)
        assert code in (None, result.code), f"exit {result.code}, not {code}:\n{result.stdout}{result.stderr}"
        return result

    def json(self, *args, code=0, **options):
        return self(*args, "-o", "json", code=code, **options).json

    def tty(self, *args, columns=120, lines=40, **options):
        """Run on a terminal, with `stdin` typed ahead."""
        return self(*args, terminal=(lines, columns), **options)

    def start(self, *args, stdin=None, terminal=None, kubeconfig=None, env=None):
        """Run in the background; `terminal` is True or (lines, columns)."""
        env = self.env | ({"KUBECONFIG": self._through(kubeconfig)} if kubeconfig else {}) | (env or {})
        running = Running(
            [*self.command, *map(str, args)],
            stdin=stdin,
            terminal=(40, 120) if terminal is True else terminal,
            env={name: value for name, value in env.items() if value is not None},
            cwd=self.folder,
        )
        self._started.append(running)
        return running

    def close(self):
        for running in self._started:
            running.close()
        for running in self._started:
            running.wait()
