"""The entry point: runs one command, and turns whatever goes wrong into a sentence and an exit code."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer
from typer._click.exceptions import ClickException, NoArgsIsHelpError

from vcctl.cli import app
from vcctl.errors import VcctlError

INTERRUPTED = 130
PIPE_CLOSED = 141


def main() -> NoReturn:
    # Decoding a large cluster allocates millions of objects and no cycles, so frequent collection is wasted.
    gc.set_threshold(1_000_000, 10, 10)
    code = run(sys.argv[1:])
    sys.stderr.flush()
    os._exit(code)  # freeing every object one by one takes longer than a small command


def run(args: Sequence[str]) -> int:
    try:
        try:
            return app.Group().main(list(args), prog_name="vcctl", standalone_mode=False) or 0
        finally:
            sys.stdout.flush()
    except NoArgsIsHelpError as error:
        print(error.format_message(), flush=True)
        return 0
    except ClickException as error:
        where = getattr(error, "ctx", None)
        return _fail(error.format_message(), f"See '{where.command_path} --help'." if where else "", error.exit_code)
    except VcctlError as error:
        return _fail(error.message, error.hint, error.exit_code)
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED


def _fail(message: str, hint: str, code: int) -> int:
    from vcctl.views import text
    from vcctl.views.terminal import Terminal

    lines = [text.prose(("error: ", "bold red"), message, hang=2), *(text.line(row) for row in hint.splitlines())]
    Terminal().write(lines, sys.stderr)
    return code
