"""A hold as part of another object's row or JSON."""

from vcctl.analysis.holds import status as hold_status
from vcctl.analysis.holds.cordons import Cordon
from vcctl.analysis.holds.status import HoldStatus
from vcctl.objects import clock


def item(hold: HoldStatus) -> dict[str, object]:
    record = hold.found.record
    return {
        "state": hold.found.state,
        "status": hold.status,
        "stopsJob": hold_status.stops(hold.found),
        **{field: getattr(record, field, None) or None for field in ("lever", "by", "reason", "beneficiary", "since")},
        "expires": None if hold.expiry is None else clock.stamp(hold.expiry),
    }


def cordon(of: Cordon) -> dict[str, object]:
    stated = {field: getattr(of.hold.found.record, field) or None for field in ("by", "reason", "since")}
    return stated | {"evictsAt": None if of.evicts_at is None else clock.stamp(of.evicts_at)}


def cell(hold: HoldStatus) -> str:
    ends = {"active": f"until {clock.stamp(hold.expiry or 0)}", "deliberate": "until released"}
    return f"{hold.summary}, {ends.get(hold.status, hold.status)}"
