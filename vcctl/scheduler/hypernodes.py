"""The network topology: which sets of nodes a gang or sub-group with a topology constraint may be placed within."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from msgspec import Struct

from vcctl.objects.quantity import CPU, MEMORY, Amounts
from vcctl.objects.selectors import Requirement
from vcctl.objects.volcano import HyperNode, Member, NetworkTopology
from vcctl.scheduler.fleet import Fleet, Ints, Mask

_LONGEST_PATTERN = 1000


class Tier(Struct):
    names: list[str]
    codes: Ints
    """For each node, 1 plus the position of its HyperNode in `names`; 0 if it has none."""


class Network:
    def __init__(self, hypernodes: Sequence[HyperNode], fleet: Fleet) -> None:
        self.fleet = fleet
        self.by_name = {each.name: each for each in sorted(hypernodes, key=lambda each: each.name)}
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
            tier = self.tiers.setdefault(each.spec.tier, Tier([], np.zeros(fleet.size, np.int64)))
            tier.names.append(each.name)
            places[each.name] = tier, len(tier.names)
        for each in self.by_name.values():
            nodes = [i for member in each.spec.members if member.type == "Node" for i in self._nodes(member)]
            for name in self._upward(each.name):
                places[name][0].codes[nodes] = places[name][1]

    def highest_tier(self, topology: NetworkTopology | None) -> float | None:
        """The highest tier that a constraint allows. A soft one allows the whole cluster; None means no constraint."""
        if topology is None or not self.tiers:
            return None
        if topology.mode == "soft":
            return float("inf")
        named = (h.spec.tier for h in self.by_name.values() if h.spec.tier_name == topology.highest_tier_name != "")
        return next(named, None) if topology.highest_tier_allowed is None else topology.highest_tier_allowed

    def domains(self, highest: float, within: Mask, placed: Collection[int], needs: Amounts) -> Iterator[Mask]:
        """Where to try, lowest tier first and then the fullest, keeping close to members that are placed already."""
        if highest > max(self.tiers):
            allowed = within
        elif placed:
            homes = [(t.codes, set(t.codes[list(placed)].tolist())) for n, t in self.tiers.items() if n <= highest]
            shared = [codes == home.pop() for codes, home in homes if len(home) == 1 and 0 not in home]
            allowed = within & shared[-1] if shared else ~self.fleet.everywhere
        else:
            allowed = within
        for number, tier in self.tiers.items():
            if number <= highest:
                codes = tier.codes * allowed
                roomy = np.bincount(codes, minlength=len(tier.names) + 1) > 0
                for resource, amount in () if placed else needs.items():
                    roomy &= self._summed(codes, self.fleet.future, resource, len(roomy)) >= amount * (1 - 1e-9)
                free = sum(
                    self._summed(codes, self.fleet.idle, r, len(roomy))
                    / np.maximum(self._summed(codes, self.fleet.allocatable, r, len(roomy)), 1)
                    for r in (CPU, MEMORY)
                )
                yield from (codes == code for code in np.argsort(free, kind="stable") if code and roomy[code])
        if highest > max(self.tiers):
            yield within

    def _summed(self, codes: Ints, room: Ints, resource: str, length: int) -> "np.ndarray":
        row = self.fleet.row.get(resource)
        return np.zeros(length) if row is None else np.bincount(codes, room[row], length)

    def _upward(self, name: str) -> list[str]:
        path = [name]
        while (name := self._parents.get(name, "")) and name not in path:
            path.append(name)
        if name:
            self.broken = f"HyperNode {name} is its own ancestor"
        return path

    def _nodes(self, member: Member) -> list[int]:
        choice, position = member.selector, self.fleet.position
        if choice.exact_match:
            return [position[choice.exact_match.name]] if choice.exact_match.name in position else []
        if choice.label_match:
            exact = [Requirement(key, "In", [value]) for key, value in choice.label_match.match_labels.items()]
            return list(self.fleet.meeting(exact + choice.label_match.match_expressions).nonzero()[0])
        try:
            pattern = re.compile(choice.regex_match.pattern[:_LONGEST_PATTERN] if choice.regex_match else "(?!)")
        except re.error:
            return []
        return [i for name, i in position.items() if pattern.search(name)]


def _children(hypernode: HyperNode) -> list[str]:
    members = hypernode.spec.members
    return [m.selector.exact_match.name for m in members if m.type == "HyperNode" and m.selector.exact_match]
