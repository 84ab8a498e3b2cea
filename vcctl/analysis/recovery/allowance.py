"""How much planning one round of `recover` may do. It is counted, so a busy machine decides as an idle one does."""

from msgspec import Struct

from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot

ROUND = 1_000_000
"""For each kind of remedy: a hundred searches for victims among 10,000 pods."""
SLICE = ROUND // 10
"""After so much, a watch looks at the cluster again."""
_WEIGHTS = {"reserve": 3, "defrag": 6, "publish": 6}
"""In searches for victims, which take about as long as the other remedies."""
_SMALLEST, _LARGEST, _FEW_CASES = 200, ROUND // 25, 5


class Turn(Struct):
    """One remedy's part of a round."""

    work_left: float
    cost: int
    is_long: bool = False
    """Whether too many cases wait for each to get a search."""
    is_final: bool = False
    """Whether the plan is about to be carried out."""
    is_capped: bool = False
    """Whether the remedies so far use up the hourly cap."""

    def spend(self) -> None:
        self.work_left -= self.cost


def is_long(snapshot: Snapshot, cases: int) -> bool:
    return cases > _FEW_CASES and cases * cost(snapshot, "preempt") > SLICE / 4


def cost(snapshot: Snapshot, action: str) -> int:
    """Of trying it for one job. Even on the largest cluster, a round has enough for several."""
    return _WEIGHTS.get(action, 1) * min(len(snapshot.all(POD)) + _SMALLEST, _LARGEST)
