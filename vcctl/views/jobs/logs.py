"""A container's output as lines that cannot act on the terminal."""

import re

from vcctl.views.render import text

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def rows(pod: str, line: bytes) -> str:
    """Colour is dropped, other controls are spelt out, and each redrawing of a progress bar is a line of its own."""
    said = line.decode(errors="replace")
    if said.isprintable():
        return f"[{pod}] {said}\n"
    parts = _COLOUR.sub("", said).strip("\r").split("\r")
    return "".join(f"[{pod}] " + "\t".join(map(text.safe, part.split("\t"))) + "\n" for part in parts)
