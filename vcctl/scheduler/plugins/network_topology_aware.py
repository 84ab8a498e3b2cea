"""The network topology: which sets of nodes a gang or sub-group with a topology constraint may be placed within.

Mirrors pkg/scheduler/plugins/network-topology-aware/network_topology_aware.go and api/hyper_node_info.go.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from msgspec import Struct, field

from vcctl.objects.quantity import CPU, MEMORY, Amounts
from vcctl.objects.volcano.scheduling import HyperNode, Member, NetworkTopology, RegexMatch
from vcctl.scheduler.api.node_table import Floats, Ints, Mask, NodeTable, exactly
from vcctl.scheduler.api.ties import TieBreaker

_FADING = 0.8
_PATTERNS_AT_ONCE = 256


class Tier(Struct):
    names: list[str]
    codes: Ints
    """For each node, 1 plus the position of its HyperNode in `names`; 0 if it has none."""
    sizes: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    offer: dict[str, Floats] = {}

    def home(self, nodes: Collection[int]) -> Mask | None:
        """The HyperNode that has all of these nodes, if one has."""
        codes = self.codes[list(nodes)]
        return self.codes == codes[0] if codes[0] and (codes == codes[0]).all() else None


class Network:
    def __init__(
        self,
        hypernodes: Sequence[HyperNode],
        node_table: NodeTable,
        tie_breaker: TieBreaker = str,
        *,
        soft_binds: bool = True,
        has_top: bool = True,
    ) -> None:
        """With `has_top`, the whole cluster counts as a HyperNode one tier above the highest."""
        self.node_table, self._soft_binds, self._has_top = node_table, soft_binds, has_top
        self.by_name = {each.name: each for each in sorted(hypernodes, key=lambda each: tie_breaker(each.name))}
        self._named_tiers = {h.spec.tier_name: h.spec.tier for h in self.by_name.values() if h.spec.tier_name}
        self.lots: np.random.Generator | None = None
        """If set, it orders the HyperNodes of a tier, in place of their fullness."""
        self.broken = ""
        """What is wrong with the tree, if anything. It stalls every gang that has a topology."""
        self._parents: dict[str, str] = {}
        for each in self.by_name.values():
            for child in _children(each):
                if self._parents.setdefault(child, each.name) != each.name:
                    self.broken = f"HyperNode {child} has two parents, {self._parents[child]} and {each.name}"
        self.tiers: dict[int, Tier] = {}
        places = {}
        for each in sorted(self.by_name.values(), key=lambda each: each.spec.tier):
            tier = self.tiers.setdefault(each.spec.tier, Tier([], np.zeros(node_table.size, np.int64)))
            tier.names.append(each.name)
            places[each.name] = tier, len(tier.names)
        selectors = (member.selector for each in hypernodes for member in each.spec.members)
        self._matched = _matches(
            sorted({s.regex_match.pattern for s in selectors if s.regex_match}), node_table.position
        )
        for each in self.by_name.values():
            nodes = [i for member in each.spec.members if member.type == "Node" for i in self._nodes(member)]
            for name in places.keys() & self._upward(each.name):
                places[name][0].codes[nodes] = places[name][1]
        self._top = Tier(["the cluster"], np.ones(node_table.size, np.int64))
        for tier in (*self.tiers.values(), self._top):
            tier.sizes = np.bincount(tier.codes, minlength=len(tier.names) + 1)
            tier.offer = {resource: self._summed(tier, node_table.allocatable, resource) for resource in (CPU, MEMORY)}

    def highest_tier(self, topology: NetworkTopology | None) -> float | None:
        """The highest tier that a constraint allows. A soft one allows the whole cluster; None means no constraint."""
        if topology is None or (self._has_top and not self.tiers):
            return None
        if topology.mode == "soft":
            return float("inf") if self._soft_binds else None
        if topology.highest_tier_allowed is None:
            return self._named_tiers.get(topology.highest_tier_name)
        return topology.highest_tier_allowed

    def domains(
        self,
        highest: float,
        within: Mask,
        placed: Collection[int],
        needs: Amounts,
        *,
        room: Ints | None = None,
        slots: tuple[Ints, int] | None = None,
        downward: bool = False,
    ) -> Iterator[Mask]:
        """Where to try: the lowest tier first, or `downward` the highest, and in each the fullest HyperNode first.

        Once members are placed, only their allowed ancestor is searched. Until then, a HyperNode is passed over unless
        its nodes have `needs` in `room` between them. `slots` gives the pods that each node could take, and how many
        a HyperNode must take to be worth a try.
        """
        node_table, levels = self.node_table, [tier for number, tier in self.tiers.items() if number <= highest]
        if self._has_top and len(levels) == len(self.tiers) and highest > max(self.tiers):
            levels.append(self._top)
        if placed:
            homes = [home for tier in levels if (home := tier.home(placed)) is not None]
            within = within & homes[-1] if homes else node_table.nowhere
        for tier in reversed(levels) if downward else levels:
            codes, count = tier.codes, len(tier.names) + 1
            fit = (
                np.bincount(codes, ~within, count) == 0 if within is not node_table.everywhere else np.ones(count, bool)
            )
            fit &= np.bincount(codes, slots[0], count) >= slots[1] if slots else tier.sizes > 0
            fit[0] = False
            for resource, amount in needs.items() if fit.any() and not placed else ():
                fit &= self._summed(tier, node_table.future if room is None else room, resource) >= amount * (1 - 1e-9)
            if len(order := fit.nonzero()[0]) > 1:
                order = order[np.argsort(-self.fullness(tier, needs or {CPU: 0, MEMORY: 0})[order], kind="stable")]
            yield from (codes == code for code in (self.lots.permutation(order) if self.lots else order))

    def fullness(self, tier: Tier, request: Amounts) -> Floats:
        """By HyperNode, how full its cores and memory would be with `request` added; 0 if it has not the room."""
        shares = [
            1 - (self._summed(tier, self.node_table.idle, r) - float(request[r])) / np.maximum(tier.offer[r], 1)
            for r in (CPU, MEMORY)
            if r in request
        ]
        if not shares:
            return np.zeros(len(tier.names) + 1)
        return np.where(np.maximum(shares[0], shares[-1]) > 1, 0, (shares[0] + shares[-1]) / 2)

    def liking(self, request: Amounts, siblings: Sequence[int] | None, size: int, nodes: Ints) -> Floats:
        """The plugin's score of nodes, as a fraction.

        A pod with no topology likes full HyperNodes. One of `size` pods that have one likes to be near `siblings`.
        """
        scores, lowest, top = np.zeros(len(nodes)), min(self.tiers), max(self.tiers) + 1
        if siblings is None:
            weights = {number: _FADING ** min(max(number - 1, 0), 99) for number in (*self.tiers, top)}
            for number, tier in self.tiers.items():
                codes = tier.codes[nodes]
                scores += weights[number] * np.where(codes > 0, self.fullness(tier, request)[codes], 1)
            return scores / sum(weights.values())
        if siblings:
            for number, tier in reversed(self.tiers.items()):
                if (home := tier.home(siblings)) is not None:
                    scores[home[nodes]] = (top - number) / (top - lowest)
            leaves = self.tiers[lowest].codes
            beside = np.bincount(leaves[list(siblings)], minlength=len(self.tiers[lowest].names) + 1)
            scores += (scores == scores.max()) * (leaves[nodes] > 0) * beside[leaves[nodes]] / size
        return scores

    def _summed(self, tier: Tier, room: Ints, resource: str) -> Floats:
        row, count = self.node_table.row.get(resource), len(tier.names) + 1
        return np.zeros(count) if row is None else np.bincount(tier.codes, room[row], count).astype(float)

    def _upward(self, name: str) -> list[str]:
        path = [name]
        while (name := self._parents.get(name, "")) and name not in path:
            path.append(name)
        if name:
            self.broken = f"HyperNode {name} is its own ancestor"
        return path

    def _nodes(self, member: Member) -> list[int]:
        choice, position = member.selector, self.node_table.position
        if choice.exact_match:
            return [position[choice.exact_match.name]] if choice.exact_match.name in position else []
        if choice.label_match:
            needs = exactly(choice.label_match.match_labels) + choice.label_match.match_expressions
            return list(self.node_table.meeting(needs).nonzero()[0])
        return self._matched[choice.regex_match.pattern] if choice.regex_match else []


def _matches(patterns: Sequence[str], position: dict[str, int]) -> dict[str, list[int]]:
    """The nodes that each pattern matches. One pass tries many, as a cluster may have a pattern for every rack."""
    found: dict[str, list[int]] = {pattern: [] for pattern in patterns}
    for start in range(0, len(patterns), _PATTERNS_AT_ONCE):
        import re2  # late: few clusters have patterns

        quiet, batch = re2.Options(), patterns[start : start + _PATTERNS_AT_ONCE]
        quiet.log_errors = False
        together = re2.Set.SearchSet(quiet)
        try:
            for pattern in batch:
                together.Add(pattern)
            together.Compile()
        except re2.error:  # one is invalid, or they are too large together
            found |= {pattern: [position[name] for name in RegexMatch(pattern).among(position)] for pattern in batch}
            continue
        for name, node in position.items():
            for index in together.Match(name) or ():
                found[batch[index]].append(node)
    return found


def _children(hypernode: HyperNode) -> list[str]:
    members = hypernode.spec.members
    return [m.selector.exact_match.name for m in members if m.type == "HyperNode" and m.selector.exact_match]
