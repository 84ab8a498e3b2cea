"""What the commands that evict share: the flags that lift protections, and plan, show, confirm, act, check."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

import typer

from vcctl.cli import upstream
from vcctl.cli.env import Env

if TYPE_CHECKING:
    from vcctl.actions.eviction.author import Author
    from vcctl.actions.eviction.evictor import Eviction
    from vcctl.analysis.eviction.plans import Plan
    from vcctl.analysis.eviction.protection import Rules
    from vcctl.objects.meta import AnyKind
    from vcctl.objects.snapshot import Snapshot, Want
    from vcctl.views.render.view import View

P = TypeVar("P", bound="Plan")


def _switch(flag: str, help: str) -> Any:
    return typer.Option(flag, help=help)


Force = Annotated[bool, _switch("--force", "Also evict pods that no controller would re-create.")]
EmptyDir = Annotated[bool, _switch("--delete-emptydir-data", "Also evict pods with a disk-backed emptyDir.")]
DoNotDisrupt = Annotated[
    bool, _switch("--ignore-do-not-disrupt", "Also evict pods annotated do-not-disrupt or safe-to-evict=false.")
]
DaemonSet = Annotated[bool, _switch("--allow-daemonset", "Also evict DaemonSet pods.")]
Critical = Annotated[bool, _switch("--allow-critical", "Also evict system-critical and kube-system pods.")]
NodeManager = Annotated[bool, _switch("--allow-node-manager", "Also evict YARN NodeManager pods.")]
JobEnd = Annotated[bool, _switch("--allow-job-end", "Evict even if that ends a job permanently.")]
Unchecked = Annotated[
    bool, _switch("--allow-unchecked", "Evict even if disruption budgets or the pod's Job cannot be read.")
]
Reason = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why, for the victims' Events.")]
Grace = Annotated[
    int | None, typer.Option("--grace-period", metavar="SECONDS", min=1, help="Replaces each pod's own grace period.")
]
Keep = Annotated[bool, _switch("--hold", "Keep it stopped until `vcctl release`.")]


class Options(NamedTuple):
    dry_run: bool
    yes: bool
    reason: str
    timeout: float
    grace: int | None


class Overrides(NamedTuple):
    """The flags that lift protections. None stands for one that the command does not have."""

    force: bool | None
    emptydir: bool
    do_not_disrupt: bool
    critical: bool
    job_end: bool | None
    unchecked: bool | None
    node_manager: bool | None = None
    daemonset: bool | None = None
    preemptable: bool | None = None

    def rules(self, *, preempting: bool = False) -> "Rules":
        from vcctl.analysis.eviction.protection import Rules

        given = {
            "no-controller": self.force,
            "emptydir": self.emptydir,
            "do-not-disrupt": self.do_not_disrupt,
            "critical": self.critical,
            "ends-job": self.job_end,
            "claims": self.job_end,
            "unchecked": self.unchecked,
            "node-manager": self.node_manager,
            "daemonset": self.daemonset,
            "not-preemptable": self.preemptable,
        }
        offered = frozenset(code for code, value in given.items() if value is not None)
        return Rules(frozenset(code for code in offered if given[code]), preempting, offered=offered)


def neighbourhood(env: Env, namespace: str, *more: "Want") -> "Snapshot":
    """What a plan within one namespace needs: its pods, their owners and gangs, and its budgets."""
    from vcctl.objects.kubernetes.core import BUDGET
    from vcctl.objects.kubernetes.pods import POD
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.jobs import JOB
    from vcctl.objects.volcano.scheduling import PODGROUP
    from vcctl.sources import reading

    kinds = [kind for kind in (POD, PODGROUP, JOB, BUDGET) if all(want.kind != kind for want in more)]
    snapshot = env.source.read(*(Want(kind, namespace) for kind in kinds), *more)
    return reading.with_owners(env.source, snapshot, namespace, everywhere=False)


def agree(
    env: Env,
    make: Callable[[], P],
    *,
    dry_run: bool,
    yes: bool,
    view: "Callable[[P], View[Any]] | None" = None,
    more: Callable[[P], None] | None = None,
) -> P | None:
    """The plan that the user has accepted; None if there is nothing to carry out.

    A prompt can wait for long, so the plan is made again after it, and asked about again if it came out differently.
    On a screen, `more` adds below the plan what takes longer to find out.
    """
    from vcctl.views import eviction

    terminal = env.terminal
    origin = env.source.origin if dry_run else env.cluster.origin
    if not dry_run:
        env.lift_expired()
    plan = make()
    while True:
        shown = (view or eviction.view)(plan)
        is_final = dry_run or plan.objections or plan.is_empty
        if is_final or not terminal.is_structured:
            terminal.show(shown)
        if more and not terminal.is_structured:
            more(plan)
        if is_final:
            plan.raise_if_refused()
            return None
        if not terminal.is_structured:
            terminal.say("")
        elif not yes:
            terminal.draw(shown, sys.stderr)
        terminal.confirm(f"Continue on {origin}?", yes=yes)
        agreed, plan = plan, plan if yes else make()
        if plan.terms == agreed.terms:
            return plan
        terminal.note("The cluster changed while the question waited, so this is a new plan.")


def evict(env: Env, make: Callable[[], "Plan"], options: Options) -> None:
    if plan := agree(env, make, dry_run=options.dry_run, yes=options.yes):
        from vcctl.actions import events
        from vcctl.actions.eviction.author import Author

        carry_out(env, plan, Author(events.whoami(env.cluster), options.reason), options)


def carry_out(
    env: Env,
    plan: "Plan",
    author: "Author",
    options: Options,
    *,
    draining: bool = False,
    last: Callable[[], None] | None = None,
) -> None:
    """`last` adds to the result: below it on a screen, and otherwise before it is printed."""
    from vcctl.actions import console, signals
    from vcctl.actions.eviction.evictor import Eviction
    from vcctl.actions.interrupt import Interrupt

    is_resumed_later = any(victim.hold and not victim.hold.deliberate for victim in plan.victims)
    stop, say = Interrupt(), partial(console.try_note, env.terminal)
    eviction = Eviction(env.cluster, plan, author, grace=options.grace, stop=stop, say=say)
    try:
        with signals.orderly_stop(stop) if is_resumed_later else nullcontext(), env.terminal.progress("Evicting"):
            eviction.carry_out(options.timeout, draining=draining)
        if last and env.terminal.is_structured:
            last()
    finally:
        report(env, eviction)
    if last and not env.terminal.is_structured:
        last()
    eviction.raise_if_incomplete(waited=options.timeout > 0)


def gang(
    env: Env, kind: "AnyKind", name: str, namespace: str | None, overrides: Overrides, options: Options, *, hold: bool
) -> None:
    """Run `evict podgroup`."""
    from vcctl.analysis.eviction import plans
    from vcctl.objects.kubernetes.owners import AUTOSCALER
    from vcctl.objects.kubernetes.pods import POD
    from vcctl.objects.snapshot import Want

    namespace = upstream.one_namespace(env, namespace)
    wants = [Want(each, namespace, required=True) for each in (kind, POD)]
    if hold:
        wants.append(Want(AUTOSCALER, namespace))

    def plan() -> "Plan":
        snapshot = neighbourhood(env, namespace, *wants)
        return plans.whole(snapshot, snapshot.require(kind, name, namespace), overrides.rules(), hold=hold)

    evict(env, plan, options)


def job(env: Env, text: str, namespace: str | None, overrides: Overrides, options: Options, *, hold: bool) -> None:
    """Run `evict job`. The plan lists Volcano Jobs anyway, so finding one takes no further request."""
    from vcctl.analysis.eviction import plans
    from vcctl.objects.kubernetes.owners import AUTOSCALER
    from vcctl.objects.kubernetes.pods import POD
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.jobs import JOB
    from vcctl.sources.cluster import jobs

    namespace, (kind, name) = upstream.one_namespace(env, namespace), jobs.parse(text)
    wants = [Want(POD, namespace, required=True), *([Want(AUTOSCALER, namespace)] if hold else [])]

    def plan() -> "Plan":
        if kind in (None, JOB):
            snapshot = neighbourhood(env, namespace, *wants)
            if volcanos := snapshot.get(JOB, name, namespace):
                return plans.whole(snapshot, volcanos, overrides.rules(), hold=hold)
        found = jobs.find(env.source, text, namespace).kind
        snapshot = neighbourhood(env, namespace, *wants, Want(found, namespace, required=True))
        subject = snapshot.require(found, name, namespace)
        if found == JOB:
            return plans.whole(snapshot, subject, overrides.rules(), hold=hold)
        return plans.of_workload(snapshot, found, subject, overrides.rules(), hold=hold)

    evict(env, plan, options)


def report(env: Env, eviction: "Eviction", **more: object) -> None:
    from vcctl.views import eviction as views

    view = views.view(eviction.plan, eviction, **more)
    if not env.terminal.is_structured:
        view.warnings = eviction.warnings  # the plan's were shown with it
    env.terminal.show(view)
