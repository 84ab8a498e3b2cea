"""Makes objects odd. It follows the fields that vcctl declares, so it also reaches those that a scene leaves out."""

import copy
import json
import re
from functools import cache
from pathlib import Path

from msgspec import inspect

import vcctl
from vcctl.objects import kinds

NUMBERS = [-1, -1, 0, 0, 0, 1, 2, 7, 1000, 2**31 - 1, 2**31 - 1, -(2**31), 2**63 - 1, 10**400]
QUANTITIES = ["-1", "0", "0", "1n", "500m", "3", "9E", "8Ei", "1e99", "-1e99", 1e300, 0.5]
TIMES = ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59-23:00", "1970-01-01T00:00:00Z", "2026-09-21T14:13:00Z", "now"]
WORDS = ["", " ", "/", "a/b/c", "..", "*", "²", "-1", "0", "1", "true", "false", "NaN", "inf", "1e999", "50%", "-5%"]
WORDS += ["9" * 5000, "null", "[]", "{}", "[1]", '{"version":1}', "[" * 5000, "\0", "{0}%s", "1h", "a=b,c", "1,2,3:;"]
PHASES = ["Pending", "Inqueue", "Running", "Unknown", "Completed", "Succeeded", "Failed", "Aborted", "Restarting"]
RESOURCES = ["cpu", "memory", "pods", "nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpucores", "", "requests.cpu"]
RESOURCES += ["volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/gpu-memory", "nvidia.com/mig-1g.5gb"]


@cache
def _literals():
    """The keys of labels and annotations, and the capitalised words, that vcctl's source looks for."""
    source = "".join(path.read_text() for path in sorted(Path(vcctl.__file__).parent.rglob("*.py")))
    keys = {*re.findall(r'"([a-z0-9.-]+\.(?:sh|io|com|org)/[\w.-]+)"', source)}
    keys |= {f"vcctl.volcano.sh/{key}" for key in re.findall(r'OURS \+ "([\w-]+)"', source)}
    return sorted(keys), sorted({*re.findall(r'"([A-Z][a-z]+[A-Za-z]*)"', source)})


@cache
def _shape(api_version, kind):
    return inspect.type_info(kinds.named(api_version, kind).struct)


class Spoiler:
    def __init__(self, random, objects):
        self._random, self._pick, self._objects = random, random.choice, objects
        self._names = [each["metadata"]["name"] for each in objects]

    def spoilt(self, times):
        made = copy.deepcopy(self._objects)
        present = sorted({each["kind"] for each in made}) + ["Pod", "PodGroup", "Job", "Node", "Queue"] * 3
        for kind in (self._pick(present) for _ in range(times)):
            if not (places := [place for place, each in enumerate(made) if each["kind"] == kind]):
                continue
            victim, other, luck = made[place := self._pick(places)], self._pick(self._objects), self._random.random()
            if luck < 0.04:
                del made[place]
            elif luck < 0.08:
                made.append(copy.deepcopy(victim))
            elif luck < 0.14:
                identity = {key: other["metadata"][key] for key in ("name", "uid")}
                owner = {"apiVersion": other["apiVersion"], "kind": other["kind"], "controller": True} | identity
                victim["metadata"] = (victim.get("metadata") or {}) | {"ownerReferences": [owner]}
            else:
                self._value(_shape(victim["apiVersion"], kind), victim, "", top=True)
        return made

    def _value(self, shape, old, name, top=False):
        """`old` with one thing in it changed."""
        if not top and old is not None and self._random.random() < 0.06:
            return None
        match shape:
            case inspect.Metadata():
                return self._value(shape.type, old, name)
            case inspect.UnionType(types=options) if any(isinstance(each, inspect.FloatType) for each in options):
                return self._pick(QUANTITIES)
            case inspect.UnionType(types=options):
                return self._value(self._pick([o for o in options if not isinstance(o, inspect.NoneType)]), old, name)
            case inspect.StructType(fields=fields) if fields:
                new = old if isinstance(old, dict) else {}
                large = [f for f in fields if f.encode_name in ("spec", "status", "annotations", "tasks", "template")]
                for _ in range(1 if new else 3):
                    field = self._pick([*fields, *large * 2, *(f for f in fields if f.encode_name in new)])
                    new[field.encode_name] = self._value(field.type, new.get(field.encode_name), field.encode_name)
                return new
            case inspect.ListType():
                new = old if isinstance(old, list) and old else [None]
                place = self._random.randrange(len(new))
                if old and self._random.random() < 0.15:
                    return self._pick([[], [*new, copy.deepcopy(new[place])]])
                new[place] = self._value(shape.item_type, new[place], name)
                return new
            case inspect.DictType():
                new = old if isinstance(old, dict) else {}
                known = _literals()[0] if isinstance(shape.value_type, inspect.StrType) else RESOURCES
                for key in (self._pick(list(new) or known), self._pick(known)):
                    new[key] = self._value(shape.value_type, new.get(key), key)
                return new
            case inspect.IntType() | inspect.FloatType():
                return self._pick(NUMBERS)
            case inspect.BoolType():
                return not old
        return self._text(old, name)

    def _text(self, old, name):
        if re.search("[tT]ime|At$", name):
            return self._pick(TIMES)
        if name == "phase":
            return self._pick(PHASES)
        if isinstance(old, str) and len(old) > 30 and (pieces := list(re.finditer(r"[\w.-]+", old))):
            piece = self._pick(pieces)  # a document within a string
            word = self._pick([*WORDS, *map(json.dumps, NUMBERS), ".nan", ".inf", "2020-13-45", "!!binary x", "{1: 2}"])
            return old[: piece.start()] + word + old[piece.end() :]
        return self._pick(self._pick([WORDS, WORDS, self._names, _literals()[1]]))
