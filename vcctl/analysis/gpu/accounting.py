"""GPU accounting: each node's cards, which of them are held, and which of the free ones a pod could really get."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct

from vcctl import sentences
from vcctl.analysis.failures import bad_nodes
from vcctl.analysis.gpu import stacks, vendors
from vcctl.analysis.gpu.stacks import DRA, NONE, Fitting, GpuDevice
from vcctl.analysis.words import count, few
from vcctl.objects import accelerators, keys, ownership, resources
from vcctl.objects.integrations import device_settings
from vcctl.objects.integrations.readings import READING, CardReading
from vcctl.objects.kubernetes.core import CONFIG_MAP
from vcctl.objects.kubernetes.dra import DEVICE_CLAIM, SLICE, TAINT_RULE
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind
from vcctl.objects.quantity import CPU, MEMORY, PODS, UNIT
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.scheduler.api.devices import ledger, vgpu
from vcctl.scheduler.api.devices.ledger import VGPU, Load
from vcctl.sentences import Text

POD_SIZES = (1, 2, 4, 8)
BESIDE = {CPU: (UNIT, "no CPU left"), MEMORY: (UNIT << 30, "no memory left"), PODS: (UNIT, "no room for a pod")}
"""The least that a pod is taken to need beside its cards, and what to say if the node lacks it."""
RESERVED, BAD = "reserved", "bad node"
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
    read, claimed = snapshot.derived(stacks.readings), stacks.claimed(snapshot)
    result = []
    for node in snapshot.all(NODE):
        pods, seen = ownership.on_node(snapshot, node.name), read.get(node.name, ())
        fitting = divided(snapshot, node, seen) or stacks.counted(node, pods, seen)
        is_advertised = fitting and any(node.allocatable.get(r) for r in fitting.resources)
        if node.name in claimed and not (is_advertised or node.name in snapshot.derived(ledger.shared_nodes)):
            fitting = claimed[node.name]
        if fitting:
            result.append(_account(snapshot, node, pods, fitting))
    return result


def divided(snapshot: Snapshot, node: Node, read: Sequence[CardReading] = ()) -> Fitting | None:
    """The node's cards, if pods get parts of them."""
    pods = ownership.on_node(snapshot, node.name)
    if shared := snapshot.derived(ledger.shared_nodes).get(node.name):
        return stacks.shared(shared, pods if shared.sharing == VGPU else (), read)
    return vendors.divided(node, pods, read) or (stacks.counted(node, pods, read) if stacks.is_sliced(node) else None)


def offered_note(snapshot: Snapshot) -> str:
    """Why the total that queues share is not the number of cards; empty if it is."""
    nodes = snapshot.derived(accounts)
    offers = ({r: each.node.allocatable[r] for r in accelerators.advertised(each.node.allocatable)} for each in nodes)
    offered, total = sum(map(accelerators.cards, offers)), summed(nodes)
    if total.uncounted or offered == total.cards * UNIT:
        return ""
    reasons = {
        "each slot of a shared card counts as one": any(each.slots for each in nodes),
        "unhealthy cards are left out": any(each.unhealthy for each in nodes),
        "DRA's cards are left out": any(each.sharing == DRA for each in nodes),
    }
    why = ", and ".join(reason for reason, applies in reasons.items() if applies)
    counts = f"Queues count the {count(total.cards, 'card')} as {resources.phrase('nvidia.com/gpu', offered)}"
    return f"{counts}: {why}." if why else f"{counts}."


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
    if any(share.part is not None for share in gpu.shares):
        return None, round(100 * sum(share.part or 0 for share in gpu.shares))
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
    if (gap := snapshot.gaps.get(TAINT_RULE)) and gap.why != "not-in-file":
        found += snapshot.warnings(TAINT_RULE)
    if not nodes or device_settings.uses_dra(snapshot):  # elsewhere nobody misses them
        found += snapshot.warnings(SLICE)
    if any(
        each.sharing == VGPU and each.block == ledger.MIB for each in snapshot.derived(ledger.shared_nodes).values()
    ):
        absent = "The device ConfigMap is not in the file" * (CONFIG_MAP not in snapshot.objects)
        if doubt := snapshot.derived(device_settings.vgpu).doubt or absent:
            found.append(f"{doubt}, so vGPU memory is taken to be in MiB (gpuMemoryFactor 1).")
    unread = [(node.node.name, why) for node in nodes if (why := _unread(snapshot, node.node, node.sharing))]
    if unread:
        names = few(name for name, why in unread if why == unread[0][1])
        found.append(f"The scheduler sees no cards on {names}: {unread[0][1]}.")
    if problems := [f"On {node.node.name}, {sentences.render(problem)}" for node in nodes for problem in node.problems]:
        found.append(problems[0] + (f" (and {len(problems) - 1} more such)." if problems[1:] else "."))
    failures = defaultdict(list)
    for reading in snapshot.all(READING):
        if reading.error:
            failures[reading.error].append(reading.node)
    if failures:
        causes = "; ".join(f"{why} ({few(names)})" for why, names in failures.items())
        failed, total = sum(map(len, failures.values())), len(snapshot.all(READING))
        found.append(f"No readings from {failed} of {total} GPU exporter{'s' * (total > 1)}: {causes}.")
    return found


def _unread(snapshot: Snapshot, node: Node, sharing: str) -> str:
    """Only for a release that is known, since each reads other lists of cards."""
    if sharing != VGPU or not node.allocatable.get(snapshot.derived(device_settings.vgpu).resource_count_name):
        return ""
    from vcctl.scheduler import installation  # late: it loads the plugins and numpy, which most clusters do not need

    scheduler, shared = snapshot.derived(installation.schedulers)[0], snapshot.derived(ledger.shared_nodes)[node.name]
    return vgpu.unread(snapshot, scheduler.release, node, shared) if scheduler.is_release_known else ""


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
    if fitting.sharing == vendors.SHARED:
        in_slots = all(vendors.is_slot(node, resource) for resource in fitting.resources)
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
    if node.name in bad_nodes.of(snapshot):
        closed.append(BAD)
    if fitting.sharing in (ledger.HAMI, VGPU) and not any(node.allocatable.get(r) for r in fitting.resources):
        closed.append("device plugin is down")
    elif _unread(snapshot, node, fitting.sharing):
        closed.append("the scheduler sees no cards")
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
    account.reasons = closed + [f"{number} {why}" for why, number in flaws.items()]
    if not (free or account.free_slots):
        account.reasons = [reason for reason in closed if reason in (RESERVED, BAD)]
    if fitting.sharing in (ledger.HAMI, VGPU, ledger.GPU_SHARE):
        account.largest_share = 0 if closed else max(map(_largest_share, devices), default=0)
        if account.free_slots and not account.largest_share and not account.reasons:
            account.reasons = ["slots but no memory or cores"]
    return account


def flaw(gpu: GpuDevice) -> str:
    """What keeps new pods off this very card."""
    if gpu.fatal_xid:
        return f"with XID {gpu.fatal_xid}"
    return "unhealthy" if gpu.healthy is False else "closed to new pods" if gpu.card.cordoned else ""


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
