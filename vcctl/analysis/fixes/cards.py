"""Remedies for pods that ask for a part of a card. Each keeps the amount that was meant, in the unit that nodes use."""

from collections import Counter
from collections.abc import Iterator, Sequence

from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.analysis.fixes import changes
from vcctl.analysis.fixes.changes import Operation, put, remove
from vcctl.analysis.fixes.steps import Case, Harm, Remedy, Step
from vcctl.objects import quantity
from vcctl.objects.integrations import gpu_marks
from vcctl.objects.integrations.device_settings import HAMI_DEFAULTS
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import Pod, PodTemplate
from vcctl.objects.quantity import UNIT
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.devices import ledger, vgpu
from vcctl.scheduler.api.devices.ledger import MIB, SHARE_MEMORY, SHARE_NUMBER, VGPU, SharedGpuNode


def _nodes(case: Case) -> list[SharedGpuNode]:
    """The vGPU nodes that the gang's first pod may use."""
    shared = case.snapshot.derived(ledger.shared_nodes)
    eligible = case.node_table.named(case.simulation.shape(case.needed[0]).eligible()) if case.needed and shared else ()
    return [found for node in eligible if (found := shared.get(node.name)) and found.sharing == VGPU and found.cards]


def _sides(each: PodTemplate | Pod) -> Iterator[tuple[list[object], dict[str, quantity.Quantity]]]:
    for i, container in enumerate(each.spec.containers):
        for side, stated in (("requests", container.resources.requests), ("limits", container.resources.limits)):
            yield ["spec", "containers", i, "resources", side], stated


def _in_vgpu_terms(case: Case, cause: Cause) -> Iterator[Step]:
    """For a request in percent, or in the words of HAMi or gpu-share, where only Volcano's vGPUs are on offer."""
    if not (nodes := _nodes(case)):
        return
    names = vgpu.names(case.snapshot, case.simulation.scheduler.release)
    sizes = Counter((card.memory or 0, node.block) for node in nodes for card in node.cards or ())
    (size, block), _ = sizes.most_common(1)[0]
    of_card, in_mib = (names.resource_memory_name, size // block, 100), (names.resource_memory_name, MIB, block)
    terms = {
        **dict.fromkeys((vgpu.PERCENTAGE, HAMI_DEFAULTS.resource_memory_percentage_name), of_card),
        **dict.fromkeys((SHARE_MEMORY, HAMI_DEFAULTS.resource_memory_name), in_mib),
        **dict.fromkeys((SHARE_NUMBER, HAMI_DEFAULTS.resource_count_name), (names.resource_count_name, 1, 1)),
        HAMI_DEFAULTS.resource_core_name: (names.resource_core_name, 1, 1),
    }
    request = case.needed[0].request
    terms = {wrong: term for wrong, term in terms.items() if not case.node_table.total.get(wrong)}
    if cause.resource not in terms or cause.resource not in request:
        return

    def translated(stated: dict[str, quantity.Quantity]) -> dict[str, str | None]:
        """None removes. An amount that is already stated in the right terms stays."""
        found: dict[str, str | None] = {}
        for wrong in sorted(terms.keys() & stated.keys()):
            right, times, per = terms[wrong]
            found[wrong] = None
            if right not in stated:
                found[right] = str(-(-quantity.parse(stated[wrong]) * times // (per * UNIT)))
        return found

    def edit(each: PodTemplate | Pod) -> list[Operation]:
        return [
            remove([*path, resource]) if amount is None else put([*path, resource], amount)
            for path, stated in _sides(each)
            for resource, amount in translated(stated).items()
        ]

    shown = translated({resource: amount // UNIT for resource, amount in request.items()})
    added = words.few(f"{amount} {resource}" for resource, amount in shown.items() if amount)
    dropped = words.few(resource for resource, amount in shown.items() if amount is None)
    summary = f"Request {added}, not {dropped}" if added else f"Stop requesting {dropped}"
    if added and (percent := next((request[r] // UNIT for r in shown if terms.get(r) == of_card), None)):
        summary += f" ({percent}% of a {size // MIB} MiB card)"
    minimum = case.finding.group.spec.min_resources if case.finding.group and not case.job else None
    for step in case.edit_pods(Harm.OWN_MISTAKE, summary, edit):
        for more in case.edit_group(step.harm, "", "minResources", translated(minimum)) if minimum else ():
            step.changes += more.changes
        yield step


def _size_of_smallest(case: Case, cause: Cause) -> Iterator[Step]:
    """Before v1.14 a request for whole cards of unequal sizes fits only if it names the amount."""
    demand = next((found for shape in case.shapes if (found := shape.cards and shape.cards.cards)), None)
    sizes = {(card.memory or 0) // node.block for node in _nodes(case) for card in node.cards or ()}
    if not demand or not demand.one_size or len(sizes) < 2 or min(sizes) * 4 < max(sizes):
        return
    names = vgpu.names(case.snapshot, case.simulation.scheduler.release)
    memory, least = names.resource_memory_name, str(min(sizes))

    def edit(each: PodTemplate | Pod) -> list[Operation]:
        whole = (path for path, stated in _sides(each) if names.resource_count_name in stated and memory not in stated)
        return [put([*path, memory], least) for path in whole]

    yield from case.edit_pods(Harm.RELAX, f"Request {least} {memory}, the size of the smallest card", edit)


def _any_mode(case: Case, cause: Cause) -> Iterator[Step]:
    def edit(each: PodTemplate | Pod) -> list[Operation]:
        is_stated = gpu_marks.VGPU_MODE in each.metadata.annotations
        return [remove(["metadata", "annotations", gpu_marks.VGPU_MODE])] if is_stated else []

    summary = f"Accept any way of sharing a card: remove the annotation {gpu_marks.VGPU_MODE}"
    yield from case.edit_pods(Harm.GIVE_UP_RULE, summary, edit)


def _upgrade_plugin(case: Case, cause: Cause) -> Iterator[Step]:
    """Tried in the model as the list of cards that a newer plugin writes."""
    old = [node for node in case.snapshot.all(NODE) if gpu_marks.VGPU_REGISTER in node.annotations]
    shared, edits, names = case.snapshot.derived(ledger.shared_nodes), [], []
    for node in old if case.simulation.scheduler.has("vgpu-modes") else ():
        if (found := shared.get(node.name)) and found.cards and not any(card.mode for card in found.cards):
            register = node.annotations[gpu_marks.VGPU_REGISTER].replace(":", f",{gpu_marks.CORE_MODE}:")
            edits.append(changes.patch(NODE, node, {"metadata": {"annotations": {gpu_marks.VGPU_REGISTER: register}}}))
            names.append(node.name)
    if edits:
        yield Step(Harm.REPAIR, f"Upgrade volcano-vgpu-device-plugin on {words.few(names)}", edits, commands=[])


REMEDIES: dict[str, Sequence[Remedy]] = {
    "resource-not-offered": [_in_vgpu_terms],
    filters.CARDS: [_upgrade_plugin, _size_of_smallest, _any_mode],
}
