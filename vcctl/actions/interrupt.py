"""A request to stop, which a running command heeds between its steps."""

import threading

from vcctl.errors import VcctlError


class Stopped(VcctlError):
    """The command was asked to stop, and it has undone what it could."""

    exit_code = 130


class Interrupt(threading.Event):
    is_repeated = False
    """A second request also ends the wait for a held job's old pods. The hold then stays until it expires."""

    def request(self) -> None:
        self.is_repeated = self.is_set()
        self.set()

    def check(self) -> None:
        if self.is_set():
            raise Stopped("interrupted")
