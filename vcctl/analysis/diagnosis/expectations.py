"""When each waiting gang will start, and who has overtaken it. No verdict depends on either."""

import math
from collections.abc import Mapping

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis import catalogue
from vcctl.analysis.diagnosis.findings import ExpectedStart, Finding
from vcctl.analysis.diagnosis.overtaking import Overtaking
from vcctl.analysis.diagnosis.run_times import RunTimes
from vcctl.analysis.holds import reservations
from vcctl.objects import ownership
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text

_STEPS_FOR_A_LIST, _STEPS_FOR_ONE_JOB = 15_000, 150_000
_QUICK_NODES = 110
"""On more nodes than this the diagnosis itself takes long, and one job's steps fall towards those of a list."""
_OUT_OF_REACH = {*catalogue.SELF_EVIDENT, *catalogue.ABOVE_MINIMUM, "held-by-kueue"}


def attach(simulation: Simulation, blocked: Mapping[Gang, Finding], *, is_for_one_job: bool) -> None:
    """With the model at rest, which it leaves so."""
    snapshot = simulation.snapshot
    overtaking = Overtaking(simulation, min(finding.since or snapshot.now for finding in blocked.values()))
    for gang, finding in blocked.items():
        finding.overtaken_by, finding.is_starving = overtaking.count(gang, finding)
    wanted = [gang for gang, finding in blocked.items() if gang.tasks and not gang.has_started and _in_reach(finding)]
    for_one = _STEPS_FOR_ONE_JOB * _QUICK_NODES // max(simulation.node_table.size, _QUICK_NODES)
    steps = max(for_one * is_for_one_job, _STEPS_FOR_A_LIST)
    times = RunTimes(snapshot)
    for gang, start in simulation.start_times(wanted, times.left, steps).items() if wanted else ():
        after = list(dict.fromkeys(_name(snapshot, ending.task) for ending in start.after))
        is_guess = any(times.basis.get(ending.task) == "history" for ending in start.after)
        blocked[gang].expected_start = (
            ExpectedStart(round(start.seconds), "history" if is_guess else "declared", after)
            if start.seconds < math.inf
            else ExpectedStart(None, None, after)
        )


def conclude(snapshot: Snapshot, finding: Finding) -> None:
    """Once its verdict is final."""
    if finding.verdict != "waiting" or not _in_reach(finding):
        finding.expected_start, finding.is_starving = None, False
        return
    if not finding.expected_start:  # the steps did not reach so far
        holders = next(filter(None, ([h for h in cause.holders if h.is_work] for cause in finding.causes)), [])
        names = [sentences.work(each.target, each.namespace, each.queue) for each in holders[:3]]
        finding.expected_start = ExpectedStart(None, None, names)
    if nodes := reservations.kept_for(snapshot, finding.group):
        which = f"Node {nodes[0]} is" if len(nodes) == 1 else f"Nodes {words.few(nodes)} are"
        finding.is_starving, finding.notes = False, [*finding.notes, f"{which} reserved for it."]
    elif finding.is_starving and (count := finding.overtaken_by):
        said = f"{words.count(count, 'younger job')} {'has' if count == 1 else 'have'} overtaken it, and more can."
        finding.notes = [*finding.notes, said]


def _in_reach(finding: Finding) -> bool:
    """The model never ends a reservation. That only delays a gang which lacks other things too."""
    is_behind = finding.main_cause is not None and finding.main_cause.code == reservations.CODE
    return not is_behind and _OUT_OF_REACH.isdisjoint(cause.code for cause in finding.causes)


def _name(snapshot: Snapshot, task: Task) -> Text:
    label = ownership.label_of(snapshot, task.gang.group if task.gang else task.pod)
    return sentences.work(label, task.pod.namespace, task.gang.queue if task.gang else "")
