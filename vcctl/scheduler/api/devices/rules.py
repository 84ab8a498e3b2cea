"""What a pod wants of devices, and which per-card rule applies on which node."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from vcctl.objects.integrations import device_settings
from vcctl.objects.kubernetes.core import QUOTA
from vcctl.objects.kubernetes.dra import DEVICE_CLAIM, DeviceId
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.placement import NodeSelector
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.resources import is_gpu
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api.devices import fit, ledger, vgpu
from vcctl.scheduler.api.devices.claims import ClaimAsk, ClaimKey, Heeded, Missing, Need, Stock, Undecidable
from vcctl.scheduler.api.devices.fit import CardDemand
from vcctl.scheduler.api.devices.ledger import HAMI, VGPU, Load, Share, SharedGpuNode
from vcctl.scheduler.releases import Release, has
from vcctl.sentences import Text

PodKey = tuple[str, str]
_SETTINGS = {HAMI: device_settings.hami, VGPU: device_settings.vgpu}


class Demand(Struct, frozen=True, cache_hash=True):
    """What a pod wants of a node's devices. Alike pods have equal ones."""

    cards: CardDemand | None = None
    claims: tuple[ClaimAsk, ...] = ()
    undecidable: Text = ""
    """A sentence, if the model cannot decide it. Refusals are then only those that are certain."""
    fault: str = ""


class Held(Struct, frozen=True):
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


class Rules:
    """What follows from the snapshot and the plugin's arguments alone, shared by all copies of a ledger."""

    def __init__(self, snapshot: Snapshot, arguments: Mapping[str, object], release: Release, heeded: Heeded) -> None:
        def on(switch: str) -> bool:
            return arguments.get(f"deviceshare.{switch}Enable") is True

        self.snapshot, self.arguments, self.release = snapshot, arguments, release
        self._heeded = heeded
        self.vgpu, self.by_memory, self.by_number = on("VGPU"), on("GPUSharing"), on("GPUNumber")
        self.ascend = (on("AscendHAMiVNPU") or on("AscendMindClusterVNPU")) and has(release, "ascend-vnpu")
        self.skipped = vgpu.skipped(snapshot, release, ascend=on("AscendHAMiVNPU"))
        self.shared_nodes: Mapping[str, SharedGpuNode] = snapshot.derived(ledger.shared_nodes)
        self.hami = any(shared_node.sharing == HAMI for shared_node in self.shared_nodes.values())
        self.claims = {
            claim.key: Held(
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
        self._as_read: dict[str, SharedGpuNode] = {}
        self._loads: dict[str, tuple[Sequence[Share], Mapping[str, Load]]] = {}
        self._refusals: dict[tuple[CardDemand, str], tuple[Sequence[Share], str]] = {}

    @cached_property
    def stock(self) -> Stock:
        return Stock(self.snapshot, self._heeded)

    def resources(self, sharing: str) -> tuple[str, ...]:
        """The names under which a stack is asked for memory, cores and cards."""
        if sharing not in _SETTINGS:
            return ledger.SHARE_MEMORY, ledger.SHARE_NUMBER
        names = (
            vgpu.names(self.snapshot, self.release) if sharing == VGPU else self.snapshot.derived(_SETTINGS[sharing])
        )
        memory = names.resource_memory_name, names.resource_memory_percentage_name
        return *memory, names.resource_core_name, names.resource_count_name

    def needs(self, ask: ClaimAsk) -> Sequence[Need]:
        """A claim that the snapshot has allocated asks afresh once the model has released it."""
        return ask.needs or (self.stock.needs_again(ask.shared) if ask.shared else ())

    def node(self, name: str) -> SharedGpuNode | None:
        """The node's cards and shares in the snapshot, as its scheduler counts them."""
        found = self.shared_nodes.get(name)
        if found and found.sharing == VGPU and name not in self._as_read:
            self._as_read[name] = vgpu.as_read(found, self.snapshot.derived(device_settings.vgpu), self.release)
        return self._as_read.get(name, found)

    def held(self, node: str) -> Sequence[Share]:
        return found.shares if (found := self.node(node)) else ()

    def _unread(self, name: str) -> str:
        node = self.snapshot.get(NODE, name)
        return vgpu.unread(self.snapshot, self.release, node, self.shared_nodes.get(name)) if node else ""

    def checks(self, demand: CardDemand, node: str) -> bool:
        """Whether there is a per-card rule that is modelled."""
        shared_node = self.shared_nodes.get(node)
        if shared_node is None or shared_node.sharing != demand.sharing or not shared_node.cards:
            return False
        if shared_node.sharing == VGPU and self._unread(node):
            return False
        return not self._mig_doubt(shared_node) or (demand.mode is not None and "mig" not in demand.mode)

    def card_refusal(self, demand: CardDemand, node: str, held: Sequence[Share]) -> str:
        known = self._refusals.get((demand, node))
        if known is None or known[0] is not held:
            known = self._refusals[demand, node] = held, self._card_refusal(demand, node, held)
        return known[1]

    def _card_refusal(self, demand: CardDemand, node: str, held: Sequence[Share]) -> str:
        if (shared_node := self.node(node)) and self.checks(demand, node):
            placed = fit.place(demand, shared_node, held, self._load(node, held))
            return placed if isinstance(placed, str) else ""
        if demand.sharing == VGPU and not has(self.release, "passes-nodes-without-cards"):
            return (why := self._unread(node)) and f"the scheduler sees no cards there, because {why}"
        return ""

    def _load(self, node: str, held: Sequence[Share]) -> Mapping[str, Load]:
        if node not in self._loads or self._loads[node][0] is not held:
            self._loads[node] = held, ledger.loads(held)
        return self._loads[node][1]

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
        undecidable = "Which devices the pod would get is unknown: " + doubt + "." if doubt else ""
        return Demand(cards, claims, undecidable, fault) if cards or claims or doubt or fault else None

    def _cards(self, pod: Pod) -> CardDemand | None:
        found = None
        if self.vgpu and not by_hami(pod):
            policy = str(self.arguments.get("deviceshare.SchedulePolicy", ""))
            found = fit.vgpu_demand(pod, vgpu.names(self.snapshot, self.release), policy, self.release)
            is_doubled = has(self.release, "vgpu-charges-twice") or has(self.release, "vgpu-charges-twice-again")
            if found and is_doubled and (gang := self.stock.gang(pod)):
                found = replace(found, twice=(pod.namespace, gang))
        elif (self.by_memory or self.by_number) and not by_hami(pod):
            found = fit.share_demand(pod, by_memory=self.by_memory)
        return found or (fit.hami_demand(pod, self.snapshot.derived(device_settings.hami)) if self.hami else None)

    def _doubt(self, pod: Pod, demand: CardDemand) -> Text:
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
        return "" if self.snapshot.sees(POD) else "other namespaces' pods, which may use the cards, could not be read"

    @cached_property
    def _murky(self) -> Mapping[str, list[tuple[Mapping[str, str], bool, Text]]]:
        """By stack, the nodes whose cards the model cannot judge: labels, whether MIG is why, and the reason."""
        found: dict[str, list[tuple[Mapping[str, str], bool, Text]]] = {}
        for node in self.snapshot.all(NODE):
            shared_node = self.shared_nodes.get(node.name)
            if shared_node and (why := next(iter(shared_node.problems), self._mig_doubt(shared_node))):
                found.setdefault(shared_node.sharing, []).append(
                    (node.labels, not shared_node.problems, f"on {node.name}, " + why)
                )
        return found

    def _mig_doubt(self, shared_node: SharedGpuNode) -> str:
        cards = [card for card in shared_node.cards or () if card.mode == "mig"]
        if not cards or (shared_node.sharing == VGPU and not has(self.release, "vgpu-modes")):
            return ""
        if shared_node.sharing == HAMI:
            return "HAMi makes MIG instances on demand, which is not modelled"
        settings = self.snapshot.derived(device_settings.vgpu)
        is_cut = any(share.instance for share in shared_node.shares)
        if not settings.geometries(cards[-1].model) and (is_cut or self._hides_geometries):
            return "the MIG geometries of the scheduler's device ConfigMap could not be read"
        return ""

    @cached_property
    def _hides_geometries(self) -> bool:
        """A file may simply lack the ConfigMap. Then only a refusal by the scheduler bears out that there is none."""
        settings = self.snapshot.derived(device_settings.vgpu)
        is_shown = self.snapshot.is_live or settings is not device_settings.VGPU_DEFAULTS
        return bool(settings.doubt) or not (is_shown or vgpu.said(self.snapshot, "hami-vgpuDeviceSharing error"))
