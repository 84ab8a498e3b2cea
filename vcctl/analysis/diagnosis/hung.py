"""Pods that have a node and do not start. The kubelet keeps trying, so nobody can say whether their job ever ends."""

from collections.abc import Collection

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis import holders
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.objects import ownership
from vcctl.scheduler.api.gangs import BOUND, Task
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text


def tasks(simulation: Simulation) -> list[Task]:
    """Not those that may just be starting."""
    members = (task for gang in simulation.active_gangs if gang.states[BOUND] for task in gang.having(BOUND))
    bound = (*members, *(task for task in simulation.ungrouped_tasks if task.state == BOUND))
    return [task for task in bound if holders.not_started([task.pod], simulation.snapshot.now)]


def note(simulation: Simulation, hung: Collection[Task], finding: Finding) -> Text:
    """For a gang that starts only once such work has ended. It names what its causes name, if they name any."""
    snapshot, in_the_way = simulation.snapshot, {each.key for cause in finding.causes for each in cause.holders}
    by_work = {(task.gang or task.pod).key: task for task in hung}
    named = [by_work[key] for key in sorted(by_work.keys() & in_the_way or by_work)]

    def name(task: Task) -> Text:
        label = ownership.label_of(snapshot, task.gang.group if task.gang else task.pod)
        state = holders.not_started([task.pod], snapshot.now)
        return sentences.work(label, task.pod.namespace, task.gang.queue if task.gang else "") + f" ({state})"

    work = words.several(map(name, named[:3]), total=len(named))
    return "It waits for " + work + ". A job whose pods do not start may never end by itself."
