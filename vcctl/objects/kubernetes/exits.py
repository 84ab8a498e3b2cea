"""How a pod failed, as far as its own status tells."""

from msgspec import Struct

from vcctl.objects import clock
from vcctl.objects.kubernetes.pods import ContainerPhase, ContainerStatus, Pod

OUT_OF_MEMORY, DEADLINE = "OOMKilled", "DeadlineExceeded"
NOT_RUNNABLE = (126, 127)
"""A shell's exit codes for a command that cannot be executed or found."""
_REJECTIONS = (
    *("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "NodePorts", "NodeName"),
    *("TopologyAffinityError", "SMTAlignmentError", "SysctlForbidden", "AppArmor"),
)
_NODE_GONE = ("NodeLost", "NodeShutdown", "Shutdown", "Terminated")
_SIGNALLED = 128
_SIGNALS = {1: "HUP", 2: "INT", 4: "ILL", 6: "ABRT", 7: "BUS", 8: "FPE", 9: "KILL", 11: "SEGV", 13: "PIPE", 15: "TERM"}
ABORT, BUS, KILL, TERM = 6, 7, 9, 15


class Exit(Struct, kw_only=True, eq=False):
    """The end of a container's run, or of a pod that failed with no such end."""

    pod: Pod
    container: str = ""
    code: int | None = None
    signal: int | None = None
    reason: str = ""
    time: float | None = None
    started: float | None = None
    restarts: int = 0
    is_previous: bool = False
    """Whether the kubelet has started the container again since, or is about to."""

    @property
    def is_rejected(self) -> bool:
        """The kubelet refused the pod that the scheduler had bound."""
        return self.reason.startswith(_REJECTIONS)

    @property
    def lost_its_node(self) -> bool:
        mark = self.pod.condition("DisruptionTarget")
        return self.reason in _NODE_GONE or bool(mark and mark.reason == "DeletionByPodGC")

    @property
    def is_evicted(self) -> bool:
        mark = self.pod.condition("DisruptionTarget")
        return self.reason in ("Evicted", "Preempting") or bool(mark and mark.status == "True" and not self.is_previous)

    @property
    def was_stopped(self) -> bool:
        """Whether it was told to end, as a controller tells the rest of a failed gang."""
        return self.signal == TERM or (self.pod.is_terminating and self.signal == KILL)

    @property
    def word(self) -> str:
        """As in kubectl's Status column, but `Error` says nothing."""
        if self.reason not in ("", "Error"):
            return self.reason
        return signal_name(self.signal) if self.signal else f"ExitCode:{self.code}" if self.code else "Failed"


def signal_name(number: int) -> str:
    """Pods run on Linux, whose numbers are not those of every machine that runs vcctl."""
    return f"SIG{_SIGNALS[number]}" if number in _SIGNALS else f"Signal:{number}"


def of(pod: Pod) -> Exit | None:
    """The first of its containers to fail. What the kubelet says of the whole pod overrules the container's reason."""
    status = pod.status
    if status.phase == "Succeeded":
        return None
    statuses = (*status.container_statuses, *status.init_container_statuses)
    ends = [end for each in statuses if (each.restart_count or not each.state.running) and (end := _of(pod, each))]
    if status.phase != "Failed":
        return max(ends, key=lambda end: (not end.is_previous, end.time or 0), default=None)
    ends = [end for end in ends if not end.is_previous] or ends
    first = min(ends, key=lambda end: (end.time or float("inf"), end.reason != OUT_OF_MEMORY), default=Exit(pod=pod))
    first.reason = status.reason or first.reason
    if first.time is None:
        changes = (clock.moment(each.last_transition_time) for each in status.conditions)
        first.time = max(filter(None, (*changes, pod.started)), default=pod.created)
    return first


def _of(pod: Pod, status: ContainerStatus) -> Exit | None:
    end = status.state.terminated or status.last_state.terminated
    if not end or not (end.exit_code or end.reason == OUT_OF_MEMORY):
        return None
    return Exit(
        pod=pod,
        container=status.name,
        code=end.exit_code,
        signal=_signal(end),
        reason=end.reason,
        time=clock.moment(end.finished_at),
        started=clock.moment(end.started_at),
        restarts=status.restart_count,
        is_previous=status.state.terminated is None,
    )


def _signal(end: ContainerPhase) -> int | None:
    if end.reason == "ContainerStatusUnknown":
        return None  # the kubelet makes up the code 137
    return end.signal or (end.exit_code - _SIGNALLED if _SIGNALLED < end.exit_code < _SIGNALLED + 32 else None)


def has_recovered(end: Exit, now: float) -> bool:
    """Whether the container has run again for so long that the kubelet, too, forgets its crashes."""
    statuses = (*end.pod.status.container_statuses, *end.pod.status.init_container_statuses)
    running = next((each.state.running for each in statuses if each.name == end.container), None)
    return running is not None and now - (clock.moment(running.started_at) or now) > 600
