"""A diagnosis stored on a podgroup, for people who may not read enough of the cluster to make their own."""

import zlib

import msgspec

from vcctl import sentences
from vcctl.analysis.diagnosis import catalogue
from vcctl.analysis.diagnosis.findings import Cause, Diagnosis, Finding, Holder
from vcctl.analysis.recovery import tenancy, waits
from vcctl.objects import clock
from vcctl.objects.stored import recovery
from vcctl.objects.stored.recovery import Published, PublishedCause
from vcctl.objects.volcano.scheduling import PodGroup

REFRESH = 1200.0
"""Seconds after which an unchanged diagnosis is published again, to show that it still holds."""
TRUSTED = 3600.0


def state_of(finding: Finding) -> str:
    return " ".join([finding.verdict, *(cause.code for cause in finding.causes)])


def record(finding: Finding, now: float) -> Published:
    finding = tenancy.for_tenant(finding)
    assert finding.group
    causes, no_eviction = (
        msgspec.convert(each, list[PublishedCause], from_attributes=True)
        for each in (finding.causes, finding.no_eviction)
    )
    return Published(
        uid=finding.group.uid,
        at=clock.stamp(now),
        state=state_of(finding),
        verdict=finding.verdict,
        spec=_digest(finding.group),
        causes=causes,
        no_eviction=no_eviction,
        notes=list(map(sentences.render, finding.notes)),
    )


def is_current(stored: Published | None, finding: Finding, now: float) -> bool:
    assert finding.group
    return (
        stored is not None
        and (stored.state, stored.spec) == (state_of(finding), _digest(finding.group))
        and now - (clock.moment(stored.at) or 0) < REFRESH
    )


def fall_back(diagnosis: Diagnosis) -> None:
    """Replace each `unknown` with the published diagnosis, if there is a recent one of the same request."""
    for finding in diagnosis.items:
        group = finding.group
        stored = recovery.peek(group, Published) if group and finding.verdict == "unknown" else None
        if not (group and stored and stored.spec == _digest(group)) or waits.has_cause(finding, waits.PLACED):
            continue
        age = diagnosis.now - (clock.moment(stored.at) or 0)
        said = f"`vcctl recover` published {clock.age(age)} ago"
        if age > TRUSTED:
            finding.notes = [*finding.notes, f"The diagnosis that {said} is too old to use."]
            continue
        diagnosis.warnings = [warning for warning in diagnosis.warnings if warning not in finding.notes]
        diagnosis.warnings.append(f"The diagnosis of {finding.target} is the one that {said}, at {stored.at}.")
        finding.verdict, finding.notes = stored.verdict, list(stored.notes)
        finding.causes, finding.no_eviction = _causes(stored.causes), _causes(stored.no_eviction)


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


def _digest(group: PodGroup) -> str:
    return f"{zlib.crc32(msgspec.json.encode(group.spec, order='sorted')):08x}"
