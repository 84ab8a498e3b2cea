"""What `--spare` names."""

from collections.abc import Callable, Iterator, Sequence

from vcctl.analysis.eviction import work
from vcctl.analysis.eviction.work import Work
from vcctl.errors import NotFound, UsageError
from vcctl.objects.kubernetes import selectors
from vcctl.objects.kubernetes.core import NAMESPACE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE

FLAG = "--spare"


def matcher(snapshot: Snapshot, spared: Sequence[str]) -> Callable[[Work], bool]:
    """A name spares all that has it, in any namespace. One that matches nothing is an error: it may be a typo."""
    if not spared:
        return lambda _: False
    works = {*work.by_work(snapshot, snapshot.all(POD)), *(work.of(snapshot, g) for g in snapshot.all(PODGROUP))}
    found = set[Work]()
    for text in spared:
        found |= _selected(works, text) if "=" in text else _named(snapshot, works, text)
    return found.__contains__


def _selected(works: set[Work], text: str) -> set[Work]:
    try:
        selector = selectors.parse(text)
    except ValueError as error:
        raise UsageError(f"{FLAG} {text!r} is not a label selector: {error}") from error

    def matches(each: Work) -> bool:
        owner = each.owner and each.owner.found
        return any(selector.matches(item.labels) for item in (*each.pods, *([owner] if owner else [])))

    if not (found := set(filter(matches, works))):
        raise UsageError(f"{FLAG} {text!r} matches no job or pod")
    return found


def _named(snapshot: Snapshot, works: set[Work], text: str) -> set[Work]:
    found = {each for each in works if text in _names(each)}
    empty = [f"{kind.name.lower()}/{item.name}" for kind in (QUEUE, NAMESPACE) for item in snapshot.all(kind)]
    if not found and text not in empty:
        known = [*empty, *(name for each in works for name in _names(each))]
        raise NotFound("job, pod, queue or namespace to spare", text, where=snapshot.origin, known=known)
    return found


def _names(each: Work) -> Iterator[str]:
    for name in (each.label, *(f"podgroup/{group}" for group in each.groups), *(f"pod/{p.name}" for p in each.pods)):
        yield from (name, name.partition("/")[2])
    yield f"namespace/{each.namespace}"
    if each.queue:
        yield f"queue/{each.queue}"
