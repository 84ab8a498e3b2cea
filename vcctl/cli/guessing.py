"""The command that someone most likely meant, who misspelt one or typed it as for kubectl."""

from collections.abc import Sequence

from vcctl.cli import tree
from vcctl.errors import nearest

_SYNONYMS = {"get": "list", "ls": "list", "describe": "view", "create": "run", "submit": "run", "cancel": "delete"}
_ELSEWHERE = {"drain": "evict node", "top": "gpu nodes", "why": "diagnose pending"}
_DRAINS = {"drain", "evict"}
_NOUNS = {"vcjob": "job", "vj": "job", "pg": "podgroup", "po": "pod", "q": "queue"}


def meant(path: str, words: Sequence[str]) -> str | None:
    """A path in the tree, for `words` whose first is no command of the group at `path`."""
    word, *rest = words
    if path:
        return _within(path, word, rest)
    if {"node", "nodes"} & set(words[:2]) and not _DRAINS & set(words[:2]):
        return "gpu nodes"  # someone who wants to look is never sent to a command that evicts
    noun = rest[0].removesuffix("s") if rest else ""
    if tree.children(noun := _NOUNS.get(noun, noun)) and noun and (swapped := _verb(noun, word, rest[1:])):
        return swapped
    namesakes = [full for full in tree.COMMANDS if full.endswith(f" {word}")]
    return _ELSEWHERE.get(word) or (namesakes[0] if len(namesakes) == 1 else nearest(word, tree.children("")))


def _within(group: str, word: str, rest: Sequence[str]) -> str | None:
    near = nearest(word, tree.children(group))
    return _verb(group, word, rest) or (near and f"{group} {near}")


def _verb(group: str, verb: str, rest: Sequence[str]) -> str | None:
    """kubectl's `get` lists without a name, and shows one thing with it."""
    choices = [verb, _SYNONYMS.get(verb)]
    if verb == "get":
        choices = ["get", "view", "describe", "list"] if rest and not rest[0].startswith("-") else ["list"]
    return next((f"{group} {each}" for each in choices if each in tree.children(group)), None)
