from typing import Annotated

import typer

from vcctl import sentences
from vcctl.cli import options
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import NotFound, UsageError, VcctlError


def run(
    ctx: typer.Context,
    given: Annotated[
        str, typer.Argument(metavar="[NAME]", help="A podgroup, or its job.", autocompletion=names.podgroups)
    ] = "",
    name: Annotated[
        str,
        typer.Option("-N", "--name", metavar="NAME", help="In place of the argument.", autocompletion=names.podgroups),
    ] = "",
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
) -> None:
    """Show a podgroup with its pods and events.

    You can give a job's name instead of its podgroup's, which ends in a UID.

    \b
    Examples:
      vcctl podgroup describe train
      vcctl podgroup describe job/train -n ml -o json
    """
    from vcctl.objects import keys
    from vcctl.objects.kubernetes.core import EVENT
    from vcctl.objects.kubernetes.pods import POD
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.scheduling import PODGROUP
    from vcctl.views import podgroups

    if not (given or name) or (given and name and given != name):
        raise UsageError(
            "one podgroup name is needed", hint="Try '" + sentences.vcctl("podgroup", "describe", "NAME") + "'."
        )
    env, wanted = Env.of(ctx), given or name
    noun, _, bare = wanted.rpartition("/")
    scope, source = env.scope(namespace, all_namespaces), env.source
    groups = []
    if scope and bare and noun in ("", "podgroup", "pg"):
        snapshot = source.read(Want(PODGROUP, scope, name=bare, required=True))
        groups = list(snapshot.all(PODGROUP))
    if not groups:
        snapshot = source.read(Want(PODGROUP, scope, fallback=source.namespace, required=True))
        known = set()
        for group in snapshot.all(PODGROUP):
            labels = {f"podgroup/{group.name}", podgroups.owner(group) or group.name}
            known |= (labels := labels if noun else {label.rpartition("/")[2] for label in labels})
            groups += [group] if wanted in labels else []
        if not groups and (unseen := snapshot.warnings(PODGROUP)):
            raise VcctlError(f"no podgroup named {wanted!r} could be read", hint=unseen[0])
        if not groups:
            where = f"namespace {scope!r} of {source.origin}" if scope else source.origin
            raise NotFound("podgroup", wanted, where=where, known=known)
    wants = []
    for group in groups:
        # Only a Volcano Job labels its pods; other members name their podgroup in an annotation.
        kind, _, job = (podgroups.owner(group) or "").partition("/")
        wants.append(Want(POD, group.namespace, f"{keys.JOB}={job}" if kind == "job" else ""))
        wants.append(
            Want(EVENT, group.namespace, fields=f"involvedObject.kind=PodGroup,involvedObject.name={group.name}")
        )
    env.terminal.show(podgroups.description(snapshot.merged(source.read(*dict.fromkeys(wants))), groups))
