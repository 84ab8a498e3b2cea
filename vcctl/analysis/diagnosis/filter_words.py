"""What to say about a node filter that has been found to block a gang."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.analysis.holds import status as hold_status
from vcctl.errors import nearest
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.placement import Taint
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.kubernetes.selectors import LabelSelector, Requirement
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.api.node_table import Mask, NodeTable, exactly
from vcctl.scheduler.simulation import Simulation

LABELS = {
    filters.SELECTOR: "node selector",
    filters.CORDON: "not cordoned",
    filters.NOT_READY: "ready",
    filters.TAINT: "taints",
    filters.NODE_GROUP: "node group",
    filters.VOLUME: "volume topology",
    filters.PORTS: "host ports",
    filters.AFFINITY: "pod affinity",
    filters.ANTI_AFFINITY: "pod anti-affinity",
    filters.SPREAD: "topology spread",
    filters.CARDS: "shared cards",
    filters.GROUP_LIMIT: "node group limits",
    filters.REVOCABLE: "revocable zones",
    filters.ZONE_CLOSED: "zone hours",
    filters.NUMA_POLICY: "NUMA policy",
    filters.NUMA_CORES: "NUMA cores",
    filters.PROPORTIONAL: "proportional reserve",
}


def requirements(pod: Pod) -> list[Requirement]:
    """Of its node selector, and of its required node affinity."""
    terms = required.node_selector_terms if (required := filters.node_affinity(pod.spec)) else []
    return exactly(pod.spec.node_selector) + [
        need for term in terms for need in term.match_expressions + term.match_fields
    ]


def misspelling(simulation: Simulation, need: Requirement) -> tuple[str, str] | None:
    """The label that a requirement which no node meets was most likely meant to name."""
    node_table = simulation.node_table
    if need.operator != "In" or not need.values or node_table.meeting([need]).any():
        return None
    key: str | None = need.key
    if not node_table.domains(need.key)[1]:
        key = nearest(need.key, {label for node in node_table.nodes[:500] for label in node.labels})
    values = {value.lower(): value for value in islice(node_table.domains(key)[1], 500)} if key else {}
    near = nearest(need.values[0].lower(), values)
    return (key, values[near]) if key and near else None


def shut_out(simulation: Simulation, name: str, task: Task) -> Mask:
    """The nodes that are large enough for the pod and that this filter closes to it, alone if there are any such."""
    node_table, shape = simulation.node_table, simulation.shape(task)
    closed = node_table.fitting(shape.request, node_table.allocatable, ~shape.passes.get(name, node_table.everywhere))
    alone = closed & shape.eligible([name])
    return alone if alone.any() else closed


def taints_in_the_way(simulation: Simulation, task: Task) -> list[tuple[Taint, Mask]]:
    closed = shut_out(simulation, filters.TAINT, task)
    taints = filters.untolerated(simulation.node_table, task.pod, "NoSchedule", "NoExecute")
    return [
        (taint, nodes & closed)
        for taint, nodes in taints
        if filters.kind_of(taint) == filters.TAINT and (nodes & closed).any()
    ]


def affected(simulation: Simulation, name: str, needed: Sequence[Task]) -> Task:
    return next((task for task in needed if name in simulation.shape(task).passes), needed[0])


def static(simulation: Simulation, name: str, needed: Sequence[Task], lifted: Collection[str]) -> Cause:
    node_table, task = simulation.node_table, affected(simulation, name, needed)
    passing = simulation.shape(task).passes.get(name, node_table.everywhere)
    if name in simulation.inter_pod.of_plugins:
        closed = shut_out(simulation, name, task)
        return _of_plugin(simulation, name, task, closed if closed.any() else ~passing)
    nodes = "" if name == filters.SELECTOR else _listed(node_table, shut_out(simulation, name, task))
    match name:
        case filters.SELECTOR:
            needs = requirements(task.pod)
            unmet = next((need for need in needs if not node_table.meeting([need]).any()), None)
            message = f"Only {np.count_nonzero(passing)} of {node_table.size} nodes match {_selector(needs)}."
            if not passing.any():
                near = unmet and misspelling(simulation, unmet)
                message = f"No node matches {_selector([unmet] if unmet else needs)}."
                message += f" Some nodes have {near[0]}={near[1]}." if near else ""
        case filters.CORDON:
            message = f"It would fit if these nodes were uncordoned: {nodes}."
            cordoned = node_table.named(shut_out(simulation, name, task))
            if hold := next(iter(hold_status.on(NODE, cordoned, simulation.snapshot.now).values()), None):
                detail = f"{hold.name} was {hold.summary}. " + hold.outlook
                return Cause(name, message, detail=sentences.private(detail, public=""))
        case filters.NOT_READY:
            message = f"It would fit with nodes that are not ready: {nodes}."
        case filters.TAINT:
            taints = words.few(str(taint) for taint, _ in taints_in_the_way(simulation, task))
            message = f"It does not tolerate {taints} on {nodes}."
        case filters.NODE_GROUP:
            likes, _ = simulation.node_groups(simulation.shape(task).queue)
            allowed = words.few(likes.required + likes.preferred)
            bound = f"node group {allowed}" if allowed else "no node group"
            message = f"Its queue is bound to {bound}, which leaves out {nodes}."
        case _:
            claims = words.few(filters.claims(task.pod))
            reachable = _listed(node_table, passing) or "nodes that are gone"
            message = f"The volume of claim {claims} can be reached only from {reachable}."
    return Cause(name, message)


def dynamic(simulation: Simulation, gang: Gang, name: str, needed: Sequence[Task], lifted: Collection[str]) -> Cause:
    node_table = simulation.node_table
    task = next((t for t in needed if name in simulation.inter_pod.constraints(t.pod)), needed[0])
    if name == filters.CARDS:
        return _cards(simulation, needed, lifted)
    pod, shape, members = task.pod, simulation.shape(task), words.count(len(needed), "pod")
    roomy = node_table.fitting(shape.wants(filters.DYNAMIC), node_table.future, shape.eligible(lifted))
    left = roomy & simulation.inter_pod.passing(name, pod, shape, lifted) if name in LABELS else roomy
    if name in simulation.inter_pod.of_plugins:
        refusing = roomy & ~left
        cause = _of_plugin(simulation, name, task, refusing if refusing.any() else roomy)
        if left.any() and len(needed) > 1:
            cause.message = f"The nodes take some of its {members}, but not all. " + cause.message
        return cause
    open_nodes = words.count(int(left.sum()), "node")
    match name:
        case filters.POD_SLOTS:
            message = f"The nodes with free resources are at their pod limit: {_listed(node_table, roomy)}."
        case filters.ATTACH:
            message = f"The nodes with free resources cannot attach its volumes: {_listed(node_table, roomy)}."
        case filters.PORTS:
            ports = words.few(str(number) for _, number, _ in filters.host_ports(pod))
            message = f"Each of its {members} needs host port {ports}, which is free on {open_nodes} where a pod fits."
        case filters.AFFINITY:
            term = filters.attractions(pod)[0]
            message = f"It must share its {term.topology_key} with a pod that has {_labels(term.label_selector)}"
            alive = simulation.inter_pod.passing(name, pod, shape).any()
            message += ", and too few resources are free there." if alive else ", and none runs."
        case filters.ANTI_AFFINITY:
            terms = filters.repulsions(pod)
            message = f"Other pods' anti-affinity leaves {open_nodes} with free resources for its {members}."
            if terms:
                key = terms[0].topology_key
                places = len(set(node_table.domains(key)[0][left].tolist()))
                message = (
                    f"No pod with {_labels(terms[0].label_selector)} may share a {key} with its own, "
                    f"which leaves {words.count(places, 'place')} with free resources for its {members}."
                )
        case filters.SPREAD:
            rule = filters.spreads(pod)[0]
            barren = words.few(node_table.domains_without(rule.topology_key, roomy))
            message = f"Its pods cannot be spread over {rule.topology_key} with a skew of at most {rule.max_skew}"
            message += f": no pod fits in {barren}." if barren else "."
        case _:
            wishes = [gang.group.spec.network_topology, *(policy.network_topology for policy in gang.policies)]
            tier = min(tier for wish in wishes if (tier := simulation.network.highest_tier(wish)) is not None)
            message = f"It fits the cluster, but not within one HyperNode of tier {tier:g} or lower."
    return Cause(name, message)


def _of_plugin(simulation: Simulation, name: str, task: Task, nodes: Mask) -> Cause:
    """What the nodes say that come nearest to taking the pod; among equals, what most of them say."""
    node_filter, shape = simulation.inter_pod.of_plugins[name], simulation.shape(task)
    refusals = {node: node_filter.refusal(task.pod, shape, node) for node in nodes.nonzero()[0][:200].tolist()}
    counts = Counter(refusal for refusal in refusals.values() if refusal.reason)
    if not counts:
        return Cause(name, f"Too few nodes pass the check of {LABELS[name]}.")
    best = max(counts, key=lambda each: (each.available or 0, bool(each.subject), counts[each]))
    names = words.few(simulation.node_table.nodes[node].name for node, each in refusals.items() if each == best)
    return Cause(name, f"On {names}: {best.reason}.", best.resource, best.needed, best.available, subject=best.subject)


def _cards(simulation: Simulation, needed: Sequence[Task], lifted: Collection[str]) -> Cause:
    task = next(task for task in needed if simulation.shape(task).cards)
    node_table, shape = simulation.node_table, simulation.shape(task)
    roomy = node_table.fitting(shape.request, node_table.future, shape.eligible(lifted))
    roomy = roomy if roomy.any() else node_table.fitting(shape.request, node_table.allocatable, shape.eligible(lifted))
    refusals = {
        node.name: refusal
        for node in node_table.named(roomy)[:200]
        if shape.cards and (refusal := simulation.devices.refusal(shape.cards, node.name))
    }
    if not refusals:
        alike = sum(simulation.shape(each) is shape for each in needed)
        count, refusal = simulation.devices.tally(task.pod, (node.name for node in node_table.named(roomy)), alike)
        if refusal:
            return Cause(refusal[0], f"The cards take {count} of its {alike} pods. For the next: {refusal[1]}.")
        code = "dra-claim-unsatisfied" if shape.cards and shape.cards.claims else filters.CARDS
        return Cause(code, "The free cards serve some of its pods, but not all that it needs.")
    (code, reason), _ = Counter(refusals.values()).most_common(1)[0]
    nodes = words.few(name for name, refusal in refusals.items() if refusal == (code, reason))
    return Cause(code, f"On {nodes}: {reason}.")


def _listed(node_table: NodeTable, nodes: Mask) -> str:
    found = nodes.nonzero()[0]
    return words.few((node_table.nodes[i].name for i in found[:3]), total=len(found))


def _selector(needs: Sequence[Requirement]) -> str:
    def term(need: Requirement) -> str:
        if need.operator == "In" and len(need.values) == 1:
            return f"{need.key}={need.values[0]}"
        return f"{need.key} {need.operator} {','.join(need.values)}".strip()

    return words.few(map(term, needs)) or "its node affinity"


def _labels(selector: LabelSelector | None) -> str:
    needs = exactly(selector.match_labels) + selector.match_expressions if selector else []
    return _selector(needs) if needs else "any labels"
