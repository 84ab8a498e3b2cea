"""`notify` and `publish`: telling people why their work waits.

A notice is an Event, then a post, then a record on the podgroup that both were sent. A crash in between repeats the
first two under the same ID, which the API server refuses and a webhook can recognise; so none is ever lost.
"""

import hashlib
import html
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from vcctl import sentences
from vcctl.actions.recovery import records
from vcctl.actions.recovery.options import Options
from vcctl.actions.recovery.publishing import Publisher
from vcctl.actions.recovery.records import Entry, Notification
from vcctl.actions.recovery.webhook import Webhook
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.recovery import cases, tenancy, waits
from vcctl.analysis.recovery.cases import Case, Subject
from vcctl.analysis.recovery.planner import RecoveryPlanner
from vcctl.errors import VcctlError
from vcctl.objects import clock
from vcctl.objects.meta import Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import recovery
from vcctl.objects.stored.recovery import Notice
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources.client.api import ApiError
from vcctl.sources.cluster.live import Cluster

_LONGEST_PAUSE = 300.0
Describe = Callable[[Finding, float], dict[str, object]]


class Reporter:
    def __init__(self, options: Options, describe: Describe) -> None:
        """`describe` gives a finding as the webhook gets it."""
        self._namespace, self._describe = options.namespace, describe
        self._webhook = Webhook(options.policy.webhook) if options.policy.webhook else None
        # By UID. An informer wakes nobody for these annotations, so a snapshot may not have them yet.
        self._notices: dict[str, tuple[Subject, Notice | None]] = {}
        self._publisher = Publisher(options)
        self._unsaved: set[str] = set()
        self._by_wait: dict[waits.Key, Notice] = {}
        """A pod or podgroup that is made again has no record, and its wait is still the same."""
        self._failures: dict[tuple[str, ...], tuple[float, float]] = {}
        self.warnings: list[str] = []

    def notifications(
        self,
        planner: RecoveryPlanner,
        told: Sequence[Finding],
        settled: Sequence[Finding],
        waiting: Collection[Finding],
        now: float,
    ) -> list[Notification]:
        """Notices for those to be `told`, diagnoses of the `settled`, and ends for what is no longer `waiting`."""
        allowed = planner.policy.allowed
        found: list[Notification] = []
        if "notify" in allowed:
            found += self._notices_due(planner, told, waiting)
        if "publish" in allowed:
            found += self._publisher.notifications(planner, settled, waiting, now)
        self._failures = {each.slot: self._failures[each.slot] for each in found if each.slot in self._failures}
        # What failed last goes last, so that one post which the webhook always refuses starves no other.
        return sorted(found, key=lambda each: (self._failures.get(each.slot, (0.0, 0.0))[0], each.can_wait))

    def _notices_due(
        self, planner: RecoveryPlanner, told: Sequence[Finding], waiting: Collection[Finding]
    ) -> list[Notification]:
        found: list[Notification] = []
        carried: dict[str, tuple[Case, Subject]] = {}  # of two waits of one owner, the first speaks for it
        for case in map(planner.case, told):
            if case.finding.verdict != "starting" and waits.is_waiting(case.finding) and (carrier := _carrier(case)):
                carried.setdefault(carrier[1].uid, (case, carrier))
        for case, carrier in carried.values():
            found += self._opening(case, carrier)
        live = {carrier[1].uid for each in waiting if (carrier := _carrier(planner.case(each)))}
        found += self._closing(planner, live)
        self._by_wait = {key: self._by_wait[key] for key in map(waits.key_of, waiting) if key in self._by_wait}
        return found

    def carry_out(self, cluster: Cluster, notification: Notification) -> Entry | None:
        """None if there is nothing to report, as when it fails again as it did before."""
        retry_at, pause = self._failures.get(notification.slot, (0.0, 0.0))
        is_resting = notification.entry.action == "notify" and self._webhook and self._webhook.is_resting
        if time.monotonic() < retry_at or (pause and is_resting):
            return None
        try:
            detail = notification.run(cluster)
        except VcctlError as error:
            longer = min(pause * 2 or 2.0, _LONGEST_PAUSE if isinstance(error, ApiError) else 15.0)
            self._failures[notification.slot] = time.monotonic() + longer, longer
            return None if pause else replace(notification.entry, outcome="failed", detail=error.message)
        self._failures.pop(notification.slot, None)
        return replace(notification.entry, outcome="done", detail=detail) if detail else None

    def _opening(self, case: Case, carrier: Subject) -> Iterator[Notification]:
        finding, subject = case.finding, carrier[1]
        if case.allows("notify"):
            last = self._notices[subject.uid][1] if subject.uid in self._notices else recovery.peek(subject, Notice)
            if (
                not last
                or waits.is_news(last.state, waits.state_of(finding))
                or not self._is_posted(last)
                or subject.uid in self._unsaved
            ):
                entry = Entry(finding, "notify", "would", self._channels)
                slot = "notify", subject.uid, waits.state_of(finding)
                yield Notification(entry, slot, partial(self._notify, case, carrier))

    def _closing(self, planner: RecoveryPlanner, live: Collection[str]) -> Iterator[Notification]:
        snapshot, memory = planner.snapshot, self._notices
        marked = {each[1].uid: each for each in snapshot.derived(_marked) if recovery.peek(each[1], Notice)}
        for uid in memory.keys() - marked.keys() - {*live}:
            (kind, old), record = memory[uid]
            if record and (now := snapshot.get(kind, old.name, old.namespace)) and now.uid == uid:
                marked[uid] = kind, now
            else:
                del memory[uid]
                self._unsaved.discard(uid)
        for uid, carrier in marked.items():
            closed = uid in memory and memory[uid][1] is None
            if waits.progress(snapshot, carrier[1]) == "placed":
                continue  # whether it starts is still open
            if uid not in live and not closed and self._namespace in (None, carrier[1].namespace):
                case = cases.of_carrier(snapshot, planner.policy, carrier)
                entry = Entry(case.finding, "notify", "would", "its wait is over")
                yield Notification(entry, ("notify", uid), partial(self._close, snapshot, case, carrier))

    @property
    def _channels(self) -> str:
        return "an Event and a post to the webhook" if self._webhook else "an Event"

    def _is_posted(self, notice: Notice) -> bool:
        return notice.posted or not self._webhook

    def _last(self, subject: Object) -> Notice | None:
        """Another replica may have written since we did."""
        stored, ours = recovery.peek(subject, Notice), self._notices.get(subject.uid, (None, None))[1]
        return ours if subject.uid in self._unsaved or not stored else stored

    def _notify(self, case: Case, carrier: Subject, cluster: Cluster) -> str | None:
        finding, uid = case.finding, carrier[1].uid
        if not (subject := _current(cluster, carrier)):
            self._notices[uid] = carrier, Notice(uid=uid, id="", state=waits.state_of(finding), posted=True)
            return None
        notice, state, sent = self._last(subject), waits.state_of(finding), []
        if not notice and (earlier := self._by_wait.get(case.key)):
            notice = replace(earlier, uid=uid)
            self._unsaved.add(uid)
        shown, now = tenancy.for_tenant(finding), clock.now()
        causes = " ".join(sentences.render(f"{c.code}: " + c.message + " " + c.detail).strip() for c in shown.causes)
        message = f"Pending for {clock.age(now - (finding.since or now))}, verdict {finding.verdict}. {causes}".strip()
        if not notice or waits.is_news(notice.state, state):
            identity = _identity(uid, notice.id if notice else int(finding.since or 0), state)
            records.tell(cluster, case.subject or carrier, "LongPending", message, identity, "Warning")
            event = "changed" if notice else "pending"
            notice = Notice(uid=uid, id=identity, state=state, event=event)
            self._unsaved.add(uid)
            sent.append("an Event")
        self._notices[uid] = carrier, notice
        try:
            if not self._is_posted(notice):
                self._post(notice.id, notice.event, shown, message, self._describe(shown, now))
                self._notices[uid] = carrier, replace(notice, posted=True)
                self._unsaved.add(uid)
                sent.append("a post to the webhook")
        finally:
            self._by_wait[case.key] = self._notices[uid][1] or notice
            self._save(cluster, carrier)
        return " and ".join(sent) or None

    def _save(self, cluster: Cluster, carrier: Subject) -> None:
        if (uid := carrier[1].uid) not in self._unsaved:
            return
        try:
            records.store(cluster, carrier, Notice, lambda _: self._notices[uid][1])
        except VcctlError as error:
            if not (isinstance(error, ApiError) and error.code == 403):
                return  # the next round tries again
            warning = f"You may not patch {carrier[0].plural}, so a restart of recover may repeat a notice about one."
            if warning not in self.warnings:
                self.warnings.append(warning)
        self._unsaved.discard(uid)

    def _close(self, snapshot: Snapshot, case: Case, carrier: Subject, cluster: Cluster) -> str | None:
        uid, subject = carrier[1].uid, _current(cluster, carrier)
        notice = self._last(subject) if subject else None
        tell = notice and notice.state != "started" and case.consents >= {"notify"}
        if told := bool(tell and waits.progress(snapshot, carrier[1]) == "started"):
            assert notice
            identity, message = _identity(uid, notice.id, "started"), "It has started."
            records.tell(cluster, case.subject or carrier, "PendingEnded", message, identity, "Normal")
            if self._webhook:
                data = self._describe(tenancy.for_tenant(case.finding), clock.now()) | {"verdict": None}
                self._post(identity, "started", case.finding, message, data)
        self._notices[uid] = carrier, None
        self._unsaved.add(uid)
        self._save(cluster, carrier)
        if uid in self._unsaved and notice:
            self._notices[uid] = carrier, replace(notice, state="started", posted=True)
        return f"{self._channels}: it has started" if told else None

    def _post(self, identity: str, event: str, finding: Finding, message: str, data: dict[str, object]) -> None:
        assert self._webhook
        if self._webhook.is_resting:
            raise VcctlError(self._webhook.trouble)
        # Chat services read `text`, in which <...> would be a link or a mention.
        text = html.escape(f"{finding.target} ({finding.namespace}): {message}", quote=False)
        self._webhook.post({"version": recovery.VERSION, "id": identity, "event": event, "text": text, **data})


def _carrier(case: Case) -> Subject | None:
    """Where the records go: the podgroup, so that reporting needs no right to change a workload."""
    if group := case.finding.group:
        return (PODGROUP, group) if group.uid else None  # one that is about to be created
    return case.subject


def _current(cluster: Cluster, carrier: Subject) -> Object | None:
    """As the snapshot has it, for someone who may only list."""
    try:
        return records.current(cluster, carrier)
    except ApiError as error:
        if error.code != 403:
            raise
        return carrier[1]


def _marked(snapshot: Snapshot) -> list[Subject]:
    everything = ((kind, item) for kind, items in snapshot.objects.items() for item in items)
    return [(kind, item) for kind, item in everything if recovery.NOTICE in item.metadata.annotations]


def _identity(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
