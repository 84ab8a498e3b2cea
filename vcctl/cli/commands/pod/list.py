from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vcctl.cli import filters, following, options
from vcctl.cli.env import Env
from vcctl.errors import VcctlError

if TYPE_CHECKING:
    from vcctl.objects.kubernetes.pods import Pod
    from vcctl.objects.snapshot import Snapshot, Want
    from vcctl.sources.source import Source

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
    sort_by: options.SortBy = "",
    no_headers: options.NoHeaders = False,
    watch: options.Watch = False,
) -> None:
    """List the pods of Volcano's jobs.

    With --queue or --all, the pods of other workloads that Volcano schedules are listed too. --job takes a job of
    any kind, by its name or as KIND/NAME.

    \b
    Examples:
      vcctl pod list
      vcctl pod list -n ml -j train -o wide
      vcctl pod list -j pytorchjob/bert --watch
      vcctl pod list -A -q research --phase pending
    """
    from msgspec.structs import replace

    from vcctl.objects import keys
    from vcctl.objects.kubernetes.pods import POD
    from vcctl.objects.snapshot import Want
    from vcctl.sources.cluster import listing, queue_pods, tables
    from vcctl.views import pods
    from vcctl.views.render.view import View

    env = Env.of(ctx)
    scope = env.scope(namespace, all_namespaces)
    owned = f"{keys.JOB}={job}" if job else "" if queue or any_owner else keys.JOB
    fields = ",".join(f"status.phase!={phase}" for phase in _PHASES if phases and phase not in phases.split(","))
    want = Want(POD, scope, labels, fields, fallback=env.source.namespace, required=True)
    nothing_found = cache(lambda: filters.nothing_found(env, scope, queue=queue, job=job))

    def of_volcano_jobs(source: "Source") -> View[Any]:
        narrow = replace(want, labels=",".join(filter(None, (owned, labels))))
        is_brief = owned and not (queue or sort_by) and env.output in ("table", "name")
        if is_brief and (summaries := tables.pod_summaries(source, narrow)) is not None:
            return pods.brief(summaries, namespaces=scope is None)
        snapshot = listing.spread(source, narrow) if owned else queue_pods.read(source, narrow, queue)
        return pods.listing(snapshot, chosen(snapshot, job=job, queue=queue), namespaces=scope is None)

    def view(source: "Source") -> View[Any]:
        listed = None if "/" in job else of_volcano_jobs(source)
        if listed is None or (job and not listed.rows and not _is_volcano_job(source, job, scope)):
            snapshot = _of_other_job(source, want, job, phases)
            found = chosen(snapshot, job=job, queue=queue) if queue else snapshot.all(POD)
            listed = pods.listing(snapshot, found, namespaces=scope is None)
        if not listed.rows:
            listed.empty = nothing_found()
        return listed

    following.show(env, view, watch=watch, sort_by=sort_by, headers=not no_headers)


def _is_volcano_job(source: "Source", name: str, namespace: str | None) -> bool:
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.jobs import JOB

    want = Want(JOB, namespace, name=name) if namespace else Want(JOB, fields=f"metadata.name={name}")
    return bool(source.read(want).all(JOB))


def _of_other_job(source: "Source", want: "Want", job: str, phases: str) -> "Snapshot":
    """The pods are chosen here and not on the server, as one that a filter drops may be the owner of the others."""
    from msgspec.structs import replace

    from vcctl.objects import job_members
    from vcctl.objects.kubernetes import selectors
    from vcctl.objects.kubernetes.pods import POD
    from vcctl.objects.snapshot import Snapshot, Want
    from vcctl.objects.volcano.scheduling import PODGROUP
    from vcctl.sources.cluster import job_pods, jobs

    kind, name = jobs.parse(job)
    accepted = {f"{jobs.noun(each)}/{name}" for each in ([kind] if kind else jobs.KINDS)}
    read = job_pods.with_parts(source, source.read(replace(want, labels=job_pods.NOT_OF_VOLCANO_JOBS, fields="")))
    selector = selectors.parse(want.labels)
    found = [
        pod
        for pod in read.all(POD)
        if selector.matches(pod.labels)
        and (not phases or pod.status.phase in phases.split(","))
        and any(claim.label in accepted for claim in job_members.claims(read, pod))
    ]
    groups = source.read(*(Want(PODGROUP, space) for space in job_pods.narrowed(p.namespace for p in found if p.group)))
    return Snapshot({**groups.objects, POD: found}, now=read.now, gaps=read.gaps)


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
