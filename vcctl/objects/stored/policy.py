"""A recovery policy: which actions may be taken on which work, and when."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from vcctl.errors import nearest
from vcctl.objects.kubernetes.selectors import LabelSelector

REPORTS = ("notify", "publish")
MAKING_ROOM = ("reserve", "defrag", "preempt")
REMEDIES = ("clean", "restart", "shrink", "suspend", *MAKING_ROOM)
"""Gentlest first, which is the order that they are tried in."""
ACTIONS = (*REPORTS, *REMEDIES)
NEVER = float("inf")


class Terms(Struct, frozen=True, kw_only=True):
    """What holds for one job. Times are seconds."""

    after: float = 900
    allow: frozenset[str] = frozenset()
    cool_down: float = 1800
    max_attempts: int = 3
    max_gpu_hours: float = 10
    max_moved_jobs: int = 5
    max_idle_gpus: int = 16
    max_reserve_time: float = 1800
    reserve_any_queue: bool = False
    """Whether `reserve` may take its queue above its share."""
    give_up_after: float = NEVER
    spare: bool = False
    """Whether `preempt` and `defrag` must not take it as a victim."""


class Rule(Struct, kw_only=True):
    namespaces: Sequence[str] = ()
    queues: Sequence[str] = ()
    labels: LabelSelector | None = None
    causes: Sequence[str] = ()
    priority_classes: Sequence[str] = ()
    settings: dict[str, Any] = {}
    """The fields of Terms that it sets."""

    def matches(
        self, namespace: str, queue: str, labels: Mapping[str, str], causes: Collection[str], priority_class: str
    ) -> bool:
        return (
            (not self.namespaces or any(fnmatchcase(namespace, each) for each in self.namespaces))
            and (not self.queues or any(fnmatchcase(queue, each) for each in self.queues))
            and (not self.priority_classes or any(fnmatchcase(priority_class, each) for each in self.priority_classes))
            and (not self.labels or self.labels.matches(labels))
            and (not self.causes or any(each in causes for each in self.causes))
        )


class Policy(Struct, kw_only=True):
    defaults: Terms = field(default_factory=Terms)
    rules: Sequence[Rule] = ()
    max_actions_per_hour: int = 10
    max_reservations: int = 1
    """How many `reserve` remedies may wait at once."""
    webhook: str = ""

    def terms(
        self, namespace: str, queue: str, labels: Mapping[str, str], causes: Collection[str], priority_class: str = ""
    ) -> Terms:
        """The first rule that matches decides, and the defaults fill in the rest."""
        rule = next(
            (rule for rule in self.rules if rule.matches(namespace, queue, labels, causes, priority_class)), None
        )
        return replace(self.defaults, **rule.settings) if rule else self.defaults

    @property
    def allowed(self) -> frozenset[str]:
        """For any work at all."""
        return self.defaults.allow.union(*(rule.settings.get("allow", ()) for rule in self.rules))

    def overridden(self, **given: Any) -> "Policy":
        """With the command line's values as defaults. Its `allow` is also the most that any rule may allow."""
        given = {name: value for name, value in given.items() if value is not None}

        def capped(rule: Rule) -> Rule:
            if "allow" not in given or "allow" not in rule.settings:
                return rule
            return replace(rule, settings=rule.settings | {"allow": rule.settings["allow"] & given["allow"]})

        return replace(self, defaults=replace(self.defaults, **given), rules=list(map(capped, self.rules)))


def choice(word: str, known: Collection[str], noun: str) -> str:
    """`word` if it is known. Raises ValueError, which names the nearest that is."""
    if word in known:
        return word
    near = nearest(word.lower(), known) or nearest(word, known)
    advice = f"; did you mean {near!r}?" if near else f"; choose from {', '.join(known)}" if len(known) < 15 else ""
    raise ValueError(f"there is no {noun} {word!r}{advice}")
