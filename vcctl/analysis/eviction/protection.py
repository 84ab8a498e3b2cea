"""What must not be evicted unless the user says so. Every command that evicts asks here."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from vcctl.analysis.eviction import budgets
from vcctl.analysis.eviction.consequences import Consequence
from vcctl.analysis.words import count
from vcctl.objects import keys, ownership
from vcctl.objects.kubernetes.core import BUDGET
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import AnyKind
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.scheduler.api import gangs
from vcctl.sentences import Text

FLAGS = {
    "no-controller": "--force",
    "emptydir": "--delete-emptydir-data",
    "do-not-disrupt": "--ignore-do-not-disrupt",
    "daemonset": "--allow-daemonset",
    "critical": "--allow-critical",
    "node-manager": "--allow-node-manager",
    "ends-job": "--allow-job-end",
    "claims": "--allow-job-end",
    "unchecked": "--allow-unchecked",
    "not-preemptable": "--ignore-preemptable",
}
"""The flag that lifts each objection. `mirror`, `budget`, `budgets-overlap` and `budget-unchecked` have none."""

_MIRROR = "kubernetes.io/config.mirror"
_SCRATCH_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_KEEP_OFF = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    "karpenter.sh/do-not-evict": "true",
}


_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")


class Rules(Struct, frozen=True):
    lifted: frozenset[str] = frozenset()
    """Codes of the objections that the user has overridden."""
    preempting: bool = False
    """Whether pods go to make way for other work, which `volcano.sh/preemptable: "false"` forbids."""
    node_manager: tuple[str, str] = ("app.kubernetes.io/component", "node-manager")
    """The label of a YARN NodeManager pod."""
    offered: frozenset[str] = frozenset(FLAGS) - {"daemonset"}
    """Codes of the objections for which the running command has a flag."""

    def flag(self, code: str) -> str | None:
        return FLAGS.get(code) if code in self.offered else None


class Objection(Struct):
    code: str
    reason: Text
    """Says what is wrong with the pods, without naming them."""
    pods: Sequence[Pod]
    flag: str | None = None
    """What lifts it in the running command."""


def objections(
    snapshot: Snapshot, pods: Sequence[Pod], consequence: Consequence, rules: Rules, *, by_eviction: bool = True
) -> list[Objection]:
    """To removing these pods of one job, and those that go with them. Budgets are counted by `overspent`."""
    found: dict[tuple[str, Text], list[Pod]] = {}
    going = [pod for pod in (*pods, *consequence.also) if not pod.is_terminating]
    for pod in going:
        for cause in _against(snapshot, pod, rules):
            found.setdefault(cause, []).append(pod)
    if consequence.ends:
        found["ends-job", consequence.text] = list(pods)
    if consequence.deletes_claims:
        found["claims", consequence.text] = list(pods)
    if going and consequence.unread and is_hidden(snapshot, consequence.unread, going[0].namespace):
        found["unchecked", f"its {consequence.unread.name} could not be read, so the eviction might end it"] = list(
            pods
        )
    running = [pod for pod in going if pod.holds_room and pod.status.phase != "Pending"]
    if running and is_hidden(snapshot, BUDGET, running[0].namespace):
        code = "unchecked" if by_eviction else "budget-unchecked"  # only the Eviction API enforces what we cannot see
        found[code, "the namespace's disruption budgets could not be read"] = running
    standing = ((code, reason, hit) for (code, reason), hit in found.items() if code not in rules.lifted)
    return [Objection(code, reason, hit, rules.flag(code)) for code, reason, hit in standing]


def overspent(snapshot: Snapshot, pods: Sequence[Pod]) -> list[Objection]:
    """One objection for each budget that does not allow all of these pods to terminate."""
    found = []
    for charge in budgets.charges(snapshot, pods):
        if len(charge.pods) > charge.allowed:
            has = f"allows {count(charge.allowed, 'disruption')}, and this takes {len(charge.pods)}"
            stale = "has a status older than its spec, and allows nothing until that is updated"
            why = stale if charge.is_stale else has
            found.append(Objection("budget", f"disruption budget {charge.budget.name} {why}", charge.pods))
    return found


def belongs_to_node(pod: Pod) -> bool:
    """Whether it would only come straight back to the same node."""
    return _MIRROR in pod.annotations or bool(pod.controller and pod.controller.kind == "DaemonSet")


def _is_preemptable(snapshot: Snapshot, pod: Pod) -> bool:
    group = snapshot.get(PODGROUP, pod.group, pod.namespace)
    return gangs.is_preemptable(pod) and not (group and group.mark(keys.PREEMPTABLE) == "false")


def is_hidden(snapshot: Snapshot, kind: AnyKind, namespace: str) -> bool:
    """A kind that a file lacks is only warned about, since a plan made from a file is never carried out."""
    gap = snapshot.gaps.get(kind)
    return not snapshot.sees(kind, namespace) and not (gap and gap.why == "not-in-file")


def _has_local_data(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether it has an emptyDir on disk that neither its owner nor its operator counts as scratch."""
    if not (names := {v.name for v in pod.spec.volumes if v.empty_dir and not v.empty_dir.medium}):
        return False
    names -= {name.strip() for name in pod.annotations.get(_SCRATCH_VOLUMES, "").split(",")}
    entry = ownership.workload_of(snapshot, pod)
    return any(not name.startswith(entry.scratch if entry else ()) for name in names)


def _against(snapshot: Snapshot, pod: Pod, rules: Rules) -> Iterator[tuple[str, str]]:
    annotations, owner = pod.annotations, pod.controller
    if _MIRROR in annotations:
        yield "mirror", "a static pod's mirror, which only its node's kubelet can stop"
        return
    if pod.is_finished:
        return
    if not owner:
        yield "no-controller", "no controller would re-create it"
    elif owner.kind == "DaemonSet":
        yield "daemonset", "run by a DaemonSet, which puts it straight back"
    if pod.node and _has_local_data(snapshot, pod):
        yield "emptydir", "the data in a disk-backed emptyDir would be lost"
    for key, value in _KEEP_OFF.items():
        if annotations.get(key, "").lower() == value:
            yield "do-not-disrupt", f"annotated {key}={value}"
    if pod.spec.priority_class_name in _CRITICAL_CLASSES:
        yield "critical", "has a system-critical priority"
    elif pod.namespace == "kube-system":
        yield "critical", "runs in kube-system"
    if pod.labels.get(rules.node_manager[0]) == rules.node_manager[1]:
        yield "node-manager", "a YARN NodeManager, whose containers would all die with it"
    if rules.preempting and not _is_preemptable(snapshot, pod):
        yield "not-preemptable", f"marked {keys.PREEMPTABLE}=false"
    if len(covering := budgets.covering(snapshot, pod)) > 1:
        names = " and ".join(budget.name for budget in covering)
        yield "budgets-overlap", f"disruption budgets {names} overlap, so the API server evicts none of their pods"
