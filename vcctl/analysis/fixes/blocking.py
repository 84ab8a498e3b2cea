"""Remedies in other jobs: those that claim resources without running, and those that eviction may not touch."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis import membership, placed
from vcctl.analysis.diagnosis.findings import Cause, Change
from vcctl.analysis.fixes import changes
from vcctl.analysis.fixes.steps import Case, Harm, Remedy, Step
from vcctl.objects import ownership, quantity, workloads
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.resources import phrase
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.scheduler import installation
from vcctl.scheduler.api import filters, packing
from vcctl.scheduler.api.gangs import ALLOCATED, PENDING, UNBORN, Gang
from vcctl.scheduler.controllers import admission
from vcctl.sentences import Text

_MOST_CLAIMANTS = 500


def _can_never_fit(case: Case, gang: Gang) -> bool:
    """Not while an autoscaler may add the node that it lacks, or a node is only cordoned or down."""
    if not gang.states[PENDING] + gang.states[UNBORN]:
        return False
    shapes, away = case.simulation.shapes(case.simulation.needed(gang)), (filters.CORDON, filters.NOT_READY)
    if not gang.is_valid or any(shape.faults for shape in shapes):
        return True
    pod_sets = [packing.PodSet(count, shape.request, shape.eligible(away)) for shape, count in shapes.items()]
    is_too_large = packing.exists(case.node_table, pod_sets, case.node_table.allocatable) is False
    return is_too_large and not case.snapshot.derived(installation.autoscaler)


def _withdrawal(case: Case, gang: Gang) -> tuple[list[Change], Text] | None:
    """The changes, and the command that suspends it. Bare pods have none, and go with their podgroup."""
    gone = [changes.delete(POD, task.pod) for task in gang.tasks if not task.pod.is_foreseen]
    gone.append(changes.delete(PODGROUP, gang.group))
    if gang.job:
        abort = changes.order("AbortJob", JOB, gang.job)
        return ([abort], changes.command(abort)) if gang.job.restarts_left else None
    if not (link := ownership.owner_of(case.snapshot, gang.group)):
        return None if any(task.pod.controller for task in gang.tasks) else (gone, "")
    entry = workloads.of(link.kind)
    if not (link.found and entry and entry.switch and entry.lever == "suspend") or entry.obstacle(link.found):
        return None
    suspend = sentences.vcctl("job", "suspend", ownership.label(link.kind, link.found.name), "-n", gang.key[0])
    return [changes.patch(link.kind, link.found, changes.nested(entry.switch, True)), *gone], suspend


def _withdraw(case: Case, gangs: Sequence[Gang], claim: str, state: str) -> Step:
    found = list(filter(None, (_withdrawal(case, gang) for gang in gangs)))
    is_gentle = all(command for _, command in found)
    commands = [line for edits, command in found for line in ([command] if command else map(changes.command, edits))]
    names = words.few(ownership.label_of(case.snapshot, gang.group) for gang in gangs)
    return Step(
        Harm.SET_ASIDE if is_gentle else Harm.DESTROY,
        f"{'Suspend' if is_gentle else 'Withdraw'} {names}, which {claim} and {state}",
        [change for edits, _ in found for change in edits],
        commands=commands,
    )


def _clear_the_way(case: Case, cause: Cause) -> Iterator[Step]:
    """Remove the fewest gangs that claim room without running: leaked podgroups, else ones that can never run."""
    if not cause.shortages:
        return
    simulation, shortage = case.simulation, cause.shortages[0]
    resource, by_share = shortage.resource, cause.code == "queue-share-exceeded"
    # While nodes are reserved, a cause comes from a replay without the reservation, which has its own queues.
    short = shortage.queue_state and simulation.queues.queue_states.get(shortage.queue_state.queue.name)

    def claim(gang: Gang) -> int:
        if gang is case.gang or any(gang.allocated.values()) or not gang.queue_state or gang not in simulation.charges:
            return 0
        charge = simulation.charges[gang]
        if shortage.quota:
            pods = gang.having(PENDING) if gang.key[0] == case.finding.namespace else ()
            return sum(admission.quota_usage(task.pod.spec).get(resource, 0) for task in pods)
        if by_share:
            return charge.requested.get(resource, 0) * (gang.queue_state is not short)
        if short:
            return charge.reserved.get(resource, 0) * (short in gang.queue_state.chain)
        return charge.admitted.get(resource, 0)

    def is_enough(gone: Sequence[Gang]) -> bool:
        """A share grows only once another queue asks for less than its own, and then others get part of that."""
        if not (by_share and short):
            return sum(claims[gang] for gang in gone) >= case.gap(shortage)
        more = Counter({short: case.unborn.get(resource, 0)})
        for gang in gone:
            more.subtract({gang.queue_state: claims[gang]} if gang.queue_state else {})
        return simulation.queues.divided(resource, more)[short] >= shortage.needed + shortage.allocated

    def fewest(suits: Callable[[Gang], bool]) -> list[Gang]:
        chosen = list[Gang]()
        for gang in filter(suits, claimants if is_enough(claimants) else ()):
            chosen.append(gang)
            if is_enough(chosen):
                return chosen
        return []

    claims = {gang: amount for gang in simulation.active_gangs if (amount := claim(gang))}
    claimants = sorted(claims, key=lambda gang: (-claims[gang], gang.key))[:_MOST_CLAIMANTS]
    if leaked := fewest(lambda gang: membership.is_leaked(simulation, gang)):
        names = words.few(f"{gang.key[0]}/{gang.key[1]}" for gang in leaked)
        summary = f"Delete the leaked podgroup{'s' * (len(leaked) > 1)} {names}"
        yield Step(Harm.REPAIR, summary, [changes.delete(PODGROUP, gang.group) for gang in leaked])
    elif idle := fewest(lambda gang: _can_never_fit(case, gang) and bool(_withdrawal(case, gang))):
        claimed = phrase(resource.removeprefix("requests."), sum(claims[gang] for gang in idle))
        yield _withdraw(case, idle, f"request{'s' * (len(idle) == 1)} {claimed}", "cannot run")


def _clear_the_nodes(case: Case, cause: Cause) -> Iterator[Step]:
    """A job whose pods have nodes, and which the kubelet fails to start. None of its work is lost."""
    for holder in (each for each in cause.holders if each.state):
        gang = case.simulation.gangs.get(holder.key)
        pods = [task.pod for task in gang.having(*ALLOCATED)] if gang else []
        is_idle = bool(pods) and all(pod.node and pod.status.phase == "Pending" for pod in pods)
        if gang and is_idle and placed.not_started(pods, case.snapshot.now)[1] == "stuck" and _withdrawal(case, gang):
            uses = f"uses {phrase(cause.resource or quantity.PODS, holder.amount)}"
            yield _withdraw(case, [gang], uses, "has not started")
            return


def _lower_minimum(case: Case, cause: Cause) -> Iterator[Step]:
    """The gang plugin lets only pods above a gang's minimum be evicted."""
    lack = next((each for each in case.finding.causes if each.code == "insufficient-free-resources"), None)
    if cause.subject != "gang" or not (lack and lack.resource and case.gang):
        return
    for gang in filter(None, (case.simulation.gangs.get(holder.key) for holder in lack.holders[:3])):
        size = min((task.request.get(lack.resource, 0) for task in gang.having(*ALLOCATED)), default=0)
        count = -(-((lack.needed or 0) - (lack.available or 0)) // size) if size else gang.bound
        if gang.job and 0 < (minimum := gang.bound - count) < gang.minimum:
            yield Step(
                Harm.DESTROY,
                f"Lower minAvailable of job/{gang.job.name} to {minimum}, so that the scheduler may evict from it",
                [changes.patch(JOB, gang.job, {"spec": {"minAvailable": minimum}})],
                caveat="Do this only if that job can run with fewer pods.",
            )
            return


_CLAIMED = (
    *("cluster-overcommitted", "queue-held-by-inqueue", "queue-share-exceeded"),
    *("namespace-quota", "pod-creation-refused"),
)
_USED = (
    *("cluster-overcommitted", "cluster-full-at-enqueue", "queue-capability-full", "ancestor-queue-full"),
    *("queue-share-exceeded", "namespace-quota", "pod-creation-refused"),
    *("insufficient-free-resources", "fragmentation", filters.CARDS),
)
REMEDIES: dict[str, Sequence[Remedy]] = {
    **{code: [_clear_the_nodes] for code in _USED},
    **{code: [_clear_the_way, _clear_the_nodes] for code in _CLAIMED},
    "no-eligible-victims": [_lower_minimum],
}
