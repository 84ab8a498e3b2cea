"""The ledger of cards: what a node that shares them has, and which container holds how much of which.

The scheduler model and the GPU views both start from here. Memory is in bytes and cores in percent of a card.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from vcctl import sentences
from vcctl.objects import ownership, quantity
from vcctl.objects.integrations import device_settings, gpu_marks
from vcctl.objects.integrations.device_settings import Geometry
from vcctl.objects.integrations.gpu_marks import Grant, Registered
from vcctl.objects.kubernetes.daemon_sets import DAEMON_SET
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.pods import POD, Container, Pod
from vcctl.objects.quantity import UNIT
from vcctl.objects.resources import is_gpu
from vcctl.objects.snapshot import Snapshot
from vcctl.sentences import Text

HAMI, VGPU, GPU_SHARE = "hami", "volcano-vgpu", "gpu-share"
SHARE_NUMBER, SHARE_MEMORY = "volcano.sh/gpu-number", "volcano.sh/gpu-memory"
MIB = 1 << 20
MOST_CARDS = 1024
"""A node that claims more is counting something other than cards."""


class Card(Struct, frozen=True, kw_only=True, gc=False):
    id: str
    uuid: str | None = None
    index: int | None = None
    model: str = ""
    memory: int | None = None
    cores: int = 100
    slots: int | None = 1
    """How many containers it may hold; None if only its memory limits them."""
    healthy: bool | None = True
    cordoned: bool = False
    numa: int = 0
    mode: str = ""
    profile: str = ""
    """Set if this is a MIG instance and not a whole card."""
    geometries: tuple[Geometry, ...] = ()
    """In Volcano's MIG mode, the ways in which it may be cut."""
    lacks_geometry: bool = False
    """It is set up for MIG, and Volcano shares it by hami-core for want of a geometry."""

    @property
    def is_named(self) -> bool:
        """False for a card that is only one of a count. Those of one resource share their `id`."""
        return self.uuid is not None or self.index is not None


class Share(Struct, frozen=True, gc=False):
    """One container's part of one card. With no amounts, it is a whole card or a turn on one."""

    pod: Pod
    container: str
    """Empty where the record does not tell."""
    card: str
    memory: int | None = None
    cores: int | None = None
    starting: bool = False
    """An init container's, whose room the pod's other containers reuse."""
    instance: str = ""
    """Its place in the card's MIG geometry, as the pod's record gives it."""
    part: float | None = None
    """Of the card, where that is known and its memory is not."""


class Load(Struct, frozen=True, gc=False):
    users: int = 0
    memory: int = 0
    cores: int = 0


class SharedGpuNode(Struct, kw_only=True):
    """A node's cards under a stack that shares them."""

    sharing: str
    resource: str
    """What the node advertises for them."""
    cards: Sequence[Card] | None
    """None if the node's list is unreadable."""
    block: int = MIB
    """Bytes in the unit that requests count in."""
    mig_factor: int = 1
    """MiB in a block, as the scheduler reckons when it picks a MIG instance."""
    shares: list[Share] = []
    problems: list[Text] = []


def shared_nodes(snapshot: Snapshot) -> Mapping[str, SharedGpuNode]:
    """The nodes under HAMi, Volcano vGPU or gpu-share. Ask through `snapshot.derived`."""
    found = {node.name: shared_node for node in snapshot.all(NODE) if (shared_node := _rig(snapshot, node))}
    for pod in snapshot.all(POD) if found else ():
        if not pod.is_finished and (shared_node := found.get(node_of(pod))):
            try:
                shared_node.shares += shares(pod, shared_node.sharing, shared_node.block)
            except ValueError as error:
                problem = f"the cards of pod {pod.namespace}/{pod.name} are unreadable: {error}"
                public = "the cards of another pod are unreadable"
                shared_node.problems.append(sentences.private(problem, namespace=pod.namespace, public=public))
    return found


def node_of(pod: Pod) -> str:
    """HAMi charges a pod from when it picks the node, before the pod is bound."""
    return pod.spec.node_name or _first(pod.metadata.annotations, gpu_marks.HAMI_NODES) or ""


def loads(held: Iterable[Share]) -> dict[str, Load]:
    """By card. A pod is charged the larger of its biggest init container and its other containers together."""
    running: dict[tuple[str, tuple[str, str]], Load] = {}
    starting = []
    for share in held:
        if share.starting:
            starting.append(share)
        else:
            key = share.card, share.pod.key
            running[key] = _plus(running.get(key, Load()), Load(1, share.memory or 0, share.cores or 0))
    for share in starting:
        load = running.get(key := (share.card, share.pod.key), Load())
        running[key] = Load(max(load.users, 1), max(load.memory, share.memory or 0), max(load.cores, share.cores or 0))
    result: dict[str, Load] = defaultdict(Load)
    for (card, _), load in running.items():
        result[card] = _plus(result[card], load)
    return result


def with_more(base: Mapping[str, Load], more: Iterable[Share]) -> dict[str, Load]:
    result = defaultdict(Load, base)
    for card, load in loads(more).items():
        result[card] = _plus(result[card], load)
    return result


def stack_of(pod: Pod) -> str | None:
    """The stack that wrote its record on this pod, for when the node cannot be read."""
    marks = pod.metadata.annotations
    if gpu_marks.VGPU_GRANTS in marks:
        return VGPU
    return GPU_SHARE if gpu_marks.SHARE_INDEXES in marks else HAMI if _first(marks, gpu_marks.HAMI_GRANTS) else None


def shares(pod: Pod, sharing: str, block: int) -> list[Share]:
    """What the pod's annotations say that it holds. Raises ValueError."""
    if sharing == GPU_SHARE:
        memory = share_request(pod, SHARE_MEMORY)
        if not (memory or share_request(pod, SHARE_NUMBER)):
            return []
        names = [c.name for c in pod.spec.containers if asks(c)]
        container = names[0] if len(names) == 1 else ""
        held = gpu_marks.indexes(pod.annotations.get(gpu_marks.SHARE_INDEXES, ""))
        return [Share(pod, container, str(index), memory * block or None) for index in held]
    record = _first(pod.metadata.annotations, gpu_marks.HAMI_GRANTS if sharing == HAMI else (gpu_marks.VGPU_GRANTS,))
    if not record:
        return []
    inits = {container.name for container in pod.spec.init_containers}
    done = {
        s.name for s in pod.status.init_container_statuses if s.state.terminated and not s.state.terminated.exit_code
    }
    return [
        Share(pod, name, grant.uuid, grant.memory * block, grant.cores, name in inits, grant.instance)
        for name, granted in named(pod, gpu_marks.grants(record))
        for grant in granted
        if not (name in inits and inits <= done)
    ]


def share_request(pod: Pod, resource: str) -> int:
    """As gpu-share sizes a pod: from limits alone, and with sidecars as init containers."""
    app = sum(limit(container, resource) or 0 for container in pod.spec.containers)
    return max([app, *(limit(container, resource) or 0 for container in pod.spec.init_containers)])


def limit(container: Container, resource: str, *, or_request: bool = False) -> int | None:
    found = container.resources.limits.get(resource, container.resources.requests.get(resource) if or_request else None)
    return None if found is None else max(quantity.parse(found) // UNIT, 0)


def _plus(one: Load, other: Load) -> Load:
    return Load(one.users + other.users, one.memory + other.memory, one.cores + other.cores)


def _first(marks: Mapping[str, str], names: Sequence[str]) -> str | None:
    for name in names:
        if name in marks:
            return marks[name]
    return None


def asks(container: Container) -> bool:
    return any("gpu" in r or is_gpu(r) for r, amount in container.resources.effective.items() if quantity.parse(amount))


def named(pod: Pod, segments: list[list[Grant]]) -> Iterable[tuple[str, list[Grant]]]:
    """Releases differ in whether they list init containers and pad for those with no card, so go by who asked."""
    filled = [segment for segment in segments if segment]
    layouts = pod.spec.containers, pod.spec.init_containers + pod.spec.containers
    for containers in layouts:
        if len(asking := [c.name for c in containers if asks(c)]) == len(filled):
            return zip(asking, filled, strict=True)
    for containers in layouts:
        if len(containers) == len(segments):
            return zip((c.name for c in containers), segments, strict=True)
    return (("", segment) for segment in filled)


def _rig(snapshot: Snapshot, node: Node) -> SharedGpuNode | None:
    """Uninstalling a stack leaves its annotation behind, so the node's resources decide between rivals."""
    marks, candidates = node.metadata.annotations, []
    if (register := marks.get(gpu_marks.VGPU_REGISTER)) is not None:
        settings = snapshot.derived(device_settings.vgpu)
        factor = _flagged_factor(snapshot, node) or _evident_factor(node, register) or settings.gpu_memory_factor
        block = MIB * max(factor, 1)
        candidates.append(_registered(node, VGPU, settings.resource_count_name, register, block))
    if (register := _first(marks, gpu_marks.HAMI_REGISTERS)) is not None:
        shared_node = _registered(node, HAMI, snapshot.derived(device_settings.hami).resource_count_name, register, MIB)
        if not _is_plain_again(snapshot, node, shared_node):
            candidates.append(shared_node)
    if node.capacity.get(SHARE_MEMORY) and 0 < node.capacity.get(SHARE_NUMBER, 0) // UNIT <= MOST_CARDS:
        candidates.append(_gpu_share(node))
    if not candidates:
        return None
    advertised = next((shared_node for shared_node in candidates if node.allocatable.get(shared_node.resource)), None)
    return advertised or (None if any(is_gpu(r) for r, n in node.allocatable.items() if n) else candidates[0])


def _flagged_factor(snapshot: Snapshot, node: Node) -> int | None:
    """The vGPU plugin's flag overrides the ConfigMap. Pools of nodes may each have a DaemonSet of their own."""
    if not (factors := snapshot.derived(_flags)):
        return None
    owners = {(p.namespace, p.controller.name) for p in ownership.on_node(snapshot, node.name) if p.controller}
    is_seen = any(snapshot.get(DAEMON_SET, name, namespace) for namespace, name in owners)
    found = {factor for key, factor in factors.items() if key in owners or not is_seen}
    return found.pop() if len(found) == 1 else None


def _flags(snapshot: Snapshot) -> dict[tuple[str, str], int]:
    return {each.key: each.gpu_memory_factor for each in snapshot.all(DAEMON_SET) if each.gpu_memory_factor}


def _evident_factor(node: Node, register: str) -> int | None:
    """For when the flag cannot be read: it shows where a label or the model gives the card's real memory."""
    try:
        first = gpu_marks.vgpu_register(register)[0]
    except (ValueError, IndexError):
        return None
    label, named = node.labels.get("nvidia.com/gpu.memory", ""), re.search(r"\b([0-9]{1,3})GB\b", first.type)
    real = int(label) if re.fullmatch("[0-9]{1,9}", label) else int(named[1]) * 1024 if named else 0
    factor = real // first.devmem if first.devmem else 0
    return factor if factor and real <= first.devmem * factor * 1.03 else None


def _is_plain_again(snapshot: Snapshot, node: Node, shared_node: SharedGpuNode) -> bool:
    """Whether the node advertises one unit for each card, where HAMi's plugin would advertise its slots."""
    cards = shared_node.cards or ()
    whole = len(cards) == node.capacity.get(shared_node.resource, 0) // UNIT < sum(card.slots or 0 for card in cards)
    return whole and not any(stack_of(pod) for pod in ownership.on_node(snapshot, node.name))


def card(each: Registered, block: int, *, cordoned: bool = False) -> Card:
    return Card(
        id=each.id,
        uuid=each.id,
        index=each.index,
        model=each.type,
        memory=each.devmem * block,
        cores=each.devcore,
        slots=each.count,
        healthy=each.health,
        cordoned=cordoned,
        numa=each.numa,
        mode=each.mode,
    )


def _registered(node: Node, sharing: str, resource: str, register: str, block: int) -> SharedGpuNode:
    cordoned = {uuid.strip() for uuid in node.annotations.get(gpu_marks.HAMI_CORDON, "").split(",")}
    try:
        listed = gpu_marks.hami_register(register) if sharing == HAMI else gpu_marks.vgpu_register(register)
    except ValueError as error:
        problems: list[Text] = [f"its list of cards is unreadable: {error}"]
        return SharedGpuNode(sharing=sharing, resource=resource, cards=None, block=block, problems=problems)
    cards = [card(each, block, cordoned=sharing == HAMI and each.id in cordoned) for each in listed]
    return SharedGpuNode(sharing=sharing, resource=resource, cards=cards, block=block)


def _gpu_share(node: Node) -> SharedGpuNode:
    count = node.capacity[SHARE_NUMBER] // UNIT
    memory = node.capacity[SHARE_MEMORY] // UNIT // count * MIB
    broken = node.annotations.get(gpu_marks.SHARE_UNHEALTHY, "").split(",")
    cards = [Card(id=str(i), index=i, memory=memory, slots=None, healthy=str(i) not in broken) for i in range(count)]
    return SharedGpuNode(sharing=GPU_SHARE, resource=SHARE_NUMBER, cards=cards)
