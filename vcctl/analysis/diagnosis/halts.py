"""Queue settings that halt an older scheduler for every job, in words."""

from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.objects.resources import figure, phrase
from vcctl.scheduler.api.queues import Excess, Queues


def crash(queues: Queues) -> Cause | None:
    if not (resource := queues.fatal_guarantee):
        return None
    names = words.few(each.name for each in queues.queue_states.values() if each.queue.guarantee.get(resource))
    total = phrase(resource, queues.total.get(resource, 0))
    message = f"The guarantees of {names} lift the queues' shares above the cluster's {total}."
    return Cause("guarantees-crash-scheduler", f"{message} This release of the scheduler crashes on that.", resource)


def of_excess(excess: Excess) -> Cause:
    message = f"No queue is scheduled, because {reason(excess)}."
    detail = "before v1.14, the capacity plugin halts when children have more than their parent"
    subject = (excess.child or excess.parent).name
    return Cause(
        "queue-hierarchy-broken", message, excess.resource, excess.amount, excess.bound or 0, (), detail, subject
    )


def reason(excess: Excess) -> str:
    parent, resource = excess.parent, excess.resource
    amount, bound = phrase(resource, excess.amount), "none" if excess.bound is None else figure(resource, excess.bound)
    if excess.child:
        above = "the cluster has" if excess.is_cluster else f"its parent {parent.name} states"
        return f"queue {excess.child.name} has a capability of {amount}, and {above} {bound}"
    if excess.field == "guarantee":
        return f"the children of queue {parent.name} are guaranteed {amount}, and it is guaranteed {bound}"
    if excess.bound is None and parent.queue.deserved.get(resource) and not excess.is_cluster:
        return f"the children of queue {parent.name} deserve {resource}, and it deserves none until a pod asks for some"
    if not excess.amount:
        return f"the children of queue {parent.name} name {resource} in deserved, and it does not"
    above = "the cluster has" if excess.is_cluster else "it deserves"
    return f"the children of queue {parent.name} deserve {amount}, and {above} {bound}"
