"""The entry point: runs one command, and turns whatever goes wrong into a sentence and an exit code."""

import contextlib
import errno
import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from vcctl import sentences
from vcctl.errors import NotFound, VcctlError

if TYPE_CHECKING:
    from vcctl.cli.env import Env

INTERRUPTED = 130
PIPE_CLOSED = 141
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


def main() -> NoReturn:
    # Decoding a large cluster allocates millions of objects and no cycles, so frequent collection is wasted.
    gc.set_threshold(1_000_000, 10, 10)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or numpy starts a thread for each core, and no array needs it
    for stream, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, stream) is None:  # started with it closed
            setattr(sys, stream, open(os.devnull, mode))  # noqa: SIM115
    name = os.path.basename(sys.argv[0]).removesuffix(".exe")
    code = run(sys.argv[1:], name)
    os._exit(code)  # freeing every object one by one takes longer than a small command


def run(args: Sequence[str], name: str = "vcctl") -> int:
    """`name` is the one that the program was started under."""
    verbose, aim = False, ""
    try:
        # Late, so that Ctrl-C during start-up is caught too.
        from vcctl.cli import env, tree

        world = env.Env()
        program = name if name in tree.PROGRAMS else "kubectl vc" if name.startswith("kubectl") else "vcctl"
        try:
            return _execute(program, ["__complete", *args] if name == "kubectl_complete-vc" else args, world)
        except NotFound as error:
            world.explain(error)
            raise
        finally:
            verbose, aim = world.verbosity > 0, world.cluster_options
            sys.stdout.flush()
    except BrokenPipeError:
        return PIPE_CLOSED
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        return _report(VcctlError("interrupted"), INTERRUPTED)
    except VcctlError as error:
        return _report(error, error.exit_code, aim)
    except Exception as error:
        if verbose:
            import traceback

            with contextlib.suppress(OSError):
                traceback.print_exc()
        return _report(_explained(error), 1)


def _execute(program: str, args: Sequence[str], world: "Env") -> int:
    import typer

    from vcctl.cli import app
    from vcctl.errors import UsageError

    if args and args[0] in ("__complete", "__complete-line"):
        from vcctl.cli.completion import answers

        return answers.answer(program, args)
    command, title, words = app.find(program, args)
    if list(words[-1:]) == ["-v"] and "--" not in words and not _takes_value(command.params, words[-2:-1]):
        words = [*words, "1"]
    try:
        with command.make_context(title, words, obj=world) as ctx:
            code: int = command.invoke(ctx) or 0
        world.finish()
        return code
    except typer.Exit as stop:
        return stop.exit_code
    except typer.Abort:
        raise KeyboardInterrupt from None
    except typer.TyperException as error:
        raise UsageError(" ".join(error.format_message().split()), hint=f"See '{title} --help'.") from error


def _takes_value(parameters: Sequence[Any], words: Sequence[str]) -> bool:
    return any(word in each.opts for each in parameters if not getattr(each, "is_flag", True) for word in words)


def _explained(error: Exception) -> VcctlError:
    if isinstance(error, UnicodeEncodeError):
        character = error.object[error.start]
        if "\udc80" <= character <= "\udcff":  # how Python holds a byte of an argument that it could not decode
            return VcctlError("an argument or environment variable is not valid UTF-8")
        return VcctlError(
            f"the output has a character, {character!a}, that this terminal's encoding lacks",
            hint="Use a UTF-8 locale, or set PYTHONIOENCODING=utf-8.",
        )
    if isinstance(error, OSError) and error.strerror and (error.filename or error.errno in _CANNOT_WRITE):
        what = f"use {error.filename!r}" if error.filename else "write the output"
        return VcctlError(f"cannot {what}: {error.strerror.lower()}")
    if isinstance(error, MemoryError):
        return VcctlError("ran out of memory")
    # The exception's own text is left out, as it may quote a token.
    return VcctlError(
        f"internal error ({type(error).__name__}); this is a bug in vcctl",
        hint="Run the command again with -v 1 for a traceback to report.",
    )


def _report(error: VcctlError, code: int, cluster_options: str = "") -> int:
    from vcctl.views.render import text
    from vcctl.views.render.terminal import Terminal

    lines = [text.prose(("error: ", "bold red"), error.sentence, hang=2)]
    for hint in sentences.lines(error.hint):
        lines.append(text.prose(hint, hang=4 if sentences.render(hint).startswith(" ") else 2))
    with contextlib.suppress(OSError):
        Terminal(cluster_options=cluster_options).write(lines, sys.stderr)
    return code
