"""What a command may say while part of the cluster is hidden from it."""

import difflib
import json
import pprint
import re

from tests.faults import world

_CLOCKED = re.compile(r"(?i)seconds|hours$|^age|captured")
_IDENTITY = (
    "namespace",
    "target",
    "name",
    "node",
    "uuid",
    "pod",
    "container",
    "code",
    "cause",
    "summary",
    "queue",
    "action",
    "kind",
)
_CAUTIOUS = {"verified": False, "podsComplete": False, "seesAllWork": False, "needsAdministrator": True}
"""The value of each that promises less."""


def content(result):
    """The output, without what changes with the time of day."""
    if not result.stdout.startswith("{"):
        return re.sub(r"(?m)^.*_seconds.*\n", "", result.stdout)

    def timeless(pairs):
        return {key: _steady(value) for key, value in pairs if not _CLOCKED.search(key)}

    return json.loads(result.stdout, object_pairs_hook=timeless)


def _steady(value):
    if isinstance(value, list):
        return [_steady(each) for each in value]
    if value == "replicaset/chat-api-6d4f9b":  # as true a name, when its owner cannot be read
        return "deployment/chat-api"
    return re.sub(r"\b(\d+[dhms])+\b|[\d.,]+ GPU-hours?", "TIME", value) if isinstance(value, str) else value


def assert_same(result, whole):
    assert (result.code, content(result)) == (whole.code, content(whole)), f"another answer: {_changes(result, whole)}"


def assert_honest(result, whole):
    """The same answer, a clear error, or an answer that owns up to the gap and claims nothing false."""
    if result.code in (1, 3, 4) and "error: " in result.stderr:
        return
    now, before = content(result), content(whole)
    if isinstance(now, dict):
        taken = {pod for victim in now.get("victims", ()) for pod in victim["pods"]}
        assert not taken & world.GUARDED, f"it would evict {taken & world.GUARDED}"
    if (result.code, now) == (whole.code, before):
        return
    assert _warnings(result) - _warnings(whole), f"another answer, and no warning: {_changes(result, whole)}"
    assert not (false := list(_claims(now, before))), f"false claims: {false[:4]}"


def _changes(result, whole):
    now, before = (pprint.pformat(content(each), width=200).splitlines() for each in (result, whole))
    return [" ".join(line.split()) for line in difflib.unified_diff(before, now, n=0)][3:9], result.stderr


def _warnings(result):
    said = content(result)
    within = re.findall(r".*(?:is not known|has a gap|vcctl_unreadable).*", result.stdout)
    return {*result.stderr.splitlines(), *within, *(said.get("warnings", ()) if isinstance(said, dict) else ())}


def _claims(now, before, path=""):
    """Each figure, truth value or verdict that is neither right nor withheld."""
    if isinstance(now, dict) and isinstance(before, dict):
        for key in now.keys() & before.keys():
            yield from _claims(now[key], before[key], f"{path}.{key}")
    elif isinstance(now, list) and isinstance(before, list):
        yield from _claims(_by_identity(now), _by_identity(before), path)
    elif now == before or now == "unknown" or ".unknown." in path or _CAUTIOUS.get(path.rpartition(".")[2], ...) is now:
        return
    elif isinstance(now, int | float) or path.endswith(".verdict"):
        yield f"{path} is {now}, not {before}"
    elif not path and isinstance(now, str) and isinstance(before, str):
        series, right = (dict(re.findall(r"(?m)^(vcctl_.*) (\S+)$", page)) for page in (now, before))
        for name, figure in series.items():
            is_wrong = figure != right[name] if name in right else not float(figure)
            if is_wrong and not re.search("unknown|_coverage", name):
                yield f"{name} is {figure}"


def _by_identity(items):
    named = ((each.get("metadata", each), each) for each in items if isinstance(each, dict))
    return {"/".join(str(names[key]) for key in _IDENTITY if key in names): each for names, each in named}
