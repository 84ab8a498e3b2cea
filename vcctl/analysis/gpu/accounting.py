"""GPU accounting: each node's cards, which of them are held, and which of the free ones a pod could really get."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct

from vcctl import sentences
from vcctl.analysis.gpu import stacks
from vcctl.analysis.gpu.stacks import DRA, NONE, Fitting, GpuDevice
from vcctl.analysis.words import few
from vcctl.objects import keys, ownership
from vcctl.objects.integrations import device_settings
from vcctl.objects.integrations.readings import READING
from vcctl.objects.kubernetes.core import CONFIG_MAP
from vcctl.objects.kubernetes.dra import DEVICE_CLAIM, SLICE
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind
from vcctl.objects.quantity import CPU, MEMORY, PODS, UNIT
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.scheduler.api.devices import ledger
from vcctl.scheduler.api.devices.ledger import VGPU, Load
from vcctl.sentences import Text

POD_SIZES = (1, 2, 4, 8)
BESIDE = {CPU: (UNIT, "no CPU left"), MEMORY: (UNIT << 30, "no memory left"), PODS: (UNIT, "no room for a pod")}
"""The least that a pod is taken to need beside its cards, and what to say if the node lacks it."""
RESERVED = "reserved"
_CLOSING_TAINTS = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", keys.OURS)


class NodeAccount(Struct, kw_only=True):
    """Counts of cards are of whole, physical ones. None is not known."""

    node: Node
    sharing: str
    model: str
    devices: list[GpuDevice]
    cards: int | None
    free: int | None = None
    """With no holder."""
    usable: int | None = None
    reasons: list[str] = []
    """Why fewer are usable than free."""
    closed: bool = False
    """Whether the node itself takes no pod."""
    most_pods: int = 0
    unhealthy: int | None = None
    slots: int | None = None
    """Where cards are shared: the time-slices, MIG instances or places that the node offers."""
    free_slots: int | None = None
    largest_share: int | None = None
    """Where memory is shared out: the most bytes that one more container could get."""
    problems: Sequence[Text] = ()

    @property
    def allocated(self) -> int | None:
        return None if self.cards is None or self.free is None else self.cards - self.free


class Totals(Struct, kw_only=True):
    nodes: int
    cards: int
    allocated: int | None
    free: int | None
    usable: int | None
    fits: dict[int, int] | None
    """For pods of 1, 2, 4 and 8 whole cards: how many would fit now."""
    uncounted: int
    """Nodes that are in none of the figures, because their cards cannot be counted."""


def accounts(snapshot: Snapshot) -> list[NodeAccount]:
    """The nodes that have GPUs. Ask through `snapshot.derived`."""
    shared_nodes, read, claimed = (
        snapshot.derived(ledger.shared_nodes),
        snapshot.derived(stacks.readings),
        stacks.claimed(snapshot),
    )
    result = []
    for node in snapshot.all(NODE):
        name, pods = node.name, ownership.on_node(snapshot, node.name)
        if name in shared_nodes:
            fitting: Fitting | None = stacks.shared(shared_nodes[name], read.get(name, ()))
        else:
            fitting = stacks.counted(node, pods, read.get(name, ()))
            if name in claimed and not (fitting and any(node.allocatable.get(r) for r in fitting.resources)):
                fitting = claimed[name]
        if fitting:
            result.append(_account(snapshot, node, pods, fitting))
    return result


def totals(snapshot: Snapshot) -> Totals:
    """The cluster's GPUs, as physical cards."""
    return summed(snapshot.derived(accounts))


def summed(nodes: Sequence[NodeAccount]) -> Totals:
    known = [node for node in nodes if node.cards is not None and node.free is not None]
    blind = bool(nodes) and not known
    counted = [node for node in nodes if node.cards is not None] if blind else known
    fits = {size: sum(min((node.usable or 0) // size, node.most_pods) for node in known) for size in POD_SIZES}
    return Totals(
        nodes=len(nodes),
        cards=sum(node.cards or 0 for node in counted),
        allocated=None if blind else sum(node.allocated or 0 for node in known),
        free=None if blind else sum(node.free or 0 for node in known),
        usable=None if blind else sum(node.usable or 0 for node in known),
        fits=None if blind else fits,
        uncounted=len(nodes) - len(counted),
    )


def allocation(gpu: GpuDevice) -> tuple[int | None, int | None]:
    """The bytes and the percent of cores that are given out. A turn on a shared card reserves no amount."""
    if not gpu.certain:
        return None, None
    if not gpu.shares:
        return 0, 0
    if all(share.memory is not None for share in gpu.shares):
        load = ledger.loads(gpu.shares)[gpu.shares[0].card]
        return load.memory, None if any(share.cores is None for share in gpu.shares) else load.cores
    return (gpu.card.memory, gpu.card.cores) if gpu.card.slots in (1, None) else (None, None)


def queue_of(snapshot: Snapshot, pod: Pod) -> str | None:
    group = snapshot.get(PODGROUP, pod.group, pod.namespace)
    return (group and group.spec.queue) or pod.mark(keys.QUEUE) or pod.annotations.get(keys.QUEUE_OF_POD)


def warnings(snapshot: Snapshot, nodes: Sequence[NodeAccount]) -> list[str]:
    """One sentence for each kind of thing that could not be read."""
    found = snapshot.warnings(NODE, POD, DEVICE_CLAIM)
    if not nodes or device_settings.uses_dra(snapshot):  # elsewhere nobody misses them
        found += snapshot.warnings(SLICE)
    if any(node.sharing == VGPU for node in nodes):
        unread = "The device ConfigMap is not in the file" * (CONFIG_MAP not in snapshot.objects)
        if doubt := snapshot.derived(device_settings.vgpu).doubt or unread:
            found.append(f"{doubt}, so vGPU memory is taken to be in MiB (gpuMemoryFactor 1).")
    if problems := [f"On {node.node.name}, {sentences.render(problem)}" for node in nodes for problem in node.problems]:
        found.append(problems[0] + (f" (and {len(problems) - 1} more such)." if problems[1:] else "."))
    failures = defaultdict(list)
    for reading in snapshot.all(READING):
        if reading.error:
            failures[reading.error].append(reading.node)
    if failures:
        causes = "; ".join(f"{why} ({few(names)})" for why, names in failures.items())
        count, total = sum(map(len, failures.values())), len(snapshot.all(READING))
        found.append(f"No readings from {count} of {total} GPU exporter{'s' * (total > 1)}: {causes}.")
    return found


def _whole(snapshot: Snapshot, kind: AnyKind) -> bool:
    """One malformed object earns a warning, and does not void every count."""
    return snapshot.sees(kind) or (kind in snapshot.gaps and snapshot.gaps[kind].why == "malformed")


def _account(snapshot: Snapshot, node: Node, pods: Sequence[Pod], fitting: Fitting) -> NodeAccount:
    devices = fitting.devices
    models = dict.fromkeys(filter(None, (short(gpu.card.model) for gpu in devices)))
    model = ",".join(models) or short(stacks.model_of(node)) or ",".join(fitting.resources)
    account = NodeAccount(
        node=node, sharing=fitting.sharing, model=model, devices=devices, cards=fitting.cards, problems=fitting.problems
    )
    if fitting.counted:
        account.unhealthy = sum(gpu.healthy is False for gpu in devices) + fitting.unhealthy
    in_slots = fitting.sharing not in (NONE, DRA, ledger.GPU_SHARE)
    sliced = [r for r in fitting.resources if "mig-" in r or r.endswith(".shared")] or fitting.resources
    if in_slots:
        account.slots = sum(node.capacity.get(resource, 0) for resource in sliced) // UNIT
    if not _whole(snapshot, POD) or (fitting.sharing == DRA and not _whole(snapshot, DEVICE_CLAIM)):
        for gpu in devices:  # with some holders out of sight, a held card would look free
            gpu.certain = False
        return account
    if in_slots:
        offered = sum(node.allocatable.get(resource, 0) for resource in sliced)
        account.free_slots = max(offered - sum(pod.requests.get(r, 0) for pod in pods for r in sliced), 0) // UNIT
    room = {r: node.allocatable.get(r, 0) - sum(pod.requests.get(r, 0) for pod in pods) for r in BESIDE}
    account.most_pods = max(
        min((room[r] // BESIDE[r][0] for r in BESIDE if r in node.allocatable), default=len(devices)), 0
    )
    closed = _closed(node) or [why for r, (least, why) in BESIDE.items() if r in node.allocatable and room[r] < least]
    if fitting.sharing in (ledger.HAMI, VGPU) and not any(node.allocatable.get(r) for r in fitting.resources):
        closed.append("device plugin is down")
    account.closed = bool(closed)
    if not fitting.counted:
        account.reasons = closed
        return account
    free = [gpu for gpu in devices if not gpu.shares and not gpu.card.profile]
    flaws = Counter(filter(None, map(flaw, free)))
    sound = len(free) - flaws.total()
    if fitting.most_usable is not None and fitting.most_usable < sound:
        flaws["unhealthy"] += sound - fitting.most_usable
    account.free, account.usable = len(free), 0 if closed else len(free) - flaws.total()
    account.reasons = closed + [f"{count} {why}" for why, count in flaws.items()]
    if not (free or account.free_slots):
        account.reasons = [reason for reason in closed if reason == RESERVED]
    if fitting.sharing in (ledger.HAMI, VGPU, ledger.GPU_SHARE):
        account.largest_share = 0 if closed else max(map(_largest_share, devices), default=0)
        if account.free_slots and not account.largest_share and not account.reasons:
            account.reasons = ["slots but no memory or cores"]
    return account


def flaw(gpu: GpuDevice) -> str:
    """What keeps new pods off this very card."""
    if gpu.fatal_xid:
        return f"with XID {gpu.fatal_xid}"
    return "unhealthy" if gpu.card.healthy is False else "closed to new pods" if gpu.card.cordoned else ""


def short(model: str) -> str:
    """One spelling for a model, since sources differ: `NVIDIA-NVIDIA A100-PCIE-40GB` is `A100-PCIE-40GB`."""
    return model.replace(" ", "-").removeprefix("NVIDIA-").removeprefix("NVIDIA-")


def _closed(node: Node) -> list[str]:
    """Taints that merely reserve a node for GPU work do not count."""
    reasons = ["cordoned"] * node.spec.unschedulable + ["not ready"] * (not node.is_ready)
    barring = [t.key for t in node.spec.taints if t.effect != "PreferNoSchedule" and t.key.startswith(_CLOSING_TAINTS)]
    reasons = reasons or [
        f"tainted {key.rpartition('/')[2]}" for key in dict.fromkeys(barring) if key != holds.RESERVED
    ]
    return [*reasons, RESERVED] if holds.RESERVED in barring else reasons


def _largest_share(gpu: GpuDevice) -> int:
    card, load = gpu.card, ledger.loads(gpu.shares).get(gpu.card.id, Load())
    whole = any(share.memory is None for share in gpu.shares)
    if whole or flaw(gpu) or (card.slots is not None and load.users >= card.slots) or 0 < card.cores <= load.cores:
        return 0
    return max((card.memory or 0) - load.memory, 0)
