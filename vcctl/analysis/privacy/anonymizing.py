"""Replacing the names in a stripped snapshot, such that diagnoses and plans come out the same.

Every text is replaced unless it is known to be safe, so a field that is declared later cannot leak. The same word
gets the same pseudonym everywhere, which keeps selectors matching labels and tolerations matching taints.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

from vcctl.analysis.privacy import cards, config_maps, configuration, marks, records, stripping, words
from vcctl.analysis.privacy.pseudonyms import UID, Pseudonyms
from vcctl.objects import keys, quantity, resources
from vcctl.objects.integrations import colocation, gpu_marks, node_health
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.meta import AnyKind, Kind
from vcctl.objects.quantity import Quantity
from vcctl.objects.snapshot import Gap, Snapshot
from vcctl.objects.stored import holds, recovery, waited
from vcctl.objects.volcano.scheduling import HYPERNODE, ExactMatch, HyperNode, Member, MemberSelector

_AMOUNTS = {
    *("requests", "limits", "overhead", "capacity", "allocatable", "hard", "used", "capability", "deserved"),
    *("resource", "allocated", "minResources", "allocatedResources", "consumedCapacity", "usage"),
    *("default", "defaultRequest", "min", "max", "maxLimitRequestRatio", "podFixed", "resReserved"),
}
_LABELS = {"labels", "matchLabels", "nodeSelector", "clusterSelector"}
_BY_NAME = {"minTaskMember", "taskStatusCount", "disruptedPods"}
_KEYS = {"topologyKey", "matchLabelKeys", "mismatchLabelKeys", "finalizers", "driver", "provisioner"}
_ENUMS = {
    *("phase", "state", "type", "status", "reason", "operator", "effect", "action", "event", "events", "protocol"),
    *("medium", "restartPolicy", "preemptionPolicy", "whenUnsatisfiable", "nodeAffinityPolicy", "nodeTaintsPolicy"),
    *("volumeBindingMode", "scopes", "jobStatus", "whenScaled", "allocationMode", "failurePolicy"),
    *("unhealthyPodEvictionPolicy", "exporter", "model", "profile", "timeout", "window", "version"),
    *("cpuEvictPolicy", "whenDeleted", "recoveryPolicy", "jobDeploymentStatus", "onJobFailureReasons"),
    *("CPUManagerPolicy", "TopologyManagerPolicy", "topologyPolicy", "runningEstimate"),
}
_KUBELETS_CONDITIONS = {"Ready", "MemoryPressure", "DiskPressure", "PIDPressure"}
_ENCODE = msgspec.json.Encoder().encode
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+)")
_NAMELESS = re.compile(f"{_TIME.pattern}|[0-9]*")
_RUN = re.compile(r"[\w'()./-]+")
_ORDINARY_KEYS = {"metadata.name", "servertype", "sla-waiting-time", "pod-template-hash", "controller-revision-hash"}
_BEFORE_A_KEY = re.compile(r"(requests\.|limits\.|attachable-volumes-(?:csi-)?|OutOf)(.+)")
_TRUTH = re.compile("t|f|true|false", re.IGNORECASE)
_TAG = re.compile(r":v?[0-9]+(\.[0-9]+)+(-(alpha|beta|rc)\.?[0-9]*)?")
_PROGRAMS = re.compile(r"vc-scheduler|vc-controller-manager|vc-webhook-manager|cluster-autoscaler|karpenter")


def anonymized(snapshot: Snapshot, namespace: str) -> tuple[Snapshot, str]:
    """The snapshot and the context's namespace, renamed."""
    if HYPERNODE in snapshot.objects:
        snapshot = snapshot.edited(put=[(HYPERNODE, _spelt_out(snapshot, each)) for each in snapshot.all(HYPERNODE)])
    snapshot = snapshot.edited(put=[(NODE, _without_own_checks(node)) for node in snapshot.all(NODE)])
    name = Pseudonyms()
    for settled in (False, True):
        renamer, objects = _Renamer(name), {}
        for kind, items in snapshot.objects.items():
            renamed = (renamer.fields(msgspec.to_builtins(item)) for item in items)
            objects[renamer.kind(kind)] = [msgspec.convert(each, kind.struct) for each in renamed if settled]
        gaps = {
            renamer.kind(kind): Gap(gap.why, _gap_sentence(renamer.kind(kind), gap), tuple(map(name, gap.readable)))
            for kind, gap in snapshot.gaps.items()
        }
        new_namespace = name(namespace)
        if not settled:
            name.settle()
    return Snapshot(objects, now=snapshot.now, origin=snapshot.origin, gaps=gaps), new_namespace


def _gap_sentence(kind: AnyKind, gap: Gap) -> str:
    return f"{'Some' if gap.readable or gap.why == 'malformed' else 'The'} {kind.plural} were not read ({gap.why})."


def _without_own_checks(node: Node) -> Node:
    """Whoever runs a node problem detector names its conditions."""
    kept = [condition for condition in node.status.conditions if condition.type in _KUBELETS_CONDITIONS]
    kept += map(node_health.nameless, node_health.faults(node))
    return msgspec.structs.replace(node, status=msgspec.structs.replace(node.status, conditions=kept))


def _spelt_out(snapshot: Snapshot, hypernode: HyperNode) -> HyperNode:
    """A pattern cannot be renamed, so it gives way to the names that it matches."""
    members = []
    for member in hypernode.spec.members:
        if not member.selector.regex_match:
            members.append(member)
            continue
        candidates = snapshot.all(NODE) if member.type == "Node" else snapshot.all(HYPERNODE)
        matched = member.selector.regex_match.among(candidate.name for candidate in candidates)
        members += (Member(member.type, MemberSelector(ExactMatch(name))) for name in matched)
    return msgspec.structs.replace(hypernode, spec=msgspec.structs.replace(hypernode.spec, members=members))


class _Renamer:
    def __init__(self, name: Callable[[str], str]) -> None:
        self.name = name
        self.key, self.message, self.type = cache(self._key), cache(self._message), cache(self._type)
        self._images: dict[str, int] = {}
        self._lists: dict[tuple[str, bytes], list[Any]] = {}

    def kind(self, kind: AnyKind) -> AnyKind:
        api_version, name = self.type(kind.api_version, kind.name)
        return kind if name == kind.name else Kind(api_version, name, kind.struct)

    def fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        """An object or a part of one."""
        if "apiVersion" in fields or "kind" in fields:
            api_version, kind = self.type(fields.pop("apiVersion", ""), fields.pop("kind", ""))
            return self.fields(fields) | {"apiVersion": api_version, "kind": kind}
        if "key" in fields and "path" not in fields:  # a taint, toleration or requirement
            key = fields.pop("key")
            if words.HARDWARE_LABEL.fullmatch(key):
                return fields | {"key": self.key(key)}
            return self.fields(fields) | {"key": self.key(key)}
        return {field: self._value(field, value) for field, value in fields.items()}

    def _value(self, field: str, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(field, value)
        if isinstance(value, dict):
            return self._mapping(field, value)
        if not isinstance(value, (list, tuple)):
            return value
        # Containers, tolerations and owners repeat from pod to pod, and encoding them is far quicker than a walk.
        if (seen := (field, _ENCODE(value))) not in self._lists:
            self._lists[seen] = [self._item(field, each) for each in value]
        return self._lists[seen]

    def _item(self, field: str, item: Any) -> Any:
        """A mapping in a list is always a part: a claim's `requests` are not amounts, as a container's are."""
        return self.fields(item) if isinstance(item, dict) else self._value(field, item)

    def _mapping(self, field: str, value: dict[str, Any]) -> dict[str, Any]:
        is_amounts = field in _AMOUNTS and "podFixed" not in value  # a RuntimeClass nests its overhead
        if is_amounts or (field == "resources" and all(map(_is_flat, value.values()))):
            return {self.key(resource): amount for resource, amount in value.items()}
        if field in _LABELS and all(map(_is_flat, value.values())):
            return {self.key(key): self._label(key, text) for key, text in value.items()}
        if field == "annotations":
            return {self._annotation_key(k): self._annotation(k, text) for k, text in value.items() if _is_kept(k)}
        if field == "cpuDetail":
            return {self._nameless(number): each for number, each in value.items()}
        if field in _BY_NAME:
            return {self.name(name): each for name, each in value.items()}
        if field.lower().endswith("replicaspecs"):  # by role, which pods' names and labels have in lower case
            return {self.name(role.lower()): self.fields(each) for role, each in value.items()}
        if field == "attributes":
            return {self.key(key) if "/" in key else key: self.fields(each) for key, each in value.items()}
        if field == "data":
            return {self.name(file): self._settings(file, text) for file, text in value.items()}
        return self.fields(value)

    def _text(self, field: str, text: str) -> str:
        if field in _ENUMS:
            if field == "reason" and not text.isalnum():
                return self.message(text)
            return self.key(text) if field == "type" and not text.isalnum() else text  # as a readiness gate's is
        if field in _KEYS:
            return self.key(text)
        match field:
            case "message" | "error":
                return self.message(text)
            case "allocatable" if re.fullmatch(r"[0-9,-]*", text):  # a set of cores
                return text
            case "uuid":
                return self._fact(text)
            case "podIP":
                return ""
            case "hostIP" if text == "0.0.0.0":
                return text
            case "image" if stripping.DIGEST.fullmatch(text):  # a public image's digest could be looked up
                return f"image-{self._images.setdefault(text, len(self._images))}"
            case "image" | "command":
                program, version = _PROGRAMS.search(text), _TAG.search(text.rpartition("/")[2])
                publisher = "volcanosh/" if "volcanosh/" in text else ""  # only its images are known to add no plugins
                return publisher + (program[0] if program else "image") + (version[0] if version else "")
            case "args":
                return self._flag(text)
            case "string":
                return self._trait(text)
            case "expression":
                return re.sub(r"""(['"])(.*?)\1""", lambda quoted: quoted[1] + self._trait(quoted[2]) + quoted[1], text)
            case "component" | "reportingComponent" if text == "kubelet":
                return text
        return self._nameless(text)

    def _nameless(self, text: str) -> str:
        return text if _NAMELESS.fullmatch(text) else self.name(text)

    def _fact(self, text: str) -> str:
        """Text about hardware, in which only a card's UUID tells whose it is."""
        return UID.sub(lambda uid: self.name(uid[0]), text)

    def _type(self, api_version: str, kind: str) -> tuple[str, str]:
        group, slash, version = api_version.rpartition("/")
        if "." not in group or words.PUBLIC_DOMAIN.fullmatch(group):
            return api_version, kind
        return self.name(group) + slash + version, self.name(kind)

    def _key(self, key: str) -> str:
        """Of a label, annotation, taint or resource."""
        if compound := _BEFORE_A_KEY.fullmatch(key):
            return compound[1] + self._plain_key(compound[2])
        return self._plain_key(key)

    def _plain_key(self, key: str) -> str:
        domain, slash, rest = key.partition("/")
        if key in _ORDINARY_KEYS or (words.PUBLIC_DOMAIN.fullmatch(domain) and "/" not in rest):
            return key
        return self.name(domain) + slash + rest if resources.is_gpu(key) else self.name(key)

    def _label(self, key: str, text: str) -> str:
        is_duration = key == "volcano.sh/cooldown-time" and words.MEASURE.fullmatch(text)
        return text if is_duration or words.HARDWARE_LABEL.fullmatch(key) else self.name(text)

    def _annotation_key(self, key: str) -> str:
        domain, slash, rest = key.partition("/")
        return domain + slash + self.name(rest) if marks.is_foreign(key) else self.key(key)

    def _annotation(self, key: str, text: str) -> str:
        if key == holds.KEY:
            return records.hold(text, self._nameless, self.key)
        if key == keys.NUMA_POLICY and text in ("none", "best-effort", "restricted", "single-numa-node"):
            return text
        if key == waited.KEY:
            return records.wait(text, self._nameless)
        if key == keys.NODEGROUP_LIMITS and text:
            try:
                limits = msgspec.json.decode(text, type=dict[str, dict[str, Quantity]])
                list(map(quantity.amounts, limits.values()))
            except ValueError:
                return "invalid"
            return _ENCODE({self.name(group): self._mapping("limits", each) for group, each in limits.items()}).decode()
        if key.endswith(("name", "-spec", "node", "-class")):
            return self.name(text)
        if key == colocation.EVICTION_POLICY and re.fullmatch(r'(\w*Evict|[\s",\[\]])*+', text[:200]):
            return text[:200]
        if (record := cards.renamed(key, text, self.name)) is not None:
            return record
        if key in gpu_marks.KEYS:
            return self._fact(cards.as_read(key, text))
        return text if any(form.fullmatch(text) for form in (_TRUTH, words.MEASURE, _TIME)) else self.name(text)

    def _trait(self, text: str) -> str:
        """A device's attribute, or what a selector compares it with. Models and profiles are not anybody's names."""
        is_hardware = re.fullmatch(r"(NVIDIA|Nvidia|Tesla|AMD|GPU-|MIG-).*|[0-9]g\.[0-9]+gb.*|[A-Z][0-9]+\w?", text)
        is_attribute = text in ("type", "productName", "brand", "architecture", "profile", "uuid", "index")
        return self._fact(text) if is_hardware or is_attribute or words.MEASURE.fullmatch(text) else self.key(text)

    def _flag(self, word: str) -> str:
        flag, _, value = word.partition("=")
        if flag == "--node-selector":
            pairs = (pair.partition(":") for pair in value.split(","))
            value = ",".join(self.key(key) + colon + self._label(key, text) for key, colon, text in pairs)
        elif flag == "--ignored-provisioners":
            value = ",".join(map(self.key, value.split(",")))
        elif flag.endswith(("-name", "-namespace", "-conf", "-queue", "-dir")):
            value = self.name(value)
        return f"{flag}={value}"

    def _message(self, text: str) -> str:
        def run(found: re.Match[str]) -> str:
            word = found[0].rstrip("'(./-")
            if word.lower() in words.MESSAGES or words.MEASURE.fullmatch(word):
                return found[0]
            return (self.key(word) if "/" in word else self.name(word)) + found[0][len(word) :]

        return _RUN.sub(run, text)

    def _settings(self, file: str, text: str) -> str:
        try:
            if file not in config_maps.JSON_FILES:
                return configuration.Settings(self.key).renamed(file, text)
            known = msgspec.to_builtins(msgspec.json.decode(text, type=config_maps.JSON_FILES[file]))
            return msgspec.json.encode(self.fields(known)).decode()
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            return config_maps.INVALID


def _is_kept(annotation: str) -> bool:
    """vcctl's other records name users and reasons, and no diagnosis reads them."""
    own = (
        keys.LAST_CHECKPOINT,
        keys.REPAIRED,
        holds.KEY,
        waited.KEY,
        recovery.OPT_OUT,
        recovery.FLOOR,
        recovery.ELASTIC_TASK,
    )
    return not annotation.startswith(keys.OURS) or annotation in own


def _is_flat(value: object) -> bool:
    return not isinstance(value, (dict, list))
