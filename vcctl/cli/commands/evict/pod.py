"""`vcctl evict pod`."""

from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import evicting, options, upstream
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError

if TYPE_CHECKING:
    from vcctl.analysis.eviction.plans import Plan


def run(
    ctx: typer.Context,
    pods: Annotated[list[str] | None, typer.Argument(metavar="NAME...", autocompletion=names.pods)] = None,
    namespace: options.Namespace = None,
    labels: options.Labels = "",
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    reason: evicting.Reason = "",
    timeout: options.Timeout = 120,
    grace_period: evicting.Grace = None,
    force: evicting.Force = False,
    emptydir: evicting.EmptyDir = False,
    do_not_disrupt: evicting.DoNotDisrupt = False,
    daemonset: evicting.DaemonSet = False,
    critical: evicting.Critical = False,
    node_manager: evicting.NodeManager = False,
    job_end: evicting.JobEnd = False,
    unchecked: evicting.Unchecked = False,
) -> None:
    """Evict pods.

    Shows what each eviction does to its job, asks, and waits until the pods are gone. If any is protected, none is
    evicted. A job that the eviction might end is suspended and resumed instead, if you name all of its pods.

    \b
    Examples:
      vcctl evict pod train-worker-3 --reason "bad GPU"
      vcctl evict pod -l app=notebook -n ml --dry-run
    """
    labels = labels.strip()  # a blank selector would match every pod
    if bool(pods) == bool(labels):
        raise UsageError("name the pods or give -l, not both" if pods else "name the pods to evict, or give -l")
    env = Env.of(ctx)
    overrides = evicting.Overrides(
        force, emptydir, do_not_disrupt, critical, job_end, unchecked, node_manager, daemonset
    )
    wanted = list(dict.fromkeys(name.removeprefix("pod/").removeprefix("pods/") for name in pods or ()))

    def plan() -> "Plan":

        from vcctl.analysis.eviction import plans
        from vcctl.objects.kubernetes import selectors
        from vcctl.objects.kubernetes.pods import POD
        from vcctl.objects.snapshot import Want
        from vcctl.sources import reading

        space = upstream.one_namespace(env, namespace)
        snapshot = evicting.neighbourhood(env, space, Want(POD, space, required=bool(labels)))
        if POD not in snapshot.objects:  # someone who may get these pods but not list all
            named = env.source.read(*(Want(POD, space, name=name, required=True) for name in wanted))
            snapshot = reading.with_owners(env.source, snapshot.merged(named), space)
        if labels:
            selector = selectors.parse(labels)
            chosen = [pod for pod in snapshot.all(POD) if selector.matches(pod.labels)]
        else:
            chosen = [snapshot.require(POD, name, space) for name in wanted]
        if not chosen:
            return plans.Plan(notes=[f"No pod in namespace {space!r} matches {labels}."])
        return plans.of_pods(snapshot, chosen, overrides.rules())

    evicting.evict(env, plan, evicting.Options(dry_run, yes, reason, timeout, grace_period))
