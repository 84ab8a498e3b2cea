"""Gangs that the look-ahead leaves behind only because a gang that never runs was admitted first.

The look-ahead ends all running jobs at once. In a cluster they end one by one, and the gang may then be the first.
"""

from collections.abc import Collection, Iterable, Iterator

from vcctl import sentences
from vcctl.analysis import words
from vcctl.objects import ownership, quantity
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.api.queues import Shortage
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text


def lost(simulation: Simulation, left: Iterable[Gang], unadmitted: Collection[Gang]) -> Iterator[tuple[Gang, Text]]:
    """After the look-ahead, those of `left` that lost such a race. `unadmitted` were Pending when it began."""
    late = [g for g in unadmitted if g.phase == "Inqueue" and g.needs and g.key in simulation.gangs]
    if not late:
        return
    place = {gang: i for line in simulation.lines(unadmitted).values() for i, gang in enumerate(line)}
    gates, snapshot = simulation.gates(), simulation.snapshot

    def is_always_first(rival: Gang, gang: Gang) -> bool:
        is_ahead = rival.queue == gang.queue and place[rival] < place[gang]
        return is_ahead and not quantity.excess(rival.needs or {}, gang.needs or {})

    for gang in left:
        if gang.phase != "Pending" or gang not in place or not gang.tasks or gates.is_shut_out(gang):
            continue
        if not (shortages := list(gates.shortages(gang))) or any(each.gap > each.reserved for each in shortages):
            continue
        rivals = [g for g in late if any(_reserved(g, s) for s in shortages) and not is_always_first(g, gang)]
        if all(sum(_reserved(g, s) for g in rivals) >= s.gap for s in shortages) and simulation.fits(gang):
            names = (sentences.work(ownership.label_of(snapshot, g.group), g.key[0], g.queue) for g in rivals[:3])
            said = "It starts only if it is admitted before " + words.several(names, total=len(rivals))
            yield (
                gang,
                said + ", which would reserve its resources and never run. That depends on which jobs end first.",
            )


def _reserved(rival: Gang, shortage: Shortage) -> int:
    by_queue = rival.queue_state is not None and shortage.queue_state in rival.queue_state.chain
    return (rival.needs or {}).get(shortage.resource, 0) if by_queue or shortage.gate == "overcommit" else 0
