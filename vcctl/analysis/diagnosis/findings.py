"""What a diagnosis consists of."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from vcctl.analysis.diagnosis import catalogue
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.quantity import Amounts
from vcctl.objects.volcano.jobs import Job
from vcctl.objects.volcano.scheduling import PodGroup
from vcctl.scheduler.api.queues import Shortage
from vcctl.sentences import Text

Verdict = Literal["starting", "waiting", "stuck", "unknown"]
Change = dict[str, Any]
"""A patch, create, delete or resubmit, in the form that the JSON output documents."""
IGNORED = "an ignored configuration"
"""The subject of a cause that is listed first but blocks nothing by itself."""


class Holder(Struct, frozen=True):
    target: str
    namespace: str
    amount: int
    seconds: int | None = None
    """How long it has run, or held its reservation."""
    key: tuple[str, str] = ("", "")
    """Its podgroup, or its pod if it has none."""
    queue: str = ""
    state: str = ""
    """Why it does no work with what it uses, as in `not started: ImagePullBackOff`; empty if it runs."""

    @property
    def is_work(self) -> bool:
        """False for a queue. Another tenant's work has no namespace either, but it has an age."""
        return bool(self.namespace) or self.seconds is not None


class Cause(Struct):
    code: str
    message: Text
    resource: str | None = None
    needed: int | None = None
    available: int | None = None
    holders: Sequence[Holder] = ()
    """The largest ones."""
    detail: Text = ""
    """The arithmetic behind the message."""
    subject: str = ""
    """The queue, claim, role or other thing that is at fault."""
    shortages: Sequence[Shortage] = ()


class Fix(Struct, kw_only=True):
    summary: str
    verified: bool
    """Whether the gang starts at once in the model."""
    outcome: Verdict = "unknown"
    """The gang's verdict after it."""
    commands: list[Text]
    changes: list[Change]
    plan: str = ""
    """`reserve`, `defrag` or `preempt` if it is a plan of that command, which is no list of changes."""
    needs_administrator: bool = False
    delays: list[Text] = []
    """Work that it evicts, and work that would start without it and does not with it."""
    notes: list[Text] = []
    """What to know before applying it."""
    undo: list[Text] = []
    """The commands that take back its lasting changes of what tenants share."""


class Stage(Struct):
    """How many nodes are left for one kind of pod after a constraint."""

    pod: str
    constraint: str
    now: int | None
    """None if pods are hidden."""
    if_empty: int


class ExpectedStart(Struct):
    seconds: int | None
    basis: Literal["declared", "history"] | None
    """Both are None if the run time of a job that must end is not known."""
    after: Sequence[Text]


class Finding(Struct, kw_only=True):
    target: str
    namespace: str
    verdict: Verdict
    causes: list[Cause] = []
    no_eviction: list[Cause] = []
    fixes: list[Fix] = []
    group: PodGroup | None = None
    job: Job | None = None
    pods: Sequence[Pod] = ()
    """Those that wait for a node, including ones that are yet to be created."""
    queue: str | None = None
    since: float | None = None
    """When it began to wait."""
    needs: Amounts = {}
    """What the pods that it still needs ask for together."""
    shapes: Sequence[tuple[int, Amounts]] = ()
    """Those pods, as count and request."""
    place: tuple[int, int] | None = None
    """Its place among the gangs that wait in its queue, from 1, and their number."""
    evicts: Sequence[Text] = ()
    """The work that the scheduler itself will evict for it."""
    expected_start: ExpectedStart | None = None
    overtaken_by: int | None = None
    """How many younger jobs run on nodes that it could use."""
    is_starving: bool = False
    """Smaller jobs take its nodes as they become free."""
    scheduler_message: str | None = None
    notes: list[Text] = []
    """Why the verdict is unknown, and other things worth knowing."""
    funnel: Sequence[Stage] = ()
    published_at: str | None = None
    """Set if the verdict is one that `vcctl recover` published."""

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.namespace, self.target, self.group.name if self.group else ""

    @property
    def main_cause(self) -> Cause | None:
        """The first cause that really blocks it. If it is stuck, those that outlast other jobs go first."""
        passing = catalogue.PASSING if self.verdict == "stuck" else ()
        return min(self.causes, key=lambda cause: (cause.subject == IGNORED, cause.code in passing), default=None)


class Diagnosis(Struct):
    items: list[Finding]
    warnings: list[Text]
    now: float
