"""Remedies on the side of the nodes: opening some that exist, and adding new ones."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis import filter_words
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.analysis.fixes import changes
from vcctl.analysis.fixes.steps import Case, Harm, Remedy, Step
from vcctl.analysis.holds import reservations
from vcctl.objects import keys, quantity, resources
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.placement import REQUIRED
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.quantity import PODS
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import QUEUE
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.gangs import RELEASING, Task
from vcctl.scheduler.api.node_table import Mask

_MOST_NODES = 500
_ONE_A_NODE = (filters.PORTS, filters.ANTI_AFFINITY)


def _homeless(case: Case, task: Task, nodes: Mask | None = None) -> int:
    """At least how many pods like this one find no room; never less than one."""
    shape, node_table = case.simulation.shape(task), case.node_table
    slots = node_table.slots(shape.request, node_table.future, shape.eligible() if nodes is None else nodes)
    return max(case.shapes[shape] - int(slots.sum() if nodes is None else len(slots)), 1)


def _fewest(case: Case, name: str) -> list[Node]:
    """The fewest of the nodes that a filter shuts out that would make up for the room that is missing."""
    task, node_table = filter_words.affected(case.simulation, name, case.needed), case.node_table
    request, closed = case.simulation.shape(task).request, filter_words.shut_out(case.simulation, name, task)
    if name == filters.CORDON:  # not those that vcctl has cordoned on purpose
        closed = closed & np.array([holds.KEY not in node.annotations for node in node_table.nodes], bool)
    roomy = node_table.named(node_table.fitting(request, node_table.future, closed))
    chosen, missing = [], _homeless(case, task)
    for slots, node in sorted(
        zip(node_table.slots(request, node_table.future, closed), roomy, strict=True), key=lambda p: -p[0]
    ):
        if missing > 0:
            chosen.append(node)
            missing -= slots
    return chosen


def _uncordon(case: Case, cause: Cause) -> Iterator[Step]:
    if nodes := _fewest(case, filters.CORDON):
        edits = [changes.patch(NODE, node, {"spec": {"unschedulable": None}}) for node in nodes]
        yield Step(Harm.RELAX, f"Uncordon {words.few(node.name for node in nodes)}", edits)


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
            Harm.RAISE_LIMIT,
            f"Repair {words.few(names)}",
            edits,
            commands=[sentences.kubectl("describe", "node", *names)],
        )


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
    allowed = shape.eligible([filters.CORDON, filters.NOT_READY])
    suitable = node_table.named(node_table.fitting(shape.request, node_table.allocatable, allowed)) or node_table.named(
        allowed
    )
    if not suitable or (shape.cards and shape.cards.claims):
        return
    known = {node.name for node in case.original.all(NODE)}
    model = min(suitable, key=lambda node: (node.name not in known, not node.allocatable.get(resource), node.name))
    offer = model.allocatable | {r: n for r, n in task.request.items() if n > model.allocatable.get(r, 0)}
    count = -(-_homeless(case, task) // min(offer[r] // amount for r, amount in task.request.items()))
    labels = {key: value for key, value in model.labels.items() if key != keys.HOSTNAME}
    if cause.shortages:
        count = max(-(-each.gap // offer[each.resource]) if offer.get(each.resource) else 1 for each in cause.shortages)
        count = 1 + (count - 1) * 5 // 6 if cause.shortages[0].gate == "overcommit" else count
    elif cause.code in _ONE_A_NODE:
        count = _homeless(case, task, shape.eligible() & simulation.inter_pod.passing(cause.code, task.pod, shape))
    elif cause.code == filters.SPREAD:
        key = filters.spreads(task.pod)[0].topology_key
        barren = node_table.domains_without(key, node_table.fitting(shape.request, node_table.future, shape.eligible()))
        labels |= {key: barren[0]} if barren and key != keys.HOSTNAME else {}
    added = len(case.snapshot.all(NODE)) - len(known)
    if added + count > _MOST_NODES:
        return
    room = {name: quantity.render(name, amount) for name, amount in offer.items()}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    taints = [taint for taint in reservations.untainted(model).spec.taints if filters.kind_of(taint) == filters.TAINT]
    spec = {"taints": msgspec.to_builtins(taints)}
    names = (f"{model.name}-new-{added + i}" for i in range(1, count + 1))
    edits = [
        changes.create(NODE, n, "", {"labels": labels | {keys.HOSTNAME: n}}, spec=spec, status=status) for n in names
    ]
    differences = [resources.phrase(r, n) for r, n in offer.items() if n != model.allocatable.get(r) and r != PODS]
    differences += (f"{key}={value}" for key, value in labels.items() if value != model.labels.get(key))
    summary = f"Add {words.count(added + count, 'node')} like {model.name}"
    yield Step(
        Harm.HARDWARE, summary + f", with {words.few(differences)}" * bool(differences), edits, "nodes", commands=[]
    )


_SHORT_OF_NODES = (
    *("cluster-too-small", "cluster-overcommitted", "cluster-full-at-enqueue", "queue-share-exceeded"),
    *("guarantee-reserved-by-others", "queue-held-by-inqueue", "resource-not-offered", "pod-larger-than-any-node"),
    *("gang-larger-than-eligible-nodes", "insufficient-free-resources", "fragmentation"),
    *(filters.POD_SLOTS, filters.ATTACH, filters.SPREAD, *_ONE_A_NODE),
)
REMEDIES: dict[str, Sequence[Remedy]] = {
    **{code: [_add] for code in _SHORT_OF_NODES},
    filters.CORDON: [_uncordon],
    filters.NOT_READY: [_repair],
    filters.NODE_GROUP: [_join_group],
    "no-nodes-in-scope": [_bring_in_scope],
    "waiting-for-terminating-pods": [_let_go],
}
