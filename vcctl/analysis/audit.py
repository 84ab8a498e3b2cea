"""Mistakes in a cluster's set-up that hurt everyone and that Volcano reports nowhere, or only in its log."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.checks import bad_nodes, components, nodes, plugins
from vcctl.analysis.checks.problem import Problem
from vcctl.analysis.diagnosis import blockers, halts, membership, partial_view
from vcctl.analysis.fixes import changes
from vcctl.analysis.holds import reservations
from vcctl.analysis.holds import status as hold_status
from vcctl.objects import clock, ownership, quantity, resources
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE, ROOT
from vcctl.scheduler import installation
from vcctl.scheduler.simulation import Simulation

_SHARES = {"proportion", "capacity"}
_LONG_HOLD = 24 * 3600


class Audit(Struct):
    items: list[Problem]
    warnings: list[str]


def take(snapshot: Snapshot, *, version: str = "") -> Audit:
    return of([Simulation(snapshot, scheduler) for scheduler in installation.schedulers(snapshot, version)])


def of(simulations: Sequence[Simulation]) -> Audit:
    snapshot = simulations[0].snapshot
    problems, warnings = list[Problem](), snapshot.warnings(*blockers.WHOLE, DEPLOYMENT, JOB)
    problems += components.problems(snapshot, [simulation.scheduler for simulation in simulations])
    for simulation in simulations:
        scheduler = simulation.scheduler
        problems += _installation(simulation)
        if scheduler.is_assumed and not scheduler.invalid:
            unchecked = "The scheduler's configuration could not be read, so it was not checked."
            warnings.append(partial_view.about_configuration(snapshot, unchecked))
        elif not scheduler.invalid:
            problems += [*_settings(simulation), *_tiers(simulation), *_tree(simulation), *nodes.problems(simulation)]
            warnings += plugins.warnings(scheduler)
        problems += [*_guarantees(simulation), *_podgroups(simulation)]
    problems += [*bad_nodes.problems(snapshot), *_holds(snapshot), *_reservations(snapshot)]
    warnings += hold_status.warnings(snapshot)
    unique = {(problem.code, problem.message): problem for problem in problems}
    return Audit(sorted(unique.values(), key=lambda problem: problem.severity), list(dict.fromkeys(warnings)))


def _holds(snapshot: Snapshot) -> Iterator[Problem]:
    expired = defaultdict(list)
    for hold in snapshot.derived(hold_status.every):
        found, age = hold.found, snapshot.now - (hold.since or snapshot.now)
        message = f"{hold.name} was {found.state} {clock.age(age)} ago{hold.origin()}."
        if not found.record:
            message = f"The {holds.KEY} annotation of {hold.name} is damaged, or is from a later vcctl."
            remedy = "Release it with a later vcctl. Or undo the hold by hand, and remove the annotation."
            yield Problem("error" if hold_status.stops(found) else "warning", "hold-damaged", message, remedy)
        elif hold.status == "expired":
            expired[found.record.run].append(hold)
        elif hold.status == "deliberate" and age > _LONG_HOLD:
            remedy = "Release it if it is no longer needed."
            yield Problem("warning", "hold-long", message, remedy, [hold.release_command])
        elif hold_status.stops(found):
            yield Problem("warning", hold_status.CODE, message, hold.outlook)
    for run in expired.values():
        names = words.few(f"{hold.name} is {hold.found.state}" for hold in run)
        message = f"Holds{run[0].origin()} expired at {clock.stamp(run[0].expiry or 0)}: {names}."
        is_old = all(h.found.kind in (POD, PODGROUP) and holds.LABEL not in h.found.subject.labels for h in run)
        command = sentences.vcctl("release", *["-A"] * is_old)
        yield Problem("error", "hold-expired", message, "Their command has stopped. Release them.", [command])


def _reservations(snapshot: Snapshot) -> Iterator[Problem]:
    """Expired ones are among the holds."""
    remedy = "None is needed: it ends when that job starts."
    for reservation in snapshot.derived(reservations.every):
        unrecorded = [node.name for node in reservations.unrecorded(reservation)]
        if unrecorded:
            message = f"The taint {holds.RESERVED} on {words.few(unrecorded)} has no record, so it never expires."
            command = sentences.kubectl("taint", "nodes", *unrecorded, f"{holds.RESERVED}-")
            yield Problem("error", "reservation-unrecorded", message, "Remove the taint.", [command])
        if reservation.hold and not reservation.is_expired:
            if names := [node.name for node in reservation.nodes if node.name not in unrecorded]:
                yield Problem("warning", reservations.CODE, reservation.sentence(names), remedy)
            if reservation.guarantees:
                yield Problem("warning", reservations.RAISED, reservation.sentence([]), remedy)


def _installation(simulation: Simulation) -> Iterator[Problem]:
    scheduler = simulation.scheduler
    if scheduler.invalid:
        message = f"Volcano ignores its configuration, because {scheduler.invalid}."
        remedy = "Correct the ConfigMap. Until then the last valid one runs, or after a restart the built-in one."
        yield Problem("error", "scheduler-config-invalid", message, remedy)
    if simulation.config.plugin("network-topology-aware") and (broken := simulation.network_fault()):
        yield Problem("error", "hypernode-tree-broken", f"{broken}, so no gang with a topology starts.", "Repair it.")


def _settings(simulation: Simulation) -> Iterator[Problem]:
    settings, names = simulation.config, [plugin.name for plugin in simulation.config.plugins]
    if "allocate" not in settings.actions:
        yield Problem("error", "scheduler-config-invalid", blockers.without_allocate(settings), "Add it.")
    yield from plugins.problems(simulation.scheduler)
    if not settings.plugin("predicates", "enablePredicate") and not plugins.added(simulation.scheduler):
        message = "Without the predicates plugin, pods are placed whatever their selectors and the nodes' taints say."
        yield Problem("warning", "predicates-plugin-off", message, "Add predicates to a tier.")
    if _SHARES.issubset(names):
        message = "Both proportion and capacity are on, and a queue must satisfy the two."
        yield Problem("warning", "share-plugins-conflict", message, "Keep one of them.")
    if not simulation.all_or_nothing:
        message = "Without the gang plugin pods bind one by one, and partly started jobs use resources."
        yield Problem("warning", "gang-plugin-off", message, "Add gang to the first tier.")
    evicting = settings.evicting
    if len({action.startswith("gang") for action in evicting}) > 1:
        message = f"The actions {words.few(evicting)} are not meant to run together."
        yield Problem("warning", "eviction-actions-conflict", message, "Use either the gang actions or the others.")


def _tiers(simulation: Simulation) -> Iterator[Problem]:
    """The first tier that names any victim decides alone, and one that names none is no veto."""
    for action in simulation.config.evicting:
        tiers = [{plugin.name for plugin in tier} for tier in simulation.voters(action) if tier]
        ungoverned = next((tier for tier in tiers if "gang" not in tier), None)
        if ungoverned and not action.startswith("gang"):
            pickers = words.few(sorted(ungoverned))
            message = f"{action} can leave a gang below its minimum: {pickers} can pick victims without gang."
            remedy = f"Put gang in that tier with its vote on, or use gang{action}."
            yield Problem("warning", f"{action}-breaks-gangs", message, remedy)
        blind = next((tier for tier in tiers if not tier & _SHARES), None)
        if blind and action.endswith("reclaim"):
            pickers = words.few(sorted(blind))
            message = f"{action} can take from a queue that is within its share: {pickers} can pick victims alone."
            remedy = f"Put {'proportion or ' * (action == 'reclaim')}capacity in that tier."
            yield Problem("warning", "reclaim-ignores-shares", message, remedy)


def _tree(simulation: Simulation) -> Iterator[Problem]:
    queues, snapshot = simulation.queues, simulation.snapshot
    if not snapshot.sees(QUEUE):
        return
    if not queues.is_tree:
        parents = {queue.spec.parent for queue in snapshot.all(QUEUE)} - {"", ROOT}
        if limited := sorted(q.name for q in snapshot.all(QUEUE) if q.name in parents and q.capability):
            message = (
                f"The capability of {words.few(limited)} does not limit its children: the scheduler keeps no tree."
            )
            yield Problem("warning", "queue-hierarchy-ignored", message, "Use capacity with enableHierarchy: true.")
        return
    for name, fault in simulation.queue_tree_faults():
        yield Problem(
            "error", "queue-hierarchy-broken", f"No queue is scheduled, because {fault}.", f"Repair queue {name}."
        )
    for cause in map(halts.of_excess, queues.excesses):
        yield Problem("error", cause.code, cause.message, f"Repair queue {cause.subject}, or upgrade to v1.14.")
    members = defaultdict(list)
    for gang in simulation.gangs.values():
        members[gang.queue_state].append(gang.key)
    for parent in queues.crowded_parents:
        held = words.few(sorted(map("/".join, members[parent])))
        message = f"No queue is scheduled, because the parent queue {parent.name} contains podgroup {held}."
        yield Problem("error", "queue-hierarchy-broken", message, "Move that podgroup to a leaf queue, or delete it.")


def _guarantees(simulation: Simulation) -> Iterator[Problem]:
    queues = simulation.queues
    if crash := halts.crash(queues):
        yield Problem("error", crash.code, crash.message, "Lower those guarantees, or upgrade to v1.12.")
    if not queues.plugin or not simulation.snapshot.sees(NODE) or queues.malformed:
        return
    top = queues.queue_states[ROOT].children if queues.is_tree else list(queues.queue_states.values())
    pipelined = quantity.total(queue_state.queue.guarantee for queue_state in top)
    for resource in sorted(quantity.excess(pipelined, queues.total), key=resources.importance):
        total = resources.figure(resource, queues.total.get(resource, 0))
        message = (
            f"Guarantees add up to {resources.phrase(resource, pipelined[resource])}, and the cluster has {total}."
        )
        message += "" if queues.is_tree else " A queue with no guarantee gets none."
        guaranteed = words.few(queue_state.name for queue_state in top if queue_state.queue.guarantee.get(resource))
        yield Problem("error", "guarantees-exceed-cluster", message, f"Lower those of {guaranteed}.")


def _podgroups(simulation: Simulation) -> Iterator[Problem]:
    snapshot, everyone = simulation.snapshot, sorted(simulation.gangs.values(), key=lambda gang: gang.key)
    visible = (gang for gang in everyone if snapshot.sees(POD, gang.key[0]))
    if leaked := [gang for gang in visible if membership.is_leaked(simulation, gang)]:
        reserved = quantity.total(simulation.charges[gang].reserved for gang in leaked)
        resource = min(reserved, key=resources.importance)
        message = (
            f"Podgroups with no live pod and no live owner reserve {resources.phrase(resource, reserved[resource])}: "
            f"{words.few('/'.join(gang.key) for gang in leaked)}."
        )
        commands = [changes.command(changes.delete(PODGROUP, gang.group)) for gang in leaked]
        remedy = "Delete them, or run `" + sentences.vcctl("recover", "-A", "--allow", "clean") + "`."
        yield Problem("error", "podgroup-leaked", message, remedy, commands)
    if snapshot.sees(QUEUE) and (lost := [gang for gang in everyone if not gang.queue_state]):
        names = words.few(f"{ownership.label_of(snapshot, gang.group)} ({gang.key[0]})" for gang in lost)
        message = f"The scheduler does not see {names}: there is no queue {words.few(gang.queue for gang in lost)}."
        yield Problem("error", "queue-missing", message, "Create the queue, or move the jobs.")
