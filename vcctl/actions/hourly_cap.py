"""A cap on what an unattended command does in any hour. What counts against it is read back from the cluster."""

from vcctl.objects import clock

HOUR = 3600.0


class HourlyCap:
    def __init__(self, most: int) -> None:
        self._most = most
        self._taken: dict[str, tuple[float, int]] = {}
        """By the action's identity, so that one that is seen twice counts once: its time, and how much it counts."""

    def spend(self, identity: str, amount: int = 1, at: float | None = None) -> None:
        self._taken[identity] = clock.now() if at is None else at, amount

    def recall(self, identity: str, at: float) -> None:
        """From a record in the cluster, which never replaces what is known already."""
        self._taken.setdefault(identity, (at, 1))

    def left(self, now: float) -> int:
        taken = self._taken.copy()  # another thread may spend meanwhile
        for identity in [identity for identity, (at, _) in taken.items() if abs(now - at) >= HOUR]:
            del taken[identity]
            self._taken.pop(identity, None)
        return max(self._most - sum(amount for _, amount in taken.values()), 0)
