"""Replacing the names in a stripped snapshot, such that diagnoses and plans come out the same.

Every text is replaced unless it is known to be safe, so a field that is declared later cannot leak. The same word
gets the same pseudonym everywhere, which keeps selectors matching labels and tolerations matching taints.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

from vcctl import errors
from vcctl.analysis.privacy import words
from vcctl.analysis.privacy.pseudonyms import Pseudonyms
from vcctl.objects import colocation, device_settings, gpu_marks, keys, resources
from vcctl.objects.meta import AnyKind, Kind
from vcctl.objects.nodes import NODE
from vcctl.objects.snapshot import Gap, Snapshot
from vcctl.objects.volcano import HYPERNODE, ExactMatch, HyperNode, Member, MemberSelector

_AMOUNTS = {
    *("requests", "limits", "overhead", "capacity", "allocatable", "hard", "used", "capability", "deserved"),
    *("resource", "allocated", "minResources", "allocatedResources", "consumedCapacity", "usage"),
}
_LABELS = {"labels", "matchLabels", "nodeSelector", "clusterSelector"}
_BY_NAME = {"minTaskMember", "taskStatusCount", "disruptedPods"}
_KEYS = {"topologyKey", "matchLabelKeys", "mismatchLabelKeys", "finalizers", "driver", "provisioner"}
_ENUMS = {
    *("phase", "state", "type", "status", "reason", "operator", "effect", "action", "event", "events", "protocol"),
    *("medium", "restartPolicy", "preemptionPolicy", "whenUnsatisfiable", "nodeAffinityPolicy", "nodeTaintsPolicy"),
    *("accessModes", "volumeBindingMode", "scopes", "jobStatus", "whenScaled", "allocationMode", "failurePolicy"),
    *("unhealthyPodEvictionPolicy", "exporter", "model", "profile", "uuid", "timeout", "window", "version"),
    "cpuEvictPolicy",
}
_JSON_SETTINGS = {
    colocation.KOORDINATOR_KEY: colocation.KoordinatorSettings,
    colocation.VOLCANO_KEY: colocation.VolcanoSettings,
}
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+)")
_MEASURE = re.compile(r"-?([0-9]++(\.[0-9]++)?([KMGTP]i|[mun]?s|[numkMGTh%])?){1,4}")
_RUN = re.compile(r"[\w'()./-]*[\w)]")
_ORDINARY_KEYS = re.compile(
    r"metadata\.name|sla-waiting-time|pod-template-hash|controller-revision-hash|attachable-volumes-.+|rdma/.+"
)
_PROGRAMS = re.compile(r"vc-scheduler|vc-controller-manager|cluster-autoscaler|karpenter")


def anonymized(snapshot: Snapshot, namespace: str) -> tuple[Snapshot, str]:
    """The snapshot and the context's namespace, renamed."""
    if HYPERNODE in snapshot.objects:
        snapshot = snapshot.edited(put=[(HYPERNODE, _spelt_out(snapshot, each)) for each in snapshot.all(HYPERNODE)])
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
        self.key, self.message = cache(self._key), cache(self._message)

    def kind(self, kind: AnyKind) -> AnyKind:
        api_version, name = self._type(kind.api_version, kind.name)
        return kind if name == kind.name else Kind(api_version, name, kind.struct)

    def fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        """An object or a part of one."""
        if "apiVersion" in fields or "kind" in fields:
            api_version, kind = self._type(fields.pop("apiVersion", ""), fields.pop("kind", ""))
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
        if isinstance(value, list | tuple):
            return [self._value(field, each) for each in value]
        if not isinstance(value, dict):
            return value
        if field in _AMOUNTS or (field == "resources" and all(map(_is_flat, value.values()))):
            return {self.key(resource): amount for resource, amount in value.items()}
        if field in _LABELS and all(map(_is_flat, value.values())):
            return {self.key(key): self._label(key, text) for key, text in value.items()}
        if field == "annotations":
            return {self.key(k): self._annotation(k, text) for k, text in value.items() if not k.startswith(keys.OURS)}
        if field in _BY_NAME:
            return {self.name(name): each for name, each in value.items()}
        if field == "attributes":
            return {self.key(key) if "/" in key else key: self.fields(each) for key, each in value.items()}
        if field == "data":
            return {self.name(file): self._settings(file, text) for file, text in value.items()}
        return self.fields(value)

    def _text(self, field: str, text: str) -> str:
        if field in _ENUMS:
            return self.message(text) if field == "reason" and " " in text else text
        if field in _KEYS:
            return self.key(text)
        match field:
            case "message" | "error":
                return self.message(text)
            case "podIP":
                return ""
            case "hostIP" if text == "0.0.0.0":
                return text
            case "image" | "command":
                program, version = _PROGRAMS.search(text), re.search(r":v?[0-9]+(\.[0-9]+)+", text.rpartition("/")[2])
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
        return text if _TIME.fullmatch(text) else self.name(text)

    def _type(self, api_version: str, kind: str) -> tuple[str, str]:
        group, slash, version = api_version.rpartition("/")
        if "." not in group or words.PUBLIC_DOMAIN.fullmatch(group):
            return api_version, kind
        return self.name(group) + slash + version, self.name(kind)

    def _key(self, key: str) -> str:
        """Of a label, annotation, taint or resource."""
        domain, slash, rest = key.partition("/")
        if words.PUBLIC_DOMAIN.fullmatch(domain) or _ORDINARY_KEYS.fullmatch(key):
            return key
        return self.name(domain) + slash + rest if resources.is_gpu(key) else self.name(key)

    def _label(self, key: str, text: str) -> str:
        is_duration = key == "volcano.sh/cooldown-time" and _MEASURE.fullmatch(text)
        return text if is_duration or words.HARDWARE_LABEL.fullmatch(key) else self.name(text)

    def _annotation(self, key: str, text: str) -> str:
        if key.endswith(("name", "-spec", "node", "-class")):
            return self.name(text)
        if key == "cluster-autoscaler.kubernetes.io/safe-to-evict" or key.endswith("preemptable"):
            return text[:5]
        if key == colocation.EVICTION_POLICY and re.fullmatch(r'(\w*Evict|[\s",\[\]])*+', text[:200]):
            return text[:200]
        is_fact = gpu_marks.is_read(key) or _MEASURE.fullmatch(text) or _TIME.fullmatch(text)
        return text if is_fact else self.name(text)

    def _trait(self, text: str) -> str:
        """A device's attribute, or what a selector compares it with. Models and profiles are not anybody's names."""
        is_hardware = re.fullmatch(r"(NVIDIA|Nvidia|Tesla|AMD|GPU-|MIG-).*|[0-9]g\.[0-9]+gb.*|[A-Z][0-9]+\w?", text)
        is_attribute = text in ("type", "productName", "brand", "architecture", "profile", "uuid", "index")
        return text if is_hardware or is_attribute or _MEASURE.fullmatch(text) else self.key(text)

    def _flag(self, word: str) -> str:
        flag, _, value = word.partition("=")
        if flag == "--node-selector":
            pairs = (pair.partition(":") for pair in value.split(","))
            value = ",".join(self.key(key) + colon + self._label(key, text) for key, colon, text in pairs)
        elif flag.endswith(("-name", "-conf", "-queue", "-dir", "-provisioners")):
            value = self.name(value)
        return f"{flag}={value}"

    def _message(self, text: str) -> str:
        def run(found: re.Match[str]) -> str:
            if found[0].lower() in words.MESSAGES or _MEASURE.fullmatch(found[0]):
                return found[0]
            return self.key(found[0]) if "/" in found[0] else self.name(found[0])

        return _RUN.sub(run, text)

    def _settings(self, file: str, text: str) -> str:
        import yaml

        from vcctl.objects import yamlstream

        try:
            if file in _JSON_SETTINGS:
                known = msgspec.to_builtins(msgspec.json.decode(text, type=_JSON_SETTINGS[file]))
                return msgspec.json.encode(self.fields(known)).decode()
            parsed = yamlstream.settings(text)
            if file == device_settings.FILE:
                kept: object = {"nvidia": {k: self._setting(v) for k, v in parsed["nvidia"].items() if _is_flat(v)}}
            else:
                kept = parsed and {key: self._section(key, value) for key, value in parsed.items() if key != "metrics"}
            return yaml.safe_dump(kept, sort_keys=False)
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            return "{ # what stood here was not valid either\n"

    def _section(self, key: str, value: Any) -> Any:
        """Keys are Volcano's own words, down to those of `arguments`."""
        if isinstance(value, list):
            return [self._section(key, each) for each in value]
        if not isinstance(value, dict):
            return self._setting(value)
        if key == "arguments":
            return {self._argument(str(name)): self._setting(each) for name, each in value.items()}
        return {name: self._section(name, each) for name, each in value.items()}

    def _argument(self, name: str) -> str:
        found = re.fullmatch(r"(.*?\.(?:resources|revocable-zone|resourceWeight|resourceProportion)\.)(.+)", name)
        return found[1] + self.key(found[2]) if found else name

    def _setting(self, value: Any) -> Any:
        def word(found: re.Match[str]) -> str:
            # A misspelt action or plugin is itself the finding.
            is_public = found[0] in words.SETTINGS or _MEASURE.fullmatch(found[0])
            near = None if is_public else errors.nearest(found[0], words.SETTINGS)
            is_slip = near and len(near) > 5 and abs(len(near) - len(found[0])) < 2 and near[:3] == found[0][:3]
            return found[0] if is_public or is_slip else self.key(found[0])

        if isinstance(value, dict):
            return {self._setting(key): self._setting(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._setting(each) for each in value]
        return re.sub(r"[^\s,]+", word, value) if isinstance(value, str) else value


def _is_flat(value: object) -> bool:
    return not isinstance(value, dict | list)
