from typing import Literal

from msgspec import Struct

from vcctl.sentences import Text

Severity = Literal["error", "warning"]


class Problem(Struct):
    severity: Severity
    """An error keeps work from starting now."""
    code: str
    message: Text
    remedy: Text
    commands: list[Text] = []
