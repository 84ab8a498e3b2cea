"""Missing rights as one warning."""

from collections.abc import Sequence

from vcctl.analysis import words
from vcctl.sentences import MissingRight, Text

_FIRST = ("nodes", "queues", "pods", "podgroups")


def fold(warnings: Sequence[Text], *, verbose: bool) -> list[Text]:
    """One line takes the place of all warnings about missing rights. With `verbose` they follow it."""
    missing = list(dict.fromkeys(each for each in warnings if isinstance(each, MissingRight)))
    others = [each for each in warnings if each not in missing]
    if len(missing) < 2:
        return [*map(str, missing), *others]
    details = [str(each) for each in missing if not each.is_outcome]
    outcome = " ".join(each for each in missing if each.is_outcome) or "This answer is partial."
    line = f"{_summary(missing)} {outcome}"
    return [line, *details, *others] if verbose else [f"{line} Add -v 1 for details.", *others]


def _summary(missing: Sequence[MissingRight]) -> str:
    hidden = [each.kind for each in missing if each.kind and not each.namespace]
    hidden.sort(key=lambda kind: _FIRST.index(kind) if kind in _FIRST else len(_FIRST))
    if any(each.namespace for each in missing):
        hidden.insert(0, "other namespaces")
    return f"You may not read {words.few(hidden) or 'the whole cluster'}."
