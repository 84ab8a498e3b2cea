"""What the holds in a snapshot mean to a reader: which stop a job, which have expired, and how to say so."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from vcctl import sentences
from vcctl.objects import clock, ownership, workloads
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Found
from vcctl.objects.volcano.jobs import ABORTED, Job
from vcctl.sentences import Sentence, Text

CODE = "held-by-vcctl"
"""The cause of work that a hold has stopped."""
Status = Literal["active", "deliberate", "expired", "damaged"]
_LONGEST_TEXT = 200


class HoldStatus(Struct):
    found: Found
    status: Status
    expiry: float | None = None

    @property
    def since(self) -> float | None:
        return clock.moment(self.found.record.since) if self.found.record else None

    @property
    def name(self) -> str:
        """`job/train (ml)`, `node/gpu-0`."""
        namespace = self.found.subject.namespace
        return f"{self.found.label} ({namespace})" if namespace else self.found.label

    @property
    def release_command(self) -> Sentence:
        namespace = self.found.subject.namespace
        return sentences.vcctl("release", self.found.label, *(["-n", namespace] if namespace else []))

    def origin(self, beneficiary: str = "") -> str:
        """` by alice for job/train (a deadline)`, or as much of that as is recorded."""
        if not (record := self.found.record):
            return ""
        parts = ((" by {}", record.by), (" for {}", beneficiary or record.beneficiary), (" ({})", record.reason))
        return "".join(form.format(shortened(text)) for form, text in parts if text)

    @property
    def summary(self) -> str:
        """`scaled to 0 by alice for job/train`."""
        return self.found.state + self.origin()

    @property
    def outlook(self) -> Text:
        """When or how it ends, as a sentence."""
        match self.status:
            case "active":
                return f"The hold ends with its command, or at {clock.stamp(self.expiry or 0)} if the command crashes."
            case "expired":
                return (
                    f"The hold expired at {clock.stamp(self.expiry or 0)}; `" + self.release_command + "` releases it."
                )
            case "deliberate":
                return "The hold stays until someone runs `" + self.release_command + "`."
        return f"Its {holds.KEY} annotation is damaged, or is from a later vcctl."


def shortened(text: str) -> str:
    """Anyone who may annotate an object can write a record, of any length."""
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."


def wants(namespace: str) -> list[Want]:
    """For the first round of `read_cluster`. A hold can remove every pod and podgroup that would lead to its object."""
    return [Want(kind, fallback=namespace) for kind in workloads.holdable()]


def warnings(snapshot: Snapshot) -> list[str]:
    """A refusal earns none: the API server also refuses kinds that are not installed."""
    gaps = (snapshot.gaps.get(kind) for kind in workloads.holdable())
    return [gap.message for gap in gaps if gap and gap.why == "failed"]


def every(snapshot: Snapshot) -> list[HoldStatus]:
    """Ask through `snapshot.derived`."""
    found = (hold for hold in holds.found(snapshot) if not holds.is_spent(hold) and not _is_copy(snapshot, hold))
    return _judged(list(found), snapshot.now)


def on(kind: AnyKind, subjects: Iterable[Object], now: float) -> dict[tuple[str, str], HoldStatus]:
    """By the namespace and name of those subjects that carry a hold."""
    found = [hold for each in subjects if not each.is_terminating and (hold := holds.on(kind, each))]
    return {hold.found.subject.key: hold for hold in _judged(found, now)}


def stops(found: Found) -> bool:
    """Whether it keeps all of a job's pods away now. Someone may have scaled the job up or resumed it by hand."""
    subject, record = found.subject, found.record
    if isinstance(subject, Job) and not subject.is_finished:
        is_our_abort = not record or record.retry_count == subject.status.retry_count
        in_force = {"scale": subject.replicas == 0, "abort": subject.phase in ABORTED and is_our_abort}
    elif isinstance(subject, Owner) and not subject.is_finished:
        in_force = {"scale": subject.spec.replicas == 0, "suspend": subject.is_suspended}
    else:
        return False
    return in_force.get(record.lever, False) if record else any(in_force.values())


def _judged(found: list[Found], now: float) -> list[HoldStatus]:
    """A command may renew only some of its holds, so the latest expiry of a run counts for all of them."""
    latest: dict[str, float] = {}
    for record in (hold.record for hold in found):
        if record and record.run and record.expiry is not None:
            latest[record.run] = max(latest.get(record.run, 0.0), record.expiry)

    def judged(hold: Found) -> HoldStatus:
        if not hold.record:
            return HoldStatus(hold, "damaged")
        if hold.record.expiry is None:
            return HoldStatus(hold, "deliberate")
        expiry = latest.get(hold.record.run, hold.record.expiry)
        return HoldStatus(hold, "expired" if expiry < now else "active", expiry)

    return list(map(judged, found))


def _is_copy(snapshot: Snapshot, hold: Found) -> bool:
    """Controllers copy annotations to what they make, and a damaged record does not say where it was written."""
    owners = () if hold.record else (link.found for link in ownership.chain(snapshot, hold.subject))
    return any(owner and owner.annotations.get(holds.KEY) == hold.subject.annotations[holds.KEY] for owner in owners)
