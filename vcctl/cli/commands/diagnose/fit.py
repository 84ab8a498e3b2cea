from typing import Annotated

import typer

from vcctl.cli import options
from vcctl.cli.env import Env
from vcctl.errors import Refused, VcctlError


def run(
    ctx: typer.Context,
    paths: Annotated[
        list[str],
        typer.Option(
            "-f",
            "--filename",
            metavar="FILE",
            help="Jobs of any kind, PodGroups and Pods: a file, a folder, or - for stdin.",
        ),
    ],
    namespace: options.Namespace = None,
) -> None:
    """Say whether a job would start, before it is submitted.

    It creates nothing: the server is asked about the job and its pods with a dry run. It exits 3 if the job would be
    refused or could never start, and 1 if it has an unknown field.

    \b
    Examples:
      vcctl diagnose fit -f train.yaml
      helm template . | vcctl diagnose fit -f - -n ml
    """
    from vcctl.actions import manifests
    from vcctl.actions.preflight import Preflight
    from vcctl.analysis.acceptance import refusals
    from vcctl.analysis.fixes import search
    from vcctl.cli import forecast
    from vcctl.views import diagnosis

    env = Env.of(ctx)
    entries = manifests.gather(paths, namespace, lenient=True)
    if not (work := [entry for entry in entries if entry.is_work]):
        seen = f", only a {entries[0].kind.name} of {entries[0].kind.api_version}" if entries else ""
        raise VcctlError(f"{manifests.origin(paths)} contains no job, PodGroup or Pod{seen}")
    for entry in entries:
        if entry.kind.namespaced:
            entry.manifest = manifests.placed(entry.manifest, env.namespace(namespace))
    preflight = Preflight(env.source, entries)
    refused = [(entry, list(preflight.of_job(entry))) for entry in work]
    try:
        snapshot, scope, notes = forecast.supposing(env, entries)
    except VcctlError as error:  # a job that the server refuses may have no pods to foresee
        if first := next((found[0] for _, found in refused if found), None):
            raise Refused(f"{first.target}: {first.message}") from error
        raise
    objections = [each for entry, found in refused for each in found or preflight.of_pods(entry, snapshot)]
    with env.terminal.progress("Replaying the scheduler"):
        result = search.diagnose(snapshot, scope, version=env.volcano_version, funnel=env.output == "wide", unsent=True)
    refusals.apply(result, objections)
    result.warnings += [*notes, *preflight.notes]
    env.terminal.show(diagnosis.view(result, in_full=True, empty="It has no pods to place."))
    if stuck := [finding.target for finding in result.items if finding.verdict == "stuck"]:
        raise Refused(f"{', '.join(dict.fromkeys(stuck))} cannot start unless something is changed")
