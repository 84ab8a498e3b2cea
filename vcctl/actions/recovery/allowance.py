"""The cap on actions an hour. It is counted from ledgers and Events, so that a restart forgets none."""

import time

from vcctl.actions import events
from vcctl.objects import clock, recovery
from vcctl.objects.core import EVENT
from vcctl.objects.recovery import Ledger
from vcctl.objects.snapshot import Snapshot, Want

HOUR = 3600.0


class Allowance:
    def __init__(self, most: int) -> None:
        self._most, self._taken = most, dict[str, float]()
        self.spent = f"the cap on actions an hour, {most}, is reached"

    def note(self, snapshot: Snapshot) -> None:
        for items in snapshot.objects.values():
            for item in items:
                if recovery.LEDGER in item.metadata.annotations and (ledger := recovery.peek(item, Ledger)):
                    self._taken |= {a.id: clock.moment(a.at) or 0.0 for a in ledger.attempts if not a.failed}
        for event in snapshot.all(EVENT):
            if identity := event.annotations.get(recovery.ATTEMPT):
                self._taken.setdefault(identity, event.time)

    def spend(self, identity: str) -> None:
        self._taken[identity] = time.time()

    def left(self, now: float) -> int:
        self._taken = {identity: at for identity, at in self._taken.items() if abs(now - at) < HOUR}
        return max(self._most - len(self._taken), 0)

    def bar(self, now: float) -> str:
        return "" if self.left(now) else self.spent

    @staticmethod
    def want(namespace: str | None) -> Want:
        return Want(EVENT, namespace, fields=f"source={events.COMPONENT},type=Normal")
