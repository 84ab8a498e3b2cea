"""Volcano chooses at random among equal nodes, victims and new pods. The model orders them by a key of their name."""

from collections.abc import Callable

TieBreaker = Callable[[str], str]


def tie_breaker(draw: int) -> TieBreaker:
    """Draw 0 goes by name, draw 1 by name backwards, and each later one is a fixed shuffle."""
    if draw == 0:
        return str
    if draw == 1:
        return lambda name: bytes(255 - byte for byte in name.encode(errors="replace")).hex() + "g"
    import hashlib  # late: most commands use draw 0 alone

    return lambda name: hashlib.blake2s(f"{draw}/{name}".encode(errors="replace")).hexdigest()
