"""What the commands inherited from Go vcctl share: names given by flag or by position, and reports of writes."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vcctl.cli import options
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import Incomplete, UsageError, VcctlError

if TYPE_CHECKING:
    from vcctl.actions.writes import Act, Write

_INSTEAD = "The name, if it is not given as an argument."
Job = Annotated[str | None, typer.Argument(metavar="NAME", autocompletion=names.jobs)]
JobFlag = Annotated[str | None, typer.Option("-N", "--name", metavar="NAME", help=_INSTEAD, autocompletion=names.jobs)]
Queue = Annotated[str | None, typer.Argument(metavar="NAME", autocompletion=names.queues)]
QueueFlag = Annotated[
    str | None, typer.Option("-n", "--name", metavar="NAME", help=_INSTEAD, autocompletion=names.queues)
]
Queues = Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", autocompletion=names.queues)]
NewName = Annotated[str | None, typer.Argument(metavar="NAME")]
Scheduler = Annotated[str, typer.Option("-S", "--scheduler", metavar="NAME", help="Only jobs of this scheduler.")]
NamePart = Annotated[str, typer.Option("--selector", metavar="TEXT", help="Only jobs whose name contains this.")]
Wait = Annotated[bool, typer.Option("--wait", help="Return only when Volcano has acted.")]
WaitTimeout = Annotated[
    float, typer.Option("--timeout", metavar="DURATION", parser=options.seconds, help="The longest that --wait waits.")
]

# In the short programs -n and -N change places.
ShortName = Annotated[
    str | None, typer.Option("-n", "--name", metavar="NAME", help=_INSTEAD, autocompletion=names.jobs)
]
ShortNamespace = Annotated[
    str | None,
    typer.Option(
        "-N",
        "--namespace",
        metavar="NAME",
        help="Default: $VOLCANO_DEFAULT_JOB_NAMESPACE, then the context's namespace.",
        envvar="VOLCANO_DEFAULT_JOB_NAMESPACE",
        show_envvar=False,
        autocompletion=names.namespaces,
    ),
]


def all_names(noun: str, given: Sequence[str | None] | None, flag: str | None) -> list[str]:
    """The names, from either place. `job/train`, as `-o name` prints it, is `train`."""
    listed = list(dict.fromkeys(name.removeprefix(f"{noun}/") for name in given or () if name is not None))
    flag = flag and (flag.removeprefix(f"{noun}/") or flag)
    if flag and listed not in ([], [flag]):
        other = next(name for name in listed if name != flag)
        hint = "Under queue, and in the short programs, -n is the name and not a namespace."
        raise UsageError(f"the {noun} is named twice, as {flag!r} by --name and as {other!r}", hint=hint)
    if "" in listed:
        raise UsageError(f"the {noun}'s name is empty")
    return [flag] if flag else listed


def one_name(noun: str, given: str | None, flag: str | None) -> str:
    for name in all_names(noun, [given], flag):
        return name
    raise unnamed(noun)


def unnamed(noun: str) -> UsageError:
    return UsageError(f"the {noun}'s name is missing", hint="Give it as an argument, or with --name.")


def one_namespace(env: Env, given: str | None) -> str:
    """An empty one is most likely an unset variable, and must not fall back on another namespace's object."""
    if given == "":
        raise UsageError("the namespace is empty")
    return env.namespace(given)


def print_manifests(env: Env, manifests: Sequence[dict[str, Any]]) -> None:
    """As one valid document, or stream of them, that kubectl can read."""
    from vcctl.views.render import formats

    if env.output == "json":
        whole = manifests[0] if len(manifests) == 1 else {"apiVersion": "v1", "kind": "List", "items": manifests}
        sys.stdout.write(formats.as_json(whole))
    else:
        sys.stdout.write("---\n".join(map(formats.as_yaml, manifests)))


def report(env: Env, results: Iterable["Write"], success: Callable[["Write"], str] | None = None) -> list["Write"]:
    """Print each result as it comes, and raise at the end if any failed.

    `success` words Go vcctl's line. Where that prints nothing, only a person at a terminal is told.
    """
    from vcctl.views import writes

    seen: list[Write] = []
    for write in results:
        seen.append(write)
        if write.error or env.terminal.is_structured:
            continue
        if write.outcome == "planned":
            env.terminal.say(writes.sentence(write))
        elif success and write.outcome == "done":
            env.terminal.say(success(write))
        elif write.outcome == "unchanged" or sys.stderr.isatty():
            env.terminal.note(writes.sentence(write))
    errors = [(write, write.error) for write in seen if write.error]
    if len(seen) == 1 and errors:
        raise errors[0][1]
    if env.output in ("json", "yaml") and all(write.manifest for write in seen):
        print_manifests(env, [write.manifest for write in seen if write.manifest and not write.error])
    elif env.terminal.is_structured:
        env.terminal.show(writes.view(seen))
    for write, error in errors:
        env.terminal.note(f"Failed to {write.action} {write.kind.name}: {error.message}")
    if errors:
        failed = ", ".join(write.name for write, _ in errors[:5]) + ", ..." * (len(errors) > 5)
        is_partial = any(write.outcome == "done" for write in seen)
        raise (Incomplete if is_partial else VcctlError)(f"{len(errors)} of {len(seen)} failed: {failed}")
    return seen


def only_prints(env: Env, dry_run: bool) -> bool:
    """`--dry-run -o yaml` writes a manifest, for which no cluster is needed."""
    return dry_run and env.output in ("json", "yaml")


def apply(
    env: Env,
    planned: Sequence["Write"],
    success: Callable[["Write"], str] | None,
    *,
    dry_run: bool,
    act: "Act | None" = None,
) -> list["Write"]:
    from vcctl.actions import writes

    if only_prints(env, dry_run) and all(write.manifest for write in planned):
        return report(env, planned)
    return report(
        env, writes.rehearse(env.source, planned) if dry_run else writes.carry_out(env.cluster, planned, act), success
    )


def placed(env: Env, manifest: dict[str, Any], given: str | None, *, dry_run: bool = False) -> dict[str, Any]:
    """In its own namespace, else the one given, else the context's."""
    from vcctl.actions import manifests

    if manifest["metadata"].get("namespace") or (only_prints(env, dry_run) and not given):
        return manifest
    return manifests.placed(manifest, one_namespace(env, given))
