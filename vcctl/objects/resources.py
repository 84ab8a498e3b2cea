"""Which resources are GPUs, and how amounts read in a sentence."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from vcctl.objects import accelerators, quantity
from vcctl.objects.quantity import CPU, MEMORY, PODS, UNIT


def is_gpu(resource: str) -> bool:
    """Whether the resource counts accelerators or parts of them, rather than their memory."""
    return accelerators.of(resource) is not None


def gpus(held: Mapping[str, int]) -> int:
    """Thousandths of accelerators, of every vendor together."""
    return accelerators.cards(held)


def importance(resource: str) -> tuple[int, str]:
    """A sort key that puts first what people ask about first."""
    return 0 if is_gpu(resource) else {CPU: 2, MEMORY: 3, PODS: 4}.get(resource, 1), resource


@lru_cache(maxsize=4096)
def figure(resource: str, amount: int, rounding: Callable[[float], int] | None = None) -> str:
    """A short figure: `4`, `0.5`, `12.3Gi`. With `rounding`, 72.888 also keeps one decimal, but 1.25 stays.

    Use `floor` for what is free and `ceil` for what is needed or missing, so that a shortage never reads as enough.
    """
    unit, suffix = UNIT, ""
    if quantity.is_bytes(resource):
        for prefix in "KMGTP":
            if abs(amount) >= unit * 1024:
                unit, suffix = unit * 1024, f"{prefix}i"
    is_long = suffix or (amount > UNIT and amount % 10)
    value = rounding(amount * 10 / unit) / 10 if rounding and is_long else amount / unit
    return f"{value:.{1 if suffix else 3}f}".rstrip("0").rstrip(".") + suffix


def phrase(resource: str, amount: int, rounding: Callable[[float], int] | None = None) -> str:
    """`4 GPUs`, `1 core`, `8Gi of memory`, `2 example.com/fpga`."""
    noun = {CPU: "core", PODS: "pod", "nvidia.com/gpu": "GPU"}.get(resource)
    number = figure(resource, amount, rounding)
    if noun:
        return f"{number} {noun}{'' if number == '1' else 's'}"
    return f"{number} {'of ' if quantity.is_bytes(resource) else ''}{resource}"
