"""What a job's controller did about a failure."""

import re
from collections.abc import Sequence

from vcctl.objects.kubernetes.core import Event
from vcctl.objects.kubernetes.exits import Exit
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.meta import Object
from vcctl.objects.volcano.jobs import Job, Policy
from vcctl.objects.workloads import volcano

_EXECUTED = re.compile(r"(?:Start to execute|Execute) action (\w+)")


def executed(job: Object, events: Sequence[Event]) -> tuple[str, float] | None:
    """The last action that Volcano's controller took on the job, and when."""
    own = (e for e in events if e.reason == "ExecuteAction" and e.involved_object.name == job.name)
    own = (e for e in own if e.involved_object.uid in ("", job.uid) and e.time >= (job.created or 0))
    actions = [(found[1], event.time) for event in own if (found := _EXECUTED.match(event.message))]
    return max((each for each in actions if each[0] != "ResumeJob"), key=lambda each: each[1], default=None)


def fired(job: Object, first: Exit | None, events: Sequence[Event], *, is_evicted: bool) -> str:
    """Empty if none did, or that is not known."""
    if isinstance(job, Job):
        return _of_volcano(job, first, events, is_evicted)
    conditions = job.status.conditions if isinstance(job, Owner) else ()
    if said := next((c.reason for c in conditions if c.type in ("Failed", "Restarting") and c.status == "True"), ""):
        return said
    return _of_kubelet(first)


def _of_kubelet(first: Exit | None) -> str:
    is_restarted = first and (first.is_previous or first.restarts) and first.pod.spec.restart_policy
    return f"restartPolicy {first.pod.spec.restart_policy}" if first and is_restarted else ""


def _of_volcano(job: Job, first: Exit | None, events: Sequence[Event], is_evicted: bool) -> str:
    """The controller's Event names the action alone. Without it, the job's phase must agree with the policy."""
    action = found[0] if (found := executed(job, events)) else ""
    roles = [first.pod.role] if first else [task.name for task in job.spec.tasks]
    raised = ["PodFailed", "TaskFailed", *(["PodEvicted"] if is_evicted or not first else [])]
    code = first.code if first else None
    matched = [each for role in roles for event in raised if (each := volcano.policy_for(job, role, event, code))]
    if action:
        every = [*(policy for task in job.spec.tasks for policy in task.policies), *job.spec.policies]
        matched = [p for p in matched if p.action == action] or [p for p in every if p.action == action]
    else:
        matched = [policy for policy in matched if _agrees(job, policy)]
    if not matched:
        return _of_kubelet(first)
    triggers = dict.fromkeys(trigger for policy in matched for trigger in _triggers(policy, raised))
    return f"{' or '.join(triggers)} -> {' or '.join(dict.fromkeys(policy.action for policy in matched))}"


def _agrees(job: Job, policy: Policy) -> bool:
    if policy.action.startswith("Restart"):
        return job.status.retry_count > 0 and job.phase not in ("Aborting", "Aborted", "Terminating", "Terminated")
    return job.phase[:5] == policy.action[:5]  # AbortJob and Aborted, TerminateJob and Terminating


def _triggers(policy: Policy, raised: Sequence[str]) -> list[str]:
    if policy.exit_code is not None:
        return [f"exitCode {policy.exit_code}"]
    named = [event for event in (policy.event, *policy.events) if event]
    return [event for event in named if event in raised] or named
