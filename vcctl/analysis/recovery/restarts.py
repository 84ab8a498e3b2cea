"""Restarting a gang that is half placed, or the pods that cannot start on their nodes."""

from collections import defaultdict

from vcctl.analysis import words
from vcctl.analysis.diagnosis import placed
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.eviction import plans, work
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.recovery import waits
from vcctl.analysis.recovery.cases import Case, Proposal
from vcctl.analysis.recovery.simulation import RecoverySimulation
from vcctl.objects import clock, ownership
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import recovery
from vcctl.scheduler.api.gangs import Gang

_OWN_FAULTS = ("InvalidImageName", "CreateContainerConfigError")
"""A new pod would have them too, on any node."""
_PULL_FAULTS = ("ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull")
_REPLACED_SECONDS = 3600
"""A pod that was created this soon after a restart is taken to be the result of it."""


def applies(finding: Finding) -> bool:
    return waits.has_cause(finding, "gang-broken") or waits.has_cause(finding, waits.PLACED)


def restart(snapshot: Snapshot, at_rest: RecoverySimulation, gang: Gang, case: Case) -> Proposal:
    on_nodes = waits.has_cause(case.finding, waits.PLACED)
    if on_nodes:
        pods = [pod for pod in case.finding.pods if placed.not_started([pod], snapshot.now)[1] == "stuck"]
        if fault := next((reason for pod in pods for reason in _reasons(pod) if reason in _OWN_FAULTS), ""):
            return Proposal("restart", case, obstacle=f"a new pod would meet {fault} too")
        if fault := next(filter(None, (_pull_fault(snapshot, pod) for pod in pods)), ""):
            return Proposal(
                "restart", case, obstacle=f"{fault} is not shown to be the node's fault, as the image runs on no other"
            )
    else:
        pods = [pod for pod in ownership.members(snapshot, gang.group) if work.is_placed(pod)]
    if not pods:
        return Proposal("restart", case, obstacle="it has no pod on a node to restart")
    if when := _restarted(case, pods):
        return Proposal("restart", case, obstacle=f"the restart at {when} did not help")
    victim = plans.safe(snapshot, plans.victim(snapshot, work.of(snapshot, pods[0]), pods), Rules())
    if at_rest.doubt or not at_rest.starts_afresh(gang, victim.going, whole=False):
        return Proposal("restart", case, obstacle=at_rest.doubt or "it would not start after a restart")
    if on_nodes and not at_rest.starts_afresh(gang, victim.going, whole=True):
        return Proposal("restart", case, obstacle="not all of its pods would get a node again")
    # A job that is suspended or restarted by policy gets a new podgroup, at the back of its queue.
    if (victim.hold or (gang.job and victim.consequence.retries)) and (rivals := at_rest.freed_without([gang])):
        return Proposal("restart", case, obstacle=f"its resources might go to {at_rest.named(rivals, gang.key[0])}")
    unstarted = all(pod.status.phase == "Pending" for pod in victim.going)  # so their emptyDirs hold no work
    plan = plans.plan(snapshot, [victim], Rules(frozenset({"emptydir"} if unstarted else ())))
    if on_nodes:
        what = f"replace {words.few(pod.name for pod in pods)} on {words.few(pod.node for pod in pods)}"
    else:
        what = f"replace its {words.count(len(pods), 'placed pod')}, after which the whole gang fits"
    how = "its operator does that as it is suspended and resumed" if victim.hold else victim.consequence.text
    return Proposal("restart", case, f"{what} (" + how + ")", plan=plan, serves=frozenset({gang.key}))


def _restarted(case: Case, pods: list[Pod]) -> str:
    """When recover made the restart that brought these very pods; empty if it made none."""
    ledger = recovery.peek(case.subject[1], recovery.Ledger) if case.subject else None
    for attempt in reversed(ledger.attempts if ledger else []):
        if attempt.action == "restart" and not attempt.failed and (at := clock.moment(attempt.at)):
            return attempt.at if all(at <= (pod.created or 0) <= at + _REPLACED_SECONDS for pod in pods) else ""
    return ""


def _pull_fault(snapshot: Snapshot, pod: Pod) -> str:
    """Why an image of this pod cannot be pulled, unless another node has pulled it for the same namespace."""
    images = {each.name: each.image for each in pod.spec.init_containers + pod.spec.containers}
    for status in pod.status.init_container_statuses + pod.status.container_statuses:
        if status.state.waiting and status.state.waiting.reason in _PULL_FAULTS:
            nodes = snapshot.derived(_pulled).get((pod.namespace, images.get(status.name, "")), set())
            if not nodes - {pod.node}:
                return status.state.waiting.reason
    return ""


def _pulled(snapshot: Snapshot) -> dict[tuple[str, str], set[str]]:
    """By namespace and image, the nodes where a pod runs it."""
    nodes = defaultdict[tuple[str, str], set[str]](set)
    for pod in snapshot.all(POD):
        statuses = pod.status.init_container_statuses + pod.status.container_statuses
        started = {status.name for status in statuses if status.state.running or status.state.terminated}
        for container in pod.spec.init_containers + pod.spec.containers:
            if pod.holds_room and container.image and container.name in started:
                nodes[pod.namespace, container.image].add(pod.node)
    return nodes


def _reasons(pod: Pod) -> list[str]:
    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    return [status.state.waiting.reason for status in statuses if status.state.waiting]
