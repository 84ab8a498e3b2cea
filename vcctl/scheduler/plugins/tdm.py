"""Nodes that Volcano may use only at some hours, and only for revocable pods. Mirrors plugins/tdm/tdm.go."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from vcctl.objects import clock, keys
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.kubernetes.selectors import Requirement
from vcctl.objects.volcano.scheduling import PodGroup
from vcctl.scheduler import arguments, revocable_zones
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.filters import REVOCABLE, ZONE_CLOSED, NodeFilter, Refusal, Shape
from vcctl.scheduler.api.gangs import FAILED, GONE, PENDING, RUNNING, SUCCEEDED, UNBORN, Gang, Task
from vcctl.scheduler.api.node_table import Floats, Mask
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.plugins.hooks import Hooks, Scorer, Usage, Vote

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session

_SOME_DAY = 1e17
"""A time beyond this stands for the end of all waiting, and so for the hour that suits a pod best."""


def _is_revocable(pod: Pod) -> bool:
    notes = pod.annotations
    if keys.REVOCABLE_ZONE in notes:
        return notes[keys.REVOCABLE_ZONE] == "*"
    return bool(arguments.boolean(notes.get(keys.PREEMPTABLE, "")))


class _Zones(NodeFilter):
    def __init__(self, session: "Session", plugin: Plugin) -> None:
        self.session, self.table = session, session.node_table
        self.hours = {zone: hours for zone, hours in revocable_zones.of(plugin).items() if hours}
        self.ordinary = self.table.meeting([Requirement(keys.REVOCABLE_ZONE, "DoesNotExist")]) | self.within([""])

    def within(self, zones: list[str]) -> Mask:
        return self.table.meeting([Requirement(keys.REVOCABLE_ZONE, "In", zones)])

    def zone_of(self, node: int) -> str:
        return self.table.nodes[node].labels.get(keys.REVOCABLE_ZONE, "")


class _Revocable(_Zones):
    name = REVOCABLE

    def trait(self, pod: Pod) -> object:
        return "revocable" if _is_revocable(pod) else "lasting"

    def passing(self, pod: Pod, shape: Shape) -> Mask:
        return self.ordinary | self.within([*self.hours]) if _is_revocable(pod) else self.ordinary

    def refusal(self, pod: Pod, shape: Shape, node: int) -> Refusal:
        if not (hours := self.hours.get(zone := self.zone_of(node))):
            return Refusal(f"the tdm plugin has no valid hours for revocable zone {zone}, so it never opens")
        reason = f"revocable zone {zone} opens {hours}, and even then only to pods with the annotation "
        return Refusal(f'{reason}{keys.REVOCABLE_ZONE}: "*"', subject=zone)

    def doubt(self, pod: Pod) -> str:
        deployment = self.session.scheduler.deployment
        is_local = deployment and deployment.scheduler and deployment.scheduler.has_local_time
        if is_local and _is_revocable(pod) and self.within([*self.hours]).any():
            return "Revocable zones follow the scheduler's clock, and its time zone is not known."
        return ""


class _Closed(_Zones):
    name = ZONE_CLOSED

    def trait(self, pod: Pod) -> object:
        return bool(self.hours) and _is_revocable(pod)

    def passing(self, pod: Pod, shape: Shape) -> Mask:
        if self.session.now < _SOME_DAY:
            return self._open_at(self.session.now)
        table, eligible = self.table, shape.eligible()
        choices = (self._open_at(hours.start) for hours in self.hours.values())
        return max(choices, key=lambda nodes: table.slots(shape.request, table.future, nodes & eligible).sum())

    def refusal(self, pod: Pod, shape: Shape, node: int) -> Refusal:
        if not (hours := self.hours.get(zone := self.zone_of(node))):
            return Refusal("")
        wait = hours.opens_in(self.session.snapshot.now)
        when = f". If the scheduler's clock is UTC, that is in {clock.age(wait)}" if wait else ""
        return Refusal(f"revocable zone {zone} is open only {hours}{when}")

    def _open_at(self, moment: float) -> Mask:
        return ~self.within([zone for zone, hours in self.hours.items() if hours.opens_in(moment)])


def _scorer(session: "Session", plugin: Plugin) -> Scorer:
    revocable = ~_Zones(session, plugin).ordinary

    def score(pod: Pod, usage: Usage) -> Floats:
        return np.where(revocable[usage.nodes] & _is_revocable(pod), 100.0, 0.0)

    return score


def _is_preemptable(group: PodGroup) -> bool:
    """Unlike a pod, a podgroup is not unless it says so."""
    return bool(arguments.boolean(group.mark(keys.PREEMPTABLE) or ""))


def _is_starving(gang: Gang, placed: int) -> bool:
    return not _is_preemptable(gang.group) and bool(gang.having(PENDING))


def _budget(gang: Gang) -> int:
    """How many of its pods may go at once."""
    notes, states = gang.group.annotations, gang.states
    size = sum(states) - states[UNBORN] - states[GONE]

    def count(text: str) -> int:
        found = re.fullmatch(r"([0-9]{1,9})(%?)", text)
        return 0 if not found else ceil(int(found[1]) * size / 100) if found[2] else int(found[1])

    if (least := notes.get("volcano.sh/jdb-min-available")) is not None:
        return states[RUNNING] - count(least) if least and states[RUNNING] >= count(least) else 1
    if most := notes.get("volcano.sh/jdb-max-unavailable"):
        return max(count(most) - (size - states[SUCCEEDED] - states[FAILED] - states[RUNNING]), 0)
    return 1


def _exposed(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    if not (gangs.is_preemptable(claimant.pod) or _is_revocable(claimant.pod)):
        nodes = session.node_table.nodes
        yield from (t for t in offered if t.state == RUNNING and not nodes[t.node].labels.get(keys.REVOCABLE_ZONE))


def _within_budget(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    by_gang = defaultdict[Gang, list[Task]](list)
    for task in _exposed(session, claimant, offered):
        by_gang[task.member_of].append(task)
    return (task for gang, tasks in by_gang.items() for task in tasks[: _budget(gang)])


HOOKS = Hooks(
    filters=lambda session, plugin: (_Revocable(session, plugin), _Closed(session, plugin)),
    node_order=_scorer,
    job_order=lambda _, gang: _is_preemptable(gang.group),
    job_starving=_is_starving,
    votes={"preempt": Vote(_within_budget, _exposed)},
)
