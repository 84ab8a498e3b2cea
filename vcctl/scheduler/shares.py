"""The proportion plugin's division of one resource among queues."""

from collections.abc import Sequence

from msgspec import Struct


class Claimant(Struct):
    weight: int
    ceiling: int
    """The lesser of what it asks for and what it may have."""
    guarantee: int


def divide(total: int, claimants: Sequence[Claimant]) -> list[int]:
    """What each deserves, rounded down.

    Volcano hands out weighted slices round after round until nothing is left. A guarantee lifts a queue only in the
    first round, so that one is played out, and the rest is the limit that the later rounds approach. For 16 GPUs and
    two equal queues asking for 4 and 20: the first round gives 4 and 8, and the 4 left over go to the second.
    """
    weights = sum(each.weight for each in claimants)
    if not weights:
        return [0] * len(claimants)
    # Amounts are scaled by the sum of weights, which keeps the first round exact.
    held = [max(min(total * c.weight, c.ceiling * weights), c.guarantee * weights) for c in claimants]
    left = max(total * weights - sum(held), 0)
    room = {i: gap for i, c in enumerate(claimants) if (gap := c.ceiling * weights - held[i]) > 0 and c.weight}
    hungry = sum(claimants[i].weight for i in room)
    for i in sorted(room, key=lambda i: room[i] / claimants[i].weight):
        weight = claimants[i].weight
        if room[i] * hungry <= left * weight:
            held[i], left, hungry = held[i] + room[i], left - room[i], hungry - weight
        else:
            held[i] += left * weight // hungry
    return [amount // weights for amount in held]
