"""Which of a gang's failures came first. The others only lost a peer."""

from collections.abc import Mapping, Sequence

from vcctl.analysis.failures.log_rules import Reading
from vcctl.objects.kubernetes import exits
from vcctl.objects.kubernetes.exits import Exit
from vcctl.objects.kubernetes.pods import Pod

LONGEST_WAIT = 35 * 60
"""Ranks wait up to 30 minutes for a lost peer, by default."""
CLOSE = 2
"""Times are in whole seconds, from different nodes' clocks, and a killed process takes a moment to free its memory."""


def last_attempt(ends: Sequence[Exit], pods: Sequence[Pod]) -> list[Exit]:
    """The earliest first, without the failures that the job had got over by the time of its last."""
    ends = sorted(ends, key=lambda end: (end.time or float("inf"), len(end.pod.name), end.pod.name))
    if not (last := next((end for end in reversed(ends) if end.time), None)):
        return ends
    newest = max((pod.created or 0 for pod in pods), default=0)

    def is_past(end: Exit) -> bool:
        if not end.time or end is last:
            return False
        is_replaced, is_old = newest >= end.time > (end.pod.created or 0), (last.time or 0) - end.time > LONGEST_WAIT
        return is_old if end.is_previous else is_replaced and (is_old or (last.pod.created or 0) >= end.time)

    return [end for end in ends if not is_past(end)]


def earliest(ends: Sequence[Exit], logs: Mapping[Exit, Reading]) -> list[Exit]:
    """The first failure; or several, if the evidence does not tell which of them it was."""
    leading = [end for end in ends if not _follows(end, logs)]
    if not leading:  # the first to notice that a peer is missing is no more to blame than the last
        return [end for end in _soonest(ends) if end.was_stopped] or list(ends)
    # A container keeps only its last end, so in a crash loop the order says nothing.
    is_loop = any(end.restarts > 1 for end in leading)
    start = leading[0].time or 0
    close = [end for end in leading if is_loop or not end.time or end.time - start <= CLOSE]
    if plain := [end for end in close if _is_explained(end)]:
        return plain if is_loop else _soonest(plain)
    first = close if is_loop else _soonest(close)
    # A launcher takes seconds to clean up, so the pod that logged the first error may well end last.
    errors = {end: logs[end].time for end in leading if end in logs and logs[end].rule.code}
    logged = {end: time for end, time in errors.items() if end in first or (time and time < start)}
    if logged and all(logged.values()) and not is_loop:
        return [end for end, time in logged.items() if (time or 0) - min(filter(None, logged.values())) < 1]
    return list(logged) or first


def _follows(end: Exit, logs: Mapping[Exit, Reading]) -> bool:
    return not _is_explained(end) and (end.was_stopped or (end in logs and logs[end].rule.follows))


def _is_explained(end: Exit) -> bool:
    """Whether the kubelet gives a reason that the loss of a peer cannot have."""
    return end.reason in (exits.OUT_OF_MEMORY, "StartError") or end.is_evicted or end.is_rejected or end.lost_its_node


def _soonest(ends: Sequence[Exit]) -> list[Exit]:
    return [end for end in ends if not end.time or end.time == ends[0].time]
