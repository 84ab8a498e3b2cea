"""Hadoop YARN containers, which run on a node under its NodeManager pod."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.quantity import Amounts

ID = re.compile(r"container_(?:e([0-9]{1,9})_)?([0-9]{1,19})_([0-9]{1,10})_([0-9]{1,10})_([0-9]{1,19})")
"""The ResourceManager's epoch and start time, then the numbers of the application, its attempt and the container."""
FINAL_STATES = frozenset(
    {"KILLING", "DONE", "LOCALIZATION_FAILED", "CONTAINER_RESOURCES_CLEANINGUP", "CONTAINER_CLEANEDUP_AFTER_KILL"}
    | {"EXITED_WITH_FAILURE", "EXITED_WITH_SUCCESS"}
)


class YarnContainer(Struct, eq=False):
    id: str
    """Always matches `ID`."""
    manager: Pod
    allocation: Amounts
    state: str = "RUNNING"
    user: str = ""
    opportunistic: bool = False
    master: Literal["no", "maybe", "yes"] = "no"

    @property
    def _numbers(self) -> Sequence[str]:
        found = ID.fullmatch(self.id)
        assert found
        return found.groups("0")

    @property
    def application(self) -> str:
        return "application_{}_{}".format(*self._numbers[1:3])

    @property
    def attempt(self) -> int:
        return int(self._numbers[3])

    @property
    def birth(self) -> tuple[int, ...]:
        """Greater is newer. The NodeManager gives no start time, but ids are handed out in order."""
        epoch, start, application, attempt, number = map(int, self._numbers)
        return start, application, attempt, epoch, number


class Roster(Struct):
    """The unfinished containers of one NodeManager."""

    manager: Pod
    containers: Sequence[YarnContainer] = ()
    error: str = ""
    """Why its containers can be neither listed nor killed."""
