"""What each plugin lets the eviction actions take, and how their answers combine."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import compress

from vcctl.objects import clock, keys, quantity
from vcctl.objects.core import BUDGET, Budget
from vcctl.objects.meta import Object
from vcctl.objects.pods import Pod
from vcctl.objects.quantity import PODS, Amounts
from vcctl.objects.selectors import LabelSelector
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler import order
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.gangs import Gang, Task
from vcctl.scheduler.queues import Account, kinship
from vcctl.scheduler.session import Session

Vote = Callable[[Session, Task, Sequence[Task]], Iterator[Task]]
_SWITCHES = {"preempt": "enablePreemptable", "reclaim": "enableReclaimable"}
_CRITICAL = ("system-cluster-critical", "system-node-critical")


def is_preemptable(pod: Object) -> bool:
    """Absent means yes, and a value that Go cannot read as a boolean means no."""
    return pod.mark(keys.PREEMPTABLE) in (None, "1", "t", "T", "true", "True", "TRUE")


def is_critical(pod: Pod) -> bool:
    return pod.namespace == "kube-system" or pod.spec.priority_class_name in _CRITICAL


def voters(session: Session, action: str) -> list[list[Plugin]]:
    return session.config.voters(_SWITCHES.get(action, ""), *_VOTES[action])


def victims(session: Session, claimant: Task, offered: Sequence[Task], action: str) -> list[Task]:
    """The first tier that ends with any victims decides alone."""
    answered: list[bool] = []
    for tier in voters(session, action) if offered else ():
        if chosen := agreed(session, tier, claimant, offered, action, answered):
            return chosen
    return []


def agreed(
    session: Session, tier: list[Plugin], claimant: Task, offered: Sequence[Task], action: str, answered: list[bool]
) -> list[Task]:
    """A tier's answers are intersected, but a voter that finds the set empty starts afresh.

    Before v1.11 it did so only until some voter had named victims, which `answered` keeps track of across tiers.
    """
    chosen: list[Task] = []
    for plugin in tier:
        if not (allowed := dict.fromkeys(_VOTES[action][plugin.name](session, claimant, offered))):
            return []
        afresh = not chosen if session.scheduler.since(11) else not answered
        chosen = list(allowed) if afresh else [task for task in chosen if task in allowed]
        answered.append(True)
    return chosen


def conceivable(session: Session, claimant: Task, pool: Sequence[Task], action: str) -> set[Task]:
    """All of the pool that a vote on its node could let go, and perhaps more.

    A voter is never more lenient than towards a pod that is offered alone, and it judges a gang's alike pods alike.
    """
    found: set[Task] = set()
    for tier in filter(None, voters(session, action)):
        passing, answers = pool, [_alone(session, tier[0].name, claimant, pool, action)]
        for plugin in tier[1:]:
            nodes = {task.node for task in answers[-1]}
            passing = [task for task in passing if task.node in nodes] if nodes else []
            answers.append(_alone(session, plugin.name, claimant, passing, action))
        # With three voters or more, the last may start afresh.
        found |= set(answers[-1]).intersection(*answers[:-1] if len(tier) <= 2 else ())
    return found


def _alone(session: Session, plugin: str, claimant: Task, pool: Sequence[Task], action: str) -> Sequence[Task]:
    vote = _VOTES[action][plugin]
    if vote in (_all, _fairer, _within_budget):
        return pool
    if vote in (_lower_priority, _not_critical, _cooled_down):
        return list(vote(session, claimant, pool))
    if vote is _surplus:
        elastic = {gang for gang in {task.gang for task in pool} if gang and gang.bound > gang.minimum}
        return [task for task in pool if task.gang in elastic] if elastic else []
    kinds = [(task.gang and task.gang.account, id(task.request)) for task in pool]
    allowed = {
        kind for kind, task in dict(zip(kinds, pool, strict=True)).items() if any(vote(session, claimant, [task]))
    }
    return list(compress(pool, map(allowed.__contains__, kinds)))


def allowed_by(session: Session, plugin: str, claimant: Task, offered: Sequence[Task], action: str) -> list[Task]:
    return list(_VOTES[action][plugin](session, claimant, offered))


def in_order(session: Session, claimant: Task, tasks: Sequence[Task]) -> list[Task]:
    """The first to go comes first: the reverse of the order in which they would be placed, but for a gang's age."""
    if len(tasks) < 2:
        return list(tasks)
    accounts = giving_order(session, claimant, {_account(_gang(task)) for task in tasks})
    place, rank = {account: -i for i, account in enumerate(accounts)}, order.gang_rank(session)
    return sorted(order.tasks(session, tasks), key=lambda t: (place[_account(_gang(t))], rank(_gang(t))))[::-1]


def giving_order(session: Session, claimant: Task, accounts: Collection[Account]) -> list[Account]:
    """The queue that is served last gives first; under a hierarchy, the claimant's closest relatives before it."""
    if len(accounts) < 2:
        return list(accounts)
    named = sorted(accounts, key=lambda account: account.name) if session.queues.is_tree else accounts
    ranked = sorted(named, key=session.queues.order, reverse=True)
    own = _account(_gang(claimant))
    return sorted(ranked, key=lambda account: -kinship(account, own)) if session.queues.is_tree else ranked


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


def _budgets(snapshot: Snapshot) -> dict[str, list[tuple[LabelSelector, Budget]]]:
    """By namespace. To the pdb plugin, an empty selector matches nothing."""
    found: dict[str, list[tuple[LabelSelector, Budget]]] = {}
    for budget in snapshot.all(BUDGET):
        if budget.spec.selector and budget.spec.selector != LabelSelector():
            found.setdefault(budget.namespace, []).append((budget.spec.selector, budget))
    return found


def _within_budget(session: Session, claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    budgets = session.snapshot.derived(_budgets)
    spent = Counter[tuple[str, str]]()
    for task in offered:
        pod = task.pod
        covering = [budget for selector, budget in budgets.get(pod.namespace, ()) if selector.matches(pod.labels)]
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
        held = left.get(account, account.allocated)
        if any(amount > session.queues.deserved(account, resource) for resource, amount in held.items()):
            left[account] = quantity.add(dict(held), task.request, -1)
            yield task


def _borrowed(session: Session, claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    useful = [task for task in offered if task.request.keys() & claimant.request.keys() != {PODS}]
    return _beyond_deserved(session, claimant, in_order(session, claimant, useful), session.queues.reclaim_levels)


def _beyond_deserved(session: Session, claimant: Task, offered: Sequence[Task], levels: int = 0) -> Iterator[Task]:
    """With `levels`, that many of the victim's ancestors must be beyond theirs too, but for the claimant's own."""
    left: dict[Account, Amounts] = {}
    own = _account(_gang(claimant)).chain
    for task in offered:
        account = _account(_gang(task))
        above = enumerate(account.chain[1:-1][:levels], 1)
        lenders = [account, *(each for level, each in above if own[level : level + 1] != [each])]
        held = [left.setdefault(each, dict(each.allocated)) for each in lenders]
        if any(held[0].get(r, 0) - task.request.get(r, 0) < n for r, n in account.queue.guarantee.items()):
            continue
        owed = [{r: n for r in task.request if r != PODS and (n := session.queues.deserved(a, r))} for a in lenders]
        if all(
            not shares or any(has[r] > n for r, n in shares.items()) for has, shares in zip(held, owed, strict=True)
        ):
            for has in held:
                quantity.add(has, task.request, -1)
            yield task


_PER_POD: dict[str, Vote] = {"gang": _surplus, "conformance": _not_critical, "pdb": _within_budget, "cdp": _cooled_down}
_VOTES: dict[str, dict[str, Vote]] = {
    "preempt": {**_PER_POD, "priority": _lower_priority, "drf": _fairer},
    "reclaim": {**_PER_POD, "proportion": _above_share, "capacity": _borrowed},
    "gangpreempt": {"gang": _all, "conformance": _not_critical, "priority": _lower_priority, "capacity": _all},
    "gangreclaim": {"gang": _all, "conformance": _not_critical, "priority": _all, "capacity": _beyond_deserved},
}
