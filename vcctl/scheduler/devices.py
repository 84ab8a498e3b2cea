"""Per-card fit for the scheduler model: HAMi, Volcano's deviceshare plugin and DRA claims behind one ledger."""

import copy
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from vcctl.objects import device_settings
from vcctl.objects.core import QUOTA
from vcctl.objects.dra import DEVICE_CLAIM, DeviceId
from vcctl.objects.nodes import NODE
from vcctl.objects.placement import NodeSelector
from vcctl.objects.pods import POD, Pod, Requirements
from vcctl.objects.quantity import UNIT
from vcctl.objects.resources import is_gpu
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler import devices_fit as fit
from vcctl.scheduler import devices_ledger as ledger
from vcctl.scheduler.devices_claims import ClaimAsk, ClaimKey, Missing, Need, Stock, Undecidable
from vcctl.scheduler.devices_fit import CardDemand
from vcctl.scheduler.devices_ledger import HAMI, VGPU, Rig, Share

CARD, CLAIM = "gpu-card-unavailable", "dra-claim-unsatisfied"
PodKey = tuple[str, str]
_SETTINGS = {HAMI: device_settings.hami, VGPU: device_settings.vgpu}


class Demand(Struct, frozen=True, cache_hash=True):
    """What a pod wants of a node's devices. Alike pods have equal ones."""

    cards: CardDemand | None = None
    claims: tuple[ClaimAsk, ...] = ()
    undecidable: str = ""
    """A sentence, if the model cannot decide it. Refusals are then only those that are certain."""
    fault: str = ""


class _Held(Struct, frozen=True):
    """An allocated claim."""

    devices: tuple[DeviceId, ...]
    users: frozenset[PodKey]
    node: str = ""
    selector: NodeSelector | None = None
    gang: str = ""
    """The gang in whose placing the model allocated it. Volcano lets no other pod use it until that gang is bound."""


def by_hami(pod: Pod) -> bool:
    """Whether HAMi's own scheduler places the pod. Its name follows the Helm release."""
    return any(word in pod.spec.scheduler_name for word in ("hami", "4pd", "vgpu"))


class Devices:
    """Who holds which card or device. It starts as the snapshot has it, and changes as the model places pods."""

    def __init__(self, snapshot: Snapshot, deviceshare: Mapping[str, object] | None) -> None:
        self._rules = _Rules(snapshot, deviceshare or {})
        self._shares: dict[str, Sequence[Share]] = {}
        """The nodes that differ from the snapshot. A change replaces the sequence."""
        self._claims: dict[ClaimKey, _Held | None] = {}
        """Likewise the claims; None once one is released."""
        self._claims_of: dict[PodKey, tuple[ClaimKey, ...]] = {}
        self._busy: dict[DeviceId, bool] = {}
        """Likewise the devices."""

    def copy(self) -> "Devices":
        other = copy.copy(self)
        other._shares, other._claims = self._shares.copy(), self._claims.copy()
        other._claims_of, other._busy = self._claims_of.copy(), self._busy.copy()
        return other

    def demand(self, pod: Pod) -> Demand | None:
        """None for a pod that needs no per-card decision."""
        return self._rules.demand(pod) if self._rules.rigs or self._rules.ascend or pod.spec.resource_claims else None

    def ignored(self, pod: Pod) -> frozenset[str]:
        """Resources of the request that node fit skips.

        Only HAMi's scheduler skips card memory and cores. Volcano skips none, so a pod that asks it for
        `nvidia.com/gpumem` fits no node.
        """
        if not by_hami(pod):
            return frozenset()
        names = self._rules.snapshot.derived(device_settings.hami)
        extras = names.resource_memory_name, names.resource_memory_percentage_name, names.resource_core_name
        return frozenset({*extras, "nvidia.com/priority"})

    def fault(self, pod: Pod) -> tuple[str, str] | None:
        """What keeps the pod off every node: a claim, template or class that does not exist."""
        demand = self.demand(pod)
        return (CLAIM, demand.fault) if demand and demand.fault else None

    def refusal(self, demand: Demand, node_name: str) -> tuple[str, str] | None:
        """The cause's code and the reason; None if the pod fits the node's devices now."""
        if demand.fault:
            return CLAIM, demand.fault
        if demand.cards and (reason := self._rules.card_refusal(demand.cards, node_name, self._held(node_name))):
            return CARD, reason
        if demand.claims and isinstance(picked := self._pick(demand.claims, node_name), str):
            return CLAIM, picked
        return None

    def take(self, pod: Pod, node_name: str) -> None:
        """Charge the pod to the node. One that the snapshot has there gets back the very cards that it had."""
        self._take(pod, self.demand(pod), node_name)

    def _take(self, pod: Pod, demand: Demand | None, node_name: str) -> None:
        rules = self._rules
        if rig := rules.rigs.get(node_name):
            others = [share for share in self._held(node_name) if share.pod.key != pod.key]
            own = [share for share in rules.held(node_name) if share.pod.key == pod.key and ledger.node_of(pod)]
            if not own and demand and demand.cards and rules.checks(demand.cards, node_name):
                placed = fit.place(demand.cards, rig, others, pod)
                own = [] if isinstance(placed, str) else placed
            if own:
                self._shares[node_name] = others + own
        if pod.node == node_name and pod.key in rules.claims_of:
            for key in rules.claims_of[pod.key]:
                self._join(pod, key, rules.claims[key])
        elif demand and demand.claims and not isinstance(picked := self._pick(demand.claims, node_name), str):
            for position, (ask, held) in enumerate(zip(demand.claims, picked, strict=True)):
                self._join(pod, ask.shared or (pod.namespace, f"{pod.name}/{position}"), held)

    def give_back(self, pod: Pod, node_name: str) -> None:
        held = self._held(node_name)
        if any(share.pod.key == pod.key for share in held):
            self._shares[node_name] = [share for share in held if share.pod.key != pod.key]
        if not (self._claims_of or self._rules.claims_of):
            return
        for key in self._claims_of.get(pod.key, self._rules.claims_of.get(pod.key, ())):
            if claim := self._claim(key):
                users = claim.users - {pod.key}
                self._claims[key] = replace(claim, users=users) if users else None
                self._busy |= dict.fromkeys(claim.devices, bool(users))
            self._claims_of[pod.key] = ()

    def tally(self, pod: Pod, node_names: Iterable[str], most: int) -> tuple[int, tuple[str, str] | None]:
        """How many pods like this one the nodes' devices take, up to `most`, and what refuses the next."""
        demand, trial, count, refusal = self.demand(pod), self.copy(), 0, None
        for name in node_names if demand else ():
            while demand and count < most and not (why := trial.refusal(demand, name)):
                trial._take(Pod(replace(pod.metadata, name=f"{pod.name}/{count}")), demand, name)
                count, refusal = count + 1, None
            if count == most:
                break
            refusal = refusal or why
        return (count, refusal) if demand else (most, None)

    def smaller(self, pod: Pod, node_names: Sequence[str], count: int) -> Iterator[dict[str, int]]:
        """For fixes: each way to ask for less with which the cards take `count` such pods now, as resource and amount.

        Each is the largest that fits. There are none unless exactly one container asks for shared cards.
        """
        demand = self.demand(pod)
        if not demand or not demand.cards or len(demand.cards.asks) != 1:
            return
        asking = [container for container in pod.spec.containers if ledger.asks(container)]
        for resource in self._rules.resources(demand.cards.sharing) if len(asking) == 1 else ():

            def refused(amount: int, resource: str = resource) -> bool:
                main = replace(
                    asking[0], resources=Requirements(limits=asking[0].resources.effective | {resource: amount})
                )
                return self.tally(Pod(pod.metadata, replace(pod.spec, containers=[main])), node_names, count)[0] < count

            asked = ledger.limit(asking[0], resource, or_request=True) or 0
            if asked > 1 and not refused(1) and refused(asked):
                yield {resource: bisect_left(range(1, asked), True, key=refused) * UNIT}

    def _held(self, node: str) -> Sequence[Share]:
        return self._shares[node] if node in self._shares else self._rules.held(node)

    def _is_busy(self, device: DeviceId) -> bool:
        return self._busy.get(device, device in self._rules.busy)

    def _claim(self, key: ClaimKey) -> _Held | None:
        return self._claims[key] if key in self._claims else self._rules.claims.get(key)

    def _join(self, pod: Pod, key: ClaimKey, fresh: _Held) -> None:
        current = self._claim(key)
        held = current or fresh
        users = frozenset({pod.key, *(current.users if current else ())})
        self._claims[key] = replace(held, users=users)
        self._claims_of[pod.key] = (*self._claims_of.get(pod.key, ()), key)
        self._busy |= dict.fromkeys(held.devices, True)

    def _pick(self, asks: Sequence[ClaimAsk], node_name: str) -> list[_Held] | str:
        """For each claim, what it has or would get on the node."""
        settled = [self._claim(ask.shared) if ask.shared else None for ask in asks]
        node = self._rules.snapshot.get(NODE, node_name)
        for ask, held in zip(asks, settled, strict=True):
            if held and ask.shared:
                reachable = not held.selector or held.selector.matches(node_name, node.labels if node else {})
                if held.node not in ("", node_name) or not reachable:
                    return f"claim {ask.shared[1]} already has its devices on another node"
                if ask.gang and ask.gang == held.gang:
                    return f"Volcano gives the unallocated claim {ask.shared[1]} to only one pod of a gang at a time"
        open_needs = [() if held else self._rules.needs(ask) for ask, held in zip(asks, settled, strict=True)]
        picked = self._rules.stock.pick([need for needs in open_needs for need in needs], node_name, self._is_busy)
        if isinstance(picked, str):
            return picked
        each = iter(picked)
        return [
            held or _Held(tuple(device for _ in needs for device in next(each)), frozenset(), node_name, gang=ask.gang)
            for ask, held, needs in zip(asks, settled, open_needs, strict=True)
        ]


class _Rules:
    """What follows from the snapshot and the plugin's arguments alone, shared by all copies of a ledger."""

    def __init__(self, snapshot: Snapshot, arguments: Mapping[str, object]) -> None:
        def on(switch: str) -> bool:
            return arguments.get(f"deviceshare.{switch}Enable") is True

        self.snapshot, self.arguments = snapshot, arguments
        self.vgpu, self.by_memory, self.by_number = on("VGPU"), on("GPUSharing"), on("GPUNumber")
        self.ascend = on("AscendHAMiVNPU") or on("AscendMindClusterVNPU")
        self.rigs: Mapping[str, Rig] = snapshot.derived(ledger.rigs)
        self.hami = any(rig.sharing == HAMI for rig in self.rigs.values())
        self.claims = {
            claim.key: _Held(
                tuple(result.id for result in claim.held),
                frozenset((claim.namespace, user.name) for user in claim.status.reserved_for),
                selector=claim.status.allocation.node_selector,
            )
            for claim in snapshot.all(DEVICE_CLAIM)
            if claim.status.allocation
        }
        self.busy = frozenset(device for held in self.claims.values() for device in held.devices)
        self.claims_of: dict[PodKey, list[ClaimKey]] = {}
        for key, held in self.claims.items():
            for user in held.users:
                self.claims_of.setdefault(user, []).append(key)
        self._demands: dict[int, tuple[Pod, Demand | None]] = {}
        self._held: dict[str, Sequence[Share]] = {}
        self._refusals: dict[tuple[CardDemand, str], tuple[Sequence[Share], str]] = {}

    @cached_property
    def stock(self) -> Stock:
        return Stock(self.snapshot)

    def resources(self, sharing: str) -> tuple[str, ...]:
        """The names under which a stack is asked for memory, cores and cards."""
        if sharing not in _SETTINGS:
            return ledger.SHARE_MEMORY, ledger.SHARE_NUMBER
        names = self.snapshot.derived(_SETTINGS[sharing])
        memory = names.resource_memory_name, names.resource_memory_percentage_name
        return *memory, names.resource_core_name, names.resource_count_name

    def needs(self, ask: ClaimAsk) -> Sequence[Need]:
        """A claim that the snapshot has allocated asks afresh once the model has released it."""
        return ask.needs or (self.stock.needs_again(ask.shared) if ask.shared else ())

    def held(self, node: str) -> Sequence[Share]:
        """The node's shares in the snapshot, as its scheduler counts them."""
        if (rig := self.rigs.get(node)) is None:
            return ()
        if node not in self._held:
            self._held[node] = fit.as_volcano_counts(rig.shares) if rig.sharing == VGPU else rig.shares
        return self._held[node]

    def checks(self, demand: CardDemand, node: str) -> bool:
        """Whether there is a per-card rule that is modelled. Volcano lets pass a node whose cards it cannot read."""
        rig = self.rigs.get(node)
        if rig is None or rig.sharing != demand.sharing or not rig.cards:
            return False
        if rig.sharing == VGPU:
            names, found = self.snapshot.derived(device_settings.vgpu), self.snapshot.get(NODE, node)
            offered = found.allocatable if found else {}
            complete = offered.get(names.resource_memory_name) and offered.get(names.resource_core_name)
            if not (complete and all(card.mode for card in rig.cards)):
                return False
        return not _is_mig(rig) or (demand.mode is not None and "mig" not in demand.mode)

    def card_refusal(self, demand: CardDemand, node: str, held: Sequence[Share]) -> str:
        if node not in self.rigs:
            return ""
        known = self._refusals.get((demand, node))
        if known is None or known[0] is not held:
            placed = fit.place(demand, self.rigs[node], held) if self.checks(demand, node) else ""
            known = self._refusals[demand, node] = held, placed if isinstance(placed, str) else ""
        return known[1]

    def demand(self, pod: Pod) -> Demand | None:
        if id(pod) not in self._demands:
            self._demands[id(pod)] = pod, self._demand(pod)  # holding the pod keeps its id its own
        return self._demands[id(pod)][1]

    def _demand(self, pod: Pod) -> Demand | None:
        cards, claims, fault = self._cards(pod), tuple[ClaimAsk, ...](), ""
        doubt = self._doubt(pod, cards) if cards else ""
        if self.ascend and any(resource.startswith("huawei.com/") for resource in pod.requests):
            doubt = "sharing of Ascend devices is not modelled"
        elif by_hami(pod) and not cards and any(map(is_gpu, pod.requests)):
            doubt = "HAMi's rules for other vendors than NVIDIA are not modelled"
        try:
            claims = self.stock.asks(pod) if pod.spec.resource_claims else ()
        except Missing as error:
            fault = str(error)
        except Undecidable as error:
            doubt = str(error)
        undecidable = f"Which devices the pod would get is unknown: {doubt}." if doubt else ""
        return Demand(cards, claims, undecidable, fault) if cards or claims or doubt or fault else None

    def _cards(self, pod: Pod) -> CardDemand | None:
        found = None
        if self.vgpu and not by_hami(pod):
            policy = str(self.arguments.get("deviceshare.SchedulePolicy", ""))
            found = fit.vgpu_demand(pod, self.snapshot.derived(device_settings.vgpu), policy)
        elif (self.by_memory or self.by_number) and not by_hami(pod):
            found = fit.share_demand(pod, by_memory=self.by_memory)
        return found or (fit.hami_demand(pod, self.snapshot.derived(device_settings.hami)) if self.hami else None)

    def _doubt(self, pod: Pod, demand: CardDemand) -> str:
        settings = _SETTINGS.get(demand.sharing)
        nodes = (
            node for node in self._murky.get(demand.sharing, ()) if pod.spec.node_selector.items() <= node[0].items()
        )
        for _, is_mig, why in nodes:
            if not is_mig or demand.mode is None or "mig" in demand.mode:
                return why
        if demand.sharing == VGPU and self.arguments.get("deviceshare.GPUExclusiveRules"):
            return "deviceshare.GPUExclusiveRules is not modelled"
        if demand.sharing == HAMI and by_hami(pod):
            names = self.snapshot.derived(device_settings.hami)
            limited = {f"limits.{names.resource_memory_name}", f"limits.{names.resource_core_name}"}
            if any(q.namespace == pod.namespace and limited & q.spec.hard.keys() for q in self.snapshot.all(QUOTA)):
                return "HAMi's own check of the namespace's quota is not modelled"
        # Without the file only a percentage, a default or HAMi's factor can mislead; vGPU's blocks cancel out.
        if settings and (doubt := self.snapshot.derived(settings).doubt):
            at_stake = by_hami(pod) if demand.sharing == HAMI else any("percentage" in r for r in pod.requests)
            if at_stake:
                return doubt
        return "" if self.snapshot.sees(POD) else "other namespaces' pods, which may hold the cards, could not be read"

    @cached_property
    def _murky(self) -> Mapping[str, list[tuple[Mapping[str, str], bool, str]]]:
        """By stack, the nodes whose cards the model cannot judge: labels, whether MIG is why, and the reason."""
        found: dict[str, list[tuple[Mapping[str, str], bool, str]]] = {}
        for node in self.snapshot.all(NODE):
            if (rig := self.rigs.get(node.name)) and (rig.problems or _is_mig(rig)):
                why = rig.problems[0] if rig.problems else "MIG instances are made on demand, which is not modelled"
                found.setdefault(rig.sharing, []).append((node.labels, not rig.problems, f"on {node.name}, {why}"))
        return found


def _is_mig(rig: Rig) -> bool:
    return any(card.mode == "mig" for card in rig.cards or ())
