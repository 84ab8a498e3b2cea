"""Trouble after the scheduler has chosen a node: a bind that failed, or a pod that the kubelet does not start."""

from collections.abc import Sequence

from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Cause, Verdict
from vcctl.objects import clock
from vcctl.objects.kubernetes.pods import Pod

_HOPELESS = (
    "ImagePullBackOff",
    "ErrImage",
    "InvalidImageName",
    "CreateContainer",
    "RunContainerError",
    "CrashLoopBackOff",
)
_USUAL_START = 120
"""Seconds for which a bound pod with no error is taken to be starting normally."""


def bind_failure(pods: Sequence[Pod]) -> Cause | None:
    for pod in pods:
        if (condition := pod.condition("PodScheduled")) and condition.reason == "SchedulerError":
            return Cause("bind-failed", f"Binding pod {pod.name} failed: {condition.message}")
    return None


def since(pod: Pod) -> float:
    """When it got its node. Until the kubelet reports a start, only the scheduler's condition tells."""
    bound = pod.condition("PodScheduled")
    at = clock.moment(bound.last_transition_time) if bound and bound.status == "True" else None
    return pod.started or at or pod.created or 0


def cannot_start(pods: Sequence[Pod]) -> bool:
    """Whether a container waits for a reason that time does not cure."""
    return any(reason.startswith(_HOPELESS) for reason in _reasons(pods))


def _reasons(pods: Sequence[Pod]) -> list[str]:
    statuses = (status for pod in pods for status in pod.status.init_container_statuses + pod.status.container_statuses)
    return [status.state.waiting.reason for status in statuses if status.state.waiting]


def not_started(pods: Sequence[Pod], now: float) -> tuple[Cause, Verdict]:
    """For pods that have a node and are still Pending."""
    reasons = _reasons(pods)
    errors = [reason for reason in reasons if reason.startswith(_HOPELESS)]
    why = words.few(errors or reasons) or "the kubelet gives no reason"
    names, nodes = words.few(pod.name for pod in pods), words.few(pod.node for pod in pods)
    message = f"The kubelet has not started {names} on {nodes}: {why}."
    young = all(now - since(pod) < _USUAL_START for pod in pods)
    return Cause("bound-not-started", message), "stuck" if errors else "starting" if young else "unknown"
