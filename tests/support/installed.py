"""The programs that installing vcctl puts beside the interpreter."""

import copy
import sysconfig
from pathlib import Path

BIN = Path(sysconfig.get_path("scripts"))


def program(name):
    assert (BIN / name).exists(), f"{name} is missing; install the project again"
    return str(BIN / name)


def as_program(runner, name):
    """The `vcctl` fixture, running `vsub` or another of them."""
    other = copy.copy(runner)
    other.command = (program(name),)
    return other
