"""Which cards of a node a pod would get from HAMi v2.10 or Volcano's deviceshare plugin, or why none."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from vcctl.objects.integrations import gpu_marks
from vcctl.objects.integrations.device_settings import Settings
from vcctl.objects.kubernetes.pods import Container, Pod
from vcctl.objects.resources import figure
from vcctl.scheduler.api.devices import ledger, mig
from vcctl.scheduler.api.devices.ledger import GPU_SHARE, HAMI, VGPU, Card, Load, Share, SharedGpuNode
from vcctl.scheduler.releases import Release, has

_NOBODY = Pod()
_MEMORY, _CORES = "memory", "cores"
_TWICE = ". This Volcano charges twice for each pod of a gang that it is placing; later patch releases do not"
_UNEVEN = ". The cards differ in size, and Volcano before v1.14 wants as much on each as the last one has"


class Ask(Struct, frozen=True):
    """What one container wants of each of `count` distinct cards."""

    count: int
    memory: int = 0
    """In the node's blocks."""
    percent: int | None = None
    """Of the card's memory, in place of `memory`."""
    cores: int = 0
    alone: bool = False
    starting: bool = False


class CardDemand(Struct, frozen=True, kw_only=True, cache_hash=True):
    sharing: str
    asks: tuple[Ask, ...]
    policy: str = ""
    types: tuple[str, ...] = ()
    not_types: tuple[str, ...] = ()
    uuids: tuple[str, ...] = ()
    not_uuids: tuple[str, ...] = ()
    mode: str | None = None
    one_numa: bool = False
    apart: tuple[str, str] | None = None
    """The podgroup whose pods must not share a card."""
    twice: tuple[str, str] | None = None
    """The gang whose new shares some releases of Volcano charge twice while they place it."""
    one_size: bool = False
    """Whether a percentage is worked out once for all cards, as older releases of Volcano do."""


def hami_demand(pod: Pod, settings: Settings) -> CardDemand | None:
    """With what HAMi's webhook would add, since a pod made from a template has not been through it."""
    marks = pod.annotations
    policy = marks.get(gpu_marks.HAMI_POLICY, "spread")

    def ask(container: Container, starting: bool) -> Ask | None:
        count, memory, percent, cores = _amounts(container, settings, count_from_request=True)
        if count is None and (memory, percent, cores) != (None, None, None):
            count = settings.default_count
        if not count:
            return None
        if cores is None:
            whole = percent == 100 if percent is not None else memory is None
            cores = 100 if whole else settings.default_cores
        memory = (memory or 0) * max(settings.memory_factor, 1) or (0 if percent else settings.default_memory)
        return Ask(count, memory, None if memory else percent or 100, min(cores, 100), policy == "mutex", starting)

    def listed(key: str) -> tuple[str, ...]:
        return tuple(word.strip() for word in marks.get(key, "").split(",") if word.strip())

    asked = [ask(c, True) for c in pod.spec.init_containers] + [ask(c, False) for c in pod.spec.containers]
    if not (asks := tuple(filter(None, asked))):
        return None
    return CardDemand(
        sharing=HAMI,
        asks=asks,
        policy=policy,
        types=listed(gpu_marks.USE_TYPE),
        not_types=listed(gpu_marks.AVOID_TYPE),
        uuids=listed(gpu_marks.USE_UUID),
        not_uuids=listed(gpu_marks.AVOID_UUID),
        mode=marks.get(gpu_marks.HAMI_MODE) or None,
        one_numa=marks.get(gpu_marks.NUMA_BIND, "").lower() in ("true", "t", "1"),
    )


def vgpu_demand(pod: Pod, settings: Settings, policy: str, release: Release) -> CardDemand | None:
    asks = []
    for container in pod.spec.containers:
        count, memory, percent, cores = _amounts(container, settings, count_from_request=False)
        if count is None and settings.resource_memory_name in container.resources.limits:
            count = 1
        if count:
            asks.append(Ask(count, memory or 0, 100 if percent is None and not memory else percent, cores or 0))
    if not asks:
        return None
    marks = pod.annotations
    use, avoid = marks.get(gpu_marks.USE_TYPE), marks.get(gpu_marks.AVOID_TYPE)
    is_newer = has(release, "vgpu-card-policies")
    spreads = is_newer and pod.group and marks.get(gpu_marks.VGPU_GROUP_POLICY) == "spread"
    return CardDemand(
        sharing=VGPU,
        asks=tuple(asks),
        policy=policy if is_newer else "",
        types=() if use is None else tuple(use.split(",")),
        not_types=() if use is not None or avoid is None else tuple(avoid.split(",")),
        mode=marks.get(gpu_marks.VGPU_MODE) if has(release, "vgpu-modes") else None,
        apart=(pod.namespace, pod.group) if spreads else None,
        one_size=not has(release, "vgpu-percent-of-each-card"),
    )


def share_demand(pod: Pod, *, by_memory: bool) -> CardDemand | None:
    amount = ledger.share_request(pod, ledger.SHARE_MEMORY if by_memory else ledger.SHARE_NUMBER)
    ask = Ask(1, amount) if by_memory else Ask(amount, alone=True)
    return CardDemand(sharing=GPU_SHARE, asks=(ask,)) if amount else None


def place(
    demand: CardDemand, shared_node: SharedGpuNode, held: Sequence[Share], base: Mapping[str, Load], pod: Pod = _NOBODY
) -> list[Share] | str:
    """The pod's shares, or the reason that it gets none. `base` is the load of `held`.

    Like the schedulers, it never revisits a container's cards.
    """
    cards, taken = shared_node.cards or (), list[Share]()
    siblings = {s.card for s in held if demand.apart == (s.pod.namespace, s.pod.group)} if demand.apart else set()
    doubled = (
        [s for s in held if demand.twice == (s.pod.namespace, s.pod.group) and not s.pod.node] if demand.twice else []
    )
    for asked in demand.asks:
        ask = asked
        if ask.count > len(cards):
            return f"needs {_cards(ask.count, 'distinct ')} and the node has {len(cards)}"
        beside = [share for share in taken if not (ask.starting or share.starting)]
        loads = ledger.loads([*held, *beside]) if beside else base
        loads = ledger.with_more(loads, doubled) if doubled else loads
        if demand.one_size:
            ask = _one_size(asked, shared_node, loads)
        fitting, objections, sizes = [], Counter[str](), dict[str, int]()
        for card in cards:
            objection = _unwanted(demand, card, siblings) or _full(demand, ask, card, loads[card.id], shared_node.block)
            sizes[card.id] = _memory(ask, card, shared_node.block)
            if not objection and demand.sharing == VGPU and card.mode == "mig":
                sizes[card.id] = _instance(card, sizes[card.id], shared_node, held)
                objection = "" if sizes[card.id] else "with no free MIG instance that is large enough"
            if objection:
                objections[objection] += 1
            else:
                fitting.append(card)
        if len(fitting) < ask.count:
            is_uneven = _MEMORY in objections and asked.percent and len({card.memory for card in cards}) > 1
            note = _UNEVEN if demand.one_size and is_uneven and not asked.memory else _TWICE if doubled else ""
            return _explained(ask, shared_node, loads, len(fitting), objections) + note
        fitting.sort(key=_order(demand, loads))
        if demand.one_numa:
            by_numa = Counter(card.numa for card in fitting)
            numa = next((numa for numa, size in by_numa.items() if size >= ask.count), None)
            if numa is None:
                return f"needs {ask.count} cards on one NUMA node, and at most {max(by_numa.values())} there fit"
            fitting = [card for card in fitting if card.numa == numa]
        taken += (Share(pod, "", card.id, sizes[card.id], ask.cores, ask.starting) for card in fitting[: ask.count])
    return taken


def _one_size(ask: Ask, shared_node: SharedGpuNode, loads: Mapping[str, Load]) -> Ask:
    """An amount wins over a percentage. That is of the first card tried, and below 100 it counts as 0."""
    tried = (card for card in reversed(shared_node.cards or ()) if loads[card.id].users < (card.slots or 0))
    whole = next((card.memory or 0 for card in tried), 0) // shared_node.block
    return replace(ask, memory=ask.memory or whole * ((ask.percent or 0) // 100), percent=None)


def _instance(card: Card, memory: int, shared_node: SharedGpuNode, held: Sequence[Share]) -> int:
    """The bytes of the MIG instance that a share would get; 0 if there is none."""
    places = [share.instance for share in held if share.card == card.id]
    found = mig.pick(card.geometries, places, memory // shared_node.block * shared_node.mig_factor)
    return found.memory // shared_node.mig_factor * shared_node.block if found else 0


def _amounts(container: Container, settings: Settings, *, count_from_request: bool) -> list[int | None]:
    others = settings.resource_memory_name, settings.resource_memory_percentage_name, settings.resource_core_name
    count = ledger.limit(container, settings.resource_count_name, or_request=count_from_request)
    return [count, *(ledger.limit(container, resource, or_request=True) for resource in others)]


def _memory(ask: Ask, card: Card, block: int) -> int:
    return block * (ask.memory if ask.percent is None else (card.memory or 0) // block * ask.percent // 100)


def _order(demand: CardDemand, loads: Mapping[str, Load]) -> Callable[[Card], tuple[float, int]]:
    def key(card: Card) -> tuple[float, int]:
        load, index = loads[card.id], card.index or 0
        if demand.sharing == HAMI:
            parts = (load.users, card.slots), (load.cores, card.cores), (load.memory, card.memory)
            fullness = sum(used / whole for used, whole in parts if whole)
            return -fullness if demand.policy == "binpack" else fullness, -index
        if demand.sharing == GPU_SHARE:
            return 0, index
        return {"binpack": (-load.memory, index), "spread": (load.users, index)}.get(demand.policy, (0, -index))

    return key


def _unwanted(demand: CardDemand, card: Card, siblings: set[str]) -> str:
    if not card.healthy and demand.sharing != VGPU:  # Volcano's vGPU code never looks at health
        return "unhealthy"
    if card.cordoned:
        return "cordoned"
    model = card.model.upper()
    allowed = not demand.types or any(each.upper() in model for each in demand.types)
    if demand.sharing == VGPU and "NVIDIA" not in card.model:
        allowed = False
    if not allowed or any(each.upper() in model for each in demand.not_types):
        return "of a type that the pod excludes"
    if demand.mode is not None and card.mode not in (
        demand.mode.split(",") if demand.sharing == HAMI else [demand.mode]
    ):
        why = f", since the scheduler has no MIG geometry for {card.model}" if card.lacks_geometry else ""
        return f"in mode {card.mode}{why}"
    if (demand.uuids and card.id not in demand.uuids) or card.id in demand.not_uuids:
        return "excluded by UUID"
    return "used by a pod of the same podgroup" if card.id in siblings else ""


def _full(demand: CardDemand, ask: Ask, card: Card, load: Load, block: int) -> str:
    if card.slots is not None and load.users >= card.slots:
        return "out of slots"
    if _memory(ask, card, block) > (card.memory or 0) - load.memory:
        return _MEMORY
    if load.users and (ask.alone or ask.cores == card.cores == 100):
        return "in use, and the pod wants a card to itself"
    if demand.sharing != GPU_SHARE and (load.cores + ask.cores > card.cores or 0 < card.cores == load.cores):
        return _CORES
    return ""


def _explained(
    ask: Ask, shared_node: SharedGpuNode, loads: Mapping[str, Load], fitting: int, objections: Counter[str]
) -> str:
    cards = shared_node.cards or ()
    if len(objections) == 1 and not fitting and (short := next(iter(objections))) in (_MEMORY, _CORES):
        slots = sum(max(card.slots - loads[card.id].users, 0) for card in cards if card.slots)
        lead = f"{slots} slot{' is' if slots == 1 else 's are'} free but " if slots else ""
        whose = "the card's" if len(cards) == 1 else "the cards'"
        if short == _CORES:
            most = max(max(card.cores - loads[card.id].cores, 0) for card in cards)
            return f"{lead}{whose} cores are not: needs {f'{ask.cores}%' if ask.cores else 'some'}, {most}% left"
        roomiest = max(cards, key=lambda card: (card.memory or 0) - loads[card.id].memory)
        needed = _memory(ask, roomiest, shared_node.block)
        if all(_memory(ask, card, shared_node.block) > (card.memory or 0) for card in cards):
            return f"needs {_size(needed)} on one card and the largest has {_size(max(c.memory or 0 for c in cards))}"
        left = max((roomiest.memory or 0) - loads[roomiest.id].memory, 0)
        sums = f"needs {_size(needed)} on one card, {_size(left)} left"
        return f"{lead}{whose} memory is not: {sums}" if lead else sums
    words = {_MEMORY: "short of memory", _CORES: "short of cores"}
    rest = ", ".join(f"{count} {words.get(why, why)}" for why, count in objections.most_common())
    return f"needs {_cards(ask.count, 'distinct ')} and {fitting or 'none'} of {len(cards)} would do: {rest}"


def _cards(count: int, adjective: str) -> str:
    return "1 card" if count == 1 else f"{count} {adjective}cards"


def _size(memory: int) -> str:
    """In MiB, as requests are written, so that a small shortfall does not round away."""
    return f"{memory // ledger.MIB}Mi" if memory % (1 << 30) else figure("memory", memory * 1000)
