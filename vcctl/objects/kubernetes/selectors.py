"""Label selectors, in the API's form and as people type them."""

import re
from collections.abc import Mapping

from vcctl.objects.meta import Part

_WORD = r"[A-Za-z0-9][-A-Za-z0-9_./]*"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_WORD})|(?P<key>{_WORD})(?:\s*(?P<sign>==|=|!=|<|>)\s*(?P<value>{_WORD})?"
    r"|\s+(?P<set>in|notin)\s*\((?P<values>[-A-Za-z0-9_.,\s]*)\))?)\s*(?:,(?!\s*$)|$)"
)
_INTEGER = re.compile("[-+]?[0-9]{1,63}")
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


class Requirement(Part):
    key: str = ""
    operator: str = ""
    values: list[str] = []

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        numbers = [int(text) for text in (value or "", *self.values[:1]) if _INTEGER.fullmatch(text)]
        if len(numbers) < 2 or not all(-(2**63) <= number < 2**63 for number in numbers):
            return False
        difference = numbers[0] - numbers[1]
        return (self.operator == "Gt" and difference > 0) or (self.operator == "Lt" and difference < 0)


class LabelSelector(Part):
    """An empty selector matches everything. Where the API allows none at all, that matches nothing."""

    match_labels: dict[str, str] = {}
    match_expressions: list[Requirement] = []

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(r.matches(labels) for r in self.match_expressions)


def parse(text: str) -> LabelSelector:
    """Read kubectl's `-l` syntax, which field selectors share. Raises ValueError."""
    requirements, position, text = [], 0, text.strip()
    while position < len(text):
        term = _TERM.match(text, position)
        if not term:
            raise ValueError(f"{text!r} is not a selector such as app=train,tier!=test")
        position = term.end()
        if operator := term["sign"] or term["set"]:
            values = (term["value"] or term["values"] or "").split(",")
            requirements.append(Requirement(term["key"], _OPERATORS[operator], [value.strip() for value in values]))
        else:
            requirements.append(Requirement(term["absent"] or term["key"], "Exists" if term["key"] else "DoesNotExist"))
    return LabelSelector(match_expressions=requirements)
