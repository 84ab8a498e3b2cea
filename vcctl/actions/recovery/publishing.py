"""`publish`: keeping a diagnosis of every waiting job where its tenant can read it.

A verdict is known already, but fixes take a search. So each round spends a limited time on fixes, and the jobs that it
does not reach get their verdict at once and their fixes in a later round.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from vcctl.actions.recovery import records
from vcctl.actions.recovery.options import Options
from vcctl.actions.recovery.records import Entry, Notification
from vcctl.analysis.diagnosis import blockers
from vcctl.analysis.diagnosis.findings import Finding, Fix
from vcctl.analysis.fixes import search
from vcctl.analysis.recovery import allowance, cases, published, waits
from vcctl.analysis.recovery.cases import Subject
from vcctl.analysis.recovery.planner import RecoveryPlanner
from vcctl.objects import clock
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import recovery
from vcctl.objects.stored.recovery import Published
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.sentences import Text
from vcctl.sources.cluster.live import Cluster

_FIGURES_SECONDS, _FIGURES_A_SECOND = 15.0, 10
"""A new place in the queue or a new amount is written no more often than this: for one job, and for all."""
_FIXES_SECONDS = 300.0
"""Fixes that are older are worked out again when their diagnosis is rewritten."""
_LARGEST_FIXES = 32 * 1024
"""Bytes. All annotations of an object may have 256 KiB."""


class Publisher:
    def __init__(self, options: Options) -> None:
        self._namespace, self._version = options.namespace, options.version
        self._written: dict[str, Published | None] = {}
        """By UID. An informer wakes nobody for this annotation, so a snapshot may not have it yet."""
        self._work_left = allowance.ROUND
        self._faulty: set[str] = set()
        """Those whose search for fixes raised an error. It is not repeated, as it would end every round."""

    def notifications(
        self, planner: RecoveryPlanner, settled: Sequence[Finding], waiting: Collection[Finding], now: float
    ) -> Iterator[Notification]:
        snapshot, self._work_left = planner.snapshot, allowance.ROUND
        pause = max(_FIGURES_SECONDS, len(waiting) / _FIGURES_A_SECOND)
        carried: dict[str, tuple[Finding, Subject]] = {}  # of two waits of one owner, the first speaks for it
        for finding in settled:
            if planner.case(finding).allows("publish") and (carrier := published.carrier_of(snapshot, finding)):
                carried.setdefault(carrier[1].uid, (finding, carrier))
        for uid, (finding, carrier) in carried.items():
            stored = self._stored(carrier)
            if not _is_worth_publishing(snapshot, finding, carrier, stored, now):
                continue
            same = stored if stored and published.is_same_wait(stored, finding, carrier[1]) else None
            if same and same.searched:
                unchanged = published.has_same_figures(same, finding)
                if published.age(same.at, now) < (published.REFRESH if unchanged else pause):
                    continue
            where = f"on podgroup {carrier[1].name}" if carrier[0] == PODGROUP else "in an Event"
            entry = Entry(finding, "publish", "would", where)
            run = partial(self._publish, snapshot, entry, carrier, same)
            yield Notification(entry, ("publish", uid), run, can_wait=same is not None)
        live = {carrier[1].uid for each in waiting if (carrier := published.carrier_of(snapshot, each))}
        yield from self._withdrawals(planner, live)

    def _stored(self, carrier: Subject) -> Published | None:
        uid = carrier[1].uid
        return self._written[uid] if uid in self._written else recovery.peek(carrier[1], Published)

    def _withdrawals(self, planner: RecoveryPlanner, live: set[str]) -> Iterator[Notification]:
        groups, marked = planner.snapshot.derived(_podgroups)
        self._written = {
            uid: record
            for uid, record in self._written.items()
            if uid in live or (uid in groups and (record or uid in marked))
        }
        self._faulty.intersection_update(live)
        for uid in sorted((marked | self._written.keys()) - live):
            carrier: Subject = PODGROUP, groups[uid]
            if self._namespace in (None, groups[uid].namespace) and self._stored(carrier):
                finding = cases.of_carrier(planner.snapshot, planner.policy, carrier).finding
                entry = Entry(finding, "publish", "would", "its wait is over")
                yield Notification(entry, ("publish", uid), partial(self._withdraw, carrier))

    def _publish(
        self, snapshot: Snapshot, entry: Entry, carrier: Subject, same: Published | None, cluster: Cluster
    ) -> Text | None:
        """`same` is an earlier record of the same verdict and causes."""
        finding, subject, now = entry.finding, carrier[1], clock.now()
        record = published.record(finding, subject, now)
        if self._work_left > 0 and not (same and published.age(same.searched, now) < _FIXES_SECONDS):
            fixes = list[Fix]()
            if subject.uid not in self._faulty:
                self._faulty.add(subject.uid)
                fixes = search.own_fixes(snapshot, finding, self._version)
                self._faulty.remove(subject.uid)
            self._work_left -= allowance.cost(snapshot, "publish")
            record = replace(published.record(replace(finding, fixes=fixes), subject, now), searched=record.at)
            while len(msgspec.json.encode(record.fixes)) > _LARGEST_FIXES:
                record.fixes.pop()
        elif same and same.searched:
            record = replace(record, fixes=same.fixes, searched=same.searched)
        elif same and published.age(same.at, now) < _FIXES_SECONDS:
            return None  # it lacks only the fixes
        if carrier[0] == PODGROUP:
            is_stored = records.store(cluster, carrier, Published, lambda _: record)
        else:
            message = f"Verdict {published.state_of(finding)}. `vcctl diagnose pending` has the details."
            marks = {recovery.DIAGNOSIS: msgspec.json.encode(record).decode()}
            records.tell(cluster, carrier, recovery.DIAGNOSED, message, "", "Normal", marks)
            is_stored = True
        self._written[subject.uid] = record
        return entry.detail if is_stored and not same else None

    def _withdraw(self, carrier: Subject, cluster: Cluster) -> None:
        records.store(cluster, carrier, Published, lambda _: None)
        self._written[carrier[1].uid] = None


def _podgroups(snapshot: Snapshot) -> tuple[dict[str, PodGroup], set[str]]:
    """By UID, and the UIDs of those that have a diagnosis."""
    groups = {group.uid: group for group in snapshot.all(PODGROUP)}
    return groups, {uid for uid, group in groups.items() if recovery.DIAGNOSIS in group.annotations}


def _is_worth_publishing(
    snapshot: Snapshot, finding: Finding, carrier: Subject, stored: Published | None, now: float
) -> bool:
    if not waits.is_waiting(finding) or not carrier[1].uid:
        return False
    if finding.verdict == "unknown":  # its causes still help, unless this is a partial view too
        return carrier[0] == PODGROUP and not snapshot.derived(blockers.is_blind)
    # Most jobs start within seconds, and need no write.
    return finding.verdict != "starting" or stored is not None or now - (finding.since or now) >= waits.GRACE
