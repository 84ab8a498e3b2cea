"""Made-up words for the words in names, such that names still sort and combine as they did.

A name is runs of letters between digits and punctuation, all of which sort before lower-case letters. So replacing
each run, in a way that keeps the runs' order, keeps the order of all names, which is how the scheduler breaks ties.
It also keeps what is built of names: `train` + `worker` still gives the pod `train-worker-0`.
"""

import re
import sys
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from uuid import UUID

from vcctl.analysis.privacy.words import COMMON

UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ADDRESS = r"(?<![0-9])[0-9]{1,3}(?P<dot>[.-])[0-9]{1,3}(?P=dot)[0-9]{1,3}(?P=dot)[0-9]{1,3}(?![0-9a-z])"
_PIECE = re.compile(rf"(?P<uid>{UID.pattern})|(?P<address>{_ADDRESS})|(?P<word>[^\W\d_]+)")
_LOWER = re.compile("[a-z]*")
_FIRST_RUN = re.compile("(?:[a-f]+|[0-9]+).")
_SYLLABLES = [consonant + vowel for consonant in "bdfklmnprstvz" for vowel in "aeiou"]


class Pseudonyms:
    """Call it on every text first, then `settle`; from then on it gives the replacements."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._is_settled = False

    def __call__(self, text: str) -> str:
        """A text that is first seen after `settle` is a KeyError, never a leak."""
        return self._texts[text] if self._is_settled else self._texts.setdefault(text, text)

    def settle(self) -> None:
        texts = sorted(self._texts)
        pieces = set(_PIECE.findall("\n".join(texts)))
        words, addresses = {word for *_, word in pieces if word}, {address for _, address, *_ in pieces if address}
        starts = _beside_names(texts)
        fixed = (words & COMMON) | {letters for start in starts.values() if (letters := _LOWER.findall(start)[0])}
        new = _words(words, fixed) | _addresses(addresses) | _uids({uid for uid, *_ in pieces if uid}, starts)
        self._texts = {text: _PIECE.sub(lambda piece: new.get(piece[0], piece[0]), text) for text in texts}
        self._is_settled = True


def _beside_names(ordered: Sequence[str]) -> dict[str, str]:
    """Where `sweep-<uid>` sorts against `sweep-b-<uid>` or `sweep-2-<uid>`: the start that gives each UID its place."""
    stems: dict[str, set[str]] = {}
    for text in ordered:
        if (uid := UID.search(text)) and uid.start():
            stems.setdefault(text[: uid.start()], set()).add(uid[0])

    def has_rival(stem: str) -> bool:
        alike = ordered[bisect_left(ordered, stem) : bisect_left(ordered, stem + chr(sys.maxunicode))]
        return any(text[len(stem) :][:1].isalnum() and not UID.match(text, len(stem)) for text in alike)

    return {uid: _FIRST_RUN.findall(uid)[0] for stem in filter(has_rival, stems) for uid in stems[stem]}


def _uids(uids: set[str], starts: dict[str, str]) -> dict[str, str]:
    """Counted up in their order, by which the scheduler breaks its last ties."""
    new, number = {}, 0
    for uid in sorted(uids):
        number = max(number, int(starts.get(uid, "").replace("-", "").ljust(32, "0"), 16)) + 1
        new[uid] = str(UUID(int=number))
    return new


def _words(words: set[str], fixed: set[str]) -> dict[str, str]:
    new: dict[str, str] = {}
    taken = words | COMMON | fixed
    ordered = sorted(fixed | {word for word in words if _LOWER.fullmatch(word)} | {"", "~"})
    fences = [at for at, word in enumerate(ordered) if word in ("", "~") or (word in fixed and word.islower())]
    for low, high in pairwise(fences):
        if between := [word for word in ordered[low + 1 : high] if word not in fixed]:
            start = _start(ordered[low], ordered[high])
            new.update(zip(between, _coined(start, len(between), taken), strict=False))
    others = sorted(words - fixed - new.keys())  # no object's name has these, so their order is of no account
    return new | dict(zip(others, _coined("X", len(others), taken), strict=False))


def _start(low: str, high: str) -> str:
    """The shortest text such that every word that extends it sorts between `low` and `high`."""
    for length in count():
        stem = (low + "a" * len(high))[:length]
        for letter in "abcdefghijklmnopqrstuvwxyz":
            if low <= (start := stem + letter) < high and not high.startswith(start):
                return start
        if length >= len(low) + len(high):
            break
    return low


def _coined(start: str, how_many: int, taken: set[str]) -> Iterator[str]:
    """New words in ascending order, spread out so that they do not look like misspellings of each other."""
    base = len(_SYLLABLES)
    length = next(n for n in count(2) if base**n > 8 * how_many)
    step = base**length // (how_many + 1)
    for number in range(step, step * (how_many + 1), step):
        word = start + "".join(_SYLLABLES[number // base**place % base] for place in reversed(range(length)))
        while word in taken:
            word += "x"
        yield word


def _addresses(addresses: set[str]) -> dict[str, str]:
    """Nodes are often named for their address. Three-digit parts sort as text just as they do as numbers."""
    return {
        address: ("." if "." in address else "-").join(["10", *(str(100 + n // 150**p % 150) for p in (2, 1, 0))])
        for n, address in enumerate(sorted(addresses))
    }
