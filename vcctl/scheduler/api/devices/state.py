"""Per-card fit for the scheduler model: HAMi, Volcano's deviceshare plugin and DRA claims behind one ledger."""

import copy
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from vcctl.objects.integrations import device_settings
from vcctl.objects.kubernetes.dra import DeviceId
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import Pod, Requirements
from vcctl.objects.quantity import UNIT, Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler import releases
from vcctl.scheduler.api.devices import fit, ledger
from vcctl.scheduler.api.devices.claims import EVERY_TAINT, ClaimAsk, ClaimKey, Heeded
from vcctl.scheduler.api.devices.ledger import Share
from vcctl.scheduler.api.devices.rules import Demand, Held, PodKey, Rules, by_hami

__all__ = ["CARD", "CLAIM", "Demand", "Devices", "by_hami"]

CARD, CLAIM = "gpu-card-unavailable", "dra-claim-unsatisfied"


class Devices:
    """Who holds which card or device. It starts as the snapshot has it, and changes as the model places pods."""

    def __init__(
        self,
        snapshot: Snapshot,
        deviceshare: Mapping[str, object] | None,
        release: releases.Release = releases.LATEST,
        heeded: Heeded = EVERY_TAINT,
    ) -> None:
        self._rules = Rules(snapshot, deviceshare or {}, release, heeded)
        self.skipped = self._rules.skipped
        """Resources that Volcano drops from every request."""
        self._shares: dict[str, Sequence[Share]] = {}
        """The nodes that differ from the snapshot. A change replaces the sequence."""
        self._claims: dict[ClaimKey, Held | None] = {}
        """Likewise the claims; None once one is released."""
        self._claims_of: dict[PodKey, tuple[ClaimKey, ...]] = {}
        self._busy: dict[DeviceId, bool] = {}
        """Likewise the devices."""
        self._position: Mapping[str, int] = {}
        self._refusing: dict[Demand, tuple[bytearray, int]] = {}
        """For `refusing`: the answer, and how much of `_freed` it has taken in."""
        self._freed: list[str] = []

    def copy(self) -> "Devices":
        other = copy.copy(self)
        other._shares, other._claims = self._shares.copy(), self._claims.copy()
        other._claims_of, other._busy = self._claims_of.copy(), self._busy.copy()
        other._refusing, other._freed = {}, []
        return other

    @property
    def are_in_use(self) -> bool:
        """Whether any pod may have a card or a claim to give back."""
        return bool(self._rules.shared_nodes or self._rules.claims_of or self._shares or self._claims_of)

    def demand(self, pod: Pod) -> Demand | None:
        """None for a pod that needs no per-card decision."""
        return (
            self._rules.demand(pod)
            if self._rules.shared_nodes or self._rules.vgpu or self._rules.ascend or pod.spec.resource_claims
            else None
        )

    def counted(self, request: Amounts) -> Amounts:
        """What Volcano keeps of a request."""
        if self.skipped.isdisjoint(request):
            return request
        return {resource: amount for resource, amount in request.items() if resource not in self.skipped}

    def ignored(self, pod: Pod) -> frozenset[str]:
        """Resources of the request that node fit skips.

        Only HAMi's scheduler skips card memory and cores. Volcano does not know them, so a pod that asks it for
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
        found = self._refusal(demand, node_name)
        if found and demand in self._refusing and node_name in self._position:
            self._refusing[demand][0][self._position[node_name]] = 1
        return found

    def refusing(self, demand: Demand, position: Mapping[str, int]) -> bytearray:
        """1 for each node that has refused the demand and freed nothing since, so that a search can skip it unasked.

        `position` numbers the nodes, and must be the same at every call.
        """
        if any(ask.shared for ask in demand.claims):  # its release on one node opens the others
            return bytearray(len(position))
        self._position = position
        known, seen = self._refusing.get(demand) or (bytearray(len(position)), len(self._freed))
        for name in position.keys() & self._freed[seen:]:
            known[position[name]] = 0
        self._refusing[demand] = known, len(self._freed)
        return known

    def _refusal(self, demand: Demand, node_name: str) -> tuple[str, str] | None:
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
        if shared_node := rules.node(node_name):
            others = [share for share in self._held(node_name) if share.pod.key != pod.key]
            own = [share for share in rules.held(node_name) if share.pod.key == pod.key and ledger.node_of(pod)]
            if not own and demand and demand.cards and rules.checks(demand.cards, node_name):
                placed = fit.place(demand.cards, shared_node, others, ledger.loads(others), pod)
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
        if self._refusing:
            self._freed.append(node_name)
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

        Each is the largest that fits. None is below a quarter of the request, which no job would survive.
        There are none unless exactly one container asks for shared cards.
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
            least = -(-asked // 4)
            if asked > 1 and not refused(least) and refused(asked):
                yield {resource: (least - 1 + bisect_left(range(least, asked), True, key=refused)) * UNIT}

    def _held(self, node: str) -> Sequence[Share]:
        return self._shares[node] if node in self._shares else self._rules.held(node)

    def _is_busy(self, device: DeviceId) -> bool:
        return self._busy.get(device, device in self._rules.busy)

    def _claim(self, key: ClaimKey) -> Held | None:
        return self._claims[key] if key in self._claims else self._rules.claims.get(key)

    def _join(self, pod: Pod, key: ClaimKey, fresh: Held) -> None:
        current = self._claim(key)
        held = current or fresh
        users = frozenset({pod.key, *(current.users if current else ())})
        self._claims[key] = replace(held, users=users)
        self._claims_of[pod.key] = (*self._claims_of.get(pod.key, ()), key)
        self._busy |= dict.fromkeys(held.devices, True)

    def _pick(self, asks: Sequence[ClaimAsk], node_name: str) -> list[Held] | str:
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
            held or Held(tuple(device for _ in needs for device in next(each)), frozenset(), node_name, gang=ask.gang)
            for ask, held, needs in zip(asks, settled, open_needs, strict=True)
        ]
