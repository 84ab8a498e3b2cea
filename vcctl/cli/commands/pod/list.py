from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import filters, options
from vcctl.cli.env import Env
from vcctl.errors import VcctlError

if TYPE_CHECKING:
    from vcctl.objects.kubernetes.pods import Pod
    from vcctl.objects.snapshot import Snapshot

_PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")


def run(
    ctx: typer.Context,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    job: filters.OfJob = "",
    queue: options.InQueue = "",
    labels: options.Labels = "",
    phases: filters.PodPhases = "",
    any_owner: Annotated[bool, typer.Option("--all", help="Every pod that has a podgroup, whatever owns it.")] = False,
) -> None:
    """List the pods of Volcano's jobs.

    With --queue or --all, the pods of other workloads that Volcano schedules are listed too.

    \b
    Examples:
      vcctl pod list
      vcctl pod list -n ml -j train -o wide
      vcctl pod list -A -q research --phase pending
    """
    from vcctl.objects import keys
    from vcctl.objects.kubernetes.pods import POD
    from vcctl.objects.snapshot import Want
    from vcctl.sources.cluster import listing, queue_pods, tables
    from vcctl.views import pods

    env = Env.of(ctx)
    scope, source = env.scope(namespace, all_namespaces), env.source
    owned = f"{keys.JOB}={job}" if job else "" if queue or any_owner else keys.JOB
    fields = ",".join(f"status.phase!={phase}" for phase in _PHASES if phases and phase not in phases.split(","))
    want = Want(POD, scope, ",".join(filter(None, (owned, labels))), fields, fallback=source.namespace, required=True)
    is_brief = owned and not queue and env.output in ("table", "name")
    if is_brief and (summaries := tables.pod_summaries(source, want)) is not None:
        view = pods.brief(summaries, namespaces=scope is None)
    else:
        snapshot = listing.spread(source, want) if owned else queue_pods.read(source, want, queue)
        view = pods.listing(snapshot, chosen(snapshot, job=job, queue=queue), namespaces=scope is None)
    if not view.rows:
        view.empty = filters.nothing_found(env, scope, queue=queue, job=job)
    env.terminal.show(view)


def chosen(snapshot: "Snapshot", *, job: str, queue: str) -> list["Pod"]:
    """Those of the snapshot's pods that no selector could choose on the server."""
    from vcctl.analysis import membership
    from vcctl.objects import keys
    from vcctl.objects.kubernetes.pods import POD

    if not queue:
        return [pod for pod in snapshot.all(POD) if keys.JOB in pod.metadata.labels or pod.group]
    inside = [pod for pod in snapshot.all(POD) if membership.queue_of(snapshot, pod) == queue]
    if job and snapshot.all(POD) and not inside:
        if actual := membership.queue_of(snapshot, snapshot.all(POD)[0]):
            raise VcctlError(f"job {job!r} is in queue {actual!r}, not {queue!r}")
        return list(snapshot.all(POD))
    return inside
