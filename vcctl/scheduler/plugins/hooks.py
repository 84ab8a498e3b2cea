"""What a plugin can have a say in. Mirrors the Add...Fn methods of pkg/scheduler/framework/session_plugins.go."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.quantity import Amounts
from vcctl.scheduler.api.filters import NodeFilter, Shape
from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.api.node_table import Floats, Ints, Mask
from vcctl.scheduler.api.queues import Queues, Shortage
from vcctl.scheduler.config import Plugin

if TYPE_CHECKING:
    from vcctl.scheduler.actions.enqueue import Gates
    from vcctl.scheduler.framework.session import Session

Victims = Callable[["Session", Task, Sequence[Task]], Iterable[Task]]
"""Of the tasks that are offered for a claimant, those that may be evicted."""
Scorer = Callable[[Pod, "Usage"], Floats | float]
"""The score of each candidate node for a pod."""


class Usage(Struct):
    """Candidate nodes, and how full each would be with the pod."""

    shape: Shape
    nodes: Ints
    resources: Sequence[str]
    """CPU, memory, and the others that the pod asks for, with NVIDIA's GPUs first."""
    full: Floats
    """A fraction, by resource and node. Above 1 where the pod does not fit yet."""
    full_later: Floats
    """While an action evicts, the same with the victims gone and pipelined pods come."""


class Vote(Struct):
    victims: Victims
    alone: Victims | None = None
    """Those that it could let go if each were offered alone. By default one of each queue and size is tried."""
    in_order: bool = False
    """Whether it looks at them in the order in which they would go."""


class Hooks(Struct, kw_only=True):
    job_order: Callable[["Session", Gang], Any] | None = None
    """A sort key."""
    job_starving: Callable[[Gang, int], bool] | None = None
    """Whether a gang that has so many pods placed may evict."""
    job_enqueueable: Callable[["Gates", Gang, Amounts | None], Iterable[Shortage]] | None = None
    """The limits that the gang's minimum, or the amounts given in its place, exceed."""
    votes: Mapping[str, Vote] = {}
    """By eviction action."""
    predicate: Callable[["Session", Plugin, Pod, str], Iterable[tuple[str, Mask]]] | None = None
    """For a pod in a queue, the name of each filter with the nodes that pass it."""
    filters: Callable[["Session", Plugin], Iterable[NodeFilter]] | None = None
    doubt: Callable[[Plugin], str] | None = None
    """A sentence, if as it is configured it may keep any gang from starting in a way that is not modelled."""
    node_order: Callable[["Session", Plugin], Scorer] | None = None
    queues: type[Queues] | None = None


def everyone(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterable[Task]:
    return offered


ABSTAIN = Vote(everyone, everyone)


def within_queue_limits(gates: "Gates", gang: Gang, needs: Amounts | None) -> Iterable[Shortage]:
    """The gate that proportion and capacity share."""
    wanted = ((gang.needs or {}) if needs is None else needs) | gates.devices(gang)
    return gates.session.queues.admission(gang.queue_state, wanted) if gang.queue_state else ()
