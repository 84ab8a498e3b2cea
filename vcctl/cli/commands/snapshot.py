import os
import sys
from typing import Annotated

import typer

from vcctl.cli import options
from vcctl.cli.env import Env
from vcctl.errors import UsageError


def run(
    ctx: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Gzipped if it ends in .gz; - is standard output.")],
    anonymize: Annotated[bool, typer.Option("--anonymize", help="Replace names too, for a public report.")] = False,
    scrape: Annotated[bool, typer.Option("--usage/--no-usage", help="Ask GPU exporters and kubelets too.")] = True,
    namespace: options.Namespace = None,
) -> None:
    """Save the cluster to a file for --from.

    It keeps only what vcctl's answers depend on: no environment values, commands or secrets, and few annotations.
    It covers every namespace that you may read; -n names the fallback, and the file's default.

    \b
    Examples:
      vcctl snapshot before-upgrade.json.gz
      vcctl snapshot --anonymize report.json
      vcctl snapshot --anonymize report.json --from kubectl-dump.yaml
    """
    from vcctl.analysis.privacy import anonymizing, stripping
    from vcctl.objects.kubernetes.nodes import NODE
    from vcctl.objects.kubernetes.pods import POD
    from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE
    from vcctl.sources import capture
    from vcctl.sources.files import archive, bundles, documents
    from vcctl.views.render import formats

    env, file = Env.of(ctx), os.path.expanduser(file)
    if os.path.exists(file) and any(bundles.covers(path, file) for paths in env.paths for path in paths):
        raise UsageError(
            f"{file!r} is also being read, and a snapshot keeps less than it holds", hint="Choose another name."
        )
    space = env.namespace(namespace)
    with env.terminal.progress(f"Reading {env.source.origin}"):
        snapshot = stripping.stripped(capture.everything(env.source, space, scrape=scrape))
    saved, space = anonymizing.anonymized(snapshot, space) if anonymize else (snapshot, space)
    data = archive.encode(saved, space)
    data = data if data.isascii() else formats.inert_json(data.decode()).encode()
    if file == "-":
        sys.stdout.buffer.write(data)
    else:
        archive.save(data, file)
        counts = ", ".join(f"{len(saved.all(kind)):,} {kind.plural}" for kind in (NODE, QUEUE, PODGROUP, POD))
        env.terminal.note(f"Saved {counts} to {documents.describe(file)}.")
    if lacking := sorted({k.plural for k, gap in snapshot.gaps.items() if gap.why in ("forbidden", "not-in-file")}):
        env.terminal.warn(f"It lacks some or all {', '.join(lacking)}; commands that read it will say so.")
    for gap in snapshot.gaps.values():
        if gap.why in ("failed", "malformed"):
            env.terminal.warn(gap.message)
