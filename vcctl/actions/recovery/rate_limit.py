"""The cap on actions an hour. It is counted from ledgers and Events, so that a restart forgets none."""

from vcctl.actions import events
from vcctl.actions.hourly_cap import HourlyCap
from vcctl.objects import clock
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.stored import recovery
from vcctl.objects.stored.recovery import Ledger


class RateLimit(HourlyCap):
    def __init__(self, most: int) -> None:
        super().__init__(most)
        self.spent = f"the cap on actions an hour, {most}, is reached"

    def note(self, snapshot: Snapshot) -> None:
        for items in snapshot.objects.values():
            for item in items:
                if recovery.LEDGER in item.metadata.annotations and (ledger := recovery.peek(item, Ledger)):
                    for attempt in (each for each in ledger.attempts if not each.failed):
                        self.spend(attempt.id, at=clock.moment(attempt.at) or 0.0)
        for event in snapshot.all(EVENT):
            if identity := event.annotations.get(recovery.ATTEMPT):
                self.recall(identity, event.time)

    def bar(self, now: float) -> str:
        return "" if self.left(now) else self.spent

    @staticmethod
    def want(namespace: str | None) -> Want:
        return Want(EVENT, namespace, fields=f"source={events.COMPONENT},type=Normal")
