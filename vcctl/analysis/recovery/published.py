"""A stored diagnosis, for people who may not read enough of the cluster to make their own.

It is on the job's podgroup. A job that has none gets it in an Event, so that publishing needs no right over workloads.
"""

import re
import shlex
import zlib
from collections.abc import Sequence

import msgspec

from vcctl import sentences
from vcctl.analysis.diagnosis import blockers, catalogue, partial_view
from vcctl.analysis.diagnosis.findings import Cause, Diagnosis, ExpectedStart, Finding, Fix, Holder
from vcctl.analysis.fixes import audience
from vcctl.analysis.recovery import cases, tenancy, waits
from vcctl.analysis.recovery.cases import Subject
from vcctl.objects import clock
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.meta import Meta, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import recovery
from vcctl.objects.stored.recovery import Published, PublishedCause, PublishedFix, PublishedStart
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.sentences import Command, MissingRight, Sentence, Text

REFRESH = 1200.0
"""Seconds after which an unchanged diagnosis is published again, to show that it still holds."""
TRUSTED = 3600.0
_BETWEEN_COMMANDS = re.compile(r"""( \|\|? | --force|printf %s ('[^']*'|"'")+ \| )""")
_VERBS = {
    "kubectl": ("create", "delete", "describe", "edit", "get", "patch", "replace"),
    "vcctl": ("defrag", "evict", "job", "preempt", "release", "reserve"),
}
_SWITCHES = ("--cascade=foreground", "--dry-run=server", "--force", "--hold", "--local")
_OPTIONS = ("--field-selector", "--patch", "--type", "-p")


def carrier_of(snapshot: Snapshot, finding: Finding) -> Subject | None:
    """What a finding's diagnosis is published for."""
    if finding.group and (group := snapshot.get(PODGROUP, finding.group.name, finding.namespace)):
        return PODGROUP, group
    return cases.subject_of(snapshot, finding)


def state_of(finding: Finding) -> str:
    return " ".join([finding.verdict, *(cause.code for cause in finding.causes)])


def record(finding: Finding, carrier: Object, now: float) -> Published:
    finding = tenancy.for_tenant(finding)
    causes, no_eviction = (
        msgspec.convert(each, list[PublishedCause], from_attributes=True)
        for each in (finding.causes, finding.no_eviction)
    )
    return Published(
        uid=carrier.uid,
        at=clock.stamp(now),
        state=state_of(finding),
        verdict=finding.verdict,
        spec=_digest(carrier),
        causes=causes,
        no_eviction=no_eviction,
        notes=list(map(sentences.render, finding.notes)),
        place=finding.place,
        evicts=list(map(sentences.render, finding.evicts)),
        start=_stored_start(finding.expected_start, now),
        overtaken_by=finding.overtaken_by,
        starving=finding.is_starving,
        fixes=list(map(_stored_fix, finding.fixes)),
    )


def is_same_wait(stored: Published, finding: Finding, carrier: Object) -> bool:
    """Whether it has the finding's verdict and causes, and is about the same request."""
    return (stored.state, stored.spec) == (state_of(finding), _digest(carrier))


def has_same_figures(stored: Published, finding: Finding) -> bool:
    amounts = [(cause.needed, cause.available) for cause in finding.causes]
    return stored.place == finding.place and amounts == [(cause.needed, cause.available) for cause in stored.causes]


def age(stamp: str | None, now: float) -> float:
    return now - (clock.moment(stamp) or 0)


def fall_back(snapshot: Snapshot, diagnosis: Diagnosis) -> None:
    """Give each finding the published diagnosis, if there is a recent one of the same request that says more."""
    is_blind, ages = blockers.is_blind(snapshot), []
    for finding in diagnosis.items:
        if not (stored := _stored(snapshot, finding)) or not _says_more(stored, finding, is_blind):
            continue
        if (seconds := age(stored.at, diagnosis.now)) > TRUSTED:
            note = f"The diagnosis that `vcctl recover` published {clock.age(seconds)} ago is too old to use."
            finding.notes = [*finding.notes, note]
            continue
        ages.append(max(seconds, 0))
        diagnosis.warnings = [warning for warning in diagnosis.warnings if warning not in finding.notes]
        finding.verdict, finding.notes, finding.published_at = stored.verdict, list(stored.notes), stored.at
        finding.causes, finding.no_eviction = _causes(stored.causes), _causes(stored.no_eviction)
        finding.place, finding.evicts = stored.place, stored.evicts
        finding.overtaken_by, finding.is_starving = stored.overtaken_by, stored.starving
        finding.expected_start = _start(stored.start, diagnosis.now)
        if is_blind and stored.searched:
            own = list(filter(None, (_fix(each, finding.namespace) for each in stored.fixes)))
            finding.fixes = own + [fix for fix in finding.fixes if fix.needs_administrator]
    if ages:
        which = "this verdict" if len(diagnosis.items) == 1 else "these verdicts"
        if len(ages) < len(diagnosis.items):
            which = f"{len(ages)} of {which}"
        when = f"{'up to ' if len(ages) > 1 else ''}{clock.age(max(ages))} ago"
        said = MissingRight.of(f"The administrator's `vcctl recover` published {which} {when}.", is_outcome=True)
        diagnosis.warnings = [*(each for each in diagnosis.warnings if each != partial_view.HINT), said]


def _stored(snapshot: Snapshot, finding: Finding) -> Published | None:
    if not (carrier := carrier_of(snapshot, finding)) or not (subject := carrier[1]).uid:
        return None
    if carrier[0] == PODGROUP:
        stored = recovery.peek(subject, Published)
    else:
        events = (event for event in snapshot.all(EVENT) if event.involved_object.uid == subject.uid)
        found = (recovery.peek(Object(Meta(uid=subject.uid, annotations=e.annotations)), Published) for e in events)
        stored = max(filter(None, found), key=lambda each: (each.at, each.searched or ""), default=None)
        if stored and age(stored.at, finding.since or 0) > waits.GRACE:
            return None  # an Event cannot be withdrawn, and this one is about an earlier wait
    return stored if stored and stored.spec == _digest(subject) else None


def _says_more(stored: Published, finding: Finding, is_blind: bool) -> bool:
    """What the reader can prove is newer, so a published diagnosis must agree with it."""
    if waits.has_cause(finding, waits.PLACED) or waits.is_held(finding):
        return False
    if finding.verdict == "unknown":
        return is_blind or stored.verdict != "unknown"
    if not is_blind:
        return False
    published = {cause.code for cause in stored.causes}
    shares_cause = any(cause.code in published for cause in finding.causes)
    return shares_cause and stored.verdict in (finding.verdict, "unknown")


def _causes(stored: list[PublishedCause]) -> list[Cause]:
    return [
        Cause(
            each.code,
            each.message,
            each.resource,
            each.needed,
            each.available,
            [Holder(one.target, one.namespace, one.amount, one.seconds) for one in each.holders],
            each.detail,
        )
        for each in stored
        if each.code in catalogue.ENTRIES
    ]


def _stored_start(start: ExpectedStart | None, now: float) -> PublishedStart | None:
    if not start:
        return None
    at = None if start.seconds is None else clock.stamp(now + start.seconds)
    return PublishedStart(at, start.basis, list(map(sentences.render, start.after)))


def _start(stored: PublishedStart | None, now: float) -> ExpectedStart | None:
    """A time that has passed says nothing any more."""
    if stored and (left := -age(stored.at, now)) > 0:
        return ExpectedStart(round(left), stored.basis, stored.after)
    return ExpectedStart(None, None, stored.after) if stored else None


def _stored_fix(fix: Fix) -> PublishedFix:
    lines = [list(line.parts) if isinstance(line, Sentence) else [line] for line in fix.commands]
    commands = [[part if isinstance(part, str) else tuple(part) for part in line] for line in lines]
    fields = {"summary": fix.summary, "verified": fix.verified, "changes": fix.changes, "delays": fix.delays}
    return msgspec.convert({**fields, "commands": commands}, PublishedFix)


def _fix(stored: PublishedFix, namespace: str) -> Fix | None:
    """Whoever may patch the podgroup may have written it, so only commands of the forms that fixes have pass."""
    try:
        commands = [_command(line, namespace) for line in stored.commands]
        fix = Fix(
            summary=stored.summary,
            verified=stored.verified,
            commands=commands,
            changes=stored.changes,
            delays=list(stored.delays),
        )
        is_sound = all(isinstance(field, str) for access in audience.needs(fix) for field in access)
        return fix if is_sound and audience.is_own(fix.changes, namespace) else None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _command(parts: Sequence[str | tuple[str, str]], namespace: str) -> Text:
    if not all(_BETWEEN_COMMANDS.fullmatch(part) for part in parts if isinstance(part, str)):
        raise ValueError("not a command")
    return Sentence(*(p if isinstance(p, str) else _confined(*p, namespace) for p in parts))


def _confined(program: str, arguments: str, namespace: str) -> Command:
    """With another option, such as `--server`, a pasted command could send the reader's login elsewhere."""
    given, fixed = shlex.split(arguments), {"-n": namespace, "-f": "-", "-o": "json"}
    words = iter(given)
    if next(words, "") not in _VERBS[program]:
        raise ValueError("not a fix's command")
    for word in words:
        if word in _OPTIONS:
            next(words, "")
        elif word.startswith("-") and word not in _SWITCHES and (word not in fixed or next(words, "") != fixed[word]):
            raise ValueError("not a fix's option")
    return Command(program, shlex.join(given))


def _digest(carrier: Object) -> str:
    request = carrier.spec if isinstance(carrier, PodGroup) else carrier.metadata.generation
    return f"{zlib.crc32(msgspec.json.encode(request, order='sorted')):08x}"
