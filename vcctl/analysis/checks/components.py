"""Volcano's own programs: which are down and why, and the signs of one that runs and does not work."""

import re
from collections.abc import Iterator, Sequence

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.checks.problem import Problem
from vcctl.objects import clock, podless
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.kubernetes.deployments import DEPLOYMENT, Deployment
from vcctl.objects.kubernetes.pods import POD, ContainerStatus, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import QUEUE
from vcctl.scheduler import installation
from vcctl.scheduler.installation import Scheduler
from vcctl.sentences import Text

_Reason = tuple[str, str, list[Text]]
"""Why a Deployment has no ready pod, the remedy, and its commands."""

_CALL_FAILED = re.compile(r'failed calling webhook \\?"([\w.-]+)\\?": ([^\n]{0,600})')
_CALL_FAULTS = {
    "x509|tls:": ("its certificate is not trusted", "Give it a new certificate, and restart it."),
    "no endpoints": ("its Service has no ready pod", "Restore its pods."),
    r"service \S+ not found": (
        "its Service does not exist",
        "Install it again, or delete the webhook configuration if an uninstall left it behind.",
    ),
    "connection refused": ("the connection is refused", "Check that its pod runs, and its Service's port."),
    "": ("it does not answer", "Check the network from the API server to it: firewall, network policy and proxy."),
}
_REFUSALS = {
    "match these scopes": "Create a ResourceQuota in its namespace for the priority class system-cluster-critical.",
    "quota": "Raise the namespace's ResourceQuota, or give the pods the requests that it demands.",
    "PodSecurity|security context constraint": "Let its namespace run these pods, or change their security context.",
    "service ?account": "Create the service account, or apply Volcano's manifests again.",
    "failed calling webhook": "Restore that webhook, or exempt Volcano's namespace from it.",
    "": "Remove the reason for that refusal.",
}
_CONTROLLERS = {
    "job-controller": "Jobs get no pods",
    "pg-controller": "pods that name no podgroup get none",
    "queue-controller": "queues do not open or close",
}
_RECENT, _NEW_QUEUE = 1800, 30
_OFTEN = 3


def problems(snapshot: Snapshot, schedulers: Sequence[Scheduler]) -> Iterator[Problem]:
    controller = installation.controller(snapshot)
    webhooks = [each for each in snapshot.all(DEPLOYMENT) if each.volcano_webhook]
    webhook = max(webhooks, key=lambda each: (each.status.ready_replicas, each.key), default=None)
    if controller:
        message = "Volcano's controller has no ready replica, so Jobs get no pods and queues do not open or close."
        yield from _health(snapshot, controller, "controller-down", message)
        yield from _switched_off(controller)
    if webhook:
        yield from _health(snapshot, webhook, "webhook-down", _without_webhook(snapshot, webhook))
    for scheduler in schedulers:
        if scheduler.deployment:
            message = f"Scheduler {scheduler.names[0]} has no ready replica, so nothing is placed."
            yield from _health(snapshot, scheduler.deployment, "scheduler-down", message)
    yield from _failed_calls(snapshot, webhook)
    yield from _stateless_queues(snapshot, controller)


def _health(snapshot: Snapshot, deployment: Deployment, code: str, message: str) -> Iterator[Problem]:
    pods = sorted(deployment.own(snapshot.all(POD)), key=lambda pod: (pod.is_finished, pod.is_terminating, pod.name))
    if not deployment.status.ready_replicas:
        why, remedy, commands = _reason(snapshot, deployment, pods)
        yield Problem("error", code, f"{message} {why}".strip(), remedy, commands)
        return
    for pod in pods:
        for status in pod.status.container_statuses:
            ended = status.last_state.terminated and clock.moment(status.last_state.terminated.finished_at)
            if status.restart_count >= _OFTEN and ended and snapshot.now - ended < _RECENT:
                yield Problem("warning", "component-restarting", *_crash(pod, status))


def _without_webhook(snapshot: Snapshot, deployment: Deployment) -> str:
    """The configuration for pods outlives an upgrade that no longer enables it."""
    program = deployment.volcano_webhook
    enabled = ",".join(program.flag("enabled-admission")) if program else ""
    has_failed = any(name.endswith("pod.volcano.sh") for name in _last_failures(snapshot))
    pods = ", nor the pods of any scheduler" if has_failed or not enabled or "/pods/" in enabled else ""
    return f"Volcano's webhook {deployment.name} has no ready replica, so no Job or queue can be created{pods}."


def _reason(snapshot: Snapshot, deployment: Deployment, pods: Sequence[Pod]) -> _Reason:
    name, where = f"deployment/{deployment.name}", ("-n", deployment.namespace)
    describe: list[Text] = [sentences.kubectl("describe", name, *where)]
    if deployment.spec.replicas == 0:
        scale = sentences.kubectl("scale", name, *where, "--replicas=1")
        return "Its Deployment is scaled to 0.", "Scale it up, unless it was stopped on purpose.", [scale]
    if refusal := _refusal(snapshot, deployment):
        remedy = next(remedy for sign, remedy in _REFUSALS.items() if re.search(sign, refusal))
        return f"The API server refuses its pods: {refusal.rstrip('.')}.", remedy, describe
    if pods:
        return _pod_trouble(deployment, pods[0])
    return "", "Restore its Deployment.", describe


def _refusal(snapshot: Snapshot, deployment: Deployment) -> str:
    for condition in deployment.status.conditions:
        if condition.type == podless.REPLICA_FAILURE and condition.status == "True":
            return condition.message or condition.reason
    if any(not pod.is_finished for pod in deployment.own(snapshot.all(POD))):
        return ""
    events = (
        event
        for event in snapshot.all(EVENT)
        if event.namespace == deployment.namespace and podless.POD_REFUSED.fullmatch(event.reason)
        if event.involved_object.name.rpartition("-")[0] == deployment.name
    )
    last = max(events, key=lambda event: event.time, default=None)
    return last.message.removeprefix("Error creating: ") if last else ""


def _pod_trouble(deployment: Deployment, pod: Pod) -> _Reason:
    describe: list[Text] = [sentences.kubectl("describe", "pod", pod.name, "-n", pod.namespace)]
    if pod.is_unscheduled:
        program, said = deployment.scheduler, pod.condition("PodScheduled")
        if program and pod.spec.scheduler_name in (program.flag("scheduler-name") or ["volcano"]):
            return f"Pod {pod.name} waits for this same scheduler.", "Set its schedulerName to default-scheduler.", []
        why = f": {said.message.rstrip('.')}" if said and said.message else ""
        return f"Pod {pod.name} has no node{why}.", "Give it a node, or correct its selector and tolerations.", describe
    for status in pod.status.init_container_statuses + pod.status.container_statuses:
        reason = status.state.waiting.reason if status.state.waiting else ""
        if "Image" in reason:
            program = deployment.scheduler or deployment.volcano_controller or deployment.volcano_webhook
            image = f"image {program.image}" if program and program.name == status.name else "its image"
            remedy = "Correct the image's name, or use a registry that the node can reach."
            return f"Pod {pod.name} cannot pull {image} ({reason}).", remedy, describe
        if reason == "CrashLoopBackOff" or (status.restart_count and not status.ready):
            return _crash(pod, status)
        if reason:
            remedy = "Read the pod's events."
            if deployment.volcano_webhook and reason == "ContainerCreating":
                remedy += " It cannot start until Volcano's admission-init job has written the certificate's Secret."
            return f"Pod {pod.name} has not started on {pod.node}: {reason}.", remedy, describe
    state = pod.status.reason or ("terminating" if pod.is_terminating else pod.status.phase)
    return f"Pod {pod.name} on {pod.node} is not ready ({state}).", "Read its events, and check that node.", describe


def _crash(pod: Pod, status: ContainerStatus) -> _Reason:
    last = status.last_state.terminated or status.state.terminated
    why = f"Pod {pod.name} has restarted {words.count(status.restart_count, 'time')}"
    if last and last.reason == "OOMKilled":
        return f"{why}, last for lack of memory.", "Raise its memory limit: it holds a copy of the cluster.", []
    logs = sentences.kubectl("logs", pod.name, "-n", pod.namespace, "--previous")
    return why + (f", last with exit code {last.exit_code}." if last else "."), "Read its log.", [logs]


def _switched_off(deployment: Deployment) -> Iterator[Problem]:
    for name, effect in _CONTROLLERS.items():
        if not _runs(deployment, name):
            message = f"The controller's --controllers flag leaves out {name}, so {effect}."
            yield Problem("warning", "controller-off", message, "Add it, unless another program does that work.")


def _runs(deployment: Deployment, name: str) -> bool:
    """Mirrors isControllerEnabled in cmd/controller-manager."""
    program = deployment.volcano_controller
    listed = [word for value in (program.flag("controllers") if program else ()) for word in value.split(",")]
    named = next((word for word in listed if word.lstrip("+-") == name), None)
    return not named.startswith("-") if named else not listed or "*" in listed


def _last_failures(snapshot: Snapshot) -> dict[str, tuple[float, str]]:
    """For each webhook that controllers have lately failed to get past, the time and the error."""
    reports = [(event.time, event.message) for event in snapshot.all(EVENT)]
    reports += ((snapshot.now, job.failure.message) for job in podless.not_running(snapshot) if job.failure)
    recent = sorted(report for report in reports if snapshot.now - report[0] < _RECENT)
    return {found[1]: (time, found[2]) for time, text in recent if (found := _CALL_FAILED.search(text))}


def _failed_calls(snapshot: Snapshot, webhook: Deployment | None) -> Iterator[Problem]:
    """Of any webhook. A ready pod does not show that the API server can call it."""
    restored = 0.0
    for condition in webhook.status.conditions if webhook else ():
        restored = clock.moment(condition.last_transition_time) or 0 if condition.type == "Available" else restored
    for name, (time, error) in sorted(_last_failures(snapshot).items()):
        is_known = name.endswith(".volcano.sh") and webhook and (not webhook.status.ready_replicas or time < restored)
        if not is_known:
            fault, remedy = next(each for sign, each in _CALL_FAULTS.items() if re.search(sign, error))
            when = f" The last failure was {clock.age(snapshot.now - time)} ago." if time < snapshot.now else ""
            message = f"The API server cannot call webhook {name}, so it refuses requests: {fault}.{when}"
            yield Problem("error", "webhook-failing", message, remedy)


def _stateless_queues(snapshot: Snapshot, controller: Deployment | None) -> Iterator[Problem]:
    """The controller gives a queue its state within moments. A file may not say when it was written."""
    newest = snapshot.now - _NEW_QUEUE if snapshot.is_live else snapshot.now
    names = sorted(
        q.name for q in snapshot.all(QUEUE) if q.status.state in ("", "Unknown") and (q.created or 0) <= newest
    )
    if not names:
        return
    subject = f"Queue {names[0]} has" if len(names) == 1 else f"Queues {words.few(names)} have"
    message = f"{subject} no known state, so the webhook refuses jobs there. Volcano's controller has not set it."
    commands: list[Text] = []
    failures = (e for e in snapshot.all(EVENT) if e.type == "Warning" and e.involved_object.kind == QUEUE.name)
    if last := max((e for e in failures if e.involved_object.name in names), key=lambda e: e.time, default=None):
        message += f" It reports: {last.message.rstrip('.')}."
    if not controller:
        remedy = "Check that the controller is installed and runs."
    elif not controller.status.ready_replicas:
        remedy = "Restore the controller."
    elif not _runs(controller, "queue-controller"):
        remedy = "Add queue-controller to the controller's --controllers flag."
    else:
        remedy = "Look in the controller's log for a missing right, CRDs of another release, or a lost leader election."
        commands = [sentences.kubectl("logs", f"deployment/{controller.name}", "-n", controller.namespace)]
    yield Problem("error", "queue-without-state", message, remedy, commands)
