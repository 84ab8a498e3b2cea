"""What each plugin lets the eviction actions take, and how their answers combine."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from vcctl.objects import clock, keys, quantity
from vcctl.objects.core import BUDGET
from vcctl.objects.pods import Pod
from vcctl.objects.quantity import PODS, Amounts
from vcctl.objects.selectors import LabelSelector
from vcctl.scheduler import order
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.gangs import Gang, Task
from vcctl.scheduler.queues import Account
from vcctl.scheduler.session import Session

Vote = Callable[[Session, Task, Sequence[Task]], Iterator[Task]]
_CRITICAL = ("system-cluster-critical", "system-node-critical")


def is_preemptable(pod: Pod) -> bool:
    """Absent means yes, and a value that Go cannot read as a boolean means no."""
    return pod.mark(keys.PREEMPTABLE) in (None, "1", "t", "T", "true", "True", "TRUE")


def is_critical(pod: Pod) -> bool:
    return pod.namespace == "kube-system" or pod.spec.priority_class_name in _CRITICAL


def voters(session: Session, action: str) -> list[list[Plugin]]:
    switch = {"preempt": "enablePreemptable", "reclaim": "enableReclaimable"}.get(action, "")
    return session.config.voters(switch, *_VOTES[action])


def victims(session: Session, claimant: Task, offered: Sequence[Task], action: str) -> list[Task]:
    """Answers within a tier are intersected, and the first tier that ends with any victims decides alone."""
    chosen: list[Task] = []
    answered = False
    for tier in voters(session, action) if offered else ():
        for plugin in tier:
            allowed = dict.fromkeys(allowed_by(session, plugin.name, claimant, offered, action))
            afresh = not chosen if session.scheduler.since(11) else not answered
            chosen = list(allowed) if afresh else [task for task in chosen if task in allowed]
            answered = answered or bool(allowed)
            if not allowed:
                break
        if chosen:
            break
    return chosen


def allowed_by(session: Session, plugin: str, claimant: Task, offered: Sequence[Task], action: str) -> list[Task]:
    return list(_VOTES[action][plugin](session, claimant, offered))


def in_order(session: Session, tasks: Sequence[Task]) -> list[Task]:
    """The first to go comes first: the reverse of the order in which they would be placed."""
    key, by_gang = order.gang_key(session), dict[Gang, list[Task]]()
    for task in order.tasks(session, tasks):
        if task.gang:
            by_gang.setdefault(task.gang, []).append(task)
    ranked = sorted(by_gang, key=lambda gang: (session.queues.order(_account(gang)), key(gang)))
    return [task for gang in ranked for task in by_gang[gang]][::-1]


def may_give(session: Session, queue: str, action: str) -> bool:
    account = session.queues.accounts.get(queue)
    return account is not None and account.queue.spec.reclaimable and any(voters(session, action))


def _gang(task: Task) -> Gang:
    assert task.gang
    return task.gang


def _account(gang: Gang) -> Account:
    assert gang.account
    return gang.account


def _all(session: Session, claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    return iter(offered)


def _lower_priority(session: Session, claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    return (task for task in offered if _gang(task).priority < _gang(claimant).priority)


def _surplus(session: Session, claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    taken = Counter[Gang]()
    for task in offered:
        gang = _gang(task)
        if gang.bound - taken[gang] > gang.minimum:
            taken[gang] += 1
            yield task


def _not_critical(session: Session, claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    return (task for task in offered if not is_critical(task.pod))


def _within_budget(session: Session, claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    budgets = [b for b in session.snapshot.all(BUDGET) if b.spec.selector and b.spec.selector != LabelSelector()]
    spent = Counter[tuple[str, str]]()
    for task in offered:
        pod = task.pod
        covering = [
            budget
            for budget in budgets
            if budget.namespace == pod.namespace and budget.spec.selector and budget.spec.selector.matches(pod.labels)
        ]
        spent.update(budget.key for budget in covering if pod.name not in budget.status.disrupted_pods)
        if pod.labels and all(spent[budget.key] <= budget.status.disruptions_allowed for budget in covering):
            yield task


def _cooled_down(session: Session, claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    for task in offered:
        pod, key = task.pod, "volcano.sh/cooldown-time"
        scheduled = pod.condition("PodScheduled")
        try:
            wait = clock.duration(pod.labels.get(key) or pod.annotations.get(key, "0"))
        except ValueError:
            wait = 0
        since = (scheduled and clock.moment(scheduled.last_transition_time)) or 0
        if pod.status.phase != "Running" or since + wait <= session.snapshot.now:
            yield task


def _fairer(session: Session, claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    after = order.dominant_share(session, quantity.total([_gang(claimant).allocated, claimant.request]))
    left: dict[Gang, Amounts] = {}
    for task in offered:
        held = quantity.add(left.setdefault(_gang(task), dict(_gang(task).allocated)), task.request, -1)
        if after <= order.dominant_share(session, held) + 1e-6:
            yield task


def _above_share(session: Session, claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    left: dict[Account, Amounts] = {}
    for task in offered:
        account = _account(_gang(task))
        held = left.setdefault(account, dict(account.allocated))
        if any(amount > session.queues.deserved(account, resource) for resource, amount in held.items()):
            quantity.add(held, task.request, -1)
            yield task


def _borrowed(session: Session, claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    left: dict[Account, Amounts] = {}
    for task in in_order(session, offered):
        account = _account(_gang(task))
        held = left.setdefault(account, dict(account.allocated))
        owed = {r: share for r in task.request if r != PODS and (share := session.queues.deserved(account, r))}
        keeps_guarantee = all(held.get(r, 0) - task.request.get(r, 0) >= n for r, n in account.queue.guarantee.items())
        useful = task.request.keys() & claimant.request.keys() != {PODS}
        if useful and keeps_guarantee and (not owed or any(held[r] > share for r, share in owed.items())):
            quantity.add(held, task.request, -1)
            yield task


_PER_POD: dict[str, Vote] = {"gang": _surplus, "conformance": _not_critical, "pdb": _within_budget, "cdp": _cooled_down}
_VOTES: dict[str, dict[str, Vote]] = {
    "preempt": {**_PER_POD, "priority": _lower_priority, "drf": _fairer},
    "reclaim": {**_PER_POD, "proportion": _above_share, "capacity": _borrowed},
    "gangpreempt": {"gang": _all, "conformance": _not_critical, "priority": _lower_priority, "capacity": _all},
    "gangreclaim": {"gang": _all, "conformance": _not_critical, "priority": _all, "capacity": _borrowed},
}
