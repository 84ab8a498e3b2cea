"""Nodes that are added or lost, and what the controllers then do."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from vcctl.analysis import words
from vcctl.analysis.eviction import plans, protection, work
from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.what_if.scenario import Scenario
from vcctl.errors import UsageError, VcctlError
from vcctl.objects import ownership, resources
from vcctl.objects.integrations import gpu_marks
from vcctl.objects.kubernetes import selectors
from vcctl.objects.kubernetes.dra import SLICE
from vcctl.objects.kubernetes.nodes import NODE, Node, NodeSpec, NodeStatus
from vcctl.objects.kubernetes.pods import POD, Pod, PodStatus
from vcctl.objects.kubernetes.storage import CSI_NODE
from vcctl.objects.meta import AnyKind, Condition, Meta, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import HYPERNODE, PODGROUP, ExactMatch, HyperNode, Member, MemberSelector
from vcctl.scheduler import installation
from vcctl.scheduler.controllers.what_if import WhatIf
from vcctl.scheduler.simulation import Simulation

_HOSTNAME = "kubernetes.io/hostname"
_PASSING_TAINTS = ("node.kubernetes.io/", holds.RESERVED, "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupt")
"""Those that tell of one node's state, not of its kind."""
_PLACED_MARKS = (*gpu_marks.HAMI_NODES, *gpu_marks.HAMI_GRANTS, gpu_marks.VGPU_GRANTS, gpu_marks.SHARE_INDEXES)


def chosen(snapshot: Snapshot, text: str) -> list[Node]:
    """By names with commas between them, or by a selector. Never empty."""
    names = [name.strip().removeprefix("node/") for name in text.split(",")]
    if not all(names):
        raise UsageError(f"{text!r} is neither a node's name nor a selector")
    keys = {key for node in snapshot.all(NODE) for key in node.labels}
    is_selector = any(sign in text for sign in "=!(<>") or all(name in keys for name in names)
    if not is_selector or all(snapshot.get(NODE, name) for name in names):
        return [snapshot.require(NODE, name) for name in dict.fromkeys(names)]
    try:
        selector = selectors.parse(text)
    except ValueError as error:
        raise UsageError(str(error)) from error
    if found := [node for node in snapshot.all(NODE) if selector.matches(node.labels)]:
        return found
    raise VcctlError(f"no node of {snapshot.origin} matches {text}")


def add(scenario: Scenario, count: int, like: Node) -> None:
    """Healthy and empty but for the pods that every node has. They join the HyperNode of `like`."""
    snapshot = scenario.snapshot
    taken = {node.name for node in snapshot.all(NODE)}
    numbered = (f"{like.name}-new-{number}" for number in range(1, count + len(taken) + 1))
    names = [name for name in numbered if name not in taken][:count]
    copies = [_copy(like, name) for name in names]
    put: list[tuple[AnyKind, Object]] = [(NODE, node) for node in copies]
    put += _belongings(snapshot, like, names)
    homes = [each for each in snapshot.all(HYPERNODE) if _lists(each, like.name)]
    members = [Member("Node", MemberSelector(ExactMatch(name))) for name in names]
    put += ((HYPERNODE, replace(h, spec=replace(h.spec, members=[*h.spec.members, *members]))) for h in homes)
    scenario.snapshot = snapshot.edited(put)
    if (gap := snapshot.gaps.get(HYPERNODE)) and gap.why != "not-in-file":
        scenario.warnings += snapshot.warnings(HYPERNODE)
    where = "".join(f", in HyperNode {each.name}" for each in homes[:1])
    scenario.changes.append(f"{words.count(count, 'new node')} like {like.name}{_gpus(copies)}{where}")


def remove(scenario: Scenario, lost: Sequence[Node]) -> None:
    """Their pods are gone at once, whatever protects them, and controllers replace those that they can."""
    snapshot, names = scenario.snapshot, {node.name for node in lost}
    there = [pod for name in sorted(names) for pod in ownership.on_node(snapshot, name)]
    victims = plans.victims(snapshot, (p for p in there if work.is_placed(p) and not protection.belongs_to_node(p)))
    what_if = WhatIf(snapshot)
    for node in lost:
        what_if.delete(NODE, node)
    for pod in there:
        what_if.delete(POD, pod)
    for each in snapshot.all(SLICE):
        if each.spec.node_name in names:
            what_if.delete(SLICE, each)
    for victim in victims:
        _react(what_if, victim)
    scenario.snapshot = what_if.result()
    scenario.displaced += victims
    scenario.changes.append(f"{words.count(len(lost), 'node')} lost{_gpus(lost)}: {words.few(sorted(names))}")
    if named := [
        v.work.label for v in victims if any(c.resource_claim_name for p in v.pods for c in p.spec.resource_claims)
    ]:
        scenario.warnings.append(f"The ResourceClaims of {words.few(named)} are taken to keep their lost devices.")
    served = {name for each in installation.schedulers(snapshot) for name in each.names}
    if named := [v.work.label for v in victims if not is_ended(v) and v.pods[0].spec.scheduler_name not in served]:
        scenario.warnings.append(
            f"Another scheduler places the new pods of {words.few(named)}. They are taken to come first, and to get "
            "the nodes that Volcano would choose."
        )


def with_others_placed(snapshot: Snapshot, displaced: Sequence[Victim], version: str) -> Snapshot:
    """The new pods of other schedulers wait for no queue or cycle, so they have nodes before Volcano's do."""
    schedulers = installation.schedulers(snapshot, version)
    served = {name for each in schedulers for name in each.names}
    new = (snapshot.get(POD, pod.name, pod.namespace) for victim in displaced for pod in victim.going)
    if not (theirs := [pod for pod in new if pod and pod.is_unscheduled and pod.spec.scheduler_name not in served]):
        return snapshot
    simulation, bound = Simulation(snapshot, schedulers[0]), list[tuple[AnyKind, Object]]()
    for pod in theirs:
        gang = simulation.gang_of_one(pod)
        for node in simulation.nodes_for(gang).nonzero()[0].tolist():
            simulation.put(gang.tasks[0], node)
            spec = replace(pod.spec, node_name=simulation.node_table.nodes[node].name)
            bound.append((POD, Pod(pod.metadata, spec, PodStatus("Running"))))
    return snapshot.edited(bound)


def _gpus(nodes: Sequence[Node]) -> str:
    total = sum(resources.gpus(node.allocatable) for node in nodes)
    return f" ({resources.phrase('nvidia.com/gpu', total)})" if total else ""


def _copy(like: Node, name: str) -> Node:
    labels = {key: name if value == like.name else value for key, value in like.labels.items()} | {_HOSTNAME: name}
    labels.pop(holds.LABEL, None)
    faults = (holds.KEY, gpu_marks.HAMI_CORDON, gpu_marks.SHARE_UNHEALTHY)
    annotations = {key: value for key, value in like.annotations.items() if key not in faults}
    devices = {resource: amount for resource, amount in like.status.capacity.items() if resources.is_gpu(resource)}
    return Node(
        Meta(name, labels=labels, annotations=annotations),
        NodeSpec(taints=[taint for taint in like.spec.taints if not taint.key.startswith(_PASSING_TAINTS)]),
        NodeStatus(like.status.capacity, like.status.allocatable | devices, [Condition("Ready", "True")]),
    )


def _belongings(snapshot: Snapshot, like: Node, names: Sequence[str]) -> Iterator[tuple[AnyKind, Object]]:
    """Its DaemonSet pods, attach limits and DRA devices, for each new node."""
    pods = [pod for pod in ownership.on_node(snapshot, like.name) if protection.belongs_to_node(pod)]
    slices = [each for each in snapshot.all(SLICE) if each.spec.node_name == like.name]
    drivers = snapshot.get(CSI_NODE, like.name)
    for name in names:
        for pod in filter(work.is_placed, pods):
            meta = replace(pod.metadata, name=f"{pod.name}-{name}", uid="")
            yield POD, replace(pod, metadata=meta, spec=replace(pod.spec, node_name=name))
        for each in slices:
            pool = replace(each.spec.pool, name=f"{each.spec.pool.name}-{name}")
            spec = replace(each.spec, node_name=name, pool=pool)
            yield SLICE, replace(each, metadata=Meta(f"{each.name}-{name}"), spec=spec)
        if drivers:
            yield CSI_NODE, replace(drivers, metadata=Meta(name))


def _lists(hypernode: HyperNode, node: str) -> bool:
    """By its name. A copy has the same labels, so a member that selects by label takes it in anyway."""
    found = (member.selector for member in hypernode.spec.members if member.type == "Node")
    return any(
        (each.exact_match and each.exact_match.name == node) or (each.regex_match and each.regex_match.among([node]))
        for each in found
    )


def is_ended(victim: Victim) -> bool:
    return victim.consequence.ends or victim.consequence.stops


def _react(what_if: WhatIf, victim: Victim) -> None:
    """The model's job controller makes a Volcano Job's missing pods and podgroup by itself."""
    own, job = victim.work, victim.work.job
    gone = own.pods if is_ended(victim) else victim.going
    for pod in gone:
        what_if.delete(POD, pod)
    restarts_whole = job and victim.consequence.retries and len(victim.going) >= len(own.placed)
    if is_ended(victim) or restarts_whole:
        for group in own.groups.values():
            what_if.delete(PODGROUP, group)
    if is_ended(victim):
        if own.owner and own.owner.found:
            what_if.delete(own.owner.kind, own.owner.found)
    elif not job:
        for pod in gone:
            if pod.controller and not pod.is_finished:
                what_if.create(POD, _successor(pod))


def _successor(pod: Pod) -> Pod:
    annotations = {key: value for key, value in pod.annotations.items() if key not in _PLACED_MARKS}
    meta = replace(pod.metadata, annotations=annotations)
    return Pod(meta, replace(pod.spec, node_name=""))
