"""Simple DRA claims: a count of whole, node-local devices, chosen by selectors that are a chain of comparisons."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache

from msgspec import Struct

from vcctl.objects import keys, quantity
from vcctl.objects.kubernetes import dra
from vcctl.objects.kubernetes.dra import (
    CLAIM_TEMPLATE,
    DEVICE_CLAIM,
    DEVICE_CLASS,
    SLICE,
    TAINT_RULE,
    ClaimSpec,
    DeviceId,
    Scalar,
    Traits,
)
from vcctl.objects.kubernetes.placement import Toleration
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import AnyKind
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP

Test = Callable[[str, Traits], bool]
ClaimKey = tuple[str, str]

_STRING = r"""(?:'[^'\\]*'|"[^"\\]*")"""
_FIELD = rf"\[\s*(?P<domain>{_STRING})\s*\](?:\.(?P<name>\w+)|\[\s*(?P<quoted>{_STRING})\s*\])"
_SIGN = r"\s*(?P<sign>==|!=|<=|>=|<|>)\s*"
_DRIVER = re.compile(rf"device\.driver{_SIGN}(?P<value>{_STRING})")
_ATTRIBUTE = re.compile(rf"device\.attributes{_FIELD}{_SIGN}(?P<value>{_STRING}|-?[0-9]{{1,18}}|true|false)")
_CAPACITY = re.compile(
    rf"device\.capacity{_FIELD}\.(?P<method>compareTo|isGreaterThan|isLessThan)"
    rf"\(\s*quantity\(\s*(?P<value>{_STRING})\s*\)\s*\)(?:{_SIGN}0)?"
)
_SIGNS: dict[str, Callable[..., bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "isGreaterThan": operator.gt,
    "isLessThan": operator.lt,
}


class Undecidable(Exception):
    """The claim needs more of Kubernetes' allocator than is modelled, or something that could not be read."""


class Missing(Exception):
    """An object that the claim needs does not exist."""


class Need(Struct, frozen=True):
    device_class: str
    expressions: tuple[str, ...]
    count: int
    tolerations: tuple[tuple[str, str, str, str], ...] = ()


class ClaimAsk(Struct, frozen=True):
    shared: ClaimKey | None
    """The claim, unless each pod gets a fresh one from a template."""
    needs: tuple[Need, ...] = ()
    gang: str = ""
    """For a shared claim that is not allocated yet: the podgroup, if several of its pods must be placed at once."""


class Heeded(Struct, frozen=True):
    """What the scheduler's feature gates let it see of device taints."""

    taints: bool = True
    rules: bool = True


EVERY_TAINT = Heeded()


class Stock:
    """What drivers publish. It never changes, so copies of the ledger share one."""

    def __init__(self, snapshot: Snapshot, heeded: Heeded) -> None:
        self.snapshot, self._heeded = snapshot, heeded
        self._slices = dra.current(snapshot.all(SLICE))
        self._matching: dict[Need, Mapping[str, list[DeviceId]] | str] = {}
        self._tainted: dict[tuple[Need, str], str] = {}
        """By node, a taint that keeps a matching device from the need."""

    def asks(self, pod: Pod) -> tuple[ClaimAsk, ...]:
        """Raises Missing or Undecidable."""
        made = {status.name: status.resource_claim_name for status in pod.status.resource_claim_statuses}
        asks = []
        for entry in pod.spec.resource_claims:
            if name := entry.resource_claim_name or made.get(entry.name):
                claim = self.snapshot.get(DEVICE_CLAIM, name, pod.namespace)
                if claim is None or claim.is_terminating:
                    raise self._absent(DEVICE_CLAIM, name, pod.namespace)
                shared = claim.key if entry.resource_claim_name or claim.status.allocation else None
                if claim.status.allocation:
                    asks.append(ClaimAsk(shared))
                else:
                    asks.append(ClaimAsk(shared, self._needs(claim.spec), self.gang(pod) if shared else ""))
            elif entry.name not in made:
                name = entry.resource_claim_template_name or ""
                if (template := self.snapshot.get(CLAIM_TEMPLATE, name, pod.namespace)) is None:
                    raise self._absent(CLAIM_TEMPLATE, name, pod.namespace)
                asks.append(ClaimAsk(None, self._needs(template.spec.spec)))
        return tuple(asks)

    def needs_again(self, key: ClaimKey) -> tuple[Need, ...]:
        """What an allocated claim would ask for if it were released; nothing if that cannot be told."""
        claim = self.snapshot.get(DEVICE_CLAIM, key[1], key[0])
        try:
            return self._needs(claim.spec) if claim else ()
        except (Missing, Undecidable):
            return ()

    def pick(self, needs: Sequence[Need], node: str, busy: Callable[[DeviceId], bool]) -> list[list[DeviceId]] | str:
        """Distinct free devices for each need, or the reason that the node has too few."""
        free = []
        for need in needs:
            matching = self._matches(need).get(node, ())
            free.append([device for device in matching if not busy(device)])
            if len(free[-1]) < need.count:
                wanted = f"needs {need.count} device{'s' * (need.count != 1)} of class {need.device_class}"
                if len(matching) < need.count and (taint := self._tainted.get((need, node))):
                    return f"{wanted} and the node has {len(matching) or 'none'} without the device taint {taint}"
                if len(matching) < need.count:
                    return f"{wanted} and the node has {len(matching) or 'none'} that match{'es' * (len(matching) < 2)}"
                return f"{wanted} and {len(free[-1])} of {len(matching)} {'is' if len(free[-1]) == 1 else 'are'} free"
        owner: dict[DeviceId, int] = {}

        def gpu(position: int, tried: set[int]) -> bool:
            """Find one more device for a need, if need be by moving another need to a different one."""
            tried.add(position)
            for device in sorted(free[position], key=owner.__contains__):
                if device not in owner or (owner[device] not in tried and gpu(owner[device], tried)):
                    owner[device] = position
                    return True
            return False

        if not all(gpu(position, set()) for position, need in enumerate(needs) for _ in range(need.count)):
            return f"its claims need {sum(need.count for need in needs)} distinct devices and too few are free"
        return [[device for device, taker in owner.items() if taker == position] for position in range(len(needs))]

    def gang(self, pod: Pod) -> str:
        """Its podgroup, if several of that group's pods must be placed at once."""
        group = self.snapshot.get(PODGROUP, pod.group, pod.namespace)
        job = self.snapshot.get(JOB, pod.mark(keys.JOB) or "", pod.namespace)
        minimum = group.spec.min_member if group else job.spec.min_available or job.replicas if job else 1
        return pod.group if minimum > 1 else ""

    def _absent(self, kind: AnyKind, name: str, namespace: str = "") -> Exception:
        if self.snapshot.sees(kind, namespace):
            return Missing(f"{kind.name} {name!r} does not exist")
        return Undecidable(f"{kind.name} {name!r} could not be read")

    def _needs(self, spec: ClaimSpec) -> tuple[Need, ...]:
        needs = []
        for request in spec.devices.requests:
            terms = request.terms
            if request.first_available:
                raise Undecidable("a claim lists alternatives (firstAvailable), which is not modelled")
            if (found := self.snapshot.get(DEVICE_CLASS, terms.device_class_name)) is None:
                raise self._absent(DEVICE_CLASS, terms.device_class_name)
            if terms.allocation_mode != "ExactCount" or terms.admin_access or spec.devices.constraints:
                raise Undecidable(
                    "a claim has constraints, or asks for all devices or admin access, which is not modelled"
                )
            expressions = tuple(selector.cel.expression for selector in found.spec.selectors + terms.selectors)
            tolerations = tuple((t.key, t.operator, t.value, t.effect) for t in terms.tolerations)
            needs.append(Need(found.name, expressions, terms.count or 1, tolerations))
            self._matches(needs[-1])
        if needs and not (self.snapshot.sees(SLICE) and self.snapshot.sees(DEVICE_CLAIM)):
            raise Undecidable("the cluster's ResourceSlices and ResourceClaims could not all be read")
        return tuple(needs)

    def _matches(self, need: Need) -> Mapping[str, list[DeviceId]]:
        """By node."""
        if need not in self._matching:
            try:
                self._matching[need] = self._search(need)
            except Undecidable as error:
                self._matching[need] = str(error)
        if isinstance(found := self._matching[need], str):
            raise Undecidable(found)
        return found

    def _search(self, need: Need) -> Mapping[str, list[DeviceId]]:
        tests = [test for expression in need.expressions for test in compiled(expression)]
        tolerations = [Toleration(*fields) for fields in need.tolerations]
        found = defaultdict(list)
        for each in self._slices:
            for device, traits in each.devices(self.snapshot.all(TAINT_RULE) if self._heeded.rules else ()):
                if not all(test(each.spec.driver, traits) for test in tests):
                    continue
                if traits.allow_multiple_allocations or traits.consumes_counters or not each.spec.node_name:
                    raise Undecidable(
                        f"class {need.device_class} has shared, partitioned or networked devices, which is not modelled"
                    )
                barring = traits.barring if self._heeded.taints else []
                if all(any(t.tolerates(taint) for t in tolerations) for taint in barring):
                    found[each.spec.node_name].append(device)
                else:
                    self._tainted[need, each.spec.node_name] = traits.barring[0].key
        return found


@lru_cache(maxsize=1024)
def compiled(expression: str) -> list[Test]:
    """The comparisons of a CEL expression that only joins them with `&&`. Raises Undecidable for any other."""
    tests = [_comparison(term.strip()) for term in expression.split("&&")]
    if None in tests:
        raise Undecidable(f"the device selector {' '.join(expression.split())[:120]!r} is beyond what is modelled")
    return [test for test in tests if test]


def _comparison(term: str) -> Test | None:
    if term.startswith("(") and term.endswith(")"):
        term = term[1:-1].strip()
    found = _DRIVER.fullmatch(term) or _ATTRIBUTE.fullmatch(term) or _CAPACITY.fullmatch(term)
    if not found:
        return (lambda driver, traits: True) if term == "true" else None
    text = found["value"]
    value: Scalar = text[1:-1] if text[0] in "'\"" else text == "true" if text.isalpha() else int(text)
    if found.re is _DRIVER:
        return lambda driver, traits: _SIGNS[found["sign"]](driver, value)
    domain, name = found["domain"][1:-1], found["name"] or found["quoted"][1:-1]

    def key(driver: str, listed: Collection[str]) -> str:
        """A name with no domain is in the driver's."""
        return name if driver == domain and name in listed else f"{domain}/{name}"

    def attribute(driver: str, traits: Traits) -> bool:
        actual = traits.attributes.get(key(driver, traits.attributes))
        if actual is None or actual.version is not None or type(actual.value) is not type(value):
            raise Undecidable(f"a device of {driver} has no attribute {name!r} of the type that a selector expects")
        return _SIGNS[found["sign"]](actual.value, value)

    def capacity(driver: str, traits: Traits) -> bool:
        if (actual := traits.capacity.get(key(driver, traits.capacity))) is None:
            raise Undecidable(f"a device of {driver} lacks the capacity {name!r} that a selector expects")
        return _SIGNS[found["sign"] or found["method"]](quantity.parse(actual.value), bound)

    if found.re is _ATTRIBUTE:
        return attribute
    try:
        bound = quantity.parse(str(value))
    except ValueError:
        return None
    return capacity if bool(found["sign"]) == (found["method"] == "compareTo") else None
