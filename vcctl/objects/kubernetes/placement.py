"""The constraints by which a pod or a volume chooses nodes."""

from collections.abc import Mapping

from msgspec import field

from vcctl.objects.integers import Int32
from vcctl.objects.kubernetes.selectors import LabelSelector, Requirement
from vcctl.objects.meta import Part

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Taint(Part):
    key: str = ""
    value: str = ""
    effect: str = ""

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(Part):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        in_scope = self.effect in ("", taint.effect) and self.key in ("", taint.key)
        return in_scope and (
            self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)
        )


class NodeSelectorTerm(Part):
    match_expressions: list[Requirement] = []
    match_fields: list[Requirement] = []

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(r.matches(labels) for r in self.match_expressions)
            and all(r.matches({"metadata.name": name}) for r in self.match_fields)
        )


class NodeSelector(Part):
    node_selector_terms: list[NodeSelectorTerm] = []

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)


class NodePreference(Part):
    weight: Int32 = 0
    preference: NodeSelectorTerm = field(default_factory=NodeSelectorTerm)


class NodeAffinity(Part):
    required: NodeSelector | None = field(default=None, name=REQUIRED)
    preferred: list[NodePreference] = field(default_factory=list, name=PREFERRED)


class PodTerm(Part):
    label_selector: LabelSelector | None = None
    namespaces: list[str] = []
    namespace_selector: LabelSelector | None = None
    topology_key: str = ""
    match_label_keys: list[str] = []
    mismatch_label_keys: list[str] = []


class PodPreference(Part):
    weight: Int32 = 0
    pod_affinity_term: PodTerm = field(default_factory=PodTerm)


class PodAffinity(Part):
    required: list[PodTerm] = field(default_factory=list, name=REQUIRED)
    preferred: list[PodPreference] = field(default_factory=list, name=PREFERRED)


class Affinity(Part):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Spread(Part):
    max_skew: Int32 = 1
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: Int32 | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: list[str] = []
