"""Remedies on the side of the nodes: opening some that exist, and adding new ones."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis import filter_words, roots
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.analysis.failures import avoidance
from vcctl.analysis.fixes import changes
from vcctl.analysis.fixes.steps import Case, Harm, Remedy, Step
from vcctl.analysis.holds import reservations
from vcctl.objects import keys, quantity, resources
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.placement import REQUIRED, Taint
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.quantity import PODS, UNIT, Amounts
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import QUEUE
from vcctl.scheduler import installation
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.gangs import RELEASING, Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.controllers import operators

_MOST_NODES = 500
_MOST_NEW_CARDS = 8 * UNIT
"""On a node of a kind that the cluster does not have yet."""
_FAULT = re.compile(
    "unhealthy|problem|pressure|unavailable|deadlock|readonly|fail|error|fault(?<!default)|xid|broken|repair"
    "|maintenance|drain|upgrad|reboot|disrupt|delet|terminat|shutdown",
    re.IGNORECASE,
)
"""In the names of conditions and taints, as kubelets, problem detectors, autoscalers and people choose them."""
_ONE_A_NODE = (filters.PORTS, filters.ANTI_AFFINITY)


def is_withdrawn(node: Node) -> bool:
    """Whether it is out of use for a reason that shows: a hold, a fault, or maintenance that is under way."""
    faults = (each for each in node.status.conditions if each.status == "True" and _FAULT.search(each.type))
    marks = (taint for taint in node.spec.taints if is_warning(taint))
    return _is_held(node) or not node.is_ready or bool(roots.lost(node)) or any(faults) or any(marks)


def is_warning(taint: Taint) -> bool:
    """Whether it says that a node is ill or is going away, rather than whom it is for."""
    is_kubernetes = taint.key.startswith("node.kubernetes.io/") and filters.kind_of(taint) == filters.TAINT
    return is_kubernetes or (
        filters.kind_of(taint) == filters.TAINT and bool(_FAULT.search(f"{taint.key}={taint.value}"))
    )


def _is_held(node: Node) -> bool:
    return holds.KEY in node.annotations


def _homeless(case: Case, task: Task, nodes: Mask | None = None) -> int:
    """At least how many pods like this one find no room; never less than one."""
    shape, node_table = case.simulation.shape(task), case.node_table
    slots = node_table.slots(shape.request, case.room, shape.eligible() if nodes is None else nodes)
    return max(case.shapes[shape] - int(slots.sum() if nodes is None else len(slots)), 1)


def _fewest(case: Case, name: str) -> list[Node]:
    """The fewest of the nodes that a filter shuts out that would make up for the room that is missing."""
    task, node_table = filter_words.affected(case.simulation, name, case.needed), case.node_table
    request, closed = case.simulation.shape(task).request, filter_words.shut_out(case.simulation, name, task)
    barred = is_withdrawn if name == filters.CORDON else _is_held
    closed = node_table.only(i for i in closed.nonzero()[0].tolist() if not barred(node_table.nodes[i]))
    closed = closed & ~avoidance.mask(case.simulation)
    roomy = node_table.named(node_table.fitting(request, case.room, closed))
    chosen, missing = [], _homeless(case, task)
    for slots, node in sorted(
        zip(node_table.slots(request, case.room, closed), roomy, strict=True), key=lambda p: -p[0]
    ):
        if missing > 0:
            chosen.append(node)
            missing -= slots
    return chosen


def _uncordon(case: Case, cause: Cause) -> Iterator[Step]:
    """Someone cordoned them on purpose, so not for a job that only waits."""
    if case.is_stuck and (nodes := _fewest(case, filters.CORDON)):
        edits = [changes.patch(NODE, node, {"spec": {"unschedulable": None}}) for node in nodes]
        caveat = "Find out first who cordoned it, and why."
        yield Step(Harm.RELAX, f"Uncordon {words.few(node.name for node in nodes)}", edits, caveat=caveat)


def _repair(case: Case, cause: Cause) -> Iterator[Step]:
    if nodes := _fewest(case, filters.NOT_READY):
        edits = []
        for node in nodes:
            taints = msgspec.to_builtins([t for t in node.spec.taints if filters.kind_of(t) != filters.NOT_READY])
            edits.append(
                changes.patch(NODE, node, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, "status")
            )
            edits.append(changes.patch(NODE, node, {"spec": {"taints": taints}}))
        names = [node.name for node in nodes]
        yield Step(
            Harm.REPAIR,
            f"Repair {words.few(names)}",
            edits,
            commands=[sentences.kubectl("describe", "node", *names)],
        )


def _repair_devices(case: Case, cause: Cause) -> Iterator[Step]:
    """On the fewest nodes that make up for what is missing, those that have lost least first."""
    resource, chosen = cause.resource or "", list[Node]()
    nodes = sorted(roots.damaged(case.simulation, list(case.needed), cause), key=lambda n: roots.lost(n)[resource])
    task = max(case.needed, key=lambda each: each.request.get(resource, 0), default=None)
    if not (task and nodes and (size := task.request.get(resource))):
        return
    missing = _homeless(case, task)
    for node in nodes:
        free = int(case.room[case.node_table.row[resource], case.node_table.position[node.name]])
        if missing > 0 and (gain := (free + roots.lost(node)[resource]) // size - max(free, 0) // size) > 0:
            chosen.append(node)
            missing -= gain
    if names := [node.name for node in chosen]:
        edits = [
            changes.patch(NODE, node, {"status": {"allocatable": {resource: node.status.capacity[resource]}}}, "status")
            for node in chosen
        ]
        summary = f"Repair the unhealthy devices of {words.few(names)}, or the device plugin"
        yield Step(Harm.REPAIR, summary, edits, commands=[sentences.kubectl("describe", "node", *names)])


def _join_group(case: Case, cause: Cause) -> Iterator[Step]:
    if not case.gang or not (nodes := _fewest(case, filters.NODE_GROUP)):
        return
    queue, (likes, _) = case.snapshot.require(QUEUE, case.gang.queue), case.simulation.node_groups(case.gang.queue)
    if group := nodes[0].labels.get(filters.GROUP_LABEL):
        body = {"spec": {"affinity": {"nodeGroupAffinity": {REQUIRED: [*likes.required, group]}}}}
        yield Step(
            Harm.RAISE_LIMIT, f"Let queue {queue.name} use node group {group}", [changes.patch(QUEUE, queue, body)]
        )
    else:
        group = [*likes.required, *likes.preferred, queue.name][0]
        edits = [changes.patch(NODE, node, {"metadata": {"labels": {filters.GROUP_LABEL: group}}}) for node in nodes]
        yield Step(Harm.RAISE_LIMIT, f"Put {words.few(node.name for node in nodes)} in node group {group}", edits)


def _bring_in_scope(case: Case, cause: Cause) -> Iterator[Step]:
    scheduler = case.simulation.scheduler
    unseen = [node for node in case.snapshot.all(NODE) if not scheduler.sees(node.labels)]
    if unseen and (node := max(unseen, key=lambda node: (resources.gpus(node.allocatable), node.name))):
        key, value = scheduler.node_labels[0]
        edit = changes.patch(NODE, node, {"metadata": {"labels": {key: value}}})
        yield Step(Harm.RAISE_LIMIT, f"Label {node.name} with {key}={value}, for the scheduler to see it", [edit])


def _let_go(case: Case, cause: Cause) -> Iterator[Step]:
    """Only a pod that a finalizer holds. Any other goes by itself, and forcing it could leave its GPUs in use."""
    leaving = {
        task.pod.key: task.pod for tasks in case.simulation.residents for task in tasks if task.state == RELEASING
    }
    pod = next((leaving[h.key] for h in cause.holders if h.key in leaving and leaving[h.key].metadata.finalizers), None)
    if pod:
        summary = f"Clear finalizer {words.few(pod.metadata.finalizers)} of pod {pod.name}, once its cleanup is done"
        yield Step(Harm.PUSH_ASIDE, summary, [changes.patch(POD, pod, {"metadata": {"finalizers": None}})])


def _add(case: Case, cause: Cause) -> Iterator[Step]:
    """Copies of a node that suits the pod. The count is a lower bound, which the next round tops up."""
    if not case.needed or not case.node_table.size or (cause.code == "resource-not-offered" and cause.subject):
        return
    simulation, node_table, resource = case.simulation, case.node_table, cause.resource or ""
    tied = (task for task in case.needed if cause.code in simulation.inter_pod.constraints(task.pod))
    kinds = {simulation.shape(task): task for task in case.needed}.values()
    task = next(tied, None) or max(kinds, key=lambda task: (task.request.get(resource, 0), _homeless(case, task)))
    shape = simulation.shape(task)
    real = node_table.only(i for i, node in enumerate(node_table.nodes) if case.original.get(NODE, node.name))
    allowed = shape.eligible([filters.CORDON, filters.NOT_READY]) & real
    suitable = node_table.named(node_table.fitting(shape.request, node_table.allocatable, allowed)) or node_table.named(
        allowed
    )
    if not suitable or (shape.cards and shape.cards.claims):
        return
    model = min(
        suitable,
        key=lambda node: (len(quantity.excess(task.request, _whole(node))), -_whole(node).get(resource, 0), node.name),
    )
    offer = _whole(model) | {r: n for r, n in task.request.items() if n > _whole(model).get(r, 0)}
    if not _can_be_had(case, offer):
        return
    count = -(-_homeless(case, task) // min(offer[r] // amount for r, amount in task.request.items()))
    labels = {key: value for key, value in model.labels.items() if key != keys.HOSTNAME}
    if cause.shortages:
        count = max(
            -(-case.gap(each) // offer[each.resource]) if offer.get(each.resource) else 1 for each in cause.shortages
        )
        count = 1 + (count - 1) * 5 // 6 if cause.shortages[0].gate == "overcommit" else count
    elif cause.code in _ONE_A_NODE:
        count = _homeless(case, task, shape.eligible() & simulation.inter_pod.passing(cause.code, task.pod, shape))
    elif cause.code == filters.SPREAD:
        key = filters.spreads(task.pod)[0].topology_key
        barren = node_table.domains_without(key, node_table.fitting(shape.request, node_table.future, shape.eligible()))
        labels |= {key: barren[0]} if barren and key != keys.HOSTNAME else {}
    added = len(case.snapshot.all(NODE)) - len(case.original.all(NODE))
    if added + count > min(_own_size(case, offer), _MOST_NODES):
        return
    room = {name: quantity.render(name, amount) for name, amount in offer.items()}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    taints = [taint for taint in reservations.untainted(model).spec.taints if filters.kind_of(taint) == filters.TAINT]
    spec = {"taints": msgspec.to_builtins(taints)}
    names = (f"{model.name}-new-{added + i}" for i in range(1, count + 1))
    edits = [
        changes.create(NODE, n, "", {"labels": labels | {keys.HOSTNAME: n}}, spec=spec, status=status) for n in names
    ]
    differences = [resources.phrase(r, n) for r, n in offer.items() if n != _whole(model).get(r) and r != PODS]
    differences += (f"{key}={value}" for key, value in labels.items() if value != model.labels.get(key))
    summary = f"Add {words.count(added + count, 'node')} like {model.name}"
    summary += f", with {words.few(differences)}" if differences else ""
    yield Step(Harm.HARDWARE, summary, edits, "nodes", commands=[], caveat=_about_autoscaler(case))


def _whole(node: Node) -> Amounts:
    """What it offers when all its devices are healthy."""
    return quantity.add(dict(node.allocatable), roots.lost(node))


def _can_be_had(case: Case, offer: Amounts) -> bool:
    """No more accelerators than any node has, and at most twice the most of anything else."""
    node_table = case.node_table
    for resource, amount in offer.items():
        most = node_table.largest(node_table.allocatable, resource, node_table.everywhere)
        if resources.is_gpu(resource) and amount > max(most, _MOST_NEW_CARDS):
            return False
        if not resources.is_gpu(resource) and amount > 2 * most:
            return False
    return True


def _own_size(case: Case, offer: Amounts) -> int:
    """How many such nodes the gang would fill by itself. Any more would be bought for other jobs."""
    if not case.gang or case.simulation.constraints(case.gang, case.needed) & {filters.SPREAD, *_ONE_A_NODE}:
        return len(case.needed)
    by_pods = sum(
        -(-count // max(min(offer.get(r, 0) // amount for r, amount in shape.request.items()), 1))
        for shape, count in case.shapes.items()
    )
    return max([by_pods, *(-(-amount // offer[r]) for r, amount in (case.gang.needs or {}).items() if offer.get(r))])


def _about_autoscaler(case: Case) -> str:
    if not (name := case.snapshot.derived(installation.autoscaler)):
        return ""
    is_held_back = case.gang and case.gang.group.status.phase in ("", "Pending")
    unseen = not all(case.original.get(POD, pod.name, pod.namespace) for pod in case.finding.pods)
    if is_held_back and case.gang and (unseen or operators.reserves_ahead(case.snapshot, case.gang)):
        return f"Enqueue hides this demand from {name}, so add the nodes by hand or raise the node group's minimum."
    return f"{name} sees its pods. If it adds no node, check its limits and its log."


_SHORT_OF_NODES = (
    *("cluster-too-small", "cluster-overcommitted", "cluster-full-at-enqueue", "queue-share-exceeded"),
    *("guarantee-reserved-by-others", "resource-not-offered", "pod-larger-than-any-node"),
    *("gang-larger-than-eligible-nodes", "insufficient-free-resources", "fragmentation"),
    *(filters.POD_SLOTS, filters.ATTACH, filters.SPREAD, *_ONE_A_NODE),
)
REMEDIES: dict[str, Sequence[Remedy]] = {
    **{code: [_add] for code in _SHORT_OF_NODES},
    **{code: [_repair_devices, _add] for code in (*roots.SHORT_OF_DEVICES, "queue-share-exceeded")},
    filters.CORDON: [_uncordon],
    filters.NOT_READY: [_repair],
    filters.NODE_GROUP: [_join_group],
    "no-nodes-in-scope": [_bring_in_scope],
    "waiting-for-terminating-pods": [_let_go],
}
