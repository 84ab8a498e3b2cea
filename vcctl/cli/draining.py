"""The course of `evict node`: plan, cordon, let jobs finish, evict, and check that the nodes are empty."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.eviction import drain as drains
from vcctl.analysis.eviction import protection
from vcctl.analysis.eviction.drain import Drain
from vcctl.analysis.eviction.protection import Rules
from vcctl.cli import evicting
from vcctl.cli.env import Env
from vcctl.errors import Incomplete, VcctlError
from vcctl.objects import clock
from vcctl.objects.kubernetes.nodes import Node
from vcctl.sources import node_work, reading
from vcctl.views import eviction as views
from vcctl.views.render.view import View

if TYPE_CHECKING:
    from vcctl.actions.eviction.cordoning import Cordoning


def run(
    env: Env, names: Sequence[str], labels: str, rules: Rules, options: evicting.Options, *, after: float, check: bool
) -> None:
    """With `check`, it also says whether each victim fits elsewhere. With --yes that delays no eviction."""
    structured, at_the_end = env.terminal.is_structured, options.yes and not options.dry_run

    def make() -> Drain:
        if not (nodes := node_work.nodes(env.source, names, labels)):
            raise VcctlError(f"no node of {env.source.origin} matches {labels}")
        return _plan(env, nodes, rules, after=after, reason=options.reason)

    def view(plan: Drain) -> View[Any]:
        if check and structured and not at_the_end:
            _refit(env, plan)
        return views.view(plan)

    more = partial(_refit, env) if check and not at_the_end else None
    if not (plan := evicting.agree(env, make, dry_run=options.dry_run, yes=options.yes, view=view, more=more)):
        return
    from vcctl.actions import events
    from vcctl.actions.eviction import cordoning
    from vcctl.actions.eviction.author import Author

    author = Author(events.whoami(env.cluster), options.reason)
    cordons, dropped = cordoning.Cordoning(env.cluster, plan, author), list[str]()
    if after and plan.victims:
        rest = _after_waiting(env, plan, cordons, rules)
        plan, dropped = rest, [name for name in plan.names if name not in rest.names]
    else:
        cordons.place()
    last = partial(_refit, env, plan) if check and (at_the_end or structured) else None
    evicting.carry_out(env, plan, author, options, draining=True, last=last)
    if new := [f"{pod.namespace}/{pod.name}" for pod in cordoning.occupants(env.cluster, plan.names)]:
        # A pod can be bound between the plan and the cordon, or tolerate the cordon.
        raise Incomplete(f"pods came to the nodes after the plan was made: {words.few(new, 8)}", hint="Run it again.")
    if dropped:
        raise Incomplete(f"{words.few(dropped)} not drained: uncordoned, deleted or given another time meanwhile")


def _plan(env: Env, nodes: Sequence[Node], rules: Rules, *, after: float = 0, reason: str = "") -> Drain:
    present = node_work.pods(env.source, [node.name for node in nodes])
    going = [pod for pod in present if not protection.belongs_to_node(pod)]
    return drains.plan(node_work.with_jobs(env.source, nodes, present, going), nodes, rules, after=after, reason=reason)


def _after_waiting(env: Env, plan: Drain, cordons: "Cordoning", rules: Rules) -> Drain:
    """Cordon and wait. Returns a new plan for what is left then, under the same protections."""
    from vcctl.actions import console, signals
    from vcctl.actions.interrupt import Stopped

    def ways_on() -> sentences.Text:
        left = cordons.deadline - clock.now()
        again = "run it again" + (f" with --after {clock.age(left)}" if left >= 1 else " without --after")
        undo = " To uncordon: " + drains.release_command(plan.releasable) if plan.releasable else ""
        return f"The nodes stay cordoned. To go on, {again}." + undo

    with signals.orderly_stop() as stop:
        cordons.place()
        cordons.wait(stop, partial(console.try_note, env.terminal))
        try:
            stop.check()
            env.lift_expired()
            rest = _plan(env, cordons.still_due(), rules)
            rest.raise_if_refused()
            stop.check()
        except VcctlError as error:
            cordons.call_off()
            if isinstance(error, Stopped):
                raise Stopped("interrupted, and nothing was evicted", hint=ways_on()) from error
            hint = sentences.join("\n", [error.hint, ways_on()])
            raise Incomplete("the wait is over, but " + error.sentence, hint=hint) from error
    if not rest.victims:
        cordons.call_off()
    if not env.terminal.is_structured and rest.nodes:
        env.terminal.show(
            views.view(replace(rest, spared=(), notes=[] if rest.victims else ["All jobs have finished."]))
        )
    return replace(rest, holds=plan.holds, after=plan.after, notes=plan.notes)


def _refit(env: Env, plan: Drain) -> None:
    """Add to the victims whether they fit elsewhere. On a screen, the plan is there already and this goes below it."""
    if plan.objections or not plan.returning:
        return
    from vcctl.analysis.eviction import refitting

    with env.terminal.progress("Checking whether they fit elsewhere"):
        try:
            whole = reading.read_cluster(env.source)
            answers, warnings = refitting.of(plan, whole, env.volcano_version), refitting.warnings(whole)
        except VcctlError as error:
            answers, warnings = dict.fromkeys(plan.returning, (None, refitting.NOT_KNOWN)), [error.message]
    for victim, (fits, text) in answers.items():
        victim.fits = fits
        victim.add_note(text)
    if env.terminal.is_structured:
        plan.warnings = list(dict.fromkeys([*plan.warnings, *warnings]))
    else:
        env.terminal.show(views.fits({victim: text for victim, (_, text) in answers.items()}, warnings))
