"""Kubernetes quantities as exact integers.

Every amount is held in thousandths of its base unit (core, byte, device), rounded up as Kubernetes rounds.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

Quantity = str | int | float
Amounts = dict[str, int]
"""Resource name to thousandths. Amounts that an object hands out are shared: copy before changing them."""

UNIT = 1000
CPU, MEMORY, PODS = "cpu", "memory", "pods"

_FORM = re.compile(r"([+-]?)([0-9]{0,40})(?:\.([0-9]{0,40}))?(?:([KMGTPE])i|[eE]([+-]?[0-9]{1,2})|([numkMGTPE]?))")
_POWERS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = "KMGTPE"


@lru_cache(maxsize=65536)
def parse(quantity: Quantity) -> int:
    """Thousandths in a quantity such as `500m`, `8Gi` or `1e3`. Raises ValueError for anything else."""
    found = _FORM.fullmatch(str(quantity).strip())
    if not found or not (found[2] or found[3]):
        raise ValueError(f"{quantity!r} is not a quantity")
    sign, whole, fraction, binary, exponent, decimal = found.groups("")
    digits: int = int(whole + fraction) * (1024 ** (_BINARY.index(binary) + 1) if binary else 1)
    power = (int(exponent) if exponent else _POWERS[decimal]) + 3 - len(fraction)
    amount: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    return -amount if sign == "-" else amount


def amounts(quantities: Mapping[str, Quantity]) -> Amounts:
    return {resource: parse(quantity) for resource, quantity in quantities.items()}


def is_bytes(resource: str) -> bool:
    """An accelerator's memory is counted in its plugin's own unit."""
    is_devices = any(word in resource for word in ("gpu", "Ascend", "xpu", "gcu", "vmemory"))
    return (resource.endswith((MEMORY, "storage")) and not is_devices) or "hugepages-" in resource


def render(resource: str, amount: int) -> str:
    """An exact quantity that the API server accepts."""
    if amount % UNIT:
        return f"{amount}m"
    value = amount // UNIT
    if value and is_bytes(resource):
        for power in range(len(_BINARY), 0, -1):
            if value % 1024**power == 0:
                return f"{value // 1024**power}{_BINARY[power - 1]}i"
    return str(value)


def rendered(held: Mapping[str, int]) -> dict[str, Quantity]:
    """Without the zeros."""
    return {resource: render(resource, amount) for resource, amount in held.items() if amount}


def number(amount: int) -> int | float:
    """In base units, for JSON."""
    return amount / UNIT if amount % UNIT else amount // UNIT


def numbers(held: Mapping[str, int]) -> dict[str, int | float]:
    return {resource: number(held[resource]) for resource in sorted(held)}


def add(total: Amounts, more: Mapping[str, int], times: int = 1) -> Amounts:
    """Add `more` to `total` in place, and return `total`."""
    for resource, amount in more.items():
        total[resource] = total.get(resource, 0) + amount * times
    return total


def total(parts: Iterable[Mapping[str, int]]) -> Amounts:
    result: Amounts = {}
    for part in parts:
        add(result, part)
    return result


def excess(held: Mapping[str, int], limit: Mapping[str, int]) -> Amounts:
    """What `held` has beyond `limit`, for each resource where it has more."""
    return {resource: over for resource, amount in held.items() if (over := amount - limit.get(resource, 0)) > 0}
