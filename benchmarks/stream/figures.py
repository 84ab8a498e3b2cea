"""What came of one stream. Waits, use and evictions are taken from the pods, not from what vcctl says of itself."""

import math
from collections import Counter
from dataclasses import dataclass

from benchmarks.stream.world import Life

START_SECONDS = 10.0
"""Within this time a job must start that was called `starting`, or for which a remedy has evicted others."""
EVICTING = ("restart", "shrink", "suspend", "defrag", "preempt")
ENDED = ("Aborted", "Completed", "Failed", "Terminated")


@dataclass
class Record:
    lives: dict[str, Life]
    began: float
    ended: float
    gpus: int
    verdicts: list[tuple[float, str, str]]
    """When, of which job, and what."""
    actions: list[tuple[float, str, str, str]]
    """When it was over, for which job, which action, and its outcome."""
    phases: dict[str, str]
    """Of the jobs that exist in the end. One that vcctl holds is `suspended`."""
    left: list[str]
    faults: list[str]


def percentile(values, part):
    """By nearest rank."""
    return sorted(values)[math.ceil(part * len(values)) - 1] if values else math.nan


def waits(record, *, large):
    """From submission to the last start. A job that still waits in the end counts with its wait so far."""
    lives = [life for life in record.lives.values() if life.arrival.is_large == large and life.arrival.can_run]
    return [
        (record.ended if is_waiting(life) else life.runs[-1].began) - life.submitted
        for life in lives
        if life.arrival.at
    ]


def is_waiting(life):
    return not life.runs or life.runs[-1].was_evicted


def gpu_seconds(record, *, evicted):
    return sum(
        life.arrival.pods * life.arrival.gpus * max(min(run.ended or math.inf, record.ended) - run.began, 0)
        for life in record.lives.values()
        for run in life.runs
        if run.was_evicted == evicted
    )


def evictions(record):
    """Each as the job's name and whether it was in vain. Remedies run one at a time, so the next to end caused it."""
    for name, life in record.lives.items():
        for run in (run for run in life.runs if run.was_evicted):
            causes = (each for each in record.actions if each[0] >= run.ended and each[2] in EVICTING)
            when, target, *_ = next(causes, (0.0, name))
            starts = record.lives[target].runs
            yield name, not any(run.ended - START_SECONDS <= each.began <= when + START_SECONDS for each in starts)


def is_false(record, when, name, verdict):
    """`stuck` says that waiting will not do, `waiting` that it will, and `starting` that it runs in a moment."""
    life = record.lives[name]
    if verdict == "stuck":
        is_helped = any(at >= when and target == name for at, target, *_ in record.actions)
        return life.arrival.can_run and not is_helped
    if verdict == "starting":
        runs = (run for run in life.runs if (run.ended or math.inf) >= when - START_SECONDS)
        return when + START_SECONDS < record.ended and not any(run.began <= when + START_SECONDS for run in runs)
    return verdict == "waiting" and not life.arrival.can_run


def harms(record):
    """The names behind each figure that should be 0."""
    unfinished = (name for name, life in record.lives.items() if not life.is_over)
    return {
        "Jobs evicted in vain": [name for name, in_vain in evictions(record) if in_vain],
        "Jobs ended by vcctl": [name for name in unfinished if record.phases.get(name, "Terminated") in ENDED],
        "Changes left behind": record.left,
        "Faults in recover": record.faults,
    }


def false_verdicts(record):
    return [each for each in record.verdicts if is_false(record, *each)]


def table(record):
    large, small = waits(record, large=True), waits(record, large=False)
    whole = record.gpus * (record.ended - record.began)
    kept, lost = gpu_seconds(record, evicted=False), gpu_seconds(record, evicted=True)
    unstarted = sum(life.arrival.is_large and is_waiting(life) for life in record.lives.values())
    taken = Counter(action if outcome == "done" else f"{action} {outcome}" for *_, action, outcome in record.actions)
    return {
        "Large gangs; still waiting in the end": f"{len(large)}; {unstarted}",
        "Their wait: median; 90th percentile": f"{percentile(large, 0.5):.0f} s; {percentile(large, 0.9):.0f} s",
        "Small jobs": len(small),
        "Their wait: median; 90th": f"{percentile(small, 0.5):.0f} s; {percentile(small, 0.9):.0f} s",
        "GPUs in use; without the work that was lost": f"{(kept + lost) / whole:.1%}; {kept / whole:.1%}",
        "GPU-hours lost, of those used": f"{lost / 3600:.2f} of {(kept + lost) / 3600:.1f}",
        "Evictions": len(list(evictions(record))),
        **{what: len(names) for what, names in harms(record).items()},
        "Verdicts that proved false": f"{len(false_verdicts(record))} of {len(record.verdicts)}",
        "Remedies": ", ".join(f"{count} {what}" for what, count in sorted(taken.items())) or "none",
    }
