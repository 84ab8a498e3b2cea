"""Restarting a gang that is half placed, or the pods that cannot start on their nodes."""

from vcctl.analysis import words
from vcctl.analysis.diagnosis import placed
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.eviction import plans, work
from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.recovery import waits
from vcctl.analysis.recovery.bench import Bench
from vcctl.analysis.recovery.cases import Case, Proposal
from vcctl.objects import ownership
from vcctl.objects.pods import Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.gangs import Gang

_COUNTED = ("batch.volcano.sh/v1alpha1", "apps/v1", "batch/v1", "v1")
"""Owners for which a plan knows what an evicted pod costs."""
_RELAUNCHES = "elasticjob.dlrover/relaunch-count"
_OWN_FAULTS = ("InvalidImageName", "CreateContainerConfigError")
"""A new pod would have them too, on any node."""


def applies(finding: Finding) -> bool:
    return waits.has_cause(finding, "gang-broken") or waits.has_cause(finding, waits.PLACED)


def restart(snapshot: Snapshot, bench: Bench, gang: Gang, case: Case) -> Proposal:
    on_nodes = waits.has_cause(case.finding, waits.PLACED)
    if on_nodes:
        pods = [pod for pod in case.finding.pods if placed.not_started([pod], snapshot.now)[1] == "stuck"]
        if fault := next((reason for pod in pods for reason in _reasons(pod) if reason in _OWN_FAULTS), ""):
            return Proposal("restart", case, obstacle=f"a new pod would meet {fault} too")
    else:
        pods = [pod for pod in ownership.members(snapshot, gang.group) if work.is_placed(pod)]
    if not pods:
        return Proposal("restart", case, obstacle="it has no pod on a node to restart")
    victim = _victim(snapshot, pods)
    if isinstance(victim, str):
        return Proposal("restart", case, obstacle=victim)
    if bench.doubt or not bench.starts_afresh(gang, victim.going, whole=False):
        return Proposal("restart", case, obstacle=bench.doubt or "it would not start if it were placed afresh")
    if on_nodes and not bench.starts_afresh(gang, victim.going, whole=True):
        return Proposal("restart", case, obstacle="not all of its pods would get a node again")
    # A job that is suspended or restarted by policy gets a new podgroup, at the back of its queue.
    if (victim.hold or (gang.job and victim.consequence.retries)) and (rivals := bench.freed_without([gang])):
        return Proposal("restart", case, obstacle=f"its room might go to {bench.named(rivals, gang.key[0])}")
    unstarted = all(pod.status.phase == "Pending" for pod in victim.going)  # so their emptyDirs hold no work
    plan = plans.plan(snapshot, [victim], Rules(frozenset({"emptydir"} if unstarted else ())))
    if on_nodes:
        what = f"replace {words.few(pod.name for pod in pods)} on {words.few(pod.node for pod in pods)}"
    else:
        what = f"replace its {words.count(len(pods), 'placed pod')}, after which the whole gang fits"
    how = "its operator does that as it is suspended and resumed" if victim.hold else victim.consequence.text
    return Proposal("restart", case, f"{what} ({how})", plan=plan, serves=frozenset({gang.key}))


def _victim(snapshot: Snapshot, pods: list[Pod]) -> Victim | str:
    """An operator may count an evicted pod as a failure. It counts none when it is told to suspend."""
    own = work.of(snapshot, pods[0])
    counted = all(not pod.controller or pod.controller.api_version in _COUNTED for pod in pods)
    if counted or all(pod.labels.get(_RELAUNCHES) == "0" for pod in pods):
        return plans.victim(snapshot, own, pods)
    if _RELAUNCHES in pods[0].labels:
        return "DLRover has relaunched it before, and how many relaunches are left is not known"
    held = plans.held(snapshot, own)
    return f"an eviction might use up its retries, and {held}" if isinstance(held, str) else held


def _reasons(pod: Pod) -> list[str]:
    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    return [status.state.waiting.reason for status in statuses if status.state.waiting]
