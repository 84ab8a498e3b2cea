"""Draining a node gang by gang."""

from collections.abc import Sequence

from msgspec.structs import replace

from vcctl import sentences
from vcctl.analysis.eviction import consequences, levers, plans, protection, work
from vcctl.analysis.eviction.plans import Plan, Spared, Victim
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.words import count
from vcctl.objects import ownership
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE
from vcctl.scheduler.api.gangs import ALLOCATED
from vcctl.scheduler.controllers import what_if
from vcctl.scheduler.installation import Scheduler
from vcctl.scheduler.simulation import Simulation


def plan(snapshot: Snapshot, name: str, rules: Rules, scheduler: Scheduler | None = None) -> Plan:
    plans.require_whole(snapshot, "drain a node", NODE, POD, PODGROUP)
    node = snapshot.require(NODE, name)
    here = ownership.on_node(snapshot, name)
    staying = [pod for pod in here if protection.belongs_to_node(pod)]
    first = plans.victims(snapshot, (pod for pod in here if not protection.belongs_to_node(pod)))
    broken = (pod for one in first for pod in one.consequence.stranded)
    going = {pod.key: pod for pod in (*(pod for one in first for pod in one.pods), *broken)}
    victims = [plans.safe(snapshot, one, rules) for one in plans.victims(snapshot, going.values())]
    _annotate(snapshot, node, victims, scheduler)

    result = plans.plan(snapshot, victims, rules)
    waits = ["It waits until --timeout, as " + each.reason + "." for each in result.objections if each.code == "budget"]
    result.objections = [each for each in result.objections if each.code != "budget"]
    result.spared = [Spared(f"pod/{pod.name}", pod.namespace, "it belongs to the node") for pod in staying]
    result.holds = [] if node.spec.unschedulable else [levers.cordon(node)]
    undo = "To uncordon: " + sentences.vcctl("release", f"node/{name}")
    result.notes = [*waits, undo if result.holds else f"node/{name} is cordoned already."]
    return result


def _annotate(snapshot: Snapshot, node: Node, victims: Sequence[Victim], scheduler: Scheduler | None) -> None:
    """Say which members on other nodes go too, and whether the model finds each gang room again."""
    cordoned = replace(node, spec=replace(node.spec, unschedulable=True))
    simulation = Simulation(what_if.updated(snapshot, NODE, cordoned), scheduler)
    tasks = {one: simulation.tasks(one.going) for one in victims}
    before = {task.gang: len(task.gang.having(*ALLOCATED)) for own in tasks.values() for task in own if task.gang}
    for one, own in tasks.items():
        simulation.terminate(own, replaced=not (one.consequence.ends or one.consequence.stops))
    simulation.rest()
    known = snapshot.sees(QUEUE) and not (simulation.timed_out or simulation.scheduler.doubts)
    for one, own in tasks.items():
        gangs = {task.gang for task in own if task.gang}
        lacking = sum(max(before[gang] - len(gang.having(*ALLOCATED)), 0) for gang in gangs)
        one.at_once = bool(one.hold) or _breaks_a_gang(snapshot, one)
        if elsewhere := [pod for pod in one.going if pod.node != node.name and work.is_placed(pod)]:
            nodes = ", ".join(sorted({pod.node for pod in elsewhere}))
            one.add_note(f"takes {count(len(elsewhere), 'member')} on {nodes} too")
        if own and not (one.consequence.ends or one.consequence.stops) and any(pod.controller for pod in one.pods):
            if not (known and gangs):
                one.add_note("whether it fits elsewhere is not known")
            else:
                one.fits = not lacking
                one.add_note(f"no other node now fits {count(lacking, 'pod')}" if lacking else "fits elsewhere")


def _breaks_a_gang(snapshot: Snapshot, one: Victim) -> bool:
    names = {pod.name for pod in one.going}
    groups = (one.work.groups[name] for name in {pod.group for pod in one.pods} if name in one.work.groups)
    for group in groups:
        left = [pod for pod in consequences.occupying(snapshot, group) if pod.name not in names]
        if group.spec.min_member > 1 and not consequences.meets_minimum(group, left):
            return True
    return bool(one.consequence.also)
