"""Remedies that the job's owner can apply alone to its pods."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from vcctl.analysis import words
from vcctl.analysis.diagnosis import filter_words
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.analysis.fixes import changes, nodes, rules, sizes
from vcctl.analysis.fixes.changes import Operation, put, remove
from vcctl.analysis.fixes.steps import Case, Harm, Remedy, Step
from vcctl.objects import keys, quantity
from vcctl.objects.kubernetes import pods
from vcctl.objects.kubernetes.placement import PREFERRED, REQUIRED
from vcctl.objects.kubernetes.pods import POD, Pod, PodTemplate
from vcctl.objects.kubernetes.selectors import Requirement
from vcctl.objects.quantity import CPU, MEMORY, UNIT
from vcctl.objects.resources import is_gpu, phrase
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE
from vcctl.scheduler.api import filters, gangs
from vcctl.scheduler.api.gangs import UNBORN
from vcctl.scheduler.controllers import podgroup_controller

Podlike = PodTemplate | Pod
_NODE_AFFINITY = "spec", "affinity", "nodeAffinity", REQUIRED


def _selector(case: Case, cause: Cause) -> Iterator[Step]:
    pod = filter_words.affected(case.simulation, filters.SELECTOR, case.needed).pod
    needs = filter_words.requirements(pod)
    wrong = min(needs, key=lambda need: int(case.node_table.meeting([need]).sum()), default=None)
    if wrong is None:
        return

    def edit(each: Podlike, meant: tuple[str, str] | None) -> list[Operation]:
        operations = []
        if [each.spec.node_selector.get(wrong.key)] == wrong.values:
            operations += [remove(["spec", "nodeSelector", wrong.key])] * (not meant or meant[0] != wrong.key)
            operations += [put(["spec", "nodeSelector", meant[0]], meant[1])] if meant else []
        terms = required.node_selector_terms if (required := filters.node_affinity(each.spec)) else []
        places = [(i, j) for i, t in enumerate(terms) for j, need in enumerate(t.match_expressions) if need == wrong]
        if meant:
            right = msgspec.to_builtins(Requirement(meant[0], "In", [meant[1]]))
            paths = (
                changes.pointer([*_NODE_AFFINITY, "nodeSelectorTerms", i, "matchExpressions", j]) for i, j in places
            )
            return operations + [{"op": "replace", "path": path, "value": right} for path in paths]
        return operations + [remove(_NODE_AFFINITY)] * bool(places or any(wrong in t.match_fields for t in terms))

    if near := filter_words.misspelling(case.simulation, wrong):
        is_slip = re.findall(r"\d+", near[1]) == re.findall(r"\d+", wrong.values[0])
        harm, caveat = (Harm.OWN_MISTAKE, "") if is_slip else (Harm.GIVE_UP_RULE, "Check that it can run there.")
        yield from case.edit_pods(harm, f"Select {near[0]}={near[1]}", lambda each: edit(each, near), caveat)
    elif case.is_stuck:
        others = words.few(sorted(set(case.node_table.domains(wrong.key)[1]) - set(wrong.values)))
        caveat = f"Check that it can run on the other nodes{others and f', where {wrong.key} is {others}'}."
        summary = f"Stop selecting nodes by {wrong.key}"
        yield from case.edit_pods(Harm.GIVE_UP_RULE, summary, lambda each: edit(each, None), caveat)


def _tolerate(case: Case, cause: Cause) -> Iterator[Step]:
    """A taint named after a resource is for all who request that. Any other keeps nodes for someone, so a job that
    only waits leaves it alone."""
    found = filter_words.taints_in_the_way(
        case.simulation, filter_words.affected(case.simulation, filters.TAINT, case.needed)
    )
    requested = gangs.demand(case.needed)
    found = [
        (taint, where)
        for taint, where in found
        if taint.key != holds.RESERVED
        and not (nodes.is_warning(taint) or taint.key.startswith("node-role.kubernetes.io/"))
        and (case.is_stuck or taint.key in requested)
    ]
    for taint, _ in sorted(found, key=lambda pair: -int(pair[1].sum()))[:1]:
        match = {"operator": "Equal", "value": taint.value} if taint.value else {"operator": "Exists"}
        toleration = {"key": taint.key, **match, "effect": taint.effect}

        def edit(each: Podlike, toleration: dict[str, str] = toleration) -> list[Operation]:
            if each.spec.tolerations:
                return [put(["spec", "tolerations", "-"], toleration)]
            return [put(["spec", "tolerations"], [toleration])]

        harm, caveat = Harm.RELAX, "Check that these nodes are meant for this job."
        if taint.key in requested or taint.value in (case.finding.queue, case.finding.namespace):
            harm, caveat = Harm.OWN_MISTAKE, ""
        elif case.snapshot.get(QUEUE, taint.value):
            harm, caveat = Harm.PUSH_ASIDE, f"These nodes seem to be kept for queue {taint.value}, so ask first."
        yield from case.edit_pods(harm, f"Tolerate {taint}", edit, caveat)


def _in_resources(each: Podlike, resource: str) -> Iterator[tuple[list[object], quantity.Quantity]]:
    for field, containers in (("containers", each.spec.containers), ("initContainers", each.spec.init_containers)):
        for i, container in enumerate(containers):
            for side, stated in (("requests", container.resources.requests), ("limits", container.resources.limits)):
                if resource in stated:
                    yield ["spec", field, i, "resources", side], stated[resource]


def _rename_resource(case: Case, cause: Cause) -> Iterator[Step]:
    """Only for a slip of the pen. A name that some node lists, or that counts something else, is none."""
    wrong, right = cause.resource or "", cause.subject
    is_real = any(wrong in node.capacity for node in case.node_table.nodes) or right in gangs.demand(case.needed)
    if is_real or not rules.slip_for(wrong, [right]) or not rules.is_same_unit(wrong, right):
        return

    def edit(each: Podlike) -> list[Operation]:
        found = _in_resources(each, wrong)
        return [step for path, amount in found for step in (remove([*path, wrong]), put([*path, right], amount))]

    for step in case.edit_pods(Harm.OWN_MISTAKE, f"Request {right}, not {wrong}", edit):
        stated = case.finding.group.spec.min_resources if case.finding.group and not case.job else None
        if stated and wrong in stated:
            for more in case.edit_group(step.harm, "", "minResources", {wrong: None, right: stated[wrong]}):
                step.changes += more.changes
        yield step


def _smaller_pod(case: Case, cause: Cause) -> Iterator[Step]:
    """Down to what enough nodes have room for. Trimming a little cpu or memory is no loss worth new hardware."""
    resource, size, node_table = cause.resource or "", cause.needed or 0, case.node_table
    large = [task for task in case.needed if task.request.get(resource, 0) >= size]
    if not large:
        return
    shape = case.simulation.shape(large[0])
    rest = {name: amount for name, amount in shape.request.items() if name != resource}
    free = sorted(case.room[node_table.row[resource]][node_table.fitting(rest, case.room, shape.eligible())].tolist())
    grain = 2**20 * UNIT if quantity.is_bytes(resource) else 1 if resource == CPU else UNIT
    fitting = min(free[-len(large) :], default=0) // grain * grain
    if not 0 < fitting < size:
        return

    def edit(each: Podlike) -> list[Operation]:
        cut = pods.requests(each.spec).get(resource, 0) - fitting
        stated = [
            (path, quantity.parse(amount)) for path, amount in _in_resources(each, resource) if path[1] == "containers"
        ]
        main = max(stated, key=lambda pair: pair[1])[0][2] if stated else None
        own = {str(path[4]): (path, amount) for path, amount in stated if path[2] == main}
        asked = own.get("requests", own.get("limits", ([], 0)))[1]
        sides = (path for path, amount in own.values() if amount == asked)
        return (
            [put([*path, resource], quantity.render(resource, asked - cut)) for path in sides]
            if 0 < cut < asked
            else []
        )

    harm = Harm.RELAX if resource in (CPU, MEMORY) and fitting * 10 >= size * 9 else Harm.SHRINK
    yield from case.edit_pods(harm, f"Request {phrase(resource, fitting)} per pod", edit)


def _split_pods(case: Case, cause: Cause) -> Iterator[Step]:
    """A pod with more accelerators than a node has becomes several that each fill one."""
    job, resource, size, most = case.job, cause.resource or "", cause.needed or 0, cause.available or 0
    if not (job and len(job.spec.tasks) == 1 and is_gpu(resource) and 0 < most < size and size % most == 0):
        return
    task, parts = job.spec.tasks[0], size // most
    stated = list(_in_resources(task.template, resource))
    if task.partition_policy or any(quantity.parse(amount) != size for _, amount in stated):
        return
    count, base = task.replicas * parts, ["spec", "tasks", 0]
    operations = [put([*base, "template", *path, resource], quantity.render(resource, most)) for path, _ in stated]
    operations += (put(path, count) for path in sizes.COUNTS)
    summary = f"Run it as {count} pods of {phrase(resource, most)}"
    yield from case.resubmit(Harm.GIVE_UP_RULE, summary, operations, "Its program must be able to use several nodes.")


def _smaller_share(case: Case, cause: Cause) -> Iterator[Step]:
    task = next((task for task in case.needed if case.simulation.shape(task).cards), None)
    nodes = [node.name for node in case.node_table.named(case.simulation.shape(task).eligible())] if task else []
    for less in case.simulation.devices.smaller(task.pod, nodes, len(case.needed)) if task else ():
        ((resource, amount),) = less.items()

        def edit(
            each: Podlike, resource: str = resource, stated: str = quantity.render(resource, amount)
        ) -> list[Operation]:
            return [put([*path, resource], stated) for path, _ in _in_resources(each, resource)]

        yield from case.edit_pods(Harm.SHRINK, f"Request {phrase(resource, amount)}", edit)


def _give_requests(case: Case, cause: Cause) -> Iterator[Step]:
    def edit(each: Podlike) -> list[Operation]:
        idle = len(pods.requests(each.spec)) == 1 and bool(each.spec.containers)
        return [put(["spec", "containers", 0, "resources"], {"requests": {CPU: "10m"}})] * idle

    yield from case.edit_pods(Harm.RELAX, "Have the pods request some cpu", edit)


def _drop_ports(case: Case, cause: Cause) -> Iterator[Step]:
    def edit(each: Podlike) -> list[Operation]:
        ports = ((i, j, port) for i, c in enumerate(each.spec.containers) for j, port in enumerate(c.ports))
        return [remove(["spec", "containers", i, "ports", j, "hostPort"]) for i, j, port in ports if port.host_port]

    if not any(task.pod.spec.host_network for task in case.needed):
        yield from case.edit_pods(Harm.GIVE_UP_RULE, "Drop the host port", edit)


def _prefer(case: Case, cause: Cause) -> Iterator[Step]:
    anti = cause.code == filters.ANTI_AFFINITY
    base = ["spec", "affinity", "podAntiAffinity" if anti else "podAffinity"]

    def edit(each: Podlike) -> list[Operation]:
        affinity = each.spec.affinity
        rules = affinity and (affinity.pod_anti_affinity if anti else affinity.pod_affinity)
        if not rules or not rules.required:
            return []
        wishes = [*rules.preferred, *({"weight": 100, "podAffinityTerm": term} for term in rules.required)]
        return [remove([*base, REQUIRED]), put([*base, PREFERRED], msgspec.to_builtins(wishes))]

    yield from case.edit_pods(Harm.GIVE_UP_RULE, f"Make its pod {'anti-' * anti}affinity a preference", edit)


def _soften_spread(case: Case, cause: Cause) -> Iterator[Step]:
    def edit(each: Podlike) -> list[Operation]:
        operations = []
        for i, rule in enumerate(each.spec.topology_spread_constraints):
            path = ["spec", "topologySpreadConstraints", i]
            if rule.when_unsatisfiable == "DoNotSchedule":
                operations += [put([*path, "whenUnsatisfiable"], "ScheduleAnyway")]
                operations += [remove([*path, "minDomains"])] * bool(rule.min_domains)
        return operations

    yield from case.edit_pods(Harm.GIVE_UP_RULE, "Make its topology spread ScheduleAnyway", edit)


def _higher_tier(case: Case, cause: Cause) -> Iterator[Step]:
    network = case.simulation.network
    now = network.highest_tier(case.gang.group.spec.network_topology) if case.gang else None
    if now is not None:
        tier = min((each for each in network.tiers if each > now), default=None)
        wish = {"mode": "hard", "highestTierAllowed": tier, "highestTierName": None} if tier else {"mode": "soft"}
        summary = f"Allow network tier {tier}" if tier else "Make its network topology soft"
        yield from case.edit_group(Harm.RELAX, summary, "networkTopology", wish)


def annotate(case: Case, each: Podlike, key: str, value: str) -> list[Operation]:
    if each.metadata.annotations:
        return [put(["metadata", "annotations", key], value)]
    whole = put(["metadata", "annotations"], {key: value})
    if not case.original.is_live:
        return changes.key_by_key(whole)
    return [whole if each.metadata.labels else put(["metadata"], {"annotations": {key: value}})]


def _large_first(case: Case, cause: Cause) -> Iterator[Step]:
    def size(request: quantity.Amounts) -> float:
        return case.simulation.node_table.dominant_share(
            {r: amount for r, amount in request.items() if r != quantity.PODS}
        )

    sizes, base = sorted({size(task.request) for task in case.needed}), max(task.priority for task in case.needed)

    def wish(each: Podlike) -> dict[str, str]:
        rank = sum(smaller < size(pods.requests(each.spec)) for smaller in sizes)
        return {keys.TASK_PRIORITY: str(base + rank)} if rank else {}

    def edit(each: Podlike) -> list[Operation]:
        return annotate(case, each, keys.TASK_PRIORITY, note[keys.TASK_PRIORITY]) if (note := wish(each)) else []

    summary = "Have the larger pods placed first"
    if case.job:
        yield from case.edit_pods(Harm.OWN_MISTAKE, summary, edit)
    elif edits := [changes.patch(POD, p, {"metadata": {"annotations": wish(p)}}) for p in case.finding.pods if wish(p)]:
        yield Step(Harm.OWN_MISTAKE, summary, edits)


def _ungate(case: Case, cause: Cause) -> Iterator[Step]:
    gated = [task for task in case.needed if case.simulation.is_gated(task)]
    summary = f"Remove scheduling gate {words.few(g.name for task in gated for g in task.pod.spec.scheduling_gates)}"
    if any(task.state == UNBORN for task in gated):
        yield from case.edit_pods(
            Harm.RELAX, summary, lambda p: [remove(["spec", "schedulingGates"])] * bool(p.spec.scheduling_gates)
        )
    else:
        edits = [changes.patch(POD, task.pod, {"spec": {"schedulingGates": None}}) for task in gated]
        yield Step(Harm.RELAX, f"{summary}, if its owner agrees", edits)


def _to_volcano(case: Case, cause: Cause) -> Iterator[Step]:
    """For a job that is not submitted yet. Its pods are tried as one gang, so that the fix holds for all of them."""
    waiting, scheduler = case.finding.pods, case.simulation.scheduler.names[0]
    if not waiting or not all(pod.is_foreseen and not pod.group for pod in waiting):
        return
    group = podgroup_controller.podgroup_for_pod(case.snapshot, waiting[0])
    spec = msgspec.structs.replace(
        group.spec, min_member=len(waiting), min_resources=quantity.rendered(case.finding.needs)
    )
    owners = {"ownerReferences": msgspec.to_builtins(group.metadata.owner_references)}
    edit = [put(["spec", "schedulerName"], scheduler), put(["metadata", "annotations", keys.GROUP], group.name)]
    edits = [changes.create(PODGROUP, group.name, group.namespace, owners, spec=msgspec.to_builtins(spec))]
    edits += (changes.resubmit(POD, pod, edit) for pod in waiting)
    yield Step(Harm.OWN_MISTAKE, f"Set the schedulerName of its pods to {scheduler}", edits, commands=[])


REMEDIES: dict[str, Sequence[Remedy]] = {
    "other-scheduler": [_to_volcano],
    "resource-not-offered": [_rename_resource],
    "scheduling-gated": [_ungate],
    "backfill-disabled": [_give_requests],
    "pod-larger-than-any-node": [_split_pods, _smaller_pod],
    "greedy-placement-failed": [_large_first],
    filters.CARDS: [_smaller_share],
    filters.SELECTOR: [_selector],
    filters.TAINT: [_tolerate],
    filters.PORTS: [_drop_ports],
    filters.AFFINITY: [_prefer],
    filters.ANTI_AFFINITY: [_prefer],
    filters.SPREAD: [_soften_spread],
    filters.TOPOLOGY: [_higher_tier],
}
