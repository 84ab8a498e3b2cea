"""Where a queue's figures for vGPU memory and cores are not what its pods hold on the cards."""

from collections.abc import Collection, Iterator

from vcctl.analysis.gpu import accounting
from vcctl.objects.integrations import device_settings
from vcctl.objects.quantity import UNIT, Amounts
from vcctl.objects.resources import figure, phrase
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import Queue
from vcctl.scheduler.api.devices import ledger
from vcctl.scheduler.simulation import Simulation


def notes(simulation: Simulation, queue: Queue, under: Collection[str], charged: Amounts) -> Iterator[str]:
    """`under` are the queues whose pods count for it, and `charged` is what the scheduler's limits count."""
    snapshot, skipped = simulation.snapshot, simulation.devices.skipped
    for resource in sorted(skipped.intersection(queue.capability)):
        yield f"This Volcano ignores {resource} in requests, so the capability does not limit it."
    by_queue = snapshot.derived(_held)
    for resource in sorted({resource for name in under for resource in by_queue.get(name, ())} - skipped):
        held = sum(by_queue.get(name, {}).get(resource, 0) for name in under)
        if held > charged.get(resource, 0):
            limit = queue.capability.get(resource)
            over = f", above the capability of {figure(resource, limit)}" if limit and held > limit else ""
            yield (
                f"Its pods have {phrase(resource, held)}{over}. Volcano's limits count only what a pod requests, "
                "once, however many cards it gets."
            )


def _held(snapshot: Snapshot) -> dict[str, Amounts]:
    found: dict[str, Amounts] = {}
    for node in snapshot.derived(ledger.shared_nodes).values():
        for share in node.shares if node.sharing == ledger.VGPU else ():
            names = snapshot.derived(device_settings.vgpu)
            held = found.setdefault(accounting.queue_of(snapshot, share.pod) or "", {})
            amounts = (
                (names.resource_memory_name, (share.memory or 0) // node.block),
                (names.resource_core_name, share.cores),
            )
            for resource, amount in amounts:
                held[resource] = held.get(resource, 0) + (amount or 0) * UNIT
    return found
