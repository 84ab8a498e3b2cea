"""What each container asked for against what it uses, and which GPUs are allocated and not used."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from vcctl.analysis.gpu import accounting, stacks
from vcctl.analysis.gpu.stacks import GpuDevice
from vcctl.objects import accelerators, clock, ownership
from vcctl.objects.integrations import device_settings
from vcctl.objects.integrations.readings import Use
from vcctl.objects.kubernetes.dra import DEVICE_CLAIM, is_gpu_driver
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api.devices import ledger
from vcctl.scheduler.api.devices.ledger import MIB, Card, Share

IDLE_SECONDS = 60.0
QUIET_PERCENT = 1.0
"""Below this a card or container counts as not computing."""
_FOUR_SLICES = re.compile("A30|RTX.PRO.6000")


class Part(Struct, gc=False):
    """A container on one card."""

    uuid: str | None
    fraction: float | None
    """Of a physical card."""
    memory: int | None = None
    cores: int | None = None
    memory_used: int | None = None
    utilization: float | None = None
    last_kernel: float | None = None

    @property
    def is_quiet(self) -> bool:
        """Nothing computes without memory."""
        return self.memory_used == 0 if self.utilization is None else self.utilization < QUIET_PERCENT


class Holder(Struct, kw_only=True):
    """A container that holds GPUs. Sums are None unless every card's figure is known."""

    pod: Pod
    container: str
    sharing: str | None
    parts: list[Part]
    job: str = ""
    queue: str | None = None

    @property
    def node(self) -> str:
        return ledger.node_of(self.pod)

    @property
    def gpus(self) -> float | None:
        total = _sum(part.fraction for part in self.parts)
        return None if total is None else round(total, 3)

    @property
    def memory(self) -> float | None:
        return _sum(part.memory for part in self.parts)

    @property
    def memory_used(self) -> float | None:
        return _sum(part.memory_used for part in self.parts)

    @property
    def cores(self) -> float | None:
        """Percent of each card."""
        return _mean([part.cores for part in self.parts])

    @property
    def utilization(self) -> float | None:
        return _mean([part.utilization for part in self.parts])

    @property
    def last_kernel(self) -> float | None:
        return min((part.last_kernel for part in self.parts if part.last_kernel is not None), default=None)

    @property
    def is_measured(self) -> bool:
        return any(p.is_quiet or p.utilization is not None or p.last_kernel is not None for p in self.parts)


class Idle(Struct):
    holder: Holder
    gpus: float | None
    seconds: float | None
    """None where the evidence is one sample."""
    evidence: str


def holders(snapshot: Snapshot) -> list[Holder]:
    found: dict[tuple[str, str, str], Holder] = {}

    def add(share: Share, sharing: str | None, part: Part) -> None:
        key = (*share.pod.key, share.container)
        if key not in found:
            job, queue = ownership.label_of(snapshot, share.pod), accounting.queue_of(snapshot, share.pod)
            found[key] = Holder(
                pod=share.pod, container=share.container, sharing=sharing, parts=[], job=job, queue=queue
            )
        found[key].parts.append(part)

    for account in snapshot.derived(accounting.accounts):
        for gpu in account.devices:
            for share in gpu.shares:
                if share.pod.spec.containers:  # else a claim, standing in for pods that were not read
                    add(share, account.sharing, _part(gpu, share))
    seated = {key[:2] for key in found}
    for pod in snapshot.all(POD):
        if pod.holds_room and pod.key not in seated:
            for share, sharing in _unseated(snapshot, pod):
                read = snapshot.derived(stacks.readings).get(pod.node, ())
                reading = next((each for each in read if each.uuid == share.card), None)
                card = Card(id=share.card, uuid=share.card if share.cores is not None else None, slots=None)
                part = _part(GpuDevice(card, [], reading), share)
                part.fraction, part.cores = share.part, share.cores
                add(share, sharing, part)
    return [found[key] for key in sorted(found)]


def physical(snapshot: Snapshot) -> dict[tuple[str, str], float]:
    """By pod, the physical cards that it holds, where its node or its claims know better than its request."""
    held: dict[tuple[str, str], float] = defaultdict(float)
    fittings = filter(None, (accounting.divided(snapshot, node) for node in snapshot.all(NODE)))
    for fitting in (*fittings, *stacks.claimed(snapshot).values()):
        for gpu in fitting.devices:
            for share in gpu.shares:
                held[share.pod.key] += fraction(gpu, share) or 0
    return dict(held)


def idle(holder: Holder, longer_than: float | None = None) -> Idle | None:
    """With `longer_than`, only the age of the last kernel counts as evidence."""
    quiet = [part for part in holder.parts if part.is_quiet]
    busy = any((part.utilization or 0) >= QUIET_PERCENT for part in holder.parts)
    kernel = holder.last_kernel
    # One kernel may run for hours, so its age counts only while nothing computes.
    if kernel is not None and not busy and kernel >= (IDLE_SECONDS if longer_than is None else longer_than):
        return Idle(holder, holder.gpus, kernel, f"no kernel for {clock.age(kernel)}")
    if longer_than is not None or not quiet or (kernel is not None and not busy):
        return None
    which = "" if len(quiet) == len(holder.parts) else f"{len(quiet)} of {len(holder.parts)} cards "
    amount = _sum(part.fraction for part in quiet)
    return Idle(holder, None if amount is None else round(amount, 3), None, f"{which}at 0% in one sample")


def by_queue(found: Iterable[Idle]) -> list[tuple[str | None, float, int]]:
    """Queue, idle GPUs and containers; the most GPUs first."""
    groups = defaultdict(list)
    for each in found:
        groups[each.holder.queue].append(each.gpus or 0)
    totals = [(queue, round(sum(amounts), 3), len(amounts)) for queue, amounts in groups.items()]
    return sorted(totals, key=lambda total: (-total[1], total[0] or ""))


def _sum(figures: Iterable[float | None]) -> float | None:
    total: float = 0
    for figure in figures:
        if figure is None:
            return None
        total += figure
    return total


def _mean(figures: Sequence[float | None]) -> float | None:
    total = _sum(figures)
    return None if total is None else round(total / len(figures), 1)


def _part(gpu: GpuDevice, share: Share) -> Part:
    card, reading = gpu.card, gpu.reading
    whole = share.memory is None and share.part in (None, 1) and card.slots in (1, None)
    part = Part(None, fraction(gpu, share), card.memory if whole else share.memory)
    part.cores = card.cores if whole else share.cores
    uses = [u for u in reading.uses if (u.namespace, u.pod) == share.pod.key] if reading else []
    uses = [use for use in uses if use.container == share.container or not share.container]
    if not (gpu.certain or uses or share.cores is not None):
        return part
    part.uuid = card.uuid
    if measured := [use for use in uses if use != Use(use.namespace, use.pod, use.container)]:
        use = measured[0]
        part.memory_used, part.utilization, part.last_kernel = (
            use.memory_used_bytes,
            use.utilization_percent,
            use.last_kernel_seconds,
        )
    elif reading and card.mode != "mig":
        # The card's figures are the container's if it has the card to itself. If the card is at rest, so is everyone.
        alone = whole and len(gpu.shares) == 1
        part.memory_used = reading.memory_used_bytes if alone else None
        at_rest = reading.utilization_percent is not None and reading.utilization_percent < QUIET_PERCENT
        part.utilization = reading.utilization_percent if alone or at_rest else None
    return part


def fraction(gpu: GpuDevice, share: Share) -> float | None:
    """Of memory and cores, the larger part. A MIG instance counts its slices, of a card's 7, or 4 on some models."""
    card = gpu.card
    if share.part is not None:
        return share.part
    if share.memory is not None:
        return max(share.memory / card.memory if card.memory else 0, (share.cores or 0) / (card.cores or 100))
    size = 1.0
    if card.profile:
        slices = card.profile.partition("g.")[0].rpartition(".")[2]
        if not (slices.isascii() and slices.isdigit()):
            return None
        size = int(slices) / (4 if _FOUR_SLICES.search(card.model) else 7)
    return size / max(card.slots or 1, len(gpu.shares))


def _unseated(snapshot: Snapshot, pod: Pod) -> Iterator[tuple[Share, str | None]]:
    """What the pod alone tells, where its node or the node's list of cards could not be read."""
    if sharing := ledger.stack_of(pod):
        factor = snapshot.derived(device_settings.vgpu).gpu_memory_factor if sharing == ledger.VGPU else 1
        try:
            yield from ((share, sharing) for share in ledger.shares(pod, sharing, MIB * max(factor, 1)))
            return
        except ValueError:
            pass
    for resource in accelerators.advertised(pod.requests):
        row = accelerators.of(resource)
        for container, count in stacks.asked(pod, resource):
            if row and row.role in (accelerators.Role.COMPUTE, accelerators.Role.PARTITION):
                yield Share(pod, container, "", part=float(count * row.size)), sharing
                continue
            yield from [(Share(pod, container, ""), sharing)] * min(count, ledger.MOST_CARDS)
    for entry in pod.spec.resource_claims + pod.status.resource_claim_statuses:
        claim = snapshot.get(DEVICE_CLAIM, entry.resource_claim_name or "", pod.namespace)
        for result in claim.held if claim else ():
            if is_gpu_driver(result.driver):
                yield Share(pod, "", "", result.consumed("memory")), stacks.DRA
