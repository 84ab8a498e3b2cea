from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import options
from vcctl.cli.env import Env
from vcctl.errors import Refused, VcctlError

if TYPE_CHECKING:
    from vcctl.objects.meta import AnyKind, Object


def run(
    ctx: typer.Context,
    paths: Annotated[
        list[str],
        typer.Option("-f", "--filename", metavar="FILE", help="Volcano Jobs, PodGroups and Pods; - for stdin."),
    ],
    namespace: options.Namespace = None,
) -> None:
    """Say whether a job would start, before it is submitted.

    Nothing is sent to the cluster. It exits 3 if the job could never start.

    \b
    Examples:
      vcctl diagnose fit -f train.yaml
      helm template . | vcctl diagnose fit -f - -n ml
    """
    from vcctl.analysis import submission
    from vcctl.analysis.fixes import search
    from vcctl.sources import reading
    from vcctl.views import diagnosis

    env = Env.of(ctx)
    objects = _read(env, paths, namespace)
    home = objects[0][1].namespace
    with env.terminal.progress(f"Reading {env.source.origin}"):
        snapshot, scope, notes = submission.submitted(reading.read_cluster(env.source, home), objects)
        snapshot = reading.with_devices(env.source, snapshot, home)
    with env.terminal.progress("Replaying the scheduler"):
        result = search.diagnose(snapshot, scope, version=env.volcano_version, funnel=env.output == "wide", unsent=True)
    result.warnings += notes
    env.terminal.show(diagnosis.view(result, in_full=True, empty="It has no pods to place."))
    if stuck := [finding.target for finding in result.items if finding.verdict == "stuck"]:
        raise Refused(f"{', '.join(stuck)} cannot start unless something is changed")


def _read(env: Env, paths: list[str], namespace: str | None) -> "list[tuple[AnyKind, Object]]":
    """Objects of other kinds, such as the job's Service, do not bear on the answer and are passed over."""
    from msgspec.structs import replace

    from vcctl.actions import manifests
    from vcctl.analysis.submission import KINDS
    from vcctl.objects import decoding, kinds
    from vcctl.sources.files import documents

    found, objects = [document for path in paths for document in documents.read(path)], []
    for document in found:
        if (kind := kinds.named(document.api_version or KINDS[0].api_version, document.kind)) in KINDS:
            manifest = manifests.checked(document, kind, namespace)
            item, (space, name) = decoding.convert(kind, manifest), manifests.key(manifest)
            objects.append(
                (kind, replace(item, metadata=replace(item.metadata, name=name, namespace=env.namespace(space))))
            )
    if not objects:
        seen = f", only a {found[0].kind} of {found[0].api_version}" if found and found[0].kind else ""
        raise VcctlError(f"{documents.describe(paths[0])} contains no Volcano Job, PodGroup or Pod{seen}")
    return objects
